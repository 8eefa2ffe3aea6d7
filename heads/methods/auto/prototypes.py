"""Self-training with class prototypes: bold, since whole classes can move to where the target has them."""

import dataclasses

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...numerics.confidence import most_confident
from ...numerics.scatter import cosines, one_hot, whitening, within_scatter
from ...numerics.sinkhorn import sinkhorn
from .domains import Domains

SHARPNESS = 12.0
"""Nats for a unit of cosine."""


@dataclasses.dataclass(frozen=True)
class PrototypeTraining:
    """Rounds of: learn a metric from the labels so far, label by the nearest prototype, and keep the surest."""

    shrinkage: float = 0.2
    """Of the within-class scatter, which holds each class's own shift between the domains."""
    anchor: float = 1.0
    """The weight of a class's source mean in its prototype, where an average class of the target weighs 1."""
    smoothing: float = 0.3
    """How far the target's rows are averaged with their neighbours first."""
    evening: float = 0.0
    rounds: int = 8

    def run(self, domains: Domains, bias: Tensor | float = 0.0, start: Tensor | None = None, done: int = 0) -> Tensor:
        """The target's (n_target, columns) probabilities. `bias` is added to their logits.

        `start` holds the probabilities after `done` rounds. Columns beyond the classes are clusters of the target.
        """
        columns = domains.classes if start is None else start.shape[1]
        source, members = domains.source, one_hot(domains.labels, columns)
        source_products, source_sums, source_counts = source.T @ source, members.T @ source, members.sum(0)
        weight = self.anchor * len(domains.target) / domains.classes
        anchors = weight * source_sums / source_counts.clamp(min=1)[:, None]
        target = normalize(domains.graph.propagate(domains.target, self.smoothing, steps=2))

        def relabel(labels: Tensor) -> Tensor:
            rows, members = target[labels >= 0], one_hot(labels[labels >= 0], columns)
            sums, counts = members.T @ rows, source_counts + members.sum(0)
            scatter = within_scatter(source_products + rows.T @ rows, source_sums + sums, counts)
            metric = whitening(scatter, counts.sum() - counts.count_nonzero(), self.shrinkage)
            probabilities = (SHARPNESS * cosines(target, anchors + sums, metric) + bias).softmax(1)
            return domains.voted(sinkhorn(probabilities, self.evening) if self.evening else probabilities)

        probabilities = relabel(domains.given) if start is None else start
        for number in range(done + 1, self.rounds + 1):
            surest = most_confident(*probabilities.max(1), number / self.rounds)
            probabilities = relabel(torch.where(domains.given >= 0, domains.given, surest))
        return probabilities
