"""Whether the target holds classes that the source lacks, and which rows they are."""

import torch
from torch import Tensor

from .matching import FEW_VOTES, Match
from .space import ramp

CERTAIN = 5.0
"""The largest logit, either way."""
CUT = (0.61, 4.0)
"""With new classes, a row is rejected below the familiarity (the setting `likeness` - CUT[0]) * CUT[1]."""
CUT_SLOPE = 3.0
SUSPECT = 2.0
"""The largest logit of a row that is merely unfamiliar: such rejections are right about three times in four."""
ALIKE = 0.9
"""The likeness above which no row is rejected."""
STRANGE = 0.3
"""The likeness below which a row is rejected even without evidence of new classes."""
LIKENESS_SLOPE = 20.0
REACH = (0.35, 0.55)
"""Between these cosines across the domains, a lack of likeness starts to mean a new class."""
EVIDENCE = (1.71, -8.64, -3.59, 0.0, 0.0)
"""Logistic weights for `signs_of_new_classes`."""
DOUBT = 0.3
"""Without evidence of new classes, the probability of one that is left to the least familiar rows."""


def reliability(match: Match) -> float:
    """From 0 to 1. After a very large shift, whole known classes look as strange as new ones."""
    return ramp(match.reach, *REACH)


def signs_of_new_classes(match: Match) -> list[float]:
    """How the least familiar quarter of the target stands to the most familiar 40%.

    New classes get fewer votes, cluster as tightly as known ones, and are not clearly nearer to one known class than
    to the others. The outskirts of known classes get few votes too, but are diffuse and lean to their class.
    """
    low, high = (
        match.familiarity <= match.familiarity.quantile(0.25),
        match.familiarity >= match.familiarity.quantile(0.6),
    )
    votes = (match.votes + FEW_VOTES).log()
    signs = [votes[high].mean() - votes[low].mean(), match.length[high].mean() - match.length[low].mean()]
    return [*map(float, signs), match.margin[low].mean().item(), match.reach, 1.0]


def evidence_of_new_classes(match: Match) -> float:
    """The probability that the target holds new classes."""
    logit = sum(weight * sign for weight, sign in zip(EVIDENCE, signs_of_new_classes(match), strict=True))
    return torch.tensor(logit).sigmoid().item()


def unknown_logits(match: Match, has_new_classes: bool, setting: float) -> Tensor:
    """(n_target,) the log-odds that each row belongs to a new class. Rows above 0 are rejected."""
    cut = (setting - CUT[0]) * CUT[1]
    unfamiliar = torch.minimum(CUT_SLOPE * (cut - match.familiarity), LIKENESS_SLOPE * (ALIKE - match.likeness))
    unfamiliar = torch.where(unfamiliar > 0, SUSPECT * (unfamiliar / SUSPECT).tanh(), unfamiliar)
    strange = LIKENESS_SLOPE * (reliability(match) * STRANGE - match.likeness)
    if not has_new_classes:
        unfamiliar = (DOUBT * unfamiliar.sigmoid()).logit()
        strange = strange if reliability(match) else unfamiliar
    return torch.maximum(unfamiliar, strange).clamp(-CERTAIN, CERTAIN)
