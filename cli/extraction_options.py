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
    metavar="NAME",
    help="siglip, dinov2-small, dinov2-base, resnet50, resnet101 or any timm name.  "
    "[default: resnet50, but `heads` takes siglip for the method auto]",
)

_input_options = together(
    click.option("--weights", metavar="FILE", help="Weights for the backbone, as from `featcache finetune`."),
    click.option("--size", type=int, metavar="PIXELS", help="The side of the input image.  [default: the backbone's]"),
    click.option(
        "--crop", type=click.Choice(CROPS), help="Keep the whole image, or the papers' centre crop.  [default: none]"
    ),
    click.option(
        "--interpolation", type=click.Choice(INTERPOLATIONS), help="How images are resized.  [default: the backbone's]"
    ),
    click.option(
        "--pixel-range",
        metavar="BLACK,WHITE",
        help="The values that are black and white in 16-bit or floating-point images.  [default: measured]",
    ),
    click.option("--bands", metavar="R,G,B", help="The bands to use of multi-band images, counted from 1."),
)

recipe_options = together(
    _input_options,
    click.option(
        "--precision",
        type=click.Choice(PRECISIONS),
        help="The backbone's arithmetic.  [default: the fastest that is close to fp32]",
    ),
    click.option(
        "--views", type=int, metavar="N", help="Store N views of each image, adding flips and crops.  [default: 1]"
    ),
    click.option(
        "--rotations/--no-rotations", default=None, help="Also store features of rotated images, for the method rot."
    ),
    click.option(
        "--own-statistics/--no-own-statistics",
        default=None,
        help="Use each domain's own batch-norm statistics, not the weights'.",
    ),
)

network_options = together(_backbone_option, _input_options)
backbone_options = together(_backbone_option, recipe_options)

classes_option = click.option("--classes", metavar="FILE", help="Names for numbered classes: lines, CSV, JSON or YAML.")

listing_options = together(
    click.option(
        "--root", metavar="FOLDER", help="The folder that its paths are relative to.  [default: the list's folder]"
    ),
    classes_option,
    click.option("--path-column", metavar="NAME", help="The column of a table that names the images."),
    click.option(
        "--label-column", metavar="NAME", help="The column of a table that holds the labels; none ignores them."
    ),
)
