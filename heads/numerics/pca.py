"""Principal components, of one domain or of several together."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..layers import UnitLength, linear
from .graph import NeighbourGraph
from .scatter import whitening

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
    a fixed start, so the same rows give the same axes. `torch.svd_lowrank` draws from the global generator,
    and is slower, since it also orthogonalises on the side of the n rows.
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


def joint_axes(domains: Sequence[Tensor], count: int, origins: Sequence[Tensor] | None = None) -> Tensor:
    """The (dim, at most count) principal axes of several domains' (n, dim) features, at unit length.

    By default the rows are centred on their common mean. With a (dim,) origin for each domain, each is centred
    on its own and weighs the same: one of alike images, such as sketches, would else lose its classes' directions.
    """
    if origins is None:
        return principal_axes(centred(torch.cat(list(domains))), count).T
    shifted = [functional.normalize(rows) - origin for rows, origin in zip(domains, origins, strict=True)]
    return principal_axes(torch.cat([rows / rows.norm().clamp(min=1e-12) for rows in shifted]), count).T


def projection(origin: Tensor, axes: Tensor) -> nn.Sequential:
    """Layers that bring features to unit length, from a (dim,) origin onto (dim, width) axes, and to unit length."""
    return nn.Sequential(UnitLength(), linear(axes.T, -axes.T @ origin), UnitLength())


def principal_components(features: Tensor, count: int, power: float = 0.0) -> Tensor:
    """(n, at most count) unit rows that keep the neighbourhoods of one domain's (n, dim) features.

    Each component is divided by its deviation to this `power`.
    """
    rows = centred(features)
    components = rows @ principal_axes(rows, count).T
    return functional.normalize(components / components.norm(dim=0).clamp(min=1e-6) ** power)


def neighbourhood_axes(features: Tensor, count: int) -> Tensor:
    """(dim, at most count) axes for one domain's centred unit features, along which its clusters stand apart.

    They are principal axes, partly whitened, that play down the directions in which neighbours differ.
    """
    rows = centred(features)
    axes = principal_axes(rows, count).T
    axes = axes / (rows @ axes).norm(dim=0).clamp(min=1e-3) ** 0.4
    points = functional.normalize(rows @ axes)
    differences = points - NeighbourGraph(points, 10, classes=1).average(points)
    return axes @ whitening(differences.T @ differences, len(points), shrinkage=0.2)
