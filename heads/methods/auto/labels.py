"""Learning from a person's labels on the target. They decide how far the label-free answers still count."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...numerics.confidence import most_confident
from ...numerics.graph import NeighbourGraph
from ...numerics.scatter import class_metric, one_hot

SMOOTHING = 0.6
RIDGE = 0.1
FIRST_TRUST = 4.0
"""The label-free answers start out trusted, with the weight of this many labels."""
PRIOR_KERNEL = 0.3
"""The weight, in the kernel, of having the same label-free answer: one label then corrects all of a misnamed class."""
COVERING = 25
"""That weight is reached at this many labels. The first few are more likely to correct a part of a class."""
ROUNDS = 4
CONFIDENT_SHARE = 0.5
SHRINKAGE = 0.5
CONTRADICTION = 0.6
"""A label looks wrong where the other labels prefer another class by this margin."""
DOUBTED_RIDGE = 3.0
REACH = 0.3
"""A rejected row stays rejected unless a labelled one is within this cosine: naming one new class names no other."""
STILL_UNKNOWN = 0.25
"""The margin by which it does."""


@dataclass(frozen=True)
class Learned:
    scores: Tensor
    """(n, columns) about 1 for a row's class and 0 for the others."""
    metric: Tensor
    """(dim, dim): the map that the last fit's rows went through."""
    doubted: Tensor
    """(labels,) the class that the others prefer for each label that looks wrong, else -1."""
    trust: float
    """From 0 to 1: how far the labels bear out the label-free answers."""


def learn_from_labels(rows: Tensor, labels: Tensor, prior: Tensor, neighbours: int) -> Learned:
    """Gaussian process regression on the target's (n, dim) unit `rows`, the first of which have `labels`.

    `prior` is (n, columns): the label-free probabilities, with unknown last. Each round learns a metric from the
    surest answers, in which the next round builds its graph and fits again.
    """
    count, columns = len(labels), prior.shape[1]
    wanted, metric = one_hot(labels, columns), torch.eye(rows.shape[1], device=rows.device)
    by_answer = PRIOR_KERNEL * min(1, count / COVERING) ** 2 * prior @ prior[:count].T
    for number in range(ROUNDS + 1):
        graph = NeighbourGraph(normalize(rows @ metric), neighbours, classes=1)
        smoothed = normalize(graph.propagate(rows, SMOOTHING))
        points = normalize(smoothed @ metric)
        kernel = (points @ points[:count].T - 1).exp() + by_answer
        if not number:
            trust = _trust(_inverse(kernel[:count], RIDGE), prior[:count], wanted)
            mean = prior * trust
            unexplained = (
                (prior.argmax(1) == columns - 1) & (prior[:, -1] > 0) & ((points @ points[:count].T).amax(1) < REACH)
            )
            doubted = _contradicted(_inverse(kernel[:count], RIDGE), wanted - mean[:count], labels)
        inverse = _inverse(kernel[:count], torch.where(doubted >= 0, DOUBTED_RIDGE, RIDGE))
        scores = graph.propagate(mean + kernel @ (inverse @ (wanted - mean[:count])), 0.3)
        if number < ROUNDS:
            best = scores.topk(2)
            answers = most_confident(best.values[:, 0] - best.values[:, 1], best.indices[:, 0], CONFIDENT_SHARE)
            metric = class_metric(smoothed, answers, columns, SHRINKAGE)
    scores[unexplained, -1] = scores[unexplained].amax(1) + STILL_UNKNOWN
    return Learned(scores, metric, doubted, trust[0].item())


def _inverse(kernel: Tensor, ridge: Tensor | float) -> Tensor:
    return torch.cholesky_inverse(torch.linalg.cholesky(kernel + torch.diag(torch.ones_like(kernel[0]) * ridge)))


def _trust(inverse: Tensor, prior: Tensor, wanted: Tensor) -> Tensor:
    """(columns,) factors for the prior, by generalised least squares: one for all classes, and one for unknown."""
    matches, sizes = (prior * (inverse @ wanted)).sum(0), (prior * (inverse @ prior)).sum(0)
    factors = ((matches[:-1].sum() + FIRST_TRUST) / (sizes[:-1].sum() + FIRST_TRUST)).expand(len(sizes)).clone()
    factors[-1] = (matches[-1] + FIRST_TRUST) / (sizes[-1] + FIRST_TRUST)
    return factors.clamp(0, 1)


def _contradicted(inverse: Tensor, residuals: Tensor, labels: Tensor) -> Tensor:
    """Leave each label out in turn, in closed form. The only label of a class is never doubted."""
    predicted = one_hot(labels, residuals.shape[1]) - inverse @ residuals / inverse.diagonal()[:, None]
    best, preferred = predicted[:, :-1].max(1)
    margin = best - predicted.gather(1, labels[:, None])[:, 0]
    has_company = torch.bincount(labels)[labels] > 1
    return preferred.masked_fill((margin < CONTRADICTION) | ~has_company, -1)
