"""Deep CORAL (Sun and Saenko, 2016)."""

from dataclasses import dataclass

from torch import Tensor

from .bases.adapter import AdapterNet
from .bases.alignment import AlignmentMethod


def covariance_gap(source: Tensor, target: Tensor) -> Tensor:
    """The squared Frobenius distance between the covariances of two (batch, dim) samples."""
    centred = (rows - rows.mean(0) for rows in (source, target))
    first, second = (rows.T @ rows / (len(rows) - 1) for rows in centred)
    return (first - second).square().sum()


@dataclass(frozen=True)
class CORAL(AlignmentMethod):
    """Deep CORAL: the adapter gives the domains the same covariance."""

    def alignment(self, net: AdapterNet, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        return weight * covariance_gap(source, target) / 4
