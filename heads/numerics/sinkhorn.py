"""Sinkhorn scaling: drawing the classes' totals together."""

import torch
from torch import Tensor


def class_factors(probabilities: Tensor, strength: float = 1.0, steps: int = 5, floor: float = 0.0) -> Tensor:
    """(classes,) factors for the columns of (n, classes) probabilities, after Sinkhorn's alternating steps.

    A `strength` of 1 leads to equal totals, and 0 changes nothing. A class whose total is below `floor` times
    the average is raised no further than one at `floor`, since it may be absent.
    """
    factors = torch.ones_like(probabilities[0])
    for _ in range(steps):
        # The totals of the scaled rows, once each adds up to 1 again, without making those rows.
        totals = factors * ((probabilities @ factors).clamp(min=1e-12).reciprocal() @ probabilities)
        relative = (totals / totals.mean().clamp(min=1e-12)).clamp(min=floor) + 1e-6
        factors = (factors / relative) ** strength
    return factors


def sinkhorn(probabilities: Tensor, strength: float = 1.0) -> Tensor:
    """(n, classes) probabilities, scaled by `class_factors`, whose rows again add up to 1."""
    return torch.nn.functional.normalize(probabilities * class_factors(probabilities, strength), p=1)
