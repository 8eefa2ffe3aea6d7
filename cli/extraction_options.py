"""The options that say how images are found and turned into features, for every command that takes images."""

from collections.abc import Callable
from typing import Any

import click

from featcache import CROPS, INTERPOLATIONS, PRECISIONS, RECIPE_OPTIONS

Decorator = Callable[[Any], Any]

EXTRACTION_OPTIONS = (*RECIPE_OPTIONS, "root", "classes", "path_column", "label_column")


def together(*options: Decorator) -> Decorator:
    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


_backbone_option = click.option(
    "--backbone",
    help="siglip, dinov2-small, dinov2-base, resnet50, resnet101 or any timm name.  "
    "[default: the method's; else resnet50]",
)

_input_options = together(
    click.option("--weights", metavar="FILE", help="Local weights for the backbone, such as `finetune` writes."),
    click.option("--size", type=int, help="The side of the backbone's input, in pixels.  [default: its own]"),
    click.option("--crop", type=click.Choice(CROPS), help="none keeps the whole frame.  [default: none]"),
    click.option("--interpolation", type=click.Choice(INTERPOLATIONS), help="[default: the backbone's own]"),
    click.option(
        "--pixel-range",
        metavar="BLACK,WHITE",
        help="The values to show of 16-bit, signed or floating-point images.  [default: measured on each domain]",
    ),
    click.option("--bands", metavar="R,G,B", help="The bands to show of images that have many, counted from 1."),
)

recipe_options = together(
    _input_options,
    click.option("--precision", type=click.Choice(PRECISIONS), help="[default: the fastest that matches fp32]"),
    click.option("--views", type=int, metavar="N", help="Also store flipped and cropped views.  [default: 1]"),
    click.option(
        "--own-statistics/--no-own-statistics", default=None, help="Estimate batch-norm statistics on each domain."
    ),
)

network_options = together(_backbone_option, _input_options)
backbone_options = together(_backbone_option, recipe_options)

classes_option = click.option("--classes", metavar="FILE", help="Names for numbered classes: lines, CSV, JSON or YAML.")

listing_options = together(
    click.option("--root", metavar="FOLDER", help="Where a list's paths start.  [default: the list's folder]"),
    classes_option,
    click.option("--path-column", metavar="NAME", help="The column of a table that names the images."),
    click.option("--label-column", metavar="NAME", help="The column of a table that holds the labels, or none."),
)
