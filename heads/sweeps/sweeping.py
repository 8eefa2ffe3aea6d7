"""`heads sweep`: many trials, one chosen without target labels, and the folder that holds them."""

import logging
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import featcache
from featcache import PARTIAL_PREFIX, InputError, Progress, silent

from ..classifier import Classifier
from ..evaluation.metrics import headline, score
from ..fitting.workers import executor_for
from ..method import Method
from ..methods import find_method
from ..problems.inputs import Domain, Inputs
from ..problems.loading import load_problem
from ..problems.problem import Problem
from ..runs.records import FORMAT, difference, folder_kind, is_whole, publishing, read_record, write_json
from ..runs.result import Result
from ..runs.run import BEST, RUN, SWEEP_RECORD, Run, open_run, write_run
from ..runs.training import check_seed, log_warnings, request_for
from .search import SearchSpace, make_search_space
from .tournament import Tournament, Trial

log = logging.getLogger(__name__)

TABLE = "trials.csv"
SWEEP = folder_kind("a sweep", SWEEP_RECORD)
_WORK = f"{PARTIAL_PREFIX}trials"
_SECONDS_BETWEEN_TABLES = 0.5
_TIME_FOR_TABLES = 0.02
"""The most of a sweep's time that goes into ranking its trials for the screen."""

Row = dict[str, Any]
"""A trial: its `trial` number, `status`, `steps`, `settings`, label-free `scores`, `metrics` and `error`."""


@dataclass(frozen=True)
class Sweep:
    """A finished sweep. `record` is its sweep.json."""

    path: Path
    record: dict[str, Any]

    @property
    def trials(self) -> list[Row]:
        return self.record["trials"]

    @property
    def chosen(self) -> Row:
        return self.trials[self.record["chosen"]]

    @property
    def oracle(self) -> Row | None:
        """The best finished trial by the target's labels, for comparison only."""
        return None if self.record["oracle"] is None else self.trials[self.record["oracle"]]

    @property
    def best(self) -> Run:
        """The chosen trial's run, with the first seed."""
        return open_run(self.path / BEST)


def open_sweep(path: str | Path) -> Sweep:
    record = read_record(Path(path) / SWEEP_RECORD)
    if record is None or "chosen" not in record:
        raise InputError(f"{path} is not a finished sweep. Run its `heads sweep` command again, and it will go on.")
    return Sweep(Path(path), record)


def sweep(
    source: Domain | Sequence[Domain] | None,
    target: Domain,
    out: str | Path,
    *,
    method: str | Method | type[Method] = "auto",
    grid: Mapping[str, Any] | None = None,
    trials: int | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    settings_file: str | Path | None = None,
    seeds: Sequence[int] = (0,),
    early_stopping: bool = True,
    overwrite: bool = False,
    device: str | None = None,
    executor: Executor | None = None,
    progress: Progress = silent,
    watch: Callable[[list[Row]], None] | None = None,
    **protocol: Any,
) -> Sweep:
    """Run every combination in `grid`, or search the method's ranges with so many `trials`, into the folder `out`.

    In a search, `grid` replaces the ranges of the settings that it names, by lists or by `Between`.
    `settings` stay fixed, and so do the values of a `preset` that neither they nor `grid` name.
    `protocol` takes the other fields of `Inputs`, such as `select_labels`. `watch`
    is called with the trials so far, best first. The same call again goes on from where it stopped.
    """
    search = make_search_space(find_method(method), settings or {}, grid or {}, trials, settings_file, preset)
    seeds = list(dict.fromkeys(seeds))
    for seed in seeds or [-1]:
        check_seed(seed)
    if protocol.get("teacher"):
        raise featcache.InputError("A sweep cannot have a teacher. Give it to `heads.train`.")
    featcache.head_device(device)
    with featcache.claim(Path(out).expanduser().absolute(), SWEEP, overwrite) as output:
        out, earlier = output.path, output.earlier or {}
        problem = load_problem(Inputs(source, target, **protocol), search.base, device, progress)
        request = {**request_for(problem, search.base, seeds[0], preset=preset), **search.record()}
        request |= {"seeds": seeds, "early_stopping": early_stopping and trials is not None}
        finished = "chosen" in earlier
        if output.can_reuse(partial(difference, request)) and finished and is_whole(out, earlier) and _holds_run(out):
            log.info(f"{out} already holds this sweep.")
            log_warnings(open_run(out))
            return Sweep(out, earlier)
        # The unfinished trials of the same command count even under --overwrite: that has done its work already.
        if finished or difference(request, earlier):
            shutil.rmtree(out / _WORK, ignore_errors=True)
            write_json(out / SWEEP_RECORD, {"featcache_format": FORMAT, **request, "files": earlier.get("files", {})})
        start = time.perf_counter()
        tournament = _run_trials(problem, search, seeds, early_stopping, out, device, executor, progress, watch)
        _publish(out, request, tournament, search, time.perf_counter() - start, device)
        shutil.rmtree(out / _WORK, ignore_errors=True)
    done = open_sweep(out)
    log_warnings(done.best)
    return done


