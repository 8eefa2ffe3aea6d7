"""Scatter matrices, and the linear maps that undo them."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..task import class_sums


def one_hot(labels: Tensor, columns: int) -> Tensor:
    """(n, columns) one-hot rows, and rows of zeros for the label -1."""
    return (labels[:, None] == torch.arange(columns, device=labels.device)).float()


def within_scatter(products: Tensor, sums: Tensor, counts: Tensor) -> Tensor:
    """The (dim, dim) scatter about the class means, from X'X, (classes, dim) sums and (classes,) counts."""
    return products - sums.T @ (sums / counts.clamp(min=1)[:, None])


def inverse_root(matrix: Tensor) -> Tensor:
    """A (dim, dim) W for which W' matrix W is the identity."""
    identity = torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(matrix).T, identity, upper=True)


def whitening(scatter: Tensor, freedom: Tensor | int, shrinkage: float) -> Tensor:
    """The (dim, dim) map that evens out a scatter of unit rows, which has `freedom` degrees of freedom.

    `shrinkage` is added to every variance in units of their mean, and more where the rows are few.
    """
    dim = len(scatter)
    # The constant outweighs rounding errors where there is no scatter: one row a class, or copies of it.
    scaled = scatter * dim / (scatter.trace().abs() + 1e-3 * (freedom + dim))
    ridge = shrinkage + dim / (dim + 20 * freedom)
    return inverse_root(scaled + ridge * torch.eye(dim, device=scatter.device))


def class_metric(rows: Tensor, labels: Tensor, columns: int, shrinkage: float) -> Tensor:
    """The (dim, dim) map that plays down the directions in which the labelled rows vary within their class."""
    sums, counts = class_sums(rows, labels, columns)
    rows = rows[labels >= 0]
    scatter = within_scatter(rows.T @ rows, sums, counts)
    return whitening(scatter, len(rows) - counts.count_nonzero(), shrinkage)


def cosines(rows: Tensor, prototypes: Tensor, metric: Tensor) -> Tensor:
    """(n, prototypes) cosines after the map `metric`."""
    return normalize(rows @ metric) @ normalize(prototypes @ metric).T
