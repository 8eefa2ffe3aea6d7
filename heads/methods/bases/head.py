"""The schedule of a head that is trained on the cached features as they are."""

import math
from dataclasses import dataclass

from ...gradient import GradientMethod
from ...settings import Between, setting
from ...task import Task

_STEPS = 400
_EPOCHS = 4


@dataclass(frozen=True)
class HeadMethod(GradientMethod):
    """A base with the usual settings of minibatch training, and a cosine learning-rate schedule."""

    steps: int = setting(0, f"Optimiser steps. 0 follows epochs, or takes at least {_STEPS}.", low=0, high=1e8)
    epochs: int = setting(
        0, f"Passes over the labelled source, if steps is 0. 0 takes at least {_EPOCHS}.", low=0, high=1e5
    )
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

    def steps_a_round(self, task: Task) -> int:
        epoch = math.ceil(len(task.labelled) / self.batch_size)
        steps = self.steps or self.epochs * epoch or max(_STEPS, _EPOCHS * epoch)
        return math.ceil(steps / self.rounds(task))

    def pace(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2 if self.decay else 1.0
