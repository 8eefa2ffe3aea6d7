"""Running a sweep's trials in waves, dropping the hopeless ones at round boundaries, and ranking the rest."""

import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from featcache import head_device

from ..fitting.engine import shape_of
from ..fitting.sharing import families
from ..fitting.workers import LocalCores, Workers, results
from ..method import Method
from ..problems.problem import Problem
from .search import SearchSpace
from .selection import Judge, Verdict
from .trials import Report, SeedRun, SharedTask, carry_on, group_size, release

CUTS = ((0.2, 1 / 4), (0.5, 1 / 8))
"""At each share of its rounds, the share of a heat that goes on."""
HEAT = 64
"""Waves join a heat until it has so many trials. Those compete for the places that the cuts leave."""
_FEWEST_PLACES = 8
"""Or half of a small heat. Early scores are a rough guide: fewer places cost accuracy."""
_FAMILY = 8
"""The most trials in a job that share rounds."""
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
        self, problem: Problem, seeds: Sequence[int], folder: Path, executor: Workers, device: str | None
    ) -> None:
        self.problem, self.seeds, self.folder, self.executor, self.device = problem, seeds, folder, executor, device
        self.trials: list[Trial] = []
        self._shared: dict[str, SharedTask] = {}
        self._sizes: dict[Hashable, int] = {}

    @cached_property
    def judge(self) -> Judge:
        """Made when the first report comes, so that the workers are busy meanwhile."""
        device = head_device("cpu" if self.executor else self.device)
        return Judge(self.problem.task(), self.problem.baseline, self.problem.selecting, device)

    def run(self, search: SearchSpace, early_stopping: bool, on_report: Callable[[], None]) -> None:
        for stale in self.folder.glob("task-*"):
            stale.unlink()
        try:
            while len(self.trials) < len(search):
                self._run_heat(search, early_stopping and bool(search.trials), on_report)
        finally:
            release()

    def _run_heat(self, search: SearchSpace, early_stopping: bool, on_report: Callable[[], None]) -> None:
        """Each wave is judged at the first cut before the next is drawn. The best of them all go on from there."""
        end = min(len(search), len(self.trials) + search.wave_size * math.ceil(HEAT / search.wave_size))
        entrants = end - len(self.trials)
        fewest = max(2, min(_FEWEST_PLACES, entrants // 2))
        cuts = [(share, max(fewest, math.ceil(kept * entrants))) for share, kept in CUTS if early_stopping]
        (first_share, first_places), *later = [*cuts, (1.0, 0)]
        running: list[Trial] = []
        while len(self.trials) < end:
            methods = search.wave([trial.method for trial in self.ranked()], self.seeds[0])
            wave = [self._enter(method) for method in methods]
            self._advance(wave, first_share, on_report)
            running = self._cut(running + wave, first_places, search.base)
        for share, places in later:
            self._advance(running, share, on_report)
            running = self._cut(running, places, search.base)

    def _enter(self, method: Method) -> Trial:
        number = len(self.trials)
        seed_runs = [SeedRun(method, seed, self.folder / f"{number}-{seed}") for seed in self.seeds]
        self.trials.append(Trial(number, method, seed_runs))
        return self.trials[-1]

    def _cut(self, trials: list[Trial], places: int, base: Method) -> list[Trial]:
        """Those that go on. The base settings always do: they are what a choice has to beat."""
        running = {trial for trial in trials if trial.status == "running"}
        for trial in [trial for trial in self.ranked() if trial in running][places:] if running else ():
            trial.dropped = trial.method != base
        for trial in trials:
            if trial.status != "running":
                for seed_run in trial.seed_runs:
                    seed_run.state = None
        return [trial for trial in trials if trial.status == "running"]

    def _advance(self, wave: list[Trial], share: float, on_report: Callable[[], None]) -> None:
        owner = {seed_run.stem: (trial, index) for trial in wave for index, seed_run in enumerate(trial.seed_runs)}
        waiting = [
            seed_run for trial in wave for seed_run in trial.seed_runs if not seed_run.report_file(share).exists()
        ]
        pending = {seed_run.stem for seed_run in waiting}

        def collect(trials: Iterable[Trial]) -> None:
            ready = [trial for trial in trials if not any(seed_run.stem in pending for seed_run in trial.seed_runs)]
            if ready:
                self._judge_reports(ready, share)
                on_report()

        collect(wave)
        for group in results(self.executor, carry_on, [(*job, share) for job in self._groups(waiting)]):
            for seed_run in group:
                trial, index = owner[seed_run.stem]
                trial.seed_runs[index] = seed_run
                pending.remove(seed_run.stem)
            collect(dict.fromkeys(owner[seed_run.stem][0] for seed_run in group))

    def _judge_reports(self, trials: list[Trial], share: float) -> None:
        for trial in trials:
            reports = [Report.load(seed_run.report_file(share)) for seed_run in trial.seed_runs]
            trial.reports[1.0 if all(report.finished for report in reports) else share] = reports
        if sound := [trial for trial in trials if not any(report.error for report in trial.latest)]:
            answers = [(report.labels, report.rejects) for trial in sound for report in trial.latest]
            verdicts = iter(self.judge.verdicts(answers))
            for trial in sound:
                trial.verdicts[trial.reached] = [next(verdicts) for _ in trial.latest]

    def _groups(self, seed_runs: list[SeedRun]) -> Iterator[tuple[SharedTask, list[SeedRun]]]:
        alike = defaultdict(list)
        for seed_run in seed_runs:
            alike[shape_of(seed_run.method), len(seed_run.state.history) if seed_run.state else 0].append(seed_run)
        for (shape, number), group in alike.items():
            shared = self._share(group[0].method)
            if shape not in self._sizes:
                (size,) = results(self.executor, group_size, [(shared, group[0].method)])
                self._sizes[shape] = min(size, _CLUSTER_STACK) if self.executor else size
            if self._sizes[shape] > 1:
                parts, size = [group], self._sizes[shape]
            else:
                parts, size = sorted(families(group, number), key=len, reverse=True), self._family_size(len(seed_runs))
            for part in parts:
                for start in range(0, len(part), size):
                    yield shared, part[start : start + size]

    def _family_size(self, count: int) -> int:
        """Sharing rounds may leave no core idle, and a cluster has any number of them."""
        if isinstance(self.executor, LocalCores):
            return min(_FAMILY, math.ceil(count / (2 * self.executor.count)))
        return 1 if self.executor else _FAMILY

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
