"""Fitting a method to a problem, and what its classifier then makes of the target."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from featcache import InputError, Progress, choose_device, silent

from ..classifier import Answers, Classifier, answer
from ..evaluation.collapse import collapse
from ..evaluation.metrics import score
from ..fitting import engine
from ..gradient import GradientMethod
from ..layers import Columns, Log
from ..method import Method
from ..problems.problem import Problem
from ..task import Task, in_blocks


def fit(method: Method, task: Task, seed: int = 0, progress: Progress = silent) -> Classifier:
    """`method.fit`, with torch's global generator seeded, and kept to the contract."""
    if isinstance(method, GradientMethod):
        return conform(engine.fit(method, task, seed, progress), method, task)
    with engine.seeded(seed):
        return conform(method.fit(task, seed), method, task)


def conform(module: nn.Module, method: Method, task: Task) -> Classifier:
    """What a method returned, as a classifier that has an unknown column only if the task allows one."""
    own = module if isinstance(module, Classifier) else Classifier(nn.Identity(), module)
    sample = in_blocks(own.to(task.device).eval(), task.target[:2])
    is_distribution = sample.dim() == 2 and (sample >= 0).all() and ((sample.sum(1) - 1).abs() < 1e-2).all()
    if not is_distribution or sample.shape[1] - task.classes not in (0, 1):
        raise InputError(
            f"{method.name} gave a model whose outputs are not probabilities of {task.classes} classes "
            f"(shape {tuple(sample.shape)}). Check its settings; a method of your own should end in a softmax."
        )
    if sample.shape[1] > task.classes and task.open_set is False:
        head = nn.Sequential(own.head, Columns(0, task.classes), Log(), nn.Softmax(-1))
        return Classifier(own.embed, head, own.embed_source, own.notes)
    return own


def rejects(probabilities: Tensor, task: Task) -> bool:
    """Whether the target's probabilities are scored as an open-set result."""
    return probabilities.shape[1] > task.classes or task.open_set is True


def check_reject_rate(rate: float | None) -> None:
    if rate is not None and not 0 <= rate < 1:
        raise InputError(f"--reject-rate {rate}: give a share from 0 to below 1, such as 0.05.")


def threshold_for(scores: np.ndarray, rate: float) -> float:
    """The threshold that a share `rate` of the unknown scores exceed, clear of the scores on either side."""
    check_reject_rate(rate)
    kept = max(1, round(len(scores) * (1 - rate)))
    return float(np.append(np.sort(scores), 1.0)[kept - 1 : kept + 1].mean()) if rate else 1.0


@dataclass(frozen=True, eq=False)
class Result:
    """A fitted classifier on its problem. Everything about the target is in the task's order, on the CPU."""

    problem: Problem
    task: Task
    method: Method
    classifier: Classifier
    seconds: float
    reject_rate: float | None = None

    @cached_property
    def probabilities(self) -> Tensor:
        """(n_target, classes) or (n_target, classes + 1)."""
        return in_blocks(self.classifier, self.task.target).cpu()

    @cached_property
    def threshold(self) -> float | None:
        if self.reject_rate is None:
            return None
        return threshold_for(answer(self.probabilities, self.task.classes).unknown_score.numpy(), self.reject_rate)

    @cached_property
    def answers(self) -> Answers:
        """The classifier's answers, and the user's own for the images that they labelled."""
        own, given = answer(self.probabilities, self.task.classes, self.threshold), self.task.given.cpu()
        handed = given >= 0
        return Answers(
            torch.where(handed, given, own.labels),
            own.confidence.masked_fill(handed, 1),
            own.unknown_score.masked_fill(handed, 0),
        )

    @property
    def rejects(self) -> bool:
        return rejects(self.probabilities, self.task)

    @cached_property
    def scores(self) -> dict[str, float]:
        """The metrics, without the probe's beside them; empty if the target has no labels."""
        return score(self.answers.labels.numpy(), self.problem.truth, self.task.classes, self.rejects)

    @property
    def metrics(self) -> dict[str, Any]:
        """The scores, with the linear probe's on the same images under "probe"."""
        probe = score(self.problem.baseline.probe.numpy(), self.problem.truth, self.task.classes, self.rejects)
        return self.scores and {**self.scores, "probe": probe}

    @property
    def agreement_with_probe(self) -> float:
        return 100 * float((self.answers.labels == self.problem.baseline.probe).float().mean())

    @property
    def collapsed(self) -> str | None:
        return collapse(answer(self.probabilities, self.task.classes).labels, self.problem.baseline)


def solve(
    problem: Problem,
    method: Method,
    seed: int = 0,
    *,
    reject_rate: float | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Result:
    """Fit a method to a problem, in memory."""
    task = problem.task(method.input_layer).to(choose_device(device))
    start = time.perf_counter()
    classifier = fit(method, task, seed, progress)
    return Result(problem, task, method, classifier, time.perf_counter() - start, reject_rate)
