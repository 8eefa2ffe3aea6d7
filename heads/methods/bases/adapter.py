"""What stands in for a trainable backbone on cached features: fixed principal components, then a residual adapter."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ...classifier import Classifier
from ...gradient import Batch, GradientMethod, draw, masked_cross_entropy, pick
from ...layers import Affine, Residual, UnitLength, mixture
from ...numerics.pca import joint_axes, projection
from ...settings import Between, setting
from ...task import Task
from .class_shares import EvenClasses

RADIUS = 4.0
"""The length of the adapter's outputs."""
NOISE_ROWS = 2039
_ROWS_FOR_AXES = 8192
_CENTRING = 0.6
_ROWS_TO_TRUST_A_MEAN = 16


def joint_components(task: Task, dims: int, centre: bool) -> tuple[nn.Module, nn.Module]:
    """Layers that take the source and the target to unit rows of their first `dims` joint principal components.

    With `centre`, most of the gap between the domains' means is closed first.
    """
    domains = [task.source[:_ROWS_FOR_AXES], task.target[:_ROWS_FOR_AXES]]
    source_mean, target_mean = (functional.normalize(rows).mean(0) for rows in domains)
    fewest = min(map(len, domains))
    closed_share = centre * _CENTRING * fewest / (fewest + _ROWS_TO_TRUST_A_MEAN)
    shift = (target_mean - source_mean) * (closed_share / 2)
    middle = (source_mean + target_mean) / 2
    source_origin, target_origin = middle - shift, middle + shift
    axes = joint_axes(domains, dims, [source_origin, target_origin])
    return projection(source_origin, axes), projection(target_origin, axes)


def two_layers(inputs: int, outputs: int, hidden: int | None = None) -> nn.Sequential:
    hidden = hidden or max(128, inputs)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def residual_adapter(dim: int) -> nn.Sequential:
    """The adapter F: two dense layers added to their input, which start as zero, and then a fixed length."""
    change = two_layers(dim, dim, hidden=max(64, dim))
    for parameter in change[-1].parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(Residual(*change), UnitLength(), Affine(RADIUS))


def noise_table(dim: int) -> Tensor:
    """Noise to draw from: rows of length 1, but shorter in a narrow space, whose classes that would bury."""
    return nn.Buffer(torch.randn(NOISE_ROWS, dim) / math.sqrt(max(dim, 32)))


def mean_of_classifiers(adapter: nn.Module, classifiers: Iterable[nn.Module]) -> Classifier:
    """A copy that predicts with the mean of the classifiers' probabilities."""
    votes = (nn.Sequential(copy.deepcopy(classifier), nn.Softmax(-1)) for classifier in classifiers)
    return Classifier(copy.deepcopy(adapter), mixture(*votes))


class AdapterNet(nn.Module):
    """The least network of an `AdapterMethod`: an `adapter`, its `classifiers` (here one) and a `noise` table."""

    def __init__(self, dim: int, outputs: int) -> None:
        super().__init__()
        self.adapter = residual_adapter(dim)
        self.classifiers = nn.ModuleList([two_layers(dim, outputs)])
        self.noise = noise_table(dim)


def draw_balanced(rng: np.random.Generator, labels: Tensor, steps: int, batch: int) -> Tensor:
    """(steps, batch) numbers of rows whose label is not -1, with every class equally likely."""
    rows = torch.nonzero(labels >= 0).squeeze(1)
    weights = 1 / torch.bincount(labels[rows])[labels[rows]].cpu().double().numpy()
    return rows[torch.from_numpy(rng.choice(len(rows), (steps, batch), p=weights / weights.sum())).to(rows.device)]


def draw_distinct(rng: np.random.Generator, count: int, steps: int, batch: int) -> Tensor:
    """(steps, batch) numbers below `count`, none twice in a step; all of them if there are no more than `batch`."""
    return torch.from_numpy(np.stack([rng.choice(count, min(batch, count), replace=False) for _ in range(steps)]))


