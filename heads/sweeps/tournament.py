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
from .search import Search
from .selection import Judge, Verdict
from .trials import Attempt, Report, SharedTask, carry_on, group_size, release

CUTS = ((0.2, 1 / 4), (0.5, 1 / 2))
"""At each share of its rounds, the share of a wave that goes on."""
_CLUSTER_STACK = 16
"""The most trials in a stack on a cluster, so that several GPUs get work."""


@dataclass(eq=False)
class Entry:
    """A trial: one choice of settings, with all its seeds."""

    number: int
    method: Method
    attempts: list[Attempt]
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
        self.entries: list[Entry] = []
        self._shared: dict[str, SharedTask] = {}
        self._sizes: dict[Hashable, int] = {}

    @cached_property
    def judge(self) -> Judge:
        """Made when the first report comes, so that the workers are busy meanwhile."""
        task = self.problem.task()
        return Judge(task, self.problem.baseline, self.problem.selecting)

    def run(self, search: Search, early_stopping: bool, on_report: Callable[[], None]) -> None:
        for stale in self.folder.glob("task-*"):
            stale.unlink()
        try:
            while len(self.entries) < len(search):
                methods = search.wave([entry.method for entry in self.ranked()], self.seeds[0])
                wave = [self._enter(method) for method in methods]
                for share, kept in CUTS if early_stopping and search.trials else ():
                    self._advance(wave, share, on_report)
                    wave = self._cut(wave, kept, search.base)
                self._advance(wave, 1.0, on_report)
        finally:
            release()

    def _enter(self, method: Method) -> Entry:
        number = len(self.entries)
        attempts = [Attempt(method, seed, self.folder / f"{number}-{seed}") for seed in self.seeds]
        self.entries.append(Entry(number, method, attempts))
        return self.entries[-1]

    def _cut(self, wave: list[Entry], kept: float, base: Method) -> list[Entry]:
        """Those of a wave that go on. The base settings always do: they are what a choice has to beat."""
        running = [entry for entry in self.ranked() if entry in wave and entry.status == "running"]
        for entry in running[max(2, math.ceil(kept * len(running))) :]:
            entry.dropped = entry.method != base
        for entry in wave:
            if entry.status != "running":
                for attempt in entry.attempts:
                    attempt.state = None
        return [entry for entry in wave if entry.status == "running"]

    def _advance(self, wave: list[Entry], share: float, on_report: Callable[[], None]) -> None:
        owner = {attempt.stem: (entry, index) for entry in wave for index, attempt in enumerate(entry.attempts)}
        waiting = [attempt for entry in wave for attempt in entry.attempts if not attempt.report_file(share).exists()]
        pending = {attempt.stem for attempt in waiting}

        def collect(entry: Entry) -> None:
            if not any(attempt.stem in pending for attempt in entry.attempts):
                reports = [Report.load(attempt.report_file(share)) for attempt in entry.attempts]
                reached = 1.0 if all(report.finished for report in reports) else share
                entry.reports[reached] = reports
                if not any(report.error for report in reports):
                    entry.verdicts[reached] = [self.judge.verdict(own.labels, own.rejects) for own in reports]
                on_report()

        for entry in wave:
            collect(entry)
        for group in results(self.executor, carry_on, [(*job, share) for job in self._groups(waiting)]):
            for attempt in group:
                entry, index = owner[attempt.stem]
                entry.attempts[index] = attempt
                pending.remove(attempt.stem)
                collect(entry)

    def _groups(self, attempts: list[Attempt]) -> Iterator[tuple[SharedTask, list[Attempt]]]:
        alike = defaultdict(list)
        for attempt in attempts:
            alike[shape_of(attempt.method), len(attempt.state.history) if attempt.state else 0].append(attempt)
        for (shape, _), own in alike.items():
            shared = self._share(own[0].method)
            if shape not in self._sizes:
                (size,) = results(self.executor, group_size, [(shared, own[0].method)])
                self._sizes[shape] = min(size, _CLUSTER_STACK) if self.executor else size
            for start in range(0, len(own), self._sizes[shape]):
                yield shared, own[start : start + self._sizes[shape]]

    def _share(self, method: Method) -> SharedTask:
        layer = self.problem.caches.layer(method.input_layer)
        if layer not in self._shared:
            # A new name each time, since workers that outlive a sweep remember a task by its path.
            path = self.folder / f"task-{secrets.token_hex(8)}.safetensors"
            self._shared[layer] = SharedTask.of(self.problem.task(layer), path, self.device)
        return self._shared[layer]

    def scores(self) -> dict[Entry, dict[str, float]]:
        """Each judged trial's latest scores, as means over its seeds, beside the others at that share of training."""
        found = {}
        for share in {share for entry in self.entries for share in entry.verdicts}:
            peers = [entry for entry in self.entries if share in entry.verdicts]
            scores = iter(self.judge.scores([verdict for entry in peers for verdict in entry.verdicts[share]]))
            for entry in peers:
                own = [next(scores) | {"information": report.information} for report in entry.reports[share]]
                if entry.reached == share:
                    found[entry] = {name: float(np.mean([seed[name] for seed in own])) for name in own[0]}
        return found

    def ranked(self, scores: dict[Entry, dict[str, float]] | None = None) -> list[Entry]:
        """The judged trials, best first: sound before collapsed, further before sooner, then by their scores."""
        known = self.scores() if scores is None else scores

        def merit(entry: Entry) -> tuple[float, ...]:
            if entry not in known:
                return (-1,)
            sound = not any(verdict.collapsed for verdict in entry.verdicts[entry.reached])
            return sound, entry.reached, known[entry].get("select_labels", 0), known[entry]["score"]

        return sorted((entry for entry in self.entries if entry.reports), key=merit, reverse=True)
