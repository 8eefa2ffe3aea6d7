"""Which target images are most worth labelling: those that stand for many others whose answers are in doubt."""

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from ..neighbours import nearest
from ..numerics.confidence import most_confident
from ..numerics.graph import NeighbourGraph
from ..numerics.pca import centred, neighbourhood_axes
from ..numerics.scatter import class_metric
from .result import Result

COUNT = 100
_CANDIDATES = 4096
_AXES = 128
_NEIGHBOURS = 96
_LEAST_DOUBT = 0.1
_SMOOTHING = 0.7
_NARROWNESS = (3, 5)
"""A label's worth to a neighbour is their cosine to this power: in the first round, and in later ones."""


def worth_labelling(result: Result, count: int = COUNT) -> np.ndarray:
    """Places in the task's target, most useful first, so that labelling only the first few is a good choice too.

    A large target is represented by its first rows, which are a random sample. No image is listed with its copy.
    """
    problem = result.problem
    _, distinct = np.unique(problem.caches.target.hashes[problem.target_rows[:_CANDIDATES]], return_index=True)
    places = np.union1d(distinct, np.flatnonzero(problem.given >= 0)[:_CANDIDATES])
    features, labelled = result.task.target[places].cpu(), problem.given[places] >= 0
    return places[choose(features, result.probabilities[places], result.task.classes, labelled, count)]


def choose(features: Tensor, probabilities: Tensor, classes: int, labelled: np.ndarray, count: int) -> list[int]:
    """`count` rows of (n, dim) features, from a model's (n, columns) probabilities and the (n,) rows with a label.

    The first labels cover the whole target, since the model may be sure and wrong, and lean to what may be new.
    Later ones go where the model is torn between two answers.
    """
    points = normalize(centred(features) @ neighbourhood_axes(features, _AXES))
    best = probabilities.topk(2)
    margin = best.values[:, 0].clamp(min=1e-30).log() - best.values[:, 1].clamp(min=1e-30).log()
    if labelled.any():
        answers = most_confident(margin, best.indices[:, 0], 0.5)
        points = normalize(points @ class_metric(points, answers, probabilities.shape[1], shrinkage=0.5))
        doubt = _ranks(-margin) ** 2
    else:
        doubt = _LEAST_DOUBT + 1 - probabilities[:, :classes].amax(1)
    points = normalize(NeighbourGraph(points, 10, classes=1).propagate(points, _SMOOTHING))
    cosines, neighbours = nearest(points, points, _NEIGHBOURS)
    worth = cosines.clamp(min=0) ** _NARROWNESS[int(labelled.any())] * doubt[neighbours]
    return cover(neighbours.numpy(), worth.numpy(), labelled, count)


def _ranks(values: Tensor) -> Tensor:
    """From 0 to 1. Methods' confidences have no common scale."""
    return values.argsort(stable=True).argsort() / len(values)


def cover(neighbours: np.ndarray, worth: np.ndarray, given: np.ndarray, count: int) -> list[int]:
    """Greedy facility location: `count` rows beyond the `given` ones.

    A label on a row has the (n, k) `worth` for its (n, k) `neighbours`, and each row gains only from its best label.
    """
    gained, taken, chosen = np.zeros(len(given), worth.dtype), given.copy(), []
    np.maximum.at(gained, neighbours[given], worth[given])
    for _ in range(min(count, int((~given).sum()))):
        best = int(np.where(taken, -1, (worth - gained[neighbours]).clip(0).sum(1)).argmax())
        np.maximum.at(gained, neighbours[best], worth[best])
        taken[best] = True
        chosen.append(best)
    return chosen
