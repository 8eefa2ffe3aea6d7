"""`heads bench`."""

import re
from typing import Any

import click

import featcache
import heads

from .console import Outcome, command, device_option, overwrite_option, progress_bars, scheduler_option
from .extraction_options import backbone_options
from .task_options import protocol_options, seed_list, set_option, task_arguments
from .train import finetune_rounds_option


def _part(context: click.Context, option: click.Parameter, typed: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", typed)):
        raise click.BadParameter(f"'{typed}' is not I/N. Give 1/4 for the first of four parts.")
    return int(match[1]), int(match[2])


def _listed(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> list[str]:
    """A click callback for an option that is repeated, or lists its values with commas."""
    return [value.strip() for values in typed for value in values.split(",") if value.strip()]


@command("bench")
@click.argument("benchmark")
@click.option("--data", required=True, metavar="FOLDER", help="Holds the domains, as images or as caches.")
@click.option("--out", required=True, metavar="FOLDER", help="Where the tables go.")
@click.option(
    "--method",
    "methods",
    multiple=True,
    default=["auto"],
    callback=_listed,
    metavar="METHOD",
    help="A name from `heads methods`, or file.py:Class; repeat for more.  [default: auto]",
)
@set_option
@click.option("--seeds", default="0,1,2", show_default=True, callback=seed_list)
@click.option("--tasks", multiple=True, callback=_listed, metavar="S:T,...", help="[default: all]")
@protocol_options
@click.option("--split-seed", type=int, help="Chooses the shots.  [default: each run's seed]")
@click.option("--lists", metavar="FOLDER", help="Fixed splits for --shots, such as amazon_labeled_3.txt.")
@backbone_options
@finetune_rounds_option
@click.option("--part", default="1/1", callback=_part, metavar="I/N", help="Do the I-th of N shares of the runs.")
@overwrite_option
@device_option
@scheduler_option
def bench(scheduler: str | None, **options: Any) -> Outcome:
    """Run methods over a BENCHMARK, and print their results beside the published ones.

    BENCHMARK is office31, office-home, visda2017, adaptiope, mini-domainnet, npu-rsda, office-caltech, pacs,
    or a manifest of your own. --open-set takes the benchmark's own number of known classes, and images get
    the papers' centre crop.
    """
    with featcache.connect(scheduler) as executor, progress_bars() as progress:
        result = heads.bench(**task_arguments(options), executor=executor, progress=progress)
    return Outcome({"path": result.path, **result.record}, f"{result.markdown}\nTables: {result.path}/results.*")
