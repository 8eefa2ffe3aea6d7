"""k-means from given centres."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..neighbours import nearest
from ..task import class_means


def k_means(
    rows: Tensor, centres: Tensor, steps: int = 5, spherical: bool = False, fixed: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Lloyd's steps on (n, dim) `rows` from (k, dim) `centres`: the last (n,) assignment, and its centres.

    `spherical` compares by cosine and gives unit centres. Rows whose (n,) `fixed` cluster is not -1 keep it.
    An empty cluster's centre stays where it is.
    """
    for _ in range(steps):
        found = nearest(rows, normalize(centres)) if spherical else nearest(rows, centres, metric="l2")
        clusters = found[1][:, 0] if fixed is None else torch.where(fixed >= 0, fixed, found[1][:, 0])
        filled = torch.bincount(clusters, minlength=len(centres)) > 0
        centres = torch.where(filled[:, None], class_means(rows, clusters, len(centres)), centres)
        if fixed is not None and (fixed >= 0).all():
            break
    return clusters, normalize(centres) if spherical else centres
