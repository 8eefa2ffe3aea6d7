"""The rows of a task that adapting works on, and their principal components."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...neighbours import nearest
from ...numerics.pca import joint_axes
from ...task import Task, in_blocks

ROWS_FOR_AXES = 4096
"""Of each domain."""


@dataclass(frozen=True)
class Sample:
    """Rows in random order, brought to unit length and then onto `axes`. They are not centred."""

    axes: Tensor
    """(dim, width)"""
    source: Tensor
    """(n_source, width)"""
    labels: Tensor
    """(n_source,) class numbers, -1 for none."""
    target: Tensor
    """(n_target, width)"""
    given: Tensor
    """(n_target,) class numbers, -1 for none."""

    @property
    def from_target(self) -> Tensor:
        """(n_source,) whether a source row is a copy of a target row that the user labelled."""
        given = self.target[self.given >= 0]
        if not len(given):
            return torch.zeros_like(self.labels, dtype=torch.bool)
        closest = given[nearest(self.source, given, 1, "l2")[1][:, 0]]
        return (self.source - closest).norm(dim=1) < 1e-3


def drawn(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Up to `count` of `rows`, at random, and the same on every device."""
    return rows[torch.randperm(len(rows), generator=generator)[:count].to(rows.device)]


def sample_of(task: Task, most: int, dimensions: int, generator: torch.Generator) -> Sample:
    """About `most` rows of each domain, if it has more. Labelled rows come before others, in every class."""

    def filled(first: Tensor, others: Tensor) -> Tensor:
        rows = torch.cat([first, drawn(others.nonzero()[:, 0], max(0, most - len(first)), generator)])
        return drawn(rows, len(rows), generator)

    source = filled(task.labelled_sample(most, least=20), task.labels < 0)
    target = filled(drawn((task.given >= 0).nonzero()[:, 0], most, generator), task.given < 0)
    axes = joint_axes([task.source[source[:ROWS_FOR_AXES]], task.target[target[:ROWS_FOR_AXES]]], dimensions)

    def reduced(features: Tensor, rows: Tensor) -> Tensor:
        return in_blocks(lambda block: normalize(features[block]) @ axes, rows)

    return Sample(
        axes, reduced(task.source, source), task.labels[source], reduced(task.target, target), task.given[target]
    )
