"""What every command shares: `--json`, exit statuses, notices and progress bars."""

from __future__ import annotations

import atexit
import functools
import gc
import json
import logging
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from featcache import InputError, Progress, counted

from .help_pages import CommandWithHeadings

if TYPE_CHECKING:
    from rich.console import RenderableType

BAD_INPUT = 2
COLLAPSED = 3
INTERRUPTED = 130

device_option = click.option(
    "--device", metavar="NAME", help="cpu, cuda, cuda:1 or mps.  [default: a working CUDA GPU, else cpu]"
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an earlier result at --out.")
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Spread the work over a Dask cluster.")


@dataclass(frozen=True)
class Outcome:
    """A command's result: `record` for `--json`, `text` for people."""

    record: dict[str, Any]
    text: str
    status: int = 0


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        click.echo("Warning: " * (record.levelno == logging.WARNING) + record.getMessage(), err=True)


class _Command(CommandWithHeadings):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuse a second value for an option that takes one, where click would keep the last in silence."""
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and _takes_one_value(option) and not ctx.resilient_parsing:
                names = " or ".join([max(option.opts, key=len), *option.secondary_opts])
                raise click.UsageError(
                    f"{names} is given {count} times. It takes one value, so run a command for each.", ctx
                )
        return super().parse_args(ctx, args)


def _takes_one_value(option: click.Parameter) -> bool:
    return (
        isinstance(option, click.Option) and not option.multiple and (not option.is_flag or bool(option.secondary_opts))
    )


def command(name: str) -> Callable[[Callable[..., Outcome]], click.Command]:
    """Make a click command of a function that returns an `Outcome`."""

    def decorate(function: Callable[..., Outcome]) -> click.Command:
        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            _collect_garbage_rarely()
            _use_huge_pages()
            for package in ("featcache", "heads"):
                logging.getLogger(package).handlers = [_Notices()]
                logging.getLogger(package).setLevel(logging.INFO)
            try:
                outcome = function(**options)
            except (InputError, OSError) as error:
                outcome = _failure(str(error), BAD_INPUT)
            except KeyboardInterrupt:
                outcome = _failure("interrupted. Run the same command again to go on.", INTERRUPTED)
            if as_json:
                click.echo(json.dumps(outcome.record, default=str))
            elif outcome.text:
                click.echo(outcome.text)
            click.get_current_context().exit(outcome.status)

        built = click.command(name, cls=_Command)(run)
        built.params.append(
            click.Option(["--json", "as_json"], is_flag=True, help="Print the result as one JSON object.")
        )
        return built

    return decorate


@functools.cache
def _collect_garbage_rarely() -> None:
    """Searching torch's modules for cycles, while they load and again at exit, takes half a second."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _use_huge_pages() -> None:
    """A large task else spends an eighth of its time on the page faults of fresh tensors. torch reads this once."""
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def image_counts(images: dict[str, int]) -> str:
    """A result's images by status, in words."""
    others = [f"{images[status]:,} {status}" for status in ("rejected", "unreadable") if images[status]]
    return ", ".join([f"{counted(images['known'], 'image')} labelled", *others])


def _failure(message: str, status: int) -> Outcome:
    click.echo(f"Error: {message}", err=True)
    return Outcome({"error": message}, "", status)


@contextmanager
def progress_bars(below: Callable[[], RenderableType] | None = None) -> Iterator[Progress]:
    """Show a bar on stderr, with rate and time left, for each thing reported; `below` draws under them."""
    from rich import progress as columns
    from rich.console import Console, Group
    from rich.live import Live

    console = Console(stderr=True)
    bars = columns.Progress(
        columns.TextColumn("{task.description}", markup=False),
        columns.BarColumn(),
        columns.MofNCompleteColumn(),
        columns.TextColumn("{task.fields[rate]:.1f}/s"),
        columns.TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
    )
    tasks: dict[str, columns.Task] = {}

    def report(what: str, done: int, total: int | None) -> None:
        if what not in tasks:
            bars.add_task(what, total=total, completed=done, rate=0.0)
            tasks[what] = bars.tasks[-1]
        bars.update(tasks[what].id, completed=done, total=total, rate=tasks[what].speed or 0.0)

    def draw() -> RenderableType:
        return Group(bars, below()) if below else bars

    try:
        with Live(console=console, get_renderable=draw, redirect_stdout=False):
            yield report
    finally:
        if tasks and not console.is_terminal:
            console.line()  # In a log file, rich leaves the last bar's line open.
