"""Which target images a backbone is fine-tuned on, and with which labels.

A backbone that learns a method's own answers only makes the method repeat them. So the answers are first
put to a vote among each image's neighbours, which is where the loop gains.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..classifier import answer
from ..numerics.confidence import most_confident
from ..numerics.graph import NeighbourGraph
from ..numerics.pca import principal_components
from ..numerics.sinkhorn import class_factors

DIMENSIONS = 128
NEIGHBOURS = 10
# Label propagation: the weight of the neighbours against an image's own probabilities.
SPREAD = 0.95
SPREADING_STEPS = 20
# Classes predicted less often than this share of the mean may be absent, and are not raised any further.
RARE = 0.5
# A share, and not a threshold: methods' confidences have no common scale, and hard classes need labels too.
CONFIDENT_SHARE = 0.8


def pseudo_labels(
    probabilities: Tensor, features: Tensor, classes: int, threshold: float | None = None, vote: bool = True
) -> np.ndarray:
    """(n,) class numbers, -1 for images left out, from a method's probabilities and (n, dim) pooled features.

    Images that the method rejects, by `threshold` if there is one, get no label. Leave out the `vote` for `auto`,
    whose answers have been through a better one.
    """
    rejected = answer(probabilities, classes, threshold).labels < 0
    voted = answer(spread(even_out(probabilities, classes), features, classes) if vote else probabilities, classes)
    return most_confident(voted.confidence, voted.labels.masked_fill(rejected, -1), CONFIDENT_SHARE).numpy()


def even_out(probabilities: Tensor, classes: int) -> Tensor:
    """Scale down the classes that swallow others. The known classes' total, and so the unknown share, stays."""
    known, unknown = probabilities[:, :classes], probabilities[:, classes:]
    scaled = known * class_factors(known, steps=1, floor=RARE)
    return torch.cat([scaled * known.sum() / scaled.sum().clamp(min=1e-12), unknown], 1)


def spread(scores: Tensor, features: Tensor, classes: int) -> Tensor:
    """(n, columns) scores, spread over the nearest-neighbour graph of the features, as probabilities."""
    graph = NeighbourGraph(principal_components(features, DIMENSIONS, power=0.5), NEIGHBOURS, classes)
    return functional.normalize(graph.propagate(scores, SPREAD, SPREADING_STEPS), p=1)
