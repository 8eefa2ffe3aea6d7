"""Noticing, without target labels, that a method has collapsed."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..classifier import REJECTED
from ..methods.probe import Probe
from ..task import Task, in_blocks

_FEWEST_IMAGES = 20
_MOST_REJECTED = 0.95
_MOST_EXCESS = 1 / 3
_LEAST_SPREAD = 0.6
_PROBE_ROWS = 10_000


@dataclass(frozen=True)
class Reference:
    """What a method's answers are held against."""

    shares: Tensor
    """(classes,) of the labelled source."""
    probe: Tensor
    """(n_target,) the linear probe's classes."""


def reference_for(task: Task) -> Reference:
    """The source's class shares, and the answers of a probe, which of a very large source sees a sample."""
    rows = task.labelled_sample(_PROBE_ROWS)
    counts = torch.bincount(task.labels[task.labelled])
    sample = Task(task.source[rows, None], task.labels[rows], task.target_views, task.given, task.classes)
    return Reference((counts / counts.sum()).cpu(), in_blocks(Probe().fit(sample), task.target).argmax(1).cpu())


def collapse(labels: Tensor, reference: Reference) -> str | None:
    """How (n_target,) answers have collapsed, if they have.

    Crowding into few classes counts only where neither the source nor the probe explains it: real data
    can be nearly all one class.
    """
    if len(labels) < _FEWEST_IMAGES:
        return None
    accepted = labels[labels != REJECTED].cpu()
    if (rejected := 1 - len(accepted) / len(labels)) > _MOST_REJECTED:
        return f"it rejects {rejected:.0%} of the target"
    own, probe = (
        torch.bincount(answers, minlength=len(reference.shares)) / len(answers)
        for answers in (accepted, reference.probe)
    )
    excess = (own - torch.maximum(probe, reference.shares)).clamp(min=0).sum()
    spread, *expected = (float(torch.special.entr(shares).sum().exp()) for shares in (own, probe, reference.shares))
    if excess > _MOST_EXCESS and spread < _LEAST_SPREAD * min(expected):
        return (
            f"its answers crowd into the equivalent of {spread:.1f} classes, where the linear probe's spread over "
            f"{expected[0]:.1f} and the source over {expected[1]:.1f}"
        )
    return None