def _run_trials(
    problem: Problem,
    search: SearchSpace,
    seeds: list[int],
    early_stopping: bool,
    out: Path,
    device: str | None,
    executor: Executor | None,
    progress: Progress,
    watch: Callable[[list[Row]], None] | None,
) -> Tournament:
    next_table = 0.0
    task_bytes = 4 * (len(problem.labels) + len(problem.truth)) * problem.caches.target.layers["pooled"]
    with executor_for(executor, device, len(search) * len(seeds), 3 * task_bytes) as workers:
        tournament = Tournament(problem, seeds, out / _WORK, workers, device)

        def on_report() -> None:
            nonlocal next_table
            progress(
                "Trials",
                sum(bool(trial.reports) and trial.status != "running" for trial in tournament.trials),
                len(search),
            )
            if watch and (start := time.perf_counter()) > next_table:
                watch(_rows(tournament, search))
                next_table = start + max(_SECONDS_BETWEEN_TABLES, (time.perf_counter() - start) / _TIME_FOR_TABLES)

        progress("Trials", 0, len(search))
        tournament.run(search, early_stopping, on_report)
    return tournament


def _holds_run(folder: Path) -> bool:
    try:
        return open_run(folder).is_whole
    except InputError:
        return False


def _rows(tournament: Tournament, search: SearchSpace) -> list[Row]:
    """The trials so far, best first. Metrics join here, after the ranking, which never sees them."""
    scores = tournament.scores()
    return [
        {
            "trial": trial.number,
            "status": trial.status,
            "steps": trial.latest[0].steps,
            "settings": {name: trial.method.settings[name] for name in search.ranges},
            "scores": scores.get(trial, {}),
            "metrics": _metrics(trial, tournament.problem),
            "error": next((report.error for report in trial.latest if report.error), ""),
        }
        for trial in tournament.ranked(scores)
    ]


def _metrics(trial: Trial, problem: Problem) -> dict[str, float]:
    if trial.status == "diverged":
        return {}
    seeds = [
        score(report.labels.numpy(), problem.truth, len(problem.classes), report.rejects) for report in trial.latest
    ]
    return {name: float(np.mean([metrics[name] for metrics in seeds])) for name in seeds[0] if "images" not in name}


def _publish(
    out: Path, request: dict[str, Any], tournament: Tournament, search: SearchSpace, seconds: float, device: str | None
) -> None:
    ranked, problem = _rows(tournament, search), tournament.problem
    finished = [row for row in ranked if row["status"] in ("finished", "collapsed")]
    if not finished:
        reason = next(row["error"] for row in ranked if row["error"])
        raise InputError(f"Every trial failed, the first because {reason.rstrip('.')}. Try other values.")
    scored = [row for row in finished if row["metrics"]]
    oracle = max(scored, key=lambda row: row["metrics"][headline(row["metrics"])])["trial"] if scored else None
    chosen = tournament.trials[finished[0]["trial"]]
    seed_run = chosen.seed_runs[0]
    task = problem.task(chosen.method.input_layer).to(featcache.head_device(device))
    result = Result(problem, task, chosen.method, Classifier.load(seed_run.model_file).to(task.device), seconds)
    with featcache.claim(out / BEST, RUN) as best:
        write_run(best.path, request_for(problem, chosen.method, seed_run.seed, preset=request["preset"]), result)

    rows = sorted(ranked, key=lambda row: row["trial"])
    record = {**request, "seconds": round(seconds, 2), "chosen": chosen.number, "oracle": oracle, "trials": rows}
    lines = [
        {
            "trial": row["trial"],
            "status": row["status"],
            "chosen": row["trial"] == chosen.number,
            **tournament.trials[row["trial"]].method.settings,
            "steps": row["steps"],
            **{name if name == "score" else f"score_{name}": round(value, 3) for name, value in row["scores"].items()},
            **{name: round(value, 3) for name, value in row["metrics"].items()},
            **({} if oracle is None else {"oracle": row["trial"] == oracle}),
        }
        for row in rows
    ]
    header = list(lines[chosen.number])
    with publishing(out, SWEEP_RECORD, record) as folder:
        featcache.write_csv(folder / TABLE, header, ([line.get(name, "") for name in header] for line in lines))
