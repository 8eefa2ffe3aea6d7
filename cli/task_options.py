"""The options that `heads train`, `sweep` and `bench` share."""

from typing import Any

import click

from .extraction_options import EXTRACTION_OPTIONS, backbone_options, listing_options, together


def assignments(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> dict[str, str]:
    """A click callback that reads repeated NAME=VALUE options."""
    found = {}
    for text in typed:
        name, equals, value = text.partition("=")
        name = name.strip().replace("-", "_")
        if not equals or not name:
            raise click.BadParameter(f"'{text}' is not NAME=VALUE. `heads methods METHOD` lists the names.")
        if name in found:
            raise click.BadParameter(f"{name} is given twice.")
        found[name] = value
    return found


def seed_list(context: click.Context, option: click.Parameter, typed: str) -> list[int]:
    """A click callback that reads 0,1,2."""
    try:
        return [int(seed) for seed in typed.strip(", ").split(",")]
    except ValueError:
        raise click.BadParameter(f"'{typed}' is not a list of integers, such as 0,1,2.") from None


setting_options = together(
    click.option("--preset", metavar="paper", help="Start from the settings that the method's paper states."),
    click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        callback=assignments,
        help="Change a setting of the method; repeat for more.",
    ),
)

protocol_options = together(
    click.option(
        "--open-set", is_flag=True, help="The target holds classes that the source lacks: reject their images."
    ),
    click.option("--closed-set", is_flag=True, help="The target holds only the source's classes: reject nothing."),
    click.option(
        "--known",
        metavar="N|NAMES",
        help="Keep only the source's first N classes, or those named: mug,pen. Implies --open-set.",
    ),
    click.option("--rename", metavar="FILE", help="A CSV of from,to that renames or merges classes in every domain."),
    click.option(
        "--no-names", "use_names", flag_value=False, default=True, help="Do not use the meaning of the class names."
    ),
    click.option("--shots", metavar="K|P%", help="Keep the labels of only K source images per class, or P%."),
)

task_options = together(
    click.option("--source", multiple=True, metavar="IMAGES", help="The labelled images; repeat for more sources."),
    click.option("--names", metavar="A,B|FILE", help="Class names, in place of --source."),
    click.option(
        "--describe", metavar="FILE", help="A CSV of class,text that describes classes whose names say little."
    ),
    click.option("--target", required=True, metavar="IMAGES", help="The images to label."),
    click.option("--out", required=True, metavar="FOLDER", help="The folder to write."),
    click.option("--method", default="auto", show_default=True, help="A name from `heads methods`, or file.py:Class."),
    setting_options,
    protocol_options,
    click.option("--split-seed", type=int, default=0, show_default=True, help="The seed that draws the shots."),
    click.option("--source-unlabelled", metavar="IMAGES", help="More source images, without labels."),
    click.option(
        "--target-labels",
        metavar="FILE",
        help="Target labels to train on: a CSV, class folders, or an annotation tool's export.",
    ),
    backbone_options,
    listing_options,
)


def task_arguments(options: dict[str, Any]) -> dict[str, Any]:
    """A command's options as the arguments of `heads.train` or `heads.sweep`."""
    options = dict(options)
    open_set, closed_set = options.pop("open_set"), options.pop("closed_set")
    if open_set and closed_set:
        raise click.UsageError("Give --open-set or --closed-set, not both.")
    extraction = {name: options.pop(name) for name in EXTRACTION_OPTIONS if name in options}
    return {**options, "extraction": extraction, "open_set": open_set if open_set or closed_set else None}
