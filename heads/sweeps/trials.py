"""What a worker does for a sweep: train a group of trials some way further, and answer for the target.

The same function runs in this process, on a local pool and on a cluster.
"""

import functools
import json
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
import torch

from featcache import InputError, atomic_file, head_device, worker_threads

from ..classifier import Classifier, answer
from ..fitting.engine import Engine, shape_of, threads
from ..fitting.fit import conform, fit
from ..fitting.state import TrainingState
from ..gradient import GradientMethod
from ..method import Method
from ..runs.result import rejects
from ..task import Task, in_blocks
from .selection import information


@dataclass
class SeedRun:
    """One seed of one trial. `state` lets it go on from where it stopped; without it, it starts again."""

    method: Method
    seed: int
    stem: Path
    """Its files are this path with suffixes."""
    state: TrainingState | None = None

    def report_file(self, share: float) -> Path:
        return self.stem.with_suffix(f".at-{share:g}.safetensors")

    @property
    def model_file(self) -> Path:
        return self.stem.with_suffix(".model.safetensors")


@dataclass(frozen=True)
class Report:
    """Where a seed run stands."""

    labels: torch.Tensor = field(default_factory=lambda: torch.empty(0))
    """(n_target,) its answers."""
    steps: int = 0
    finished: bool = True
    information: float = 0.0
    rejects: bool = False
    error: str = ""
    """Why it has no answers, if it diverged."""

    def save(self, path: Path) -> None:
        facts = {name: value for name, value in vars(self).items() if name != "labels"}
        with atomic_file(path) as temporary:
            temporary.write_bytes(safetensors.torch.save({"labels": self.labels.int()}, {"report": json.dumps(facts)}))

    @classmethod
    def load(cls, path: Path) -> "Report":
        with safetensors.safe_open(path, "pt") as file:
            return cls(file.get_tensor("labels").long(), **json.loads(file.metadata()["report"]))


@dataclass(frozen=True)
class SharedTask:
    """A task in a file, which every worker maps into memory once."""

    path: Path
    classes: int
    open_set: bool | None
    device: str | None

    @classmethod
    def of(cls, task: Task, path: Path, device: str | None) -> "SharedTask":
        with atomic_file(path) as temporary:
            try:
                safetensors.torch.save_file(task.tensors(), temporary)
            except safetensors.SafetensorError as error:  # how it reports a full disk
                raise OSError(f"{path} cannot be written: {error}") from error
        return cls(path, task.classes, task.open_set, device)


@functools.lru_cache(maxsize=1)
def _task(shared: SharedTask) -> Task:
    task = Task(**safetensors.torch.load_file(shared.path), classes=shared.classes, open_set=shared.open_set)
    return task.to(head_device(shared.device))


_engines: dict[object, Engine] = {}


def _engine(shared: SharedTask, method: GradientMethod) -> Engine:
    """The engine for a shape of trial. The last one is kept, with the features that it preprocessed."""
    key = shared, shape_of(method)
    if (engine := _engines.get(key)) is None:
        _engines.clear()
        engine = _engines[key] = Engine(method, _task(shared))
    return engine


def release() -> None:
    """Let go of the last task."""
    _task.cache_clear()
    _engines.clear()


def group_size(shared: SharedTask, method: Method) -> int:
    """How many trials of this shape a worker takes at once: one on a CPU core, and on a GPU as many as fit."""
    device = head_device(shared.device)
    if device.type != "cuda" or not isinstance(method, GradientMethod):
        return 1
    return max(1, torch.cuda.mem_get_info(device)[0] // (2 * _engine(shared, method).bytes_in_stack(method)))


def carry_on(shared: SharedTask, seed_runs: list[SeedRun], share: float) -> list[SeedRun]:
    """Take seed runs of one shape, which stand at one round, to `share` of their rounds, and write their reports.

    A stack that runs out of memory is halved. Its trials start again, since they were stopped within a round.
    """
    try:
        return _carry_on_together(shared, seed_runs, share)
    except torch.OutOfMemoryError as error:
        if len(seed_runs) == 1:
            raise InputError(
                "The GPU has too little free memory for one trial. Free some, or give --device cpu; "
                "finished trials are kept."
            ) from error
    for seed_run in seed_runs:
        seed_run.state = None
    half = len(seed_runs) // 2
    return carry_on(shared, seed_runs[:half], share) + carry_on(shared, seed_runs[half:], share)


def _carry_on_together(shared: SharedTask, seed_runs: list[SeedRun], share: float) -> list[SeedRun]:
    task, first = _task(shared), seed_runs[0].method
    if not isinstance(first, GradientMethod):
        for seed_run in seed_runs:
            with threads(worker_threads()):
                _report(seed_run, task, share, None, finished=True)
        return seed_runs
    engine = _engine(shared, first)
    until = min(engine.rounds, max(first.rounds_before_judging, round(share * engine.rounds)))
    states = [
        seed_run.state.to(task.device) if seed_run.state else engine.start(seed_run.method, seed_run.seed)  # type: ignore[arg-type]
        for seed_run in seed_runs
    ]
    engine.advance(states, until)
    finished = until == engine.rounds
    for seed_run, state in zip(seed_runs, states, strict=True):
        if state.diverged:
            Report(steps=state.steps, error="its loss or weights are not finite").save(seed_run.report_file(share))
        else:
            with threads(1):
                _report(seed_run, task, share, engine.classifier(state), finished)
        seed_run.state = None if finished or state.diverged else state.to("cpu")
    return seed_runs


def _report(seed_run: SeedRun, task: Task, share: float, trained: Classifier | None, finished: bool) -> None:
    """Report on a trained classifier, or on the one that a closed-form method fits now."""
    try:
        classifier = (
            fit(seed_run.method, task, seed_run.seed) if trained is None else conform(trained, seed_run.method, task)
        )
    except (InputError, torch.linalg.LinAlgError) as error:
        Report(error=str(error)).save(seed_run.report_file(share))
        return
    probabilities = in_blocks(classifier, task.target).cpu()
    if finished:
        with atomic_file(seed_run.model_file) as temporary:
            classifier.save(temporary)
    labels = answer(probabilities, task.classes).labels
    report = Report(
        labels, classifier.notes.get("steps", 0), finished, information(probabilities), rejects(probabilities, task)
    )
    report.save(seed_run.report_file(share))
