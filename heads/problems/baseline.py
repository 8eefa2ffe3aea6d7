"""The linear probe's answers, which every result is held against."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..methods.probe import baseline_probe
from ..task import Task, in_blocks


@dataclass(frozen=True)
class Baseline:
    """What a method's answers are held against."""

    shares: Tensor
    """(classes,) of the labelled source."""
    probe: Tensor
    """(n_target,) the linear probe's classes."""


def baseline_for(task: Task) -> Baseline:
    counts = torch.bincount(task.labels[task.labelled])
    return Baseline((counts / counts.sum()).cpu(), in_blocks(baseline_probe(task), task.target).argmax(1).cpu())
