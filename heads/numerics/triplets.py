"""Hard-triplet mining, a class at a time, so that it needs no n-by-n matrix and no filter in the search."""

import torch
from torch import Tensor

from ..neighbours import nearest


def hard_triplets(rows: Tensor, labels: Tensor, anchors: Tensor) -> Tensor:
    """(anchors, 3) row numbers: each anchor, the least similar of its class, and the most similar of another.

    `rows` is (n, dim), compared by inner product; those labelled -1 take no part. An anchor that is alone
    in its class is its own positive.
    """
    queries, positives, negatives = rows[anchors], anchors.clone(), anchors.clone()
    closest = torch.full_like(queries[:, 0], -torch.inf)
    for label in labels[labels >= 0].unique():
        members, alike = torch.nonzero(labels == label).squeeze(1), labels[anchors] == label
        scores, found = nearest(torch.where(alike[:, None], -queries, queries), rows[members])
        scores, found = scores[:, 0], members[found[:, 0]]
        closer = ~alike & (scores > closest)
        positives = torch.where(alike, found, positives)
        negatives, closest = torch.where(closer, found, negatives), torch.where(closer, scores, closest)
    return torch.stack([anchors, positives, negatives], 1)
