"""DFR's head trained on the source alone. The target does not even give batch-norm statistics."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from ..classifier import Classifier
from ..gradient import Batch, Masks, Round, draw, pick
from ..task import Task
from .dfr import DenseHead, DenseHeadMethod


@dataclass(frozen=True)
class SourceOnly(DenseHeadMethod):
    """DFR's head, trained on the labelled source. No adaptation."""

    name = "source-only"

    def rounds(self, task: Task) -> int:
        return 8

    def build(self, task: Task) -> DenseHead:
        return DenseHead(task.dim, task.classes, self.dropout)

    def plan(self, net: DenseHead, task: Task, number: int, rng: np.random.Generator) -> Round:
        shape = self.steps_a_round(task), self.batch_size
        return Round({"source": draw(rng, task.labelled, *shape), "masks": Masks.draw(rng, *shape)})

    def loss(self, net: DenseHead, task: Task, batch: Batch) -> dict[str, Tensor]:
        (outputs,) = net([pick(task.source_views, batch["source"], batch["step"])], batch["masks"])
        return {"source": functional.cross_entropy(outputs, task.labels[batch["source"]])}

    def classifier(self, net: DenseHead, task: Task) -> Classifier:
        return net.classifier(task, "source")
