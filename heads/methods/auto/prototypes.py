"""Self-training with class prototypes, in which whole classes can move to where the target has them."""

import dataclasses

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...numerics.confidence import most_confident
from ...numerics.scatter import cosines, whitening, within_scatter
from ...numerics.sinkhorn import sinkhorn
from ...task import class_sums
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

    def run(self, domains: Domains, bias: Tensor | float = 0.0) -> Tensor:
        """The target's (n_target, classes) probabilities. `bias` is added to their logits."""
        source, classes = domains.source, domains.classes
        source_products = source.T @ source
        source_sums, source_counts = class_sums(source, domains.labels, classes)
        anchors = self.anchor * len(domains.target) / classes * source_sums / source_counts.clamp(min=1)[:, None]
        target = normalize(domains.graph.propagate(domains.target, self.smoothing, steps=2))

        def relabel(labels: Tensor) -> Tensor:
            if domains.given is not None:
                labels = torch.where(domains.given >= 0, domains.given, labels)
            rows = target[labels >= 0]
            sums, counts = class_sums(target, labels, classes)
            counts = counts + source_counts
            scatter = within_scatter(source_products + rows.T @ rows, source_sums + sums, counts)
            metric = whitening(scatter, counts.sum() - counts.count_nonzero(), self.shrinkage)
            probabilities = (SHARPNESS * cosines(target, anchors + sums, metric) + bias).softmax(1)
            return domains.voted(sinkhorn(probabilities, self.evening) if self.evening else probabilities)

        probabilities = relabel(torch.full_like(target[:, 0], -1, dtype=torch.long))
        for number in range(1, self.rounds + 1):
            probabilities = relabel(most_confident(*probabilities.max(1), number / self.rounds))
        return probabilities
