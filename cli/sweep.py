"""`heads sweep`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import featcache
import heads
from featcache import counted

from .console import Outcome, command, device_option, overwrite_option, progress_bars, scheduler_option
from .task_options import assignments, seed_list, task_arguments, task_options
from .train import outcome_of

if TYPE_CHECKING:
    from rich.console import RenderableType

_LEADERS = 5


@command("sweep")
@task_options
@click.option(
    "--grid",
    multiple=True,
    metavar="NAME=A,B,C",
    callback=assignments,
    help="Values to try; repeat for more. Every combination runs to the end.",
)
@click.argument("more_grid", nargs=-1, metavar="[NAME=A,B,C]...", callback=assignments)
@click.option("--trials", type=int, metavar="N", help="Search the method's ranges with N trials.")
@click.option(
    "--settings", "settings_file", metavar="FILE", help="A TOML file of settings: fixed values, lists and ranges."
)
@click.option(
    "--seeds",
    "--seed",
    default="0",
    show_default=True,
    metavar="0,1,2",
    callback=seed_list,
    help="Run every trial with each seed, and judge it by the mean.",
)
@click.option("--select-labels", metavar="FILE", help="A CSV of target labels to choose the trial by.")
@click.option("--early-stopping/--no-early-stopping", default=True, help="Drop a search's hopeless trials early.")
@overwrite_option
@device_option
@scheduler_option
def sweep(scheduler: str | None, grid: dict[str, str], more_grid: dict[str, str], **options: Any) -> Outcome:
    """Try many settings of a method, and choose without target labels.

    Give --grid or --trials. The chosen trial is written as an ordinary run, in the folder best/ under --out.
    """
    if twice := grid.keys() & more_grid.keys():
        raise click.UsageError(f"{', '.join(twice)} is given twice.")
    rows: list[dict[str, Any]] = []

    def watch(latest: list[dict[str, Any]]) -> None:
        rows[:] = latest

    with featcache.connect(scheduler) as executor, progress_bars(lambda: _leaders(rows[:_LEADERS])) as progress:
        arguments = task_arguments(options)
        done = heads.sweep(**arguments, grid=grid | more_grid, executor=executor, progress=progress, watch=watch)
        rows.clear()
    best = outcome_of(done.best)
    statuses = [row["status"] for row in done.trials]
    counts = ", ".join(f"{statuses.count(status)} {status}" for status in dict.fromkeys(statuses))
    basis = "by your labels" if done.record["select_labels"] else "without target labels"
    lines = [
        f"{counted(len(statuses), 'trial')} ({counts}): {done.path / 'trials.csv'}",
        f"Chosen {basis}: {_line(done.chosen)}",
    ]
    if done.oracle:
        lines.append(f"Oracle, picked by the target's labels, for comparison only: {_line(done.oracle)}")
    record = {"sweep": str(done.path), "trials": len(statuses), "chosen": done.chosen, "oracle": done.oracle}
    return Outcome({**record, "best": best.record}, "\n".join([*lines, best.text]), best.status)


def _settings(row: dict[str, Any]) -> str:
    return " ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in row["settings"].items()
    )


def _line(row: dict[str, Any]) -> str:
    metric = heads.headline(row["metrics"])
    result = f", {metric} {row['metrics'][metric]:.1f}" if row["metrics"] else ""
    return f"trial {row['trial']}{result}\n  {_settings(row)}"


def _leaders(rows: list[dict[str, Any]]) -> RenderableType:
    from rich.table import Table
    from rich.text import Text

    table = Table("trial", "status", "steps", "score", "settings", box=None)
    for row in rows:
        score = f"{row['scores']['score']:.1f}" if row["scores"] else ""
        table.add_row(str(row["trial"]), row["status"], str(row["steps"]), score, Text(_settings(row)))
    return table if rows else ""
