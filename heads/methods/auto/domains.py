"""What self-training works on: labelled rows, and rows to label."""

import dataclasses
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...numerics.graph import NeighbourGraph
from ...numerics.scatter import one_hot


@dataclass(frozen=True)
class Domains:
    """Unit rows in a common space."""

    source: Tensor
    """(n_source, dim)"""
    labels: Tensor
    """(n_source,) class numbers."""
    target: Tensor
    """(n_target, dim)"""
    graph: NeighbourGraph
    """Of the target."""
    classes: int
    given: Tensor | None = None
    """(n_target,) the class numbers that are known already, else -1."""

    def through(self, metric: Tensor) -> "Domains":
        """The rows after a (dim, dim) map, with the same graph."""
        return dataclasses.replace(self, source=normalize(self.source @ metric), target=normalize(self.target @ metric))

    def pinned(self, probabilities: Tensor) -> Tensor:
        """(n_target, columns) probabilities, with the given labels put in."""
        if self.given is None:
            return probabilities
        given = one_hot(self.given, probabilities.shape[1])
        return torch.where(self.given[:, None] >= 0, given, probabilities)

    def voted(self, probabilities: Tensor, strength: float = 0.5) -> Tensor:
        """(n_target, columns) probabilities, after each row's neighbours have had their say."""
        return self.pinned(self.graph.propagate(self.pinned(probabilities), strength))
