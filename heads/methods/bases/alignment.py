"""What the closed-set comparisons share: a source classifier, and a loss that draws the domains together."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...gradient import Batch, Round, draw
from ...settings import Between, setting, with_default
from ...task import Task
from .adapter import AdapterMethod, AdapterNet


@dataclass(frozen=True)
class AlignmentMethod(AdapterMethod):
    """Classifies the labelled source, and aligns the whole source, labelled or not, with the target."""

    noise: float = with_default(AdapterMethod, "noise", 0.9)
    weight: float = setting(1.0, "Weight of the alignment; 0 turns it off.", low=0, search=Between(0.1, 10, log=True))

    @abstractmethod
    def alignment(self, net: Any, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """The loss on the adapter's (batch, dim) outputs for each domain. `weight` is the adapter's share of it."""

    def build(self, task: Task) -> AdapterNet:
        return AdapterNet(task.dim, task.classes)

    def plan(self, net: AdapterNet, task: Task, number: int, rng: np.random.Generator) -> Round:
        source = draw(rng, len(task.source), self.steps_a_round(task), self.batch_size)
        batches = self.batches(task, task.labels, rng, self.batch_size, source=source)
        return Round(batches | {"ramp": torch.tanh(5 * self.progress(task, number))})  # Ganin and Lempitsky's schedule

    def loss(self, net: AdapterNet, task: Task, batch: Batch) -> dict[str, Tensor]:
        features, (classify,) = self.adapt(net, task, batch), net.classifiers
        return {
            "source": functional.cross_entropy(classify(features["labelled"]), batch["labels"]),
            "alignment": self.alignment(net, features["source"], features["target"], self.weight * batch["ramp"]),
            **self.given_loss(net, features, batch),
        }
