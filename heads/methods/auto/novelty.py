"""Which target rows belong to no class of the source."""

import dataclasses
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...neighbours import nearest
from ...numerics.graph import NeighbourGraph
from ...numerics.kmeans import k_means
from ...numerics.scatter import class_metric, one_hot
from ...task import class_means
from .domains import Domains
from .prototypes import PrototypeTraining
from .sample import drawn
from .space import ramp

SMOOTHING = 0.8
CORE = 0.4
"""The rows that stand for a class in the target, as a share of an average class."""
REACH = (0.35, 0.55)
"""Between these cosines across the domains, a lack of likeness starts to mean a new class."""
STRANGE, DOUBTFUL = 0.4, 0.7
"""The upper ends of two bands of likeness."""
THINNING = 0.6
"""The most strange rows that known classes give for each doubtful one."""
EXCESS = (0.03, 0.09)
"""Between these shares of the target, strange rows beyond that number become evidence of new classes."""
LONE_THRESHOLD = (0.22, 0.45)
"""The range of the likeness below which a row is rejected without such evidence."""
CLUSTERS = 2.0
"""Clusters of rejected rows, for each average known class's worth of them."""


@dataclass(frozen=True)
class Familiarity:
    """How much the target's rows are like the source's classes."""

    labels: Tensor
    """(n_target,) the nearest class."""
    likeness: Tensor
    """(n_target,) about 1 for a class's best rows, and 0 for rows unlike every class."""
    reach: float
    """The mean cosine between a class's best target rows and its source mean. It falls as the shift grows."""

    @property
    def reliability(self) -> float:
        """From 0 to 1. After a very large shift, whole known classes look as strange as new ones."""
        return ramp(self.reach, *REACH)

    @property
    def evidence(self) -> float:
        """Of new classes, from 0 to 1. Known classes thin out towards low likeness, and new ones pile up there."""
        excess = self._share(-torch.inf, STRANGE) - THINNING * self._share(STRANGE, DOUBTFUL)
        return self.reliability * ramp(excess, *EXCESS)

    def reject_strangest(self, closed: Tensor) -> Tensor:
        """(n_target, classes) probabilities with a column for unknown, for a target with no sign of new classes.

        The fewer doubtful rows there are, the less a known row strays, and the higher the threshold can be.
        """
        threshold = max(LONE_THRESHOLD[0], LONE_THRESHOLD[1] - self._share(STRANGE, DOUBTFUL))
        unknown = self.reliability * torch.sigmoid(30 * (threshold - self.likeness))[:, None]
        return torch.cat([closed * (1 - unknown), unknown], 1)

    def _share(self, low: float, high: float) -> float:
        return ((low <= self.likeness) & (self.likeness < high)).float().mean().item()


def familiarity(domains: Domains) -> Familiarity:
    """Likeness is a blend of two cosines, of a row averaged with its neighbours.

    One is to the source's class mean, relative to what the class's best target rows reach, which allows for the
    size of the shift. The other is to those best rows themselves, and so crosses no domains.
    """
    metric = class_metric(domains.source, domains.labels, domains.classes, shrinkage=2.0)
    rows = normalize(domains.graph.propagate(domains.target, SMOOTHING) @ metric)
    scores = rows @ normalize(class_means(domains.source, domains.labels, domains.classes) @ metric).T
    best, labels = scores.max(1)
    cores = scores.topk(max(1, int(CORE * len(rows) / domains.classes)), dim=0)
    reach = cores.values.mean(0).clamp(min=1e-3)
    across = best / (reach[labels] * reach[labels].mean()).sqrt()
    # A class that the target lacks has best rows too, and they must not vouch for themselves.
    present = (reach / reach[labels].mean() * 1.5).clamp(max=1)
    within = (rows @ normalize(rows[cores.indices].mean(0)).T * present).amax(1)
    given = domains.given >= 0
    likeness = torch.lerp(across, within, 0.6).masked_fill(given, 1)
    return Familiarity(torch.where(given, domains.given, labels), likeness, reach[labels].mean().item())


def label_open_set(
    domains: Domains, seen: Familiarity, threshold: float, runs: int, generator: torch.Generator
) -> Tensor:
    """(n_target, classes + 1) probabilities, with unknown last.

    Rows of new classes pull the target's origin their way. So a first run finds them, and the vote is taken without
    their pull, on a graph in the metric that the other rows give.
    """
    labels = _vote(domains, seen, threshold, 1, generator).argmax(1)
    known = labels < domains.classes
    if known.any():
        target = normalize(domains.target + domains.target.mean(0) - domains.target[known].mean(0))
        rows, names = torch.cat([domains.source, target[known]]), torch.cat([domains.labels, labels[known]])
        metric = class_metric(rows, names, domains.classes, shrinkage=1.0)
        graph = NeighbourGraph(normalize(target @ metric), domains.graph.neighbours, domains.classes)
        domains = dataclasses.replace(domains, target=target, graph=graph)
    return _vote(domains, familiarity(domains), threshold, runs, generator)


def _vote(domains: Domains, seen: Familiarity, threshold: float, runs: int, generator: torch.Generator) -> Tensor:
    """In each run the rows below a threshold are clustered, and the clusters compete with the classes for every row."""
    classes, likeness = domains.classes, seen.likeness
    rows = normalize(domains.graph.propagate(domains.target, SMOOTHING))
    total = rows.new_zeros(len(rows), classes + 1)
    for offset in torch.linspace(-0.07, 0.07, runs + 2)[1:-1].tolist():
        strange, labels = likeness < threshold + offset, seen.labels.clone()
        count = int(strange.sum())
        clusters = min(count, 4 * classes, 1 + round(CLUSTERS * classes * count / (len(rows) - count + 1)))
        if count:
            _, centres = k_means(rows[strange], drawn(rows[strange], clusters, generator))
            labels[strange] = classes + nearest(rows[strange], normalize(centres))[1][:, 0]
        confidence = torch.where(strange, 1 - likeness, likeness).clamp(min=1e-3)
        start = one_hot(labels, classes + clusters) * confidence[:, None]
        bias = torch.zeros_like(start)
        bias[:, classes:] = 5 * (threshold - likeness)[:, None]
        found = PrototypeTraining(shrinkage=0.4, anchor=0.3).run(domains, bias, start, done=5)
        total += torch.cat([found[:, :classes], found[:, classes:].sum(1, keepdim=True)], 1)
    return total / runs
