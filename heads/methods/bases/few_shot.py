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


def pseudo_label_source(net: Any, task: Task, judges: Sequence[nn.Module], alpha: float) -> Tensor:
    """`net.labels`, with the source images on which the `judges` agree added. A label, once given, stays."""

    def judge(rows: Tensor) -> Tensor:
        features = net.adapter(rows)
        return agreed_labels(torch.stack([classify(features)[:, :-1].softmax(1) for classify in judges]), alpha)

    return torch.where(net.labels >= 0, net.labels, in_blocks(judge, task.source))


def pseudo_label_count(net: Any, task: Task) -> dict[str, float]:
    """For a round's log."""
    return {"pseudo_labels": int((net.labels >= 0).sum()) - len(task.labelled)}


class FewShotNet(AdapterNet):
    """An `AdapterNet` with C + 1 outputs, unknown last, and the source's (n_source,) `labels` and pseudo-labels."""

    def __init__(self, task: Task) -> None:
        super().__init__(task.dim, task.classes + 1)
        self.labels = nn.Buffer(task.labels.clone())


@dataclass(frozen=True)
class FewShotMethod(AdapterMethod):
    """Trains on the source alone for a while, and pseudo-labels the source between rounds."""

    pseudo_labels: bool = setting(True, "Pseudo-label the unlabelled source images after each round.")
    alpha: float = setting(0.95, "Confidence that a pseudo-label needs.", low=0, high=1, search=Between(0.7, 0.99))
    warm_up: float = setting(
        0.2, "Share of the steps, at the start, that use only the source.", low=0, high=0.9, search=Between(0.1, 0.4)
    )
    opposition: float = setting(
        0.3, "Weight of the adversarial losses in the adapter's update.", low=0, search=Between(0.1, 1, log=True)
    )
    closed_set_noise: float = setting(0.4, "What is added to the setting noise in a closed-set task.", low=0)

    open_set: ClassVar[bool | None] = True

    @property
    def rounds_before_judging(self) -> int:  # type: ignore[override]
        return math.ceil(0.7 * self.repeats)

    def noise_length(self, task: Task) -> float:
        return self.noise + self.closed_set_noise if task.open_set is False else self.noise

    def refreshed_buffers(self, net: Any, task: Task, number: int) -> dict[str, Tensor]:
        if not self.pseudo_labels or not number:
            return {}
        return {"labels": pseudo_label_source(net, task, list(net.classifiers), self.alpha)}

    def plan(self, net: Any, task: Task, number: int, rng: np.random.Generator) -> Round:
        batches = self.batches(task, net.labels, rng, self.batch_size)
        return Round(batches | {"progress": self.progress(task, number)}, pseudo_label_count(net, task))
