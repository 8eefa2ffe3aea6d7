"""The linear probe's answers, which every result is held against."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..methods.probe import Probe
from ..task import Task, in_blocks

_PROBE_ROWS = 10_000


@dataclass(frozen=True)
class Baseline:
    """What a method's answers are held against."""

    shares: Tensor
    """(classes,) of the labelled source."""
    probe: Tensor
    """(n_target,) the linear probe's classes."""


def baseline_for(task: Task) -> Baseline:
    """The source's class shares, and the answers of a probe, which of a very large source sees a sample."""
    rows = task.labelled_sample(_PROBE_ROWS)
    counts = torch.bincount(task.labels[task.labelled])
    sample = Task(task.source[rows, None], task.labels[rows], task.target_views, task.given, task.classes)
    return Baseline((counts / counts.sum()).cpu(), in_blocks(Probe().fit(sample), task.target).argmax(1).cpu())
