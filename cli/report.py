"""`heads report`."""

from typing import Any

import click

import heads

from .console import Outcome, command, overwrite_option


@command("report")
@click.argument("result", metavar="RUN")
@click.option("--out", metavar="FILE.html", help="Where the page goes.  [default: RUN/report.html]")
@click.option("--root", metavar="FOLDER", help="Where the target's images are, if they have moved.")
@click.option("--thumbnails/--no-thumbnails", default=True, help="Whether the page holds pictures of the images.")
@overwrite_option
def report(**options: Any) -> Outcome:
    """Write an HTML report on a run, a sweep or a benchmark."""
    page = heads.report(**options)
    return Outcome({"report": str(page)}, f"Report: {page}")
