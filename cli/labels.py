"""`heads labels`."""

from __future__ import annotations

from typing import Any

import click

import heads

from .console import Outcome, command, overwrite_option, progress_bars


@command("labels")
@click.argument("result", metavar="RUN_OR_PREDICTIONS")
@click.option("--out", required=True, metavar="X", help="A folder; or, for a tool, a .json or .xml file.")
@click.option(
    "--format", type=click.Choice(["folders", "label-studio", "cvat", "fiftyone"]), default="folders", show_default=True
)
@click.option("--root", metavar="FOLDER", help="Where the images are, if they have moved.")
@click.option("--copy", is_flag=True, help="Fill class folders with copies, in place of hard links.")
@overwrite_option
def labels(**options: Any) -> Outcome:
    """Sort images into class folders, or write their labels for an annotation tool.

    The originals are never moved. `heads train --target-labels` takes the corrected folders, or the tool's export.
    """
    with progress_bars() as progress:
        done = heads.hand_over(**options, progress=progress)
    text = f"{done.path}: {sum(done.labels.values()):,} images\n{done.setup}".rstrip()
    return Outcome(vars(done), click.format_filename(text))
