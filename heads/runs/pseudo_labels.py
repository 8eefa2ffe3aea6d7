"""Which target images a backbone is fine-tuned on, and with which labels.

A backbone that learns a method's own answers only makes the method repeat them. So the answers are first
put to a vote among each image's neighbours, which is where the loop gains.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..classifier import answer
from ..methods.auto.prototypes import most_confident
from ..neighbours import nearest
from ..numerics.pca import centred, principal_axes

DIMENSIONS = 128
NEIGHBOURS = 10
# Zhou et al.'s label spreading: the weight of the neighbours against an image's own probabilities.
SPREAD = 0.95
SPREADING_STEPS = 20
# Classes predicted less often than this share of the mean may be absent, and are not raised any further.
RARE = 0.5
# A share, and not a threshold: methods' confidences have no common scale, and hard classes need labels too.
CONFIDENT_SHARE = 0.8


def pseudo_labels(probabilities: Tensor, features: Tensor, classes: int, threshold: float | None = None) -> np.ndarray:
    """(n,) class numbers, -1 for images left out, from a method's probabilities and (n, dim) pooled features.

    Images that the method rejects, by `threshold` if there is one, get no label.
    """
    rejected = answer(probabilities, classes, threshold).labels < 0
    voted = answer(spread(even_out(probabilities, classes), features, classes), classes)
    return most_confident(voted.confidence, voted.labels.masked_fill(rejected, -1), CONFIDENT_SHARE).numpy()


def even_out(probabilities: Tensor, classes: int) -> Tensor:
    """Scale down the classes that swallow others. The known classes' total, and so the unknown share, stays."""
    known = probabilities[:, :classes]
    mass = known.sum(0)
    evened = known / mass.clamp(min=RARE * mass.mean()).clamp(min=1e-12)
    return torch.cat([evened * mass.sum() / evened.sum().clamp(min=1e-12), probabilities[:, classes:]], 1)


def spread(scores: Tensor, features: Tensor, classes: int) -> Tensor:
    """(n, columns) scores, spread over the nearest-neighbour graph of the features, as probabilities."""
    # With few images a class, most of ten neighbours would belong to other classes.
    count = min(NEIGHBOURS, len(scores) // classes // 2)
    voted = scores
    if count:
        graph = _graph(features, count)
        for _ in range(SPREADING_STEPS):
            voted = SPREAD * (graph @ voted) + (1 - SPREAD) * scores
    return functional.normalize(voted, p=1)


def _graph(features: Tensor, count: int) -> Tensor:
    """The sparse, symmetrically normalised (n, n) graph, in half-whitened principal components."""
    rows = functional.normalize(centred(features))
    rows = rows @ principal_axes(rows, DIMENSIONS).T
    rows = functional.normalize(rows / rows.norm(dim=0).clamp(min=1e-6).sqrt())
    cosines, others = nearest(rows, rows, count + 1)
    edges = torch.stack([torch.arange(len(rows)).repeat_interleave(count), others[:, 1:].flatten()])
    edges, weights = torch.cat([edges, edges.flip(0)], 1), cosines[:, 1:].clamp(min=1e-3).flatten().repeat(2) ** 3
    scale = torch.bincount(edges[0], weights).rsqrt()
    return torch.sparse_coo_tensor(edges, weights * scale[edges].prod(0), check_invariants=False).coalesce()
