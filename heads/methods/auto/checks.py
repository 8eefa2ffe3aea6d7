"""What can be told without target labels: whether adapting has failed, and how many answers are likely right."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...neighbours import nearest
from ...numerics.graph import neighbour_agreement
from ...numerics.logistic import logistic_regression
from ...numerics.scatter import class_metric
from ...task import Task, class_means
from .committee import Vote, unevenness
from .sample import Sample

LEAST_SPREAD = 0.48
"""Below this `class_spread` the target does not vary as the source's classes do, so its mean is no origin for them."""
FIRM_CLUSTERS = 0.8
"""Unless its answers follow its clusters this well: a large shift also narrows a target that holds every class."""
FIRM_WITH_FEW = 0.6
"""The same for a source with a label or two a class, whose probe is too weak to fall back on lightly."""
LEAST_REVERSE = 0.45
"""Below this `reverse_accuracy`, answers that also differ from the probe's on most images have gone astray."""
CHECKED_ROWS = 3000
FEWEST_ROWS = 5


def has_enough(sample: Sample, classes: int) -> bool:
    """An image or two a class say too little of where a class lies, or how wide it is, to measure a target by."""
    return len(sample.source_rows) >= FEWEST_ROWS * classes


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
    target, answers = target[:CHECKED_ROWS], answers[:CHECKED_ROWS]
    present, numbers = answers.unique(return_inverse=True)
    weight, bias = logistic_regression(target, numbers, len(present), c=10.0)
    right = present[(source @ weight.T + bias).argmax(1)] == labels
    recall = torch.bincount(labels, right.float()) / torch.bincount(labels)
    return recall[answers].mean().item()


def cluster_agreement(target: Tensor, answers: Tensor) -> float:
    """Cohen's kappa between rows' answers and their five neighbours': low where answers cut through a cluster."""
    rows = normalize(target - target.mean(0))[:CHECKED_ROWS]
    return neighbour_agreement(answers[:CHECKED_ROWS], nearest(rows, rows, 6)[1][:, 1:]) / 100


def decided_share(probabilities: Tensor) -> float:
    """The share of (n, classes) rows whose likeliest class is at least twice as likely as the next."""
    best, second = probabilities.topk(2).values.T
    return (best > 2 * second).float().mean().item()


@dataclass(frozen=True)
class Witnesses:
    """The (n,) answers of unlike classifiers for the rows taken as known, and checks on the self-trained ones."""

    adapted: Tensor
    matched: Tensor
    probe: Tensor
    classes: int
    agreement_of_runs: float
    agreement_with_probe: float
    cluster_agreement: float
    class_spread: float
    is_well_labelled: bool
    reverse_accuracy: float

    @property
    def failure(self) -> str | None:
        """Why the adapted answers are not to be used, if they are not."""
        if self.reverse_accuracy < LEAST_REVERSE and self.agreement_with_probe < 0.5:
            return "its answers contradict the source"
        firm = FIRM_CLUSTERS if self.is_well_labelled else FIRM_WITH_FEW
        if self.class_spread < LEAST_SPREAD and self.cluster_agreement < firm:
            return "the target varies too little between the source's classes, as when nearly all of it is one class"
        return None

    @property
    def answers(self) -> Tensor:
        return self.probe if self.failure else self.adapted

    @property
    def unevenness(self) -> float:
        return unevenness(self.answers, self.classes)


def witnesses(
    task: Task, sample: Sample, known: Tensor, found: Tensor, vote: Vote, matched: Tensor, probed: Tensor
) -> Witnesses:
    """`known`, the probabilities `found` and `matched` cover the sample's target; the others, its known rows."""
    target, answers, classes = sample.target[known], found[known].argmax(1), found.shape[1]
    trained, probe = vote.outcome.argmax(1), probed.argmax(1)
    return Witnesses(
        adapted=answers,
        matched=matched[known],
        probe=probe,
        classes=classes,
        agreement_of_runs=vote.agreement,
        cluster_agreement=cluster_agreement(target, trained),
        class_spread=class_spread(sample.source, sample.labels, target, classes),
        is_well_labelled=len(task.labelled) >= FEWEST_ROWS * classes,
        reverse_accuracy=reverse_accuracy(sample.source, sample.labels, target, trained),
        agreement_with_probe=(trained == probe).float().mean().item(),
    )
