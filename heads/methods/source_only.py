"""DFR's head trained on the source alone: the paper's "DFR-H/T/R" row."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from ..classifier import Classifier
from ..gradient import Batch, GradientMethod, Masks, Round, draw, pick
from ..settings import Between, setting
from ..task import Task
from .bases.dense_head import DenseHead

_STEPS = 400
_EPOCHS = 4


@dataclass(frozen=True)
class SourceOnly(GradientMethod):
    """DFR's head, trained on the labelled source. No adaptation."""

    name = "source-only"

    steps: int = setting(0, f"Optimiser steps; 0 means {_STEPS}, or {_EPOCHS} epochs if that is more.", low=0, high=1e8)
    epochs: int = setting(0, "Passes over the labelled source, in place of steps. The paper has 210.", low=0, high=1e5)
    batch_size: int = setting(64, "Images of each domain in a step.", low=2, high=8192)
    dropout: float = setting(0.4, "Share of hidden units dropped.", low=0, high=0.95, search=Between(0.1, 0.6))
    decay: bool = setting(True, "Lower the rate to zero along a cosine.")
    layer: str = setting(
        "logits",
        "The input: the backbone's 1000-d last layer, if cached, or its pooled feature.",
        choices=("logits", "pooled"),
    )

    @property
    def input_layer(self) -> str:
        return self.layer

    def rounds(self, task: Task) -> int:
        return 8

    def steps_a_round(self, task: Task) -> int:
        epoch = math.ceil(len(task.labelled) / self.batch_size)
        return math.ceil((self.epochs * epoch or self.steps or max(_STEPS, _EPOCHS * epoch)) / self.rounds(task))

    def pace(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2 if self.decay else 1.0

    def build(self, task: Task) -> DenseHead:
        return DenseHead(task.dim, task.classes, self.dropout)

    def plan(self, net: DenseHead, task: Task, number: int, rng: np.random.Generator) -> Round:
        shape = self.steps_a_round(task), self.batch_size
        return Round({"source": draw(rng, task.labelled, *shape), "masks": Masks.draw(rng, *shape)})

    def loss(self, net: DenseHead, task: Task, batch: Batch) -> dict[str, Tensor]:
        (outputs,) = net([pick(task.source_views, batch["source"], batch["step"])], batch["masks"])
        return {"source": functional.cross_entropy(outputs, task.labels[batch["source"]])}

    def classifier(self, net: DenseHead, task: Task) -> Classifier:
        return net.frozen(task, "source").classifier
