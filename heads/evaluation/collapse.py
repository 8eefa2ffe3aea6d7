"""Noticing, without target labels, that a method has collapsed."""

import torch
from torch import Tensor

from ..classifier import REJECTED
from ..problems.baseline import Baseline

_FEWEST_IMAGES = 20
_MOST_REJECTED = 0.95
_MOST_EXCESS = 1 / 3
_LEAST_SPREAD = 0.6


def collapse(labels: Tensor, baseline: Baseline) -> str | None:
    """How (n_target,) answers have collapsed, if they have.

    Crowding into few classes counts only where neither the source nor the probe explains it: real data
    can be nearly all one class.
    """
    if len(labels) < _FEWEST_IMAGES:
        return None
    accepted = labels[labels != REJECTED].cpu()
    if (rejected := 1 - len(accepted) / len(labels)) > _MOST_REJECTED:
        return f"it rejects {rejected:.0%} of the target"
    answered, probe = (
        torch.bincount(answers, minlength=len(baseline.shares)) / len(answers) for answers in (accepted, baseline.probe)
    )
    excess = (answered - torch.maximum(probe, baseline.shares)).clamp(min=0).sum()
    spread, *expected = (float(torch.special.entr(shares).sum().exp()) for shares in (answered, probe, baseline.shares))
    if excess > _MOST_EXCESS and spread < _LEAST_SPREAD * min(expected):
        return (
            f"its answers crowd into the equivalent of {spread:.1f} classes, where the linear probe's spread over "
            f"{expected[0]:.1f} and the source over {expected[1]:.1f}"
        )
    return None
