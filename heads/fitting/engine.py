"""Trains gradient methods round by round, any number of trials at a time. One run is a sweep of one."""

import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from featcache import InputError, Progress, cpu_has, silent

from ..classifier import Classifier
from ..gradient import GradientMethod
from ..method import Method
from ..task import Task
from .steps import Moments, Schedule, new_moments, run_alone, run_stacked

_GLOBAL_GENERATOR = threading.RLock()


@dataclass
class Trial:
    """All the state of one setting and seed, so that it can stop between rounds and go on elsewhere."""

    method: GradientMethod
    net: nn.Module
    rng: np.random.Generator
    moments: Moments
    steps: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    diverged: bool = False

    def to(self, device: torch.device | str) -> "Trial":
        self.net.to(device)
        self.moments = [[moment.to(device) for moment in kind] for kind in self.moments]
        return self


def shape_of(method: Method) -> Hashable:
    """What trials must share to run together: the method, and every setting that is not a float."""
    fixed = tuple(value for value in method.settings.values() if not isinstance(value, float))
    return type(method), fixed


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's global generator for a while, and then give the caller's state back."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Engine:
    """Trains trials of one shape on one task.

    On a GPU they run as a stack. On a CPU a trial has one core, which is fastest for a sweep, and makes a
    trial's arithmetic the same alone, in a sweep and on a cluster.
    """

    def __init__(
        self, method: GradientMethod, task: Task, stacked: bool | None = None, bfloat16: bool | None = None
    ) -> None:
        self.stacked = task.device.type != "cpu" if stacked is None else stacked
        if bfloat16 is None:
            bfloat16 = method.bfloat16 and not self.stacked and cpu_has("AVX512BF16")
        with threads(1), torch.no_grad():
            fronts = method.fronts(task)
            self.fronts = fronts and [front.to(task.device) for front in fronts]
            self.task = task.through(*self.fronts) if self.fronts else task
            self._stepping = self.task.through(Tensor.bfloat16, Tensor.bfloat16) if bfloat16 else self.task
        self.rounds = method.rounds(self.task)

    def start(self, method: GradientMethod, seed: int) -> Trial:
        with seeded(seed), threads(1):
            net = method.build(self.task).to(self.task.device)
        return Trial(method, net, np.random.default_rng(seed), new_moments(method, net))

    def advance(self, trials: Sequence[Trial], until: int | None = None, progress: Progress = silent) -> None:
        """Train trials that stand at one round until they have done `until` rounds, or all of them."""
        done = max(len(trial.history) for trial in trials)
        for number in range(done, self.rounds if until is None else until):
            progress("Adapting, round", number, self.rounds)
            if living := [trial for trial in trials if not trial.diverged]:
                with threads(1), torch.enable_grad():
                    self._run_round(living, number)
            progress("Adapting, round", number + 1, self.rounds)

    def _run_round(self, trials: list[Trial], number: int) -> None:
        schedules, logs = zip(*(self._plan(trial, number) for trial in trials), strict=True)
        if self.stacked:
            losses = run_stacked(trials, self.task, schedules)
        else:
            losses = [
                run_alone(trial, self._stepping, schedule) for trial, schedule in zip(trials, schedules, strict=True)
            ]
        for trial, schedule, log, means in zip(trials, schedules, logs, losses, strict=True):
            trial.steps += len(schedule.pace)
            weights = sum(parameter.detach().sum() for parameter in trial.net.parameters())
            trial.diverged = not math.isfinite(sum(means.values()) + float(weights))
            if not trial.diverged:
                trial.history.append({"round": number + 1, "steps": trial.steps, "losses": means, **log})

    @torch.no_grad()
    def _plan(self, trial: Trial, number: int) -> tuple[Schedule, dict[str, float]]:
        planned = trial.method.plan(trial.net, self.task, number, trial.rng)
        steps = len(next(iter(planned.batches.values())))
        batches = {**planned.batches, "step": torch.arange(trial.steps, trial.steps + steps)}
        pace = [trial.method.pace((number + step / steps) / self.rounds) for step in range(steps)]
        return Schedule({name: column.to(self.task.device) for name, column in batches.items()}, pace), planned.log

    @torch.no_grad()
    def classifier(self, trial: Trial) -> Classifier:
        """The trial's classifier as it stands, on the features that the task came with."""
        with threads(1):
            own = trial.method.classifier(trial.net, self.task)
        notes = {**own.notes, "steps": trial.steps, "history": list(trial.history)}
        embed, embed_source = own.embed, own.embed_source
        if self.fronts:
            embed_source, embed = (
                nn.Sequential(self.fronts[0], embed_source),
                nn.Sequential(self.fronts[1], embed),
            )
        return Classifier(embed, own.head, embed_source, notes).to(self.task.device)


def fit(method: GradientMethod, task: Task, seed: int, progress: Progress = silent) -> Classifier:
    """Train one trial to its end."""
    engine = Engine(method, task)
    trial = engine.start(method, seed)
    engine.advance([trial], progress=progress)
    if trial.diverged:
        raise InputError(
            f"{method.name} diverged in round {len(trial.history) + 1}. Try a lower lr than {method.lr:g}."
        )
    return engine.classifier(trial)
