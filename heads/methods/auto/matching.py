"""Finding each of the source's classes in the target, by where its images' nearest target images lie."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ...neighbours import nearest
from ...numerics.confidence import most_of_each_class
from ...numerics.graph import NeighbourGraph
from ...numerics.scatter import class_metric, one_hot
from ...task import class_means
from .checks import CHECKED_ROWS

VOTES = 12
"""The nearest target rows that each source row votes for, where classes have some fifty rows in each domain."""
VOTERS_A_CLASS = 100
SMOOTHING = 0.85
"""How far rows, votes and scores are propagated over the target's graph."""
SHARPNESS = 12.0
"""Nats for a unit of cosine."""
FEW_VOTES = 0.05
"""Added to a row's votes, where an average row has 1, before their logarithm is taken."""
VOTE_WEIGHT = 0.5
ORIGIN_STEPS = 2
SIGN_WEIGHTS = (1.0, 1.0, 1.0, 0.5)
"""In familiarity: of the votes that a row wins, its cosine to its class, its margin, and its cosine to the core."""


@dataclass(frozen=True)
class Match:
    """How the target's rows stand to the source's classes. Tensors are (n_target,) unless said."""

    labels: Tensor
    familiarity: Tensor
    """Ranks the rows, from those of new classes to those of known ones. Its mean is 0 and its deviation 1."""
    likeness: Tensor
    """A row's cosine to its class, where the class's core has 1."""
    votes: Tensor
    """The votes of all classes for a row, where an average row has 1."""
    classes: int
    support: float
    """The share of the rows' three nearest source rows that are of the class that they were matched to."""
    reach: float
    """The cosine between a class's core in the target and its source mean. It falls as the shift grows."""
    shift: Tensor
    """(dim,) from the source's class means to their cores in the target."""
    graph: NeighbourGraph | None
    """The target's graph, if it has all the components and neighbours that matching was given."""


def match_classes(
    source: Tensor, labels: Tensor, target: Tensor, neighbours: int, bias: Tensor, move_origin: bool
) -> Match:
    """Match (n, dim) components, strongest first, each domain about its origin. `bias` is (n_target, classes) nats.

    A class's core is the target rows that it wins and that its source rows vote for. An image of a new class may be
    near a known class, but that class's images have nearer ones, so it gets few votes. New and absent classes
    also misplace the target's origin, which `move_origin` moves until the cores lie on their classes.
    """
    # With few rows, the weaker half of their components is noise, and many neighbours would blur a class.
    classes, dim = bias.shape[1], source.shape[1]
    width = min(dim, max(2 * classes, (len(source) + len(target)) // 2))
    source, target = source[:, :width], target[:, :width]
    used_neighbours = min(neighbours, max(3, len(target) // (3 * classes)))
    graph = NeighbourGraph(normalize(target), used_neighbours, classes)

    bias, means = graph.propagate(bias, 0.8), class_means(source, labels, classes)
    metric = class_metric(normalize(source), labels, classes, shrinkage=2.0)
    voters = normalize(source @ metric)
    prototypes = normalize(class_means(voters, labels, classes))
    shift = torch.zeros_like(target[0])
    for _ in range(1 + ORIGIN_STEPS * move_origin):
        rows = normalize(graph.propagate(normalize((target - shift) @ metric), SMOOTHING))
        votes, cosines = _votes(voters, labels, rows, graph, classes), rows @ prototypes.T
        winners = (SHARPNESS * cosines + VOTE_WEIGHT * (votes + FEW_VOTES).log() + bias).argmax(1)
        won = votes * one_hot(winners, classes)
        cores = normalize(won**2, p=1, dim=0)
        presence = normalize((won.sum(0) * (cores * cosines).sum(0).clamp(min=0)) ** 2, p=1, dim=0)
        shift = presence @ (cores.T @ target - means)

    shift *= move_origin
    core_means = normalize(cores.T @ rows + 1e-3 * prototypes)
    reach = (core_means * prototypes).sum(1)
    to_class, scores = cosines.gather(1, winners[:, None])[:, 0], cosines + rows @ core_means.T
    margin = scores.gather(1, winners[:, None])[:, 0] - scores.scatter(1, winners[:, None], -2).amax(1)
    mean_reach = (presence @ reach).item()
    likeness = to_class / (reach[winners] * mean_reach).clamp(min=1e-2).sqrt()
    to_core = (rows * core_means[winners]).sum(1)
    signs = torch.stack([(won.sum(1) + FEW_VOTES).log(), to_class, margin, to_core, likeness, votes.sum(1)], 1)
    signs = graph.propagate(signs, 0.9, steps=20)
    familiarity = _standardised(_standardised(signs[:, :4]) @ signs.new_tensor(SIGN_WEIGHTS))
    closest = nearest(normalize((target[:CHECKED_ROWS] - shift) @ metric), voters, 3)[1]
    support = (labels[closest] == winners[:CHECKED_ROWS, None]).float().mean().item()
    return Match(
        labels=winners,
        familiarity=familiarity,
        likeness=signs[:, 4],
        votes=signs[:, 5],
        classes=classes,
        support=support,
        reach=mean_reach,
        shift=pad(shift, (0, dim - width)),
        graph=graph if width == dim and used_neighbours == neighbours else None,
    )


def _votes(voters: Tensor, labels: Tensor, rows: Tensor, graph: NeighbourGraph, classes: int) -> Tensor:
    """(n_target, classes): every class has the same number of votes, and an average row gets 1 in all."""
    class_size, voters_a_class = len(rows) / classes, len(voters) / classes
    # A class's votes should reach all of it, however large it is and however few its voters are.
    count = max(min(VOTES, class_size / 2), class_size * (0.2 + 0.8 / voters_a_class), 1)
    kept = most_of_each_class(labels, VOTERS_A_CLASS)
    voters, labels = voters[kept], labels[kept]
    chosen = nearest(voters, rows, round(count))[1]
    counts = torch.bincount((chosen * classes + labels[:, None]).flatten(), minlength=len(rows) * classes)
    shares = normalize(counts.view(len(rows), classes).float(), p=1, dim=0)
    return graph.propagate(shares, 0.9, steps=10) * len(rows) / classes


def _standardised(values: Tensor) -> Tensor:
    return (values - values.mean(0)) / (values.std(0, correction=0) + 1e-6)
