"""Fitting a method to a problem, and what its classifier then makes of the target."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from featcache import InputError, Progress, head_device, silent

from ..classifier import REJECTED, Answers, Classifier, answer
from ..evaluation.collapse import collapse
from ..evaluation.metrics import score
from ..fitting.fit import fit
from ..method import Method
from ..methods.auto import Auto
from ..problems.problem import Problem
from ..task import Task, in_blocks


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
    teacher: "Result | None" = None
    """The result on the problem's teacher, whose answers the classifier learned."""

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
        predicted = answer(self.probabilities, self.task.classes, self.threshold)
        given = torch.from_numpy(self.problem.given)
        handed, of_no_class = given >= 0, given >= self.task.classes
        return Answers(
            torch.where(handed, given.masked_fill(of_no_class, REJECTED), predicted.labels),
            predicted.confidence.masked_fill(handed, 1),
            torch.where(handed, of_no_class.float(), predicted.unknown_score),
        )

    @property
    def doubted_labels(self) -> list[int]:
        """The places of the given labels that the method finds to contradict the others."""
        doubted = (self.teacher or self).classifier.notes.get("doubted_labels", [])
        return [place for place in doubted if place < len(self.problem.given)]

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
    """Fit a method to a problem, in memory. Any teacher's answers are given to it as labels."""
    layer, where = method.input_layer, head_device(device)
    task = labelled_task = problem.task(layer).to(where)
    start, labelled, teacher = time.perf_counter(), problem, None
    if problem.teacher is not None:
        teacher = solve(problem.teacher, Auto(), seed, reject_rate=reject_rate, device=device, progress=progress)
        answers = teacher.answers.labels
        labelled = problem.taught(answers.masked_fill(answers == REJECTED, task.classes).numpy())
        labelled_task = labelled.task(layer).to(where)
    classifier = fit(method, labelled.for_fitting(labelled_task, layer), seed, progress)
    return Result(problem, task, method, classifier, time.perf_counter() - start, reject_rate, teacher)
