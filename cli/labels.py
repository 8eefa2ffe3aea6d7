"""`heads labels`."""

from __future__ import annotations

from typing import Any

import click

import heads
from featcache import counted

from .console import Outcome, command, overwrite_option, progress_bars


@command("labels")
@click.argument("result", metavar="RUN_OR_PREDICTIONS")
@click.option("--out", required=True, metavar="PATH", help="A folder, or the .json or .xml file for a tool.")
@click.option(
    "--format",
    type=click.Choice(["folders", "label-studio", "cvat", "fiftyone"]),
    default="folders",
    show_default=True,
    help="Class folders, or a file that this annotation tool imports.",
)
@click.option("--root", metavar="FOLDER", help="Where the images are, if they have moved.")
@click.option("--copy", is_flag=True, help="Fill class folders with copies, not hard links.")
@overwrite_option
def labels(**options: Any) -> Outcome:
    """Hand labels over, as class folders or to an annotation tool.

    Give a run, or the --out file of `heads predict`. The original images are never moved.
    `heads train --target-labels` takes the corrected folders, or the tool's export, back.
    """
    with progress_bars() as progress:
        done = heads.hand_over(**options, progress=progress)
    text = f"{done.path}: {counted(sum(done.labels.values()), 'image')}\n{done.setup}".rstrip()
    return Outcome(vars(done), click.format_filename(text))
