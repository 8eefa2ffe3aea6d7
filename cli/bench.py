"""`heads bench`."""

import re
from typing import Any

import click

import featcache
import heads

from .console import Outcome, command, device_option, overwrite_option, progress_bars, scheduler_option
from .extraction_options import recipe_options
from .task_options import assignments, protocol_options, seed_list, setting_options, task_arguments
from .train import finetune_rounds_option, teacher_option


def _part(context: click.Context, option: click.Parameter, typed: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", typed)):
        raise click.BadParameter(f"'{typed}' is not I/N. Give 1/4 for the first of four parts.")
    return int(match[1]), int(match[2])


def _listed(context: click.Context, option: click.Parameter, typed: tuple[str, ...]) -> list[str]:
    """A click callback for an option that is repeated, or lists its values with commas outside any brackets."""
    return [value.strip() for values in typed for value in re.split(r",(?![^\[]*\])", values) if value.strip()]


@command("bench")
@click.argument("benchmark")
@click.option("--data", required=True, metavar="FOLDER", help="The folder that holds the domains, as images or caches.")
@click.option("--out", required=True, metavar="FOLDER", help="Where the tables go.")
@click.option(
    "--method",
    "methods",
    multiple=True,
    callback=_listed,
    metavar="METHOD",
    help="A name from `heads methods`, or file.py:Class, with any settings in brackets: 'dfr[lr=1e-3]'. "
    "Repeat for more.  [default: auto]",
)
@setting_options
@click.option("--grid", multiple=True, metavar="NAME=A,B,C", callback=assignments, help="Add a row for each value.")
@click.option("--sweep", "sweeps", multiple=True, metavar="SWEEP", help="Add a row with a sweep's chosen settings.")
@click.option(
    "--backbone",
    "backbones",
    multiple=True,
    callback=_listed,
    metavar="NAME",
    help="Repeat for more. The name own lets each method choose.  [default: one for all methods]",
)
@click.option("--against", metavar="ROW", help="Test each row against this one: dfr, 'dfr[lr=0.01]' or dfr@resnet50.")
@click.option("--details", is_flag=True, help="Also keep each run's predictions and its scores by class.")
@click.option("--seeds", default="0,1,2", show_default=True, callback=seed_list, help="Run everything with each seed.")
@click.option(
    "--tasks", multiple=True, callback=_listed, metavar="S:T,...", help="Pairs of source:target.  [default: all]"
)
@protocol_options
@click.option("--split-seed", type=int, help="The seed that draws the shots.  [default: each run's seed]")
@click.option("--lists", metavar="FOLDER", help="Fixed splits for --shots, such as amazon_labeled_3.txt.")
@recipe_options
@finetune_rounds_option
@teacher_option
@click.option("--part", default="1/1", callback=_part, metavar="I/N", help="Do only part I of N, as in a job array.")
@overwrite_option
@device_option
@scheduler_option
def bench(scheduler: str | None, **options: Any) -> Outcome:
    """Compare methods on a BENCHMARK, beside its published results.

    BENCHMARK is office31, office-home, visda2017, adaptiope, mini-domainnet, npu-rsda, office-caltech, pacs,
    field-blood, field-remote, field-signs, field-steel, field-waste, or a TOML manifest of your own.
    With --open-set, the benchmark's standard classes are the known ones. Images get the papers' centre crop.
    """
    with featcache.connect(scheduler) as executor, progress_bars() as progress:
        result = heads.bench(**task_arguments(options), executor=executor, progress=progress)
    return Outcome({"path": result.path, **result.record}, f"{result.markdown}\nTables: {result.path}/results.*")
