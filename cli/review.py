"""`heads review`."""

from __future__ import annotations

import logging
import time
from contextlib import suppress
from threading import main_thread
from typing import Any
from urllib.parse import urlsplit

import click

import heads
from featcache import counted

from .console import Outcome, command, device_option


@command("review")
@click.argument("run")
@click.option("--port", type=int, default=0, help="The port on 127.0.0.1.  [default: a free one]")
@click.option("--browser/--no-browser", default=True, help="Whether to open the page.")
@click.option("--out", metavar="FOLDER", help="Where finishing writes the new run.  [default: RUN-reviewed]")
@click.option("--root", metavar="FOLDER", help="Where the target's images are, if they have moved.")
@click.option("--method", metavar="FILE.py:CLASS", help="The run's method, if it is your own.")
@device_option
def review(run: str, **options: Any) -> Outcome:
    """Correct a RUN in the browser, and measure its accuracy.

    You name groups of similar images while the model learns from them. The page is served on this machine only,
    and saves each label at once, so you can stop and go on later.
    """
    for handler in logging.getLogger("heads").handlers:  # Each update of the model would repeat the run's notices.
        handler.addFilter(lambda notice: notice.thread == main_thread().ident or notice.levelno >= logging.ERROR)
    with heads.review(run, **options) as page, suppress(KeyboardInterrupt):
        port = urlsplit(page.url).port
        click.echo(page.url, err=click.get_current_context().params["as_json"])
        click.echo(f"From another machine, first: ssh -L {port}:127.0.0.1:{port} THIS_MACHINE", err=True)
        click.echo("Labels are saved as you give them. Ctrl-C stops the page.", err=True)
        while True:
            time.sleep(60)
    finished = page.finished and page.finished.path
    kept = counted(page.labelled, "training label is", "training labels are")
    ending = f"The finished run is {finished}." if finished else "Run the same command to go on."
    return Outcome({"labelled": page.labelled, "run": finished}, f"{kept} saved. {ending}")