@dataclass(frozen=True)
class AdapterMethod(EvenClasses, GradientMethod):
    """A base for the methods whose papers train the backbone. Their network has the parts of an `AdapterNet`."""

    lr: float = setting(3e-3, "Learning rate of all but the adapter.", above=0, search=Between(1e-3, 6e-3, log=True))
    adapter_rate: float = setting(
        0.3, "The adapter's learning rate, as a share of lr; 0 fixes it.", low=0, search=Between(0.1, 0.6, log=True)
    )
    noise: float = setting(
        0.5, "Noise added to the unit features, in place of augmentation.", low=0, search=Between(0.25, 1)
    )
    dims: int = setting(0, "Principal components kept; 0 means 16 more than there are classes.", low=0)
    centre: bool = setting(True, "Close most of the gap between the domains' means before training.")
    steps: int = setting(0, "Steps in all. 0 follows epochs, or takes 25 a class and at least 500.", low=0)
    epochs: int = setting(0, "Passes in all over the whole source, if steps is 0.", low=0, high=1e5)
    repeats: int = setting(10, "Rounds that the steps are split into.", low=1, high=1000)
    batch_size: int = setting(64, "Images of each domain in a step.", low=2, high=8192)
    sgd: bool = setting(False, "Train by SGD with momentum 0.9, not by Adam.")

    bfloat16: ClassVar[bool] = False

    @property
    def optimiser(self) -> Literal["adam", "sgd"]:  # type: ignore[override]
        return "sgd" if self.sgd else "adam"

    def fronts(self, task: Task) -> tuple[nn.Module, nn.Module]:
        return joint_components(task, self.dims or task.classes + 16, self.centre and self.may_centre(task))

    def rounds(self, task: Task) -> int:
        return self.repeats

    def steps_a_round(self, task: Task) -> int:
        epoch = math.ceil(len(task.source) / self.batch_size)
        return math.ceil((self.steps or self.epochs * epoch or max(500, 25 * task.classes)) / self.repeats)

    def progress(self, task: Task, number: int) -> Tensor:
        """(steps,) the share of training that is done before each step of a round."""
        steps = self.steps_a_round(task)
        return (number * steps + torch.arange(steps)) / (steps * self.repeats)

    def rate(self, parameter: str) -> float:
        return self.lr * (self.adapter_rate if parameter.startswith("adapter.") else 1)

    def pace(self, progress: float) -> float:
        return min(1.0, 4 * (1 - progress))

    def batches(self, task: Task, labels: Tensor, rng: np.random.Generator, labelled: int, **more: Tensor) -> Batch:
        """A round's target rows, `labelled` source rows a step with their `labels`, and `more` source rows."""
        steps = self.steps_a_round(task)
        source = draw_balanced(rng, labels, steps, labelled)
        target = draw(rng, len(task.target), steps, self.batch_size)
        rows = {"labelled": source, "target": target, **more}
        noise = {
            f"{name} noise": torch.from_numpy(rng.integers(NOISE_ROWS, size=drawn.shape))
            for name, drawn in rows.items()
        }
        given = {"given": task.given[target.to(task.device)]} if (task.given >= 0).any() else {}
        return {**rows, **noise, **given, "labels": labels[source]}

    @staticmethod
    def row_names(batch: Batch) -> list[str]:
        """The batch's sets of rows that pass through the adapter: "target", and those of the source."""
        return [name for name in batch if f"{name} noise" in batch]

    def noise_length(self, task: Task) -> float:
        return self.noise

    def adapt(self, net: Any, task: Task, batch: Batch) -> dict[str, Tensor]:
        """The adapter's outputs for each of a step's sets of rows, with noise, in one pass."""
        names = self.row_names(batch)
        views = [task.target_views if name == "target" else task.source_views for name in names]
        rows = torch.cat([pick(domain, batch[name], batch["step"]) for domain, name in zip(views, names, strict=True)])
        noise = net.noise.index_select(0, torch.cat([batch[f"{name} noise"] for name in names]))
        outputs = net.adapter(rows + self.noise_length(task) * noise)
        return dict(zip(names, outputs.split([len(batch[name]) for name in names]), strict=True))

    def given_loss(self, net: Any, features: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        """The cross-entropy of the target images that the user labelled, if there are any."""
        if "given" not in batch:
            return {}
        losses = [masked_cross_entropy(classify(features["target"]), batch["given"]) for classify in net.classifiers]
        return {"given": torch.stack(losses).sum()}

    def classifier(self, net: Any, task: Task) -> Classifier:
        return mean_of_classifiers(net.adapter, net.classifiers)
