"""What the trained stages learn from: the images of each step, and a loss on their features."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..images.decoding_options import Decoding


class Example(NamedTuple):
    """An image to train on. `content` is its hash, and `pseudo` says that its label, or -1, is not a true one."""

    content: bytes
    label: int
    pseudo: bool
    file: Path
    decoding: Decoding = Decoding()


Features = Callable[[Sequence[Example]], Tensor]
"""From images to their (n, dim) features, with the weights as they now are."""


class Objective(nn.Module, ABC):
    """Its parameters train beside the backbone's. They and its buffers are all that a checkpoint keeps of it."""

    steps: int
    layer: str = "pooled"
    """The backbone's layer that `forward` gets: "pooled", or "logits" where the backbone has them."""
    identity: str = ""
    """Differs between objectives that would give different weights."""

    @abstractmethod
    def images(self, step: int) -> Sequence[Example]:
        """The images of a step."""

    @abstractmethod
    def forward(self, features: Tensor, step: int) -> Tensor:
        """The loss for the (batch, dim) features of that step's images."""

    @abstractmethod
    def rate(self, parameter: str) -> float:
        """The peak learning rate of its parameter of this name."""

    def backbone_factor(self, parameter: str) -> float:
        """What the schedule's rate is multiplied by, for the backbone's parameter of this name."""
        return 1.0

    def start(self, features: Features) -> dict[str, Any]:
        """Prepare for the first step, and return any measurements for the weights' notes."""
        return {}

    def finish(self, features: Features) -> dict[str, Any]:
        """Measurements after the last step."""
        return {}

    def kept_tensors(self) -> dict[str, Tensor]:
        """What the weights file holds of it."""
        return {}
