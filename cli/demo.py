"""`heads demo`."""

import shlex
from typing import Any

import click

import heads

from .console import Outcome, command, device_option, progress_bars


@command("demo")
@click.option("--out", default="featcache-demo", show_default=True, metavar="FOLDER", help="Where everything goes.")
@device_option
def demo(**options: Any) -> Outcome:
    """Try it on handwritten digits, with no data of your own."""
    with progress_bars() as progress:
        run = heads.demo(**options, progress=progress)
    before, after = run.metrics["probe"]["accuracy"], run.metrics["accuracy"]
    folder, images = shlex.quote(str(run.path)), run.record["images"]
    text = f"""\
Source: {images["source_labelled"]:,} handwritten digits on white, with labels
Target: {images["known"]:,} other digits on photographs, whose labels only score the result

Accuracy before adapting: {before:.1f}%  (a linear probe on ResNet-50 features)
Accuracy after adapting:  {after:.1f}%  ({run.record["method"]}, on the same features)

See what changed:  heads report {folder}
Your own images:   heads train --source LABELLED --target UNLABELLED --out RUN"""
    return Outcome({"run": str(run.path), "accuracy_before": before, "accuracy_after": after}, text)
