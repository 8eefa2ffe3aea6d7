"""The settings of fine-tuning. The command's options, their checks and the saved record derive from them."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from ..errors import InputError

ALL_STAGES = 5


def _setting(default: float, low: float, high: float, help: str) -> Any:
    return dataclasses.field(default=default, metadata={"low": low, "high": high, "help": help})


@dataclass(frozen=True)
class Schedule:
    """How a backbone is fine-tuned. The defaults take minutes on a CPU, however many images there are."""

    stages: int = _setting(1, 1, ALL_STAGES, "How many of the four stages train, from the last; 5 adds the stem.")
    steps: int = _setting(150, 1, 10**8, "The most steps to take.")
    epochs: float = _setting(5.0, 0.001, 10**6, "The most passes over the images, given 20 steps.")
    batch_size: int = _setting(32, 2, 4096, "Images a step.")
    lr: float = _setting(1e-4, 1e-9, 1, "AdamW's peak rate for the stages; the layers above them take multiples.")
    views: int = _setting(2, 1, 32, "Fixed views of an image to draw from, if any stage is frozen.")
    keep: float = _setting(0.5, 0.1, 1, "The share of the frozen stages' output that a random crop keeps.")
    held_back: float = _setting(0.1, 0, 0.5, "The share of each class that only measures accuracy.")
    seed: int = _setting(0, 0, 2**32 - 1, "Chooses batches, crops and the held-back images.")

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            low, high, value = field.metadata["low"], field.metadata["high"], getattr(self, field.name)
            if not low <= value <= high:
                raise InputError(f"--{field.name.replace('_', '-')} cannot be {value}. Give {low:g} to {high:g}.")

    def steps_for(self, images: int) -> int:
        return min(self.steps, max(20, math.ceil(self.epochs * images / self.batch_size)))
