"""Principal axes, in time that grows with the number of axes wanted and not with the square of the width."""

import torch
from torch import Tensor
from torch.nn import functional

_SPARE_AXES = 32
_POWER_STEPS = 3


def centred(features: Tensor) -> Tensor:
    """(n, dim) features at unit length, less their mean."""
    rows = functional.normalize(features)
    return rows - rows.mean(0)


@torch.no_grad()
def principal_axes(rows: Tensor, count: int) -> Tensor:
    """The (count, dim) orthonormal directions that hold most of (n, dim) `rows`, which the caller has centred.

    The strongest comes first, and there are no more than n or dim. This is randomised subspace iteration from
    a fixed start, so the same rows give the same axes.
    """
    width = min(count + _SPARE_AXES, *rows.shape)
    basis = torch.randn(rows.shape[1], width, generator=torch.Generator().manual_seed(0)).to(rows)
    for _ in range(_POWER_STEPS):
        basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    inside = (rows @ basis).double()
    rotation = torch.linalg.eigh(inside.T @ inside).eigenvectors.flip(1)[:, :count]
    axes = (basis @ rotation.to(rows)).T
    # An axis has no sign of its own, and devices would choose differently.
    return axes * axes.gather(1, axes.abs().argmax(1, keepdim=True)).sign()
