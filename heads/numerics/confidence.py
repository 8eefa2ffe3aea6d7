"""Choosing pseudo-labels by their confidence."""

import torch
from torch import Tensor


def most_confident(confidence: Tensor, labels: Tensor, share: float) -> Tensor:
    """(n,) `labels`, with -1 for all but the most confident `share` of each class, rounded up."""
    order = confidence.argsort(descending=True, stable=True)
    ordered, by_class = labels[order].sort(stable=True)
    first, last = (torch.searchsorted(ordered, ordered, right=right) for right in (False, True))
    kept = torch.empty_like(labels, dtype=torch.bool)
    kept[order[by_class]] = torch.arange(len(labels), device=labels.device) - first < share * (last - first)
    return labels.masked_fill(~kept, -1)


def most_of_each_class(labels: Tensor, count: int) -> Tensor:
    """(n,) whether a row is among the first `count` of its class."""
    ordered, order = labels.sort(stable=True)
    kept = torch.empty_like(labels, dtype=torch.bool)
    kept[order] = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered) < count
    return kept
