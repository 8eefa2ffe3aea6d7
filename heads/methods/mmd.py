"""Maximum mean discrepancy with several kernels, as in deep adaptation networks (Long et al., 2015)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .bases.adapter import AdapterNet
from .bases.alignment import AlignmentMethod

BANDWIDTHS = (0.25, 0.5, 1.0, 2.0, 4.0)
"""Of the Gaussian kernels, in mean squared distances between a step's rows."""


def squared_mmd(source: Tensor, target: Tensor) -> Tensor:
    """The unbiased estimate from two (batch, dim) samples of one size, under the sum of the kernels."""
    rows, size = torch.cat([source, target]), len(source)
    lengths = rows.square().sum(1)
    distances = lengths[:, None] + lengths - 2 * rows @ rows.T
    distances = distances / distances.detach().mean().clamp(min=1e-6)
    kernel = torch.stack([(distances / -width).exp() for width in BANDWIDTHS]).sum(0)
    within = kernel[:size, :size].sum() + kernel[size:, size:].sum() - kernel.diagonal().sum()
    return within / (size * (size - 1)) - 2 * kernel[:size, size:].mean()


@dataclass(frozen=True)
class MMD(AlignmentMethod):
    """MMD: the adapter lowers the maximum mean discrepancy between the domains."""

    def alignment(self, net: AdapterNet, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        return weight * squared_mmd(source, target)
