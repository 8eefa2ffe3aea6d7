"""The contract of a gradient-trained method, and the parts that such methods build their steps from.

A method writes one trial. The engine owns the optimiser, the random streams and how trials run together.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import heads

from .classifier import Classifier
from .method import Method
from .settings import Between, setting
from .task import Task

Batch = dict[str, Tensor]


@dataclass(frozen=True)
class Round:
    """Everything that the steps up to the next between-rounds step will need."""

    batches: Batch
    """(steps, ...) each: row numbers, pseudo-labels, masks, weights. Shapes may not depend on float settings."""
    log: dict[str, float] = field(default_factory=dict)
    """Counts for the run's history, such as "pseudo_labels"."""


@dataclass(frozen=True)
class GradientMethod(Method):
    """Trials that differ only in float settings and seed can run as one stack, with `loss` under `vmap`."""

    lr: float = setting(1e-3, "Learning rate.", above=0, search=Between(3e-4, 1e-2, log=True))

    optimiser: ClassVar[Literal["adam", "sgd"]] = "adam"
    """SGD has momentum 0.9."""
    bfloat16: ClassVar[bool] = True
    """Whether a CPU may multiply in bfloat16. Small matrices lose more to the conversions than they gain."""
    rounds_before_judging: ClassVar[int] = 2
    """A sweep drops no trial sooner, so that pseudo-labels have acted."""

    def fronts(self, task: Task) -> tuple[nn.Module, nn.Module] | None:
        """Preprocessing: fixed layers, for the source and the target, that the features pass once before training.

        Trials share the result, so it may not depend on float settings. The calls below get the mapped task.
        """
        return None

    @abstractmethod
    def rounds(self, task: Task) -> int:
        """How many rounds a trial has."""

    @abstractmethod
    def build(self, task: Task) -> nn.Module:
        """One trial's network, with any state as buffers. torch's global generator is seeded for this call."""

    def refreshed_buffers(self, net: Any, task: Task, number: int) -> dict[str, Tensor]:
        """New values for the network's buffers, by name, before `plan`: the place for pseudo-labelling.

        The rules are those of `loss`, so that all trials of a stack are relabelled together.
        """
        return {}

    @abstractmethod
    def plan(self, net: Any, task: Task, number: int, rng: np.random.Generator) -> Round:
        """The step before round `number`, without gradients: search, pseudo-label, and draw the round's batches."""

    @abstractmethod
    def loss(self, net: Any, task: Task, batch: Batch) -> dict[str, Tensor]:
        """One step's named losses, whose sum is minimised.

        `batch` holds one step of the round's batches, and its number as "step". Float settings may be
        tensors here, so do not branch on them. No random draws, changing shapes or `.item()`. Buffers may
        be updated in place. On a CPU, the features and matrix products may be bfloat16.
        """

    @abstractmethod
    def classifier(self, net: Any, task: Task) -> Classifier:
        """The network as it predicts. It is called between rounds too, and may not change `net`."""

    def rate(self, parameter: str) -> float:
        """The learning rate of the network's parameter of this name."""
        return self.lr

    def pace(self, progress: float) -> float:
        """The learning-rate schedule: what the rates are multiplied by, as training goes from 0 to 1."""
        return 1.0

    def late_settings(self) -> dict[str, int]:
        """Float settings that make no difference to the first rounds, each with the first round that it can change.

        A sweep trains once the rounds that trials have in common. A subclass has to declare them again.
        """
        return {}

    def fit(self, task: Task, seed: int = 0) -> Classifier:
        """Short for `heads.fit(self, task, seed)`."""
        return heads.fit(self, task, seed)


def draw(rng: np.random.Generator, rows: Tensor | int, steps: int, batch: int) -> Tensor:
    """(steps, batch) of `rows`, or of the numbers below it, in shuffled passes. Every batch is full."""
    count = rows if isinstance(rows, int) else len(rows)
    passes = np.tile(np.arange(count), (-(-steps * batch // count), 1))
    drawn = torch.from_numpy(rng.permuted(passes, axis=1).ravel()[: steps * batch]).view(steps, batch)
    return drawn if isinstance(rows, int) else rows[drawn.to(rows.device)]


def pick(views: Tensor, rows: Tensor, step: Tensor) -> Tensor:
    """(batch, dim) features of `rows` from (n, views, dim). Views take turns from step to step, as augmentation."""
    count = views.shape[1]
    return views.flatten(0, 1).index_select(0, rows if count == 1 else rows * count + (rows + step) % count)


def masked_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean cross-entropy of the rows whose label is not -1, and zero if there is none."""
    total = functional.cross_entropy(logits, labels, ignore_index=-1, reduction="sum")
    return total / (labels >= 0).sum().clamp(min=1)


def reverse_gradient(rows: Tensor, weight: Tensor | float = 1.0) -> Tensor:
    """`rows`, with the gradient multiplied by `-weight`: what lies before opposes the loss that follows."""
    return rows.detach() - weight * (rows - rows.detach())


class Masks(nn.Module):
    """Dropout with no random draw in the step: a table of masks, whose rows `plan` draws."""

    ROWS = 509
    table: Tensor

    def __init__(self, width: int, rate: float) -> None:
        super().__init__()
        self.keep = nn.Buffer(torch.tensor(1 - rate))
        """What the activations are multiplied by to predict."""
        self.register_buffer("table", (torch.rand(self.ROWS, width) >= rate).bfloat16())

    @classmethod
    def draw(cls, rng: np.random.Generator, *shape: int) -> Tensor:
        return torch.from_numpy(rng.integers(cls.ROWS, size=shape))

    def forward(self, rows: Tensor, masks: Tensor) -> Tensor:
        """(..., width) `rows` with the units of `masks`, one a row, dropped."""
        return rows * self.table.index_select(0, masks.flatten()).view(rows.shape)


class DomainBatchNorm(nn.Module):
    """Batch norm for (batch, domains, width) rows, with one scale and shift, and statistics by domain or shared."""

    EPSILON = 1e-5

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))

    def forward(self, rows: Tensor, by_domain: bool = True) -> Tensor:
        groups = rows.shape[1] if by_domain else 1
        side_by_side = rows.reshape(-1, groups * rows.shape[2])
        scale, shift = torch.cat([self.scale] * groups), torch.cat([self.shift] * groups)
        normalised = functional.batch_norm(side_by_side, None, None, scale, shift, training=True, eps=self.EPSILON)
        return normalised.reshape_as(rows)

    def at(self, mean: Tensor, mean_square: Tensor) -> tuple[Tensor, Tensor]:
        """The (width,) scale and shift that this layer amounts to, for rows with these moments."""
        scale = self.scale * ((mean_square - mean**2).clamp(min=0) + self.EPSILON).rsqrt()
        return scale, self.shift - mean * scale
