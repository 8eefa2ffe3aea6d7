"""Whether the target holds classes that the source lacks, and which rows they are."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...neighbours import nearest
from ...numerics.kmeans import k_means
from ...numerics.scatter import class_metric, one_hot
from ...task import class_means
from .checks import CHECKED_ROWS, class_spread, cluster_agreement
from .matching import FEW_VOTES, Match
from .sample import Sample
from .space import ramp

CERTAIN = 5.0
"""The largest logit, either way."""
CUT = (0.61, 4.0)
"""With new classes, a row is rejected below the familiarity (the setting `likeness` - CUT[0]) * CUT[1]."""
CUT_SLOPE = 3.0
SUSPECT = 2.0
"""The largest logit of a row that is merely unfamiliar: such rejections are right about three times in four."""
ACCEPTED = 0.6
"""The slope for accepted rows, as a share of that for rejected ones: a new class may look much like a known one."""
ALIKE = 0.9
"""The likeness above which no row is rejected."""
STRANGE = (0.1, 0.3)
RARE = 0.03
"""Even without evidence of new classes, rows are rejected below the first likeness, and this share below the second."""
LIKENESS_SLOPE = 20.0
EVIDENCE = (-4.2, -8.8, 26.5, -9.5, 4.15)
"""Logistic weights for `signs_of_new_classes`, and the intercept."""
FOUND = (0.5, 0.9)
"""Rejecting starts at the first probability of new classes, a deviation below the cut, and is whole at the second."""
LEAST_AGREEMENT = 0.8
"""Unasked, no new classes are claimed where the two kinds of self-training agree on less of the rows that are left."""
DOUBT = 0.3
"""Without evidence of new classes, the probability of one that is left to the least familiar rows."""
COMPETING_ROUNDS = 4
MOST_CLUSTERS = 256
OVERTURNED = 1.0
"""The logit, either way, of a row for which `compete` overturns the first answer."""
REACH = (0.4, 0.65)
SEPARATION = (0.4, 0.6)
SPREAD = (0.1, 0.25)
"""Over these three ranges, unfamiliarity comes to mean a new class: see `judge`."""


@dataclass(frozen=True)
class Verdict:
    evidence: float
    """The probability that the target holds new classes."""
    reliability: float
    """From 0 to 1: how far being unfamiliar means being new."""

    def unreliable(self) -> "Verdict":
        return Verdict(min(self.evidence, FOUND[0]), 0.0)

    def has_new_classes(self, open_set: bool | None) -> bool:
        return self.evidence > FOUND[0] if open_set is None else open_set

    def unknown_logits(self, match: Match, open_set: bool | None, setting: float) -> Tensor | None:
        """(n_target,) the log-odds that each row belongs to a new class. Rows above 0 are rejected."""
        if open_set is False:
            return None
        cut = (setting - CUT[0]) * CUT[1]
        if open_set is None and self.has_new_classes(open_set):
            cut -= 1 - ramp(self.evidence, *FOUND)
        unfamiliar = torch.minimum(CUT_SLOPE * (cut - match.familiarity), LIKENESS_SLOPE * (ALIKE - match.likeness))
        unfamiliar = torch.where(unfamiliar > 0, SUSPECT * (unfamiliar / SUSPECT).tanh(), ACCEPTED * unfamiliar)
        if not self.has_new_classes(open_set):
            unfamiliar = (DOUBT * unfamiliar.sigmoid()).logit()
        limit = self.reliability * match.likeness.quantile(RARE).clamp(*STRANGE)
        strange = LIKENESS_SLOPE * (limit - match.likeness) if self.reliability else unfamiliar
        return torch.maximum(unfamiliar, strange).clamp(-CERTAIN, CERTAIN)


CANNOT_TELL = Verdict(FOUND[0], 0.0)


def judge(match: Match, sample: Sample, source: Tensor, target: Tensor) -> Verdict:
    """`source` and `target` are the sample's rows as they were matched.

    Known classes look as strange as new ones after a very large shift, on features that do not separate even the
    source's classes, and in a target that is nearly all one class. No new classes are claimed there.
    """
    separation = cluster_agreement(source, sample.labels)
    spread = class_spread(sample.source, sample.labels, sample.target, match.classes)
    reliability = ramp(match.reach, *REACH) * ramp(separation, *SEPARATION) * ramp(spread, *SPREAD)
    signs = torch.tensor([*signs_of_new_classes(match, target), 1])
    evidence = torch.tensor(EVIDENCE).dot(signs).sigmoid().nan_to_num(FOUND[0]).item()
    return Verdict(evidence if reliability >= 0.5 else min(evidence, FOUND[0]), reliability)


def signs_of_new_classes(match: Match, target: Tensor) -> list[float]:
    """Four signs, from the match and the target's (n, dim) rows.

    With new classes, the least familiar quarter gets next to no votes, and the nearest source rows bear out fewer
    answers. Rows are much closer to their neighbours than to their class, so the target has clusters that the
    classes do not explain. A large shift does that too, but mostly to the unfamiliar rows: the fourth sign.
    """
    familiarity = match.familiarity
    low, high = familiarity <= familiarity.quantile(0.25), familiarity >= familiarity.quantile(0.6)
    rows, familiar = normalize(target - target.mean(0)), familiarity >= 0
    cores = normalize(class_means(rows[familiar], match.labels[familiar], match.classes))
    to_class = (rows * cores[match.labels]).sum(1)
    to_neighbours = nearest(rows[:CHECKED_ROWS], rows[:CHECKED_ROWS], 6)[0][:, 1:]
    signs = [
        (match.votes[low] + FEW_VOTES).log().mean(),
        target.new_tensor(match.support),
        to_neighbours.mean() - to_class.mean(),
        to_class[high].mean() - to_class[low].mean(),
    ]
    return torch.stack(signs).tolist()


def compete(target: Tensor, probabilities: Tensor, unknown: Tensor) -> tuple[Tensor, Tensor]:
    """The (n, classes) `probabilities` and (n,) `unknown` logits of (n, dim) unit rows, after a second look.

    The rejected rows are clustered, and the clusters compete with the classes for every row, in a metric learned from
    both. So the border comes to lie between clusters, which a cut of familiarity does not see.
    """
    classes, rejected = probabilities.shape[1], unknown > 0
    if rejected.sum() < 2 or rejected.all():
        return probabilities, unknown
    rows = target[rejected]
    clusters = min(len(rows), MOST_CLUSTERS, max(2, classes * len(rows) // (len(target) - len(rows))))
    groups = probabilities.argmax(1)
    groups[rejected] = classes + k_means(rows, rows[:clusters], spherical=True)[0]
    for _ in range(COMPETING_ROUNDS):
        rows = normalize(target @ class_metric(target, groups, classes + clusters, shrinkage=1.0))
        groups = (rows @ normalize(class_means(rows, groups, classes + clusters)).T).argmax(1)
    admitted, expelled = rejected & (groups < classes), ~rejected & (groups >= classes)
    probabilities = torch.where(admitted[:, None], one_hot(groups.clamp(max=classes - 1), classes), probabilities)
    return probabilities, unknown.masked_fill(admitted, -OVERTURNED).masked_fill(expelled, OVERTURNED)
