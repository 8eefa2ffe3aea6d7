"""The open-set SVM: one machine a class, and an image that none of them claims is unknown."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import nn
from torch.nn import functional

from ..classifier import Classifier
from ..layers import UnitLength, linear
from ..method import Method
from ..numerics.pca import principal_axes
from ..settings import Between, setting
from ..task import Task

_MOST_ROWS = 10_000
_SHARPNESS = 5.0
"""Logits a unit of margin. It shapes the confidences, and changes no answer."""


@dataclass(frozen=True)
class OSVM(Method):
    """Open-set SVM on the labelled source: rejects what no class's machine claims. No adaptation."""

    c: float = setting(
        1.0,
        "Cost of a margin violation; with k labels a class, 2 / (k + 1) of it.",
        above=0,
        search=Between(0.3, 30, log=True),
    )
    threshold: float = setting(
        0.28, "The score that claims an image: 0 is like no class, 1 on a class's margin.", search=Between(0.1, 0.6)
    )
    dims: int = setting(256, "Principal components of the labelled source that are kept.", low=1)

    open_set: ClassVar[bool | None] = True

    def fit(self, task: Task, seed: int = 0) -> Classifier:
        from sklearn.svm import LinearSVC

        chosen = task.labelled_sample(_MOST_ROWS, least=20)
        rows, labels = functional.normalize(task.source[chosen]), task.labels[chosen].cpu().numpy()
        mean = rows.mean(0)
        spread = (rows - mean).square().sum(1).mean().sqrt().clamp(min=1e-6)
        axes = principal_axes(rows - mean, self.dims) / spread
        project = linear(axes, -axes @ mean)
        points = project(rows).detach().cpu().numpy()
        # At a fixed cost an image, more labels would raise every score, and the threshold would reject ever fewer.
        cost = self.c * 2 / (1 + len(labels) / task.classes)
        machines = [LinearSVC(C=cost, dual=False).fit(points, labels == label) for label in range(task.classes)]
        weight = torch.cat([torch.as_tensor(machine.coef_) for machine in machines])
        at_mean = torch.tensor([machine.intercept_[0] for machine in machines])
        # With few classes, an image that is like none of them scores well above the other classes' margin of -1.
        unlike = at_mean.mean(0, keepdim=True).clamp(min=-1)
        bias = torch.cat([at_mean, unlike + self.threshold * (1 - unlike)])
        scores = linear(_SHARPNESS * functional.pad(weight, (0, 0, 0, 1)), _SHARPNESS * bias)
        return Classifier(nn.Sequential(UnitLength(), project), nn.Sequential(scores, nn.Softmax(-1))).to(task.device)
