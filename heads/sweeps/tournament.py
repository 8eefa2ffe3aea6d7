"""Running a sweep's trials in waves, dropping the hopeless ones at round boundaries, and ranking the rest."""

import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from ..fitting.engine import shape_of
from ..fitting.workers import results
from ..method import Method
from ..problems.problem import Problem
from .search import SearchSpace
from .selection import Judge, Verdict
from .trials import Report, SeedRun, SharedTask, carry_on, group_size, release

CUTS = ((0.2, 1 / 4), (0.5, 1 / 2))
"""At each share of its rounds, the share of a wave that goes on."""
_CLUSTER_STACK = 16
"""The most trials in a stack on a cluster, so that several GPUs get work."""


@dataclass(eq=False)
class Trial:
    """One choice of settings, with all its seeds."""

    number: int
    method: Method
    seed_runs: list[SeedRun]
    reports: dict[float, list[Report]] = field(default_factory=dict)
    """For each share of its rounds at which it was judged, a report a seed."""
    verdicts: dict[float, list[Verdict]] = field(default_factory=dict)
    dropped: bool = False

    @property
    def reached(self) -> float:
        return max(self.reports)

    @property
    def latest(self) -> list[Report]:
        return self.reports[self.reached]

    @property
    def status(self) -> str:
        if any(report.error for report in self.latest):
            return "diverged"
        if not all(report.finished for report in self.latest):
            return "dropped" if self.dropped else "running"
        return "collapsed" if any(verdict.collapsed for verdict in self.verdicts[1.0]) else "finished"


class Tournament:
    """Every report is kept in `folder`, and what comes next depends on the reports alone.

    So a sweep that was killed takes the same course again, and trains only what has no report.
    """

    def __init__(
        self, problem: Problem, seeds: Sequence[int], folder: Path, executor: Executor | None, device: str | None
    ) -> None:
        self.problem, self.seeds, self.folder, self.executor, self.device = problem, seeds, folder, executor, device
        self.trials: list[Trial] = []
        self._shared: dict[str, SharedTask] = {}
        self._sizes: dict[Hashable, int] = {}

    @cached_property
    def judge(self) -> Judge:
        """Made when the first report comes, so that the workers are busy meanwhile."""
        task = self.problem.task()
        return Judge(task, self.problem.baseline, self.problem.selecting)

    def run(self, search: SearchSpace, early_stopping: bool, on_report: Callable[[], None]) -> None:
        for stale in self.folder.glob("task-*"):
            stale.unlink()
        try:
            while len(self.trials) < len(search):
                methods = search.wave([trial.method for trial in self.ranked()], self.seeds[0])
                wave = [self._enter(method) for method in methods]
                for share, kept in CUTS if early_stopping and search.trials else ():
                    self._advance(wave, share, on_report)
                    wave = self._cut(wave, kept, search.base)
                self._advance(wave, 1.0, on_report)
        finally:
            release()

    def _enter(self, method: Method) -> Trial:
        number = len(self.trials)
        seed_runs = [SeedRun(method, seed, self.folder / f"{number}-{seed}") for seed in self.seeds]
        self.trials.append(Trial(number, method, seed_runs))
        return self.trials[-1]

    def _cut(self, wave: list[Trial], kept: float, base: Method) -> list[Trial]:
        """Those of a wave that go on. The base settings always do: they are what a choice has to beat."""
        running = [trial for trial in self.ranked() if trial in wave and trial.status == "running"]
        for trial in running[max(2, math.ceil(kept * len(running))) :]:
            trial.dropped = trial.method != base
        for trial in wave:
            if trial.status != "running":
                for seed_run in trial.seed_runs:
                    seed_run.state = None
        return [trial for trial in wave if trial.status == "running"]

    def _advance(self, wave: list[Trial], share: float, on_report: Callable[[], None]) -> None:
        owner = {seed_run.stem: (trial, index) for trial in wave for index, seed_run in enumerate(trial.seed_runs)}
        waiting = [
            seed_run for trial in wave for seed_run in trial.seed_runs if not seed_run.report_file(share).exists()
        ]
        pending = {seed_run.stem for seed_run in waiting}

        def collect(trial: Trial) -> None:
            if not any(seed_run.stem in pending for seed_run in trial.seed_runs):
                reports = [Report.load(seed_run.report_file(share)) for seed_run in trial.seed_runs]
                reached = 1.0 if all(report.finished for report in reports) else share
                trial.reports[reached] = reports
                if not any(report.error for report in reports):
                    trial.verdicts[reached] = [self.judge.verdict(report.labels, report.rejects) for report in reports]
                on_report()

        for trial in wave:
            collect(trial)
        for group in results(self.executor, carry_on, [(*job, share) for job in self._groups(waiting)]):
            for seed_run in group:
                trial, index = owner[seed_run.stem]
                trial.seed_runs[index] = seed_run
                pending.remove(seed_run.stem)
                collect(trial)

    def _groups(self, seed_runs: list[SeedRun]) -> Iterator[tuple[SharedTask, list[SeedRun]]]:
        alike = defaultdict(list)
        for seed_run in seed_runs:
            alike[shape_of(seed_run.method), len(seed_run.state.history) if seed_run.state else 0].append(seed_run)
        for (shape, _), group in alike.items():
            shared = self._share(group[0].method)
            if shape not in self._sizes:
                (size,) = results(self.executor, group_size, [(shared, group[0].method)])
                self._sizes[shape] = min(size, _CLUSTER_STACK) if self.executor else size
            for start in range(0, len(group), self._sizes[shape]):
                yield shared, group[start : start + self._sizes[shape]]

    def _share(self, method: Method) -> SharedTask:
        layer = self.problem.caches.layer(method.input_layer)
        if layer not in self._shared:
            # A new name each time, since workers that outlive a sweep remember a task by its path.
            path = self.folder / f"task-{secrets.token_hex(8)}.safetensors"
            self._shared[layer] = SharedTask.of(self.problem.task(layer), path, self.device)
        return self._shared[layer]

    def scores(self) -> dict[Trial, dict[str, float]]:
        """Each judged trial's latest scores, as means over its seeds, beside the others at that share of training."""
        found = {}
        for share in {share for trial in self.trials for share in trial.verdicts}:
            peers = [trial for trial in self.trials if share in trial.verdicts]
            scores = iter(self.judge.scores([verdict for trial in peers for verdict in trial.verdicts[share]]))
            for trial in peers:
                by_seed = [next(scores) | {"information": report.information} for report in trial.reports[share]]
                if trial.reached == share:
                    found[trial] = {name: float(np.mean([seed[name] for seed in by_seed])) for name in by_seed[0]}
        return found

    def ranked(self, scores: dict[Trial, dict[str, float]] | None = None) -> list[Trial]:
        """The judged trials, best first: sound before collapsed, further before sooner, then by their scores."""
        known = self.scores() if scores is None else scores

        def merit(trial: Trial) -> tuple[float, ...]:
            if trial not in known:
                return (-1,)
            sound = not any(verdict.collapsed for verdict in trial.verdicts[trial.reached])
            return sound, trial.reached, known[trial].get("select_labels", 0), known[trial]["score"]

        return sorted((trial for trial in self.trials if trial.reports), key=merit, reverse=True)
