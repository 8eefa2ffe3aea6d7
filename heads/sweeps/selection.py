"""Judging trials without the target's labels. Every score is in percent, and higher is better."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..classifier import REJECTED
from ..evaluation.collapse import collapse
from ..evaluation.metrics import headline, score
from ..neighbours import nearest
from ..numerics.graph import neighbour_agreement
from ..numerics.kmeans import k_means
from ..numerics.pca import centred
from ..problems.baseline import Baseline
from ..task import Task, class_means

WEIGHTS = {"neighbours": 2, "clusters": 1, "circular": 1, "consensus": 1}
"""The default rule. `information` is logged but left out: it rewards spreading unknown images over known classes."""

_SOURCE_ROWS = 1024
_TARGET_ROWS = 4096
_MEMBERSHIPS_AT_ONCE = 2**24
_NEIGHBOURS = 5
_CLUSTER_STEPS = 10


def information(probabilities: Tensor) -> float:
    """The mutual information between a row and its answer, as a share of the most there could be."""
    entropy = torch.special.entr
    gained = entropy(probabilities.mean(0)).sum() - entropy(probabilities).sum(1).mean()
    return 100 * float(gained) / math.log(probabilities.shape[1])


@dataclass(frozen=True)
class Verdict:
    """What can be said of one seed of a trial without seeing the others."""

    sample: Tensor
    """Its answers for the judge's sample of the target."""
    scores: dict[str, float]
    collapsed: bool


class Judge:
    """Holds answers against the structure of the backbone's pooled features, on a sample of each domain.

    `selecting` is (n_target,): the labels that the user handed over for choosing, else -1.
    """

    def __init__(self, task: Task, baseline: Baseline, selecting: np.ndarray, device: torch.device) -> None:
        self.classes, self.baseline, self.selecting = task.classes, baseline, selecting
        self.open_set = task.open_set
        rows = torch.cat(
            [task.labelled_sample(_SOURCE_ROWS), torch.nonzero(task.labels < 0).squeeze(1)[: 2 * _SOURCE_ROWS]]
        )
        self.source = functional.normalize(centred(task.source[rows]))
        self.target = functional.normalize(centred(task.target[:_TARGET_ROWS]))
        self.neighbours = nearest(self.target, self.target, _NEIGHBOURS + 1)[1][:, 1:]
        labels = task.labels[rows]
        cluster = functools.partial(k_means, steps=_CLUSTER_STEPS, spherical=True)
        self.source_labels, centres = cluster(self.source, class_means(self.source, labels, task.classes), fixed=labels)
        self.clusters = {False: cluster(self.target, centres)[0]}
        if task.open_set is not False:
            # As many spare centres as classes, among the half of the target that least resembles any class.
            resemblance = nearest(self.target, centres)[0][:, 0]
            spare = self.target[resemblance <= resemblance.median()][: task.classes]
            self.clusters[True] = cluster(self.target, torch.cat([centres, spare]))[0]
        self.source, self.target = self.source.to(device), self.target.to(device)
        # On a CPU a larger product gains nothing, and its rounding would depend on which trials finish together.
        self.at_once = 1 if device.type == "cpu" else max(1, _MEMBERSHIPS_AT_ONCE // (task.classes * _TARGET_ROWS))

    def verdicts(self, answers: Sequence[tuple[Tensor, bool]]) -> list[Verdict]:
        """Judge trials together. Each gives its (n_target,) answers, and whether its classifier can reject."""
        samples = torch.stack([labels[:_TARGET_ROWS] for labels, _ in answers]).to(self.target.device)
        back = torch.cat([self._back_to_source(block) for block in samples.split(self.at_once)]).cpu().numpy()
        return [self._verdict(*answer, labels) for answer, labels in zip(answers, back, strict=True)]

    def _back_to_source(self, samples: Tensor) -> Tensor:
        """(trials, n_source) the source's nearest class means, by (trials, n) answers for the target."""
        members = samples[:, None] == torch.arange(self.classes, device=samples.device)[:, None]
        means = functional.normalize(members.float() @ self.target, dim=2)
        return (means @ self.source.T).argmax(1)

    def _verdict(self, labels: Tensor, rejects: bool, back: np.ndarray) -> Verdict:
        sample = labels[:_TARGET_ROWS]
        scores = {
            "neighbours": neighbour_agreement(sample, self.neighbours),
            "clusters": self._agreement(sample, self.clusters[rejects and True in self.clusters].numpy()),
            "circular": score(back, self.source_labels.numpy(), self.classes, False)["mean_class_accuracy"],
        }
        if (self.selecting >= 0).any():
            scores["select_labels"] = self._agreement(labels, self.selecting)
        return Verdict(sample, scores, collapse(labels, self.baseline) is not None)

    def scores(self, verdicts: Sequence[Verdict]) -> list[dict[str, float]]:
        """Each verdict's scores, with its agreement with the vote of those that have not collapsed, and the rule's."""
        if not verdicts:
            return []
        voters = [verdict.sample for verdict in verdicts if not verdict.collapsed] or [verdicts[0].sample]
        vote = torch.stack(voters).mode(0).values
        expected = vote.masked_fill(vote == REJECTED, self.classes).numpy()
        found = [{**verdict.scores, "consensus": self._agreement(verdict.sample, expected)} for verdict in verdicts]
        total = sum(WEIGHTS.values())
        return [
            {"score": sum(scores[name] * weight for name, weight in WEIGHTS.items()) / total, **scores}
            for scores in found
        ]

    def _agreement(self, labels: Tensor, expected: np.ndarray) -> float:
        """Accuracy against `expected`; or HOS, where that holds both known and unknown images."""
        metrics = score(labels.numpy(), expected, self.classes, self.open_set is not False)
        return metrics[headline(metrics)]
