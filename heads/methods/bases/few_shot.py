"""What the few-shot open-set methods share: an unknown output, and labels that spread through the source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ...gradient import Round
from ...settings import Between, setting
from ...task import Task, in_blocks
from .adapter import AdapterMethod, AdapterNet


def agreed_labels(probabilities: Tensor, alpha: float) -> Tensor:
    """(n,) classes to which all of (classifiers, n, classes) `probabilities` give more than `alpha`, else -1."""
    confidence, labels = probabilities.amin(0).max(1)
    return labels.masked_fill(confidence <= alpha, -1)


class FewShotNet(AdapterNet):
    """Its classifiers have C + 1 outputs, with unknown last."""

    labels: Tensor
    """(n_source,) labels and pseudo-labels, else -1."""

    def __init__(self, task: Task, classifiers: int = 1) -> None:
        super().__init__(task.dim, task.classes + 1, classifiers)
        self.register_buffer("labels", task.labels.clone())

    def pseudo_label(self, task: Task, judges: Sequence[nn.Module], alpha: float) -> None:
        """Label the source images on which the `judges` agree. A label, once given, stays."""

        def judge(rows: Tensor) -> Tensor:
            features = self.adapter(task.source[rows])
            return agreed_labels(torch.stack([own(features)[:, :-1].softmax(1) for own in judges]), alpha)

        waiting = torch.nonzero(self.labels < 0).squeeze(1)
        self.labels[waiting] = in_blocks(judge, waiting)

    def log(self, task: Task) -> dict[str, float]:
        return {"pseudo_labels": int((self.labels >= 0).sum()) - len(task.labelled)}


@dataclass(frozen=True)
class FewShotMethod(AdapterMethod):
    """Trains on the source alone for a while, and pseudo-labels the source between rounds."""

    pseudo_labels: bool = setting(True, "Pseudo-label the unlabelled source images after each round.")
    alpha: float = setting(0.95, "Confidence that a pseudo-label needs.", low=0, high=1, search=Between(0.7, 0.99))
    warm_up: float = setting(
        0.2, "Share of the steps before the target is used.", low=0, high=0.9, search=Between(0.1, 0.4)
    )
    opposition: float = setting(
        0.3, "Weight of the adversarial losses in the adapter's update.", low=0, search=Between(0.1, 1, log=True)
    )

    open_set: ClassVar[bool | None] = True

    @property
    def rounds_before_judging(self) -> int:  # type: ignore[override]
        return math.ceil(0.7 * self.repeats)

    def plan(self, net: Any, task: Task, number: int, rng: np.random.Generator) -> Round:
        if self.pseudo_labels and number:
            net.pseudo_label(task, list(net.classifiers), self.alpha)
        batches = self.batches(task, net.labels, rng, self.batch_size)
        return Round(batches | {"progress": self.progress(task, number)}, net.log(task))
