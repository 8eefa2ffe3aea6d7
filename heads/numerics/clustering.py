"""k-means from given centres."""

from torch import Tensor

from ..neighbours import nearest
from .scatter import indicators


def k_means(rows: Tensor, centres: Tensor, steps: int = 5) -> Tensor:
    """The (count, dim) centres of (n, dim) `rows` after Lloyd's steps from `centres`. An empty one stays put."""
    for _ in range(steps):
        members = indicators(nearest(rows, centres, 1, "l2")[1][:, 0], len(centres))
        centres = (members.T @ rows + 1e-4 * centres) / (members.sum(0)[:, None] + 1e-4)
    return centres
