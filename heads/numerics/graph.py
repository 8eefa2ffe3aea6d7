"""The nearest-neighbour graph of one domain, and averaging over it."""

import torch
from torch import Tensor
from torch.nn import functional

from ..neighbours import nearest
from ..task import class_sums

DECAY = 4.0
"""An edge's weight falls by this many nats over the usual distance to a row's last neighbour."""
SELF_WEIGHT = 0.02
"""A row's edge to itself, as a share of the usual total. It keeps outliers from taking after their neighbours."""
STEPS = 5
_COLUMNS = 64
"""Propagated at a time on a CPU, so that all their steps stay in its cache."""


class NeighbourGraph:
    """The symmetric graph that joins each of (n, dim) unit `rows` to its nearest `neighbours`."""

    def __init__(self, rows: Tensor, neighbours: int, classes: int) -> None:
        # With few rows a class, most neighbours would belong to other classes.
        self.neighbours = max(0, min(neighbours, len(rows) // classes - 2))
        scores, others = nearest(rows, rows, self.neighbours + 1)
        selves = torch.arange(len(rows), device=rows.device)[:, None].expand_as(others)
        distances = (1 - scores).clamp(min=0)
        weights = torch.exp(-DECAY * distances / distances[:, -1].mean().clamp(min=1e-4)) * (others != selves)
        loops = (2 * SELF_WEIGHT * weights.sum() / len(rows)).clamp(min=1e-12).expand(len(rows))
        starts = torch.cat([selves.flatten(), others.flatten(), selves[:, 0]])
        ends = torch.cat([others.flatten(), selves.flatten(), selves[:, 0]])
        # Mutual neighbours have two edges each way, which become one.
        edges, numbers = (starts * len(rows) + ends).unique(return_inverse=True)
        starts, self.ends = edges // len(rows), edges % len(rows)
        self.offsets = torch.searchsorted(starts, selves[:, 0].contiguous())
        weights = torch.cat([weights.flatten(), weights.flatten(), loops])
        self.weights = class_sums(weights[:, None], numbers, len(edges))[0][:, 0]
        self.weights /= self.average(rows.new_ones(len(rows), 1))[starts, 0]

    def average(self, values: Tensor) -> Tensor:
        """For (n, width) `values`, each row's weighted mean over its neighbours."""
        # Unlike a sparse product, this adds in a fixed order on every device.
        return functional.embedding_bag(
            self.ends, values.contiguous(), self.offsets, mode="sum", per_sample_weights=self.weights
        )

    def propagate(self, values: Tensor, strength: float, steps: int = STEPS) -> Tensor:
        """Label propagation: (n, width) `values` averaged over walks that go on with probability `strength`."""
        result = torch.empty_like(values)
        width = _COLUMNS if values.is_cpu else values.shape[1]
        for columns, out in zip(values.split(width, 1), result.split(width, 1), strict=True):
            propagated = start = columns.contiguous()
            for _ in range(steps):
                propagated = self.average(propagated).lerp_(start, 1 - strength)
            out.copy_(propagated)
        return result


def neighbour_agreement(labels: Tensor, neighbours: Tensor) -> float:
    """Cohen's kappa between (n,) answers and those of their (n, k) neighbours. One answer for all scores 0."""
    chance = float((labels.unique(return_counts=True)[1] / len(labels)).square().sum())
    agreeing = float((labels[neighbours] == labels[:, None]).float().mean())
    return 100 * (agreeing - chance) / (1 - chance) if chance < 1 else 0.0
