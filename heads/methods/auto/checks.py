"""What can be told without target labels: whether adapting has failed, and how many answers are likely right."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...neighbours import nearest
from ...numerics.graph import neighbour_agreement
from ...numerics.logistic import logistic_regression
from ...numerics.scatter import class_metric
from ...task import class_means
from .committee import unevenness

LEAST_SPREAD = 0.48
"""Below this `class_spread` the target does not vary as the source's classes do, so its mean is no origin for them."""
FIRM_CLUSTERS = 0.8
"""Unless its answers follow its clusters this well: a large shift also narrows a target that holds every class."""
LEAST_REVERSE = 0.45
"""Below this `reverse_accuracy`, answers that also differ from the probe's on most images have gone astray."""
_CHECKED_ROWS = 3000


def class_spread(source: Tensor, labels: Tensor, target: Tensor, classes: int) -> float:
    """The target's variance along the directions of the source's classes, as a share of the source's own."""
    metric = class_metric(source, labels, classes, shrinkage=2.0)
    means = class_means(source, labels, classes)
    directions = metric @ ((means - means.mean(0)) @ metric).T
    in_source = ((source - means.mean(0)) @ directions).square().mean()
    in_target = ((target - target.mean(0)) @ directions).square().mean()
    return (in_target / in_source.clamp(min=1e-20)).item()


def reverse_accuracy(source: Tensor, labels: Tensor, target: Tensor, answers: Tensor) -> float:
    """Reverse validation: the share of the source that a probe gets right after learning the target's `answers`.

    Each class weighs as much as it has answers.
    """
    target, answers = target[:_CHECKED_ROWS], answers[:_CHECKED_ROWS]
    present, numbers = answers.unique(return_inverse=True)
    weight, bias = logistic_regression(target, numbers, len(present), c=10.0)
    right = present[(source @ weight.T + bias).argmax(1)] == labels
    recall = torch.bincount(labels, right.float()) / torch.bincount(labels)
    return recall[answers].mean().item()


def cluster_agreement(target: Tensor, answers: Tensor) -> float:
    """Cohen's kappa between rows' answers and their five neighbours': low where answers cut through a cluster."""
    rows = normalize(target - target.mean(0))
    return (
        neighbour_agreement(answers[:_CHECKED_ROWS], nearest(rows[:_CHECKED_ROWS], rows[:_CHECKED_ROWS], 6)[1][:, 1:])
        / 100
    )


def decided_share(probabilities: Tensor) -> float:
    """The share of (n, classes) rows whose likeliest class is at least twice as likely as the next."""
    best, second = probabilities.topk(2).values.T
    return (best > 2 * second).float().mean().item()


@dataclass(frozen=True)
class Witnesses:
    """The (n,) answers of unlike classifiers for the rows taken as known, and three checks on the adapted ones."""

    adapted: Tensor
    kernel: Tensor
    prototype: Tensor
    unadapted: Tensor
    matched: Tensor
    probe: Tensor
    classes: int
    cluster_agreement: float
    class_spread: float
    reverse_accuracy: float

    @property
    def agreement_of_runs(self) -> float:
        return (self.kernel == self.prototype).float().mean().item()

    @property
    def failure(self) -> str | None:
        """Why the adapted answers are not to be used, if they are not."""
        if self.reverse_accuracy < LEAST_REVERSE and (self.adapted == self.probe).float().mean() < 0.5:
            return "its answers contradict the source"
        if self.class_spread < LEAST_SPREAD and self.cluster_agreement < FIRM_CLUSTERS:
            return "the target varies too little between the source's classes, as when nearly all of it is one class"
        return None

    @property
    def answers(self) -> Tensor:
        return self.probe if self.failure else self.adapted

    @property
    def unevenness(self) -> float:
        return unevenness(self.answers, self.classes)

    @property
    def doubts(self) -> list[float]:
        others = torch.stack([self.kernel, self.prototype, self.unadapted, self.matched, self.probe])
        k, p, u, m, pr = (others != self.answers).float().mean(1).tolist()
        return [k + p, 1 - self.cluster_agreement, u, m, pr, self.unevenness]
