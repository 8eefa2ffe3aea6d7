"""The settings of fine-tuning. The command's options, their checks and the saved record derive from them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from ..settings import setting, validate_settings

ALL_STAGES = 5


@dataclass(frozen=True)
class Schedule:
    """How a backbone is fine-tuned. The defaults take minutes on a CPU, however many images there are."""

    stages: int = setting(
        1, "How many of the four stages train, from the last; 5 adds the stem.", low=1, high=ALL_STAGES
    )
    steps: int = setting(150, "The most steps to take.", low=1, high=10**8)
    epochs: float = setting(
        5.0, "Stop after this many passes over the images, but not before 20 steps.", low=0.001, high=10**6
    )
    batch_size: int = setting(32, "Images in each step.", low=2, high=4096)
    lr: float = setting(
        1e-4, "The backbone's peak learning rate. The classifier's is ten times that.", low=1e-9, high=1
    )
    views: int = setting(2, "Fixed views of an image to draw from, if any stage is frozen.", low=1, high=32)
    keep: float = setting(0.5, "The share of an image's area that each random crop keeps.", low=0.1, high=1)
    held_back: float = setting(0.1, "The share of each class that only measures accuracy.", low=0, high=0.5)
    seed: int = setting(0, "Chooses batches, crops and the held-back images.", low=0, high=2**32 - 1)
    pseudo_share: float = setting(
        0.5, "The share of a batch with pseudo-labels, if there are any.", low=0.05, high=0.95
    )

    def __post_init__(self) -> None:
        validate_settings(self, as_options=True)

    def steps_for(self, images: int) -> int:
        return min(self.steps, max(20, math.ceil(self.epochs * images / self.batch_size)))
