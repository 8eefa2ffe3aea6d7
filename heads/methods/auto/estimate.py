"""A range for the accuracy, and the warnings that go with it. Only a random sample of labels can measure it."""

import math
from typing import Any

from torch import Tensor

from .checks import Witnesses
from .novelty import Verdict
from .space import ramp

DOUBT_WEIGHTS = (0.2, 0.35, 0.35, 0.35)
"""For the doubts in `error_of`."""
RANGE = (0.35, 2.0, 0.02)
"""The error lies between the first multiple of its estimate, and the second plus the third."""
LUCKY_ROWS = 2
"""Added to the high end. A small target's doubts run high, since its rows have few neighbours of their own class."""
UNEVEN_ERROR = 0.15
"""What the error may be greater by, for a unit of unevenness: classes that the target lacks attract images."""
OPEN_SET_SHARE = 0.62
"""The least that is left of the accuracy once new classes have to be told from known ones."""
HIDDEN = (0.03, 0.2)
"""Between these probabilities of new classes, the range comes to allow for them though none was found."""
HIDDEN_SHARE = 0.5


def error_of(witnesses: Witnesses, decided_source: float) -> float:
    """The expected share of wrong answers among the rows of known classes."""
    answers = witnesses.answers
    doubts = [
        1 - witnesses.agreement_of_runs,
        1 - witnesses.cluster_agreement,
        (witnesses.matched != answers).float().mean().item(),
        1 - decided_source,
    ]
    error = sum(weight * doubt for weight, doubt in zip(DOUBT_WEIGHTS, doubts, strict=True))
    if witnesses.failure:
        error += (1 - witnesses.agreement_with_probe) / 2
    return min(0.9, error + 1 / (len(answers) + 2))


def without_labels(
    witnesses: Witnesses, error: float, rejected: float, verdict: Verdict, open_set: bool | None
) -> dict[str, Any]:
    """A run's notes. `rejected` is a share of the target."""
    low, high = _around(error, len(witnesses.answers))
    low -= UNEVEN_ERROR * witnesses.unevenness * min(1, error / 0.1)
    warnings, new_classes = [], verdict.evidence
    if witnesses.failure:
        low, high = low - 0.1, 1.0
        warnings.append(f"Adapting was given up, because {witnesses.failure}. The answers are the linear probe's.")
    if verdict.has_new_classes(open_set):
        # Without firm evidence of new classes, every rejection may be wrong.
        low *= min(OPEN_SET_SHARE, 1 - rejected * (1 - ramp(new_classes, 0.7, 0.9)))
        if open_set is None:
            warnings.append(
                "The target seems to hold classes that the source lacks. If it does not, give --closed-set."
            )
    elif open_set is None:
        low = low * (1 - HIDDEN_SHARE * ramp(new_classes, *HIDDEN)) - rejected
        if new_classes > sum(HIDDEN) / 2:
            warnings.append(
                "There is no clear sign of new classes, but ones that resemble the source's cannot be ruled out, "
                "and the range allows for them. Give --closed-set or --open-set if you know."
            )
    return {
        "accuracy_range": _percent(low, high),
        "warnings": warnings,
        "answers_as_the_probe": witnesses.failure is not None,
        "agreement_of_runs": 100 * witnesses.agreement_of_runs,
        "unevenness_of_classes": witnesses.unevenness,
        "class_spread": witnesses.class_spread,
        "evidence_of_new_classes": None if open_set is False else new_classes,
    }


def with_labels(accuracy: float, rows: int, labels: int, trust: float, doubted: Tensor) -> dict[str, Any]:
    """The notes that change once there are `labels`. With few, whole classes may have gone unseen."""
    low, high = _around(1 - accuracy, rows)
    warnings = []
    if trust < 0.5:
        warnings.append("Your labels contradict the source, so it counts for little. Check that classes mean the same.")
    return {
        "accuracy_range": _percent(low * (1 - min(0.6, 4 / labels)), high),
        "warnings": warnings,
        "answers_as_the_probe": False,
        "trust_in_the_source": trust,
        "doubted_labels": sorted(doubted.tolist()),
    }


def _around(error: float, rows: int) -> tuple[float, float]:
    chance = math.sqrt(error * (1 - error) / max(1, rows))
    high = 1 - RANGE[0] * error + chance + LUCKY_ROWS / max(1, rows)
    return 1 - RANGE[1] * error - RANGE[2] - chance, min(1, high)


def _percent(low: float, high: float) -> list[float]:
    return [round(100 * max(0.0, low), 1), round(100 * high, 1)]
