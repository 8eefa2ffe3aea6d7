"""The rows of a task that adapting works on, and their principal components."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ...layers import Root
from ...neighbours import nearest
from ...numerics.pca import joint_axes
from ...task import Task, class_means, in_blocks

ROWS_FOR_AXES = 4096
"""Of each domain."""
NEAR_COPY = 0.1
"""Two images are near-copies below this share of the mean squared distance between two of one class."""


@dataclass(frozen=True)
class Sample:
    """Rows in random order, put through `preprocess`, brought to unit length and then onto `axes`, but not centred."""

    preprocess: nn.Module
    axes: Tensor
    """(dim, width)"""
    source: Tensor
    """(n_source, width)"""
    labels: Tensor
    """(n_source,) class numbers, -1 for none."""
    target: Tensor
    """(n_target, width)"""
    source_rows: Tensor
    target_rows: Tensor
    """The rows' numbers in the task."""


def drawn(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Up to `count` of `rows`, at random, and the same on every device."""
    return rows[torch.randperm(len(rows), generator=generator)[:count].to(rows.device)]


def through_axes(features: Tensor, rows: Tensor, preprocess: nn.Module, axes: Tensor) -> Tensor:
    """Some `rows` of (n, dim) features, preprocessed and at unit length, times (dim, width) `axes`."""
    return in_blocks(lambda block: normalize(preprocess(features[block])) @ axes, rows)


def preprocessing(task: Task) -> nn.Module:
    """The square root for features that are never negative, unless they share their space with the classes' names.

    In a histogram or after a ReLU, a few large values would else decide every distance.
    """
    return Root() if task.names is None and task.source.amin() >= 0 and task.target.amin() >= 0 else nn.Identity()


def sample_of(task: Task, most: int, dimensions: int, generator: torch.Generator) -> Sample:
    """About `most` rows of each domain, if it has more. Labelled rows come before others, in every class."""
    labelled = task.labelled_sample(most, least=20)
    unlabelled = drawn((task.labels < 0).nonzero()[:, 0], max(0, most - len(labelled)), generator)
    source = drawn(torch.cat([labelled, unlabelled]), len(task.source), generator)
    target = drawn(torch.arange(len(task.target), device=task.device), most, generator)
    preprocess = preprocessing(task)
    first_rows = task.source[source[:ROWS_FOR_AXES]], task.target[target[:ROWS_FOR_AXES]]
    axes = joint_axes([preprocess(rows) for rows in first_rows], dimensions)
    return Sample(
        preprocess=preprocess,
        axes=axes,
        source=through_axes(task.source, source, preprocess, axes),
        labels=task.labels[source],
        target=through_axes(task.target, target, preprocess, axes),
        source_rows=source,
        target_rows=target,
    )


def without_near_copies(target: Tensor, source: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The numbers of the target's rows, with one for each set of near-copies such as a video's frames.

    A set would else be a dense island of the graph, which looks like a class of its own and moves the origin.
    """
    within_classes = (source - class_means(source, labels, classes)[labels]).square().sum(1).mean()
    radius = 2 * NEAR_COPY * torch.minimum(within_classes, target.var(0, correction=0).sum())
    kept = torch.ones(len(target), dtype=torch.bool, device=target.device)
    crowded = kept.nonzero()[:, 0]
    while len(crowded):
        distances, others = nearest(target[crowded], target[crowded], 16, "l2")
        close = distances < radius
        copies = (close & (crowded[others] < crowded[:, None])).any(1)
        kept[crowded[copies]] = False
        crowded = crowded[close[:, -1] & ~copies] if copies.any() else crowded[:0]
    return kept.nonzero()[:, 0]
