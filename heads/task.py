"""What a method is given. It has no place for the labels that score the result."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

BLOCK = 4096
"""Rows that pass through a module at a time, which bounds memory."""
TURNS = 4
"""An image's rotations: by 0, 90, 180 and 270 degrees, anticlockwise."""

RowMap = Callable[[Tensor], Tensor]


@dataclass(frozen=True, eq=False)
class Task:
    """Features of both domains, in an order that says nothing about their classes."""

    source_views: Tensor
    """(n_source, views, dim) float32: the labelled and the unlabelled source images."""
    labels: Tensor
    """(n_source,) int64 class numbers, -1 where there is no label. Every class has a row."""
    target_views: Tensor
    """(n_target, views, dim) float32."""
    given: Tensor
    """(n_target,) labels that the user handed over for training, else -1. Those rows are in the source too."""
    classes: int
    open_set: bool | None = False
    """Whether the target holds classes that the source lacks; None leaves that to the method."""
    names: Tensor | None = None
    """(classes, dim) unit embeddings of the classes' names in the features' space, if the backbone has a text tower."""
    of_no_class: Tensor | None = None
    """(n_target,) whether the user marked a row as none of the classes; None if there is no such row."""
    source_rotations: Tensor | None = None
    """(n_source, TURNS, dim) the features of each image's rotations, for a method that `uses_rotations`."""
    target_rotations: Tensor | None = None
    """(n_target, TURNS, dim) likewise."""

    @cached_property
    def source(self) -> Tensor:
        """(n_source, dim): the mean over views."""
        return _mean_view(self.source_views)

    @cached_property
    def target(self) -> Tensor:
        """(n_target, dim): the mean over views."""
        return _mean_view(self.target_views)

    @cached_property
    def labelled(self) -> Tensor:
        """The numbers of the source rows that have a label."""
        return torch.nonzero(self.labels >= 0).squeeze(1)

    def labelled_sample(self, count: int, least: int = 1) -> Tensor:
        """About `count` of the labelled rows, in their classes' shares, with `least` of each class that has them."""
        labels = self.labels[self.labelled]
        sizes = torch.bincount(labels, minlength=self.classes)
        quotas = (sizes * count / len(labels)).ceil().clamp(min=least)
        ordered, order = labels.sort(stable=True)
        rank = torch.arange(len(labels), device=self.device) - (sizes.cumsum(0) - sizes)[ordered]
        return self.labelled[order[rank < quotas[ordered]]]

    @property
    def dim(self) -> int:
        return self.source_views.shape[-1]

    @property
    def device(self) -> torch.device:
        return self.source_views.device

    def tensors(self) -> dict[str, Tensor]:
        held = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return {name: value for name, value in held.items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> "Task":
        if torch.device(device) == self.device:
            return self
        moved = {name: tensor.to(device) for name, tensor in self.tensors().items()}
        return Task(**moved, classes=self.classes, open_set=self.open_set)

    def through(self, source_map: RowMap, target_map: RowMap) -> "Task":
        """This task with each domain's features, in every view, passed through a row-wise function."""

        def apply(function: RowMap, views: Tensor) -> Tensor:
            return in_blocks(function, views.flatten(0, 1)).unflatten(0, views.shape[:2])

        return dataclasses.replace(
            self,
            source_views=apply(source_map, self.source_views),
            target_views=apply(target_map, self.target_views),
            source_rotations=None if self.source_rotations is None else apply(source_map, self.source_rotations),
            target_rotations=None if self.target_rotations is None else apply(target_map, self.target_rotations),
        )


def _mean_view(views: Tensor) -> Tensor:
    return views[:, 0] if views.shape[1] == 1 else views.mean(1)


@torch.no_grad()
def in_blocks(function: RowMap, rows: Tensor) -> Tensor:
    """`function(rows)` for a row-wise function, without gradients and in bounded memory."""
    first = function(rows[:BLOCK])
    if len(rows) <= BLOCK:
        return first
    result = first.new_empty(len(rows), *first.shape[1:])
    result[:BLOCK] = first
    for start in range(BLOCK, len(rows), BLOCK):
        result[start : start + BLOCK] = function(rows[start : start + BLOCK])
    return result


def class_sums(rows: Tensor, labels: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """The (classes, dim) sums of (n, dim) `rows` and the (classes,) counts. Rows labelled -1 are left out."""
    counts = torch.bincount(labels + 1, minlength=classes + 1)
    by_class, counts = labels.argsort(stable=True)[counts[0] :], counts[1:]
    # Unlike index_add_, this adds in a fixed order on every device; unlike a product, its cost ignores the classes.
    return embedding_bag(by_class, rows, counts.cumsum(0) - counts, mode="sum"), counts.to(rows.dtype)


def class_means(rows: Tensor, labels: Tensor, classes: int) -> Tensor:
    """(classes, dim) means of (n, dim) `rows`. Rows labelled -1 are left out; an empty class is zero."""
    sums, counts = class_sums(rows, labels, classes)
    return sums / counts.clamp(min=1)[:, None]
