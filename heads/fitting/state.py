"""What the engine keeps of a trial between rounds."""

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..gradient import GradientMethod

Moments = list[list[Tensor]]
"""The optimiser's state: for each kind of moment, one tensor a parameter."""


@dataclass
class TrainingState:
    """One seed of a trial, whole, so that it can stop between rounds and go on elsewhere."""

    method: GradientMethod
    seed: int
    net: nn.Module
    rng: np.random.Generator
    moments: Moments
    steps: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)
    diverged: bool = False

    def to(self, device: torch.device | str) -> "TrainingState":
        self.net.to(device)
        self.moments = [[moment.to(device) for moment in kind] for kind in self.moments]
        return self

    def catch_up_with(self, other: "TrainingState") -> None:
        """Take over the progress of a trial whose rounds so far would have been this one's."""
        progress = {name: value for name, value in vars(other).items() if name != "method"}
        vars(self).update(copy.deepcopy(progress))


def new_moments(method: GradientMethod, net: nn.Module) -> Moments:
    kinds = 2 if method.optimiser == "adam" else 1
    return [[torch.zeros_like(parameter) for parameter in net.parameters()] for _ in range(kinds)]
