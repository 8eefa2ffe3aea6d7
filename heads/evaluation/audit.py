"""Measuring accuracy on a random sample of the target: the draw, and the confidence interval."""

import bisect
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from featcache import class_numbers, content_hash

from ..classifier import REJECTED

SAMPLE = 100
"""The images that an audit starts with."""
_TAIL = 0.025
_Z = 1.959963984540054
_MOST_UNSEEN = 0.25
_CHANCE = 0.005


@dataclass(frozen=True)
class Audit:
    """A measured accuracy with its 95% interval, in percent, over the images that the model itself answered."""

    accuracy: float
    low: float
    high: float
    images: int
    """The labelled images of the sample."""
    population: int
    """The images that the figure stands for: the readable ones that were not labelled for training."""
    skipped: int
    """Images of the sample that got no label."""
    more_to_halve: int
    """The further labels that would halve the interval, at this accuracy."""

    @property
    def warnings(self) -> list[str]:
        if not self.skipped:
            return []
        worst = self.accuracy * self.images / (self.images + self.skipped)
        return [
            f"The audit has no label for {self.skipped:,} of the images that it drew. "
            f"If the model is wrong on every skipped image, the accuracy is about {worst:.0f}%."
        ]


def wilson(right: float, images: int) -> tuple[float, float]:
    """Wilson's 95% score interval for a share."""
    centre = (right + _Z**2 / 2) / (images + _Z**2)
    half = _Z * math.sqrt(right * (images - right) / images + _Z**2 / 4) / (images + _Z**2)
    return centre - half, centre + half


def chance_of_at_least(found: int, drawn: int, marked: int, population: int) -> float:
    """The hypergeometric tail, from the ratios of successive terms. Importing scipy.stats would cost a second."""
    unmarked = population - marked
    counts = np.arange(max(0, drawn - unmarked), min(drawn, marked) + 1, dtype=float)
    before = counts[:-1]
    ratios = (marked - before) * (drawn - before) / ((before + 1) * (unmarked - drawn + before + 1))
    log_terms = np.append(0, np.log(ratios).cumsum())
    terms = np.exp(log_terms - log_terms.max())
    return float(terms[counts >= found].sum() / terms.sum())


def interval(right: int, images: int, population: int) -> tuple[float, float]:
    """A 95% interval for the share of a population that is right, from a sample drawn without replacement.

    This is the exact hypergeometric interval, shrunk towards the estimate where it is wider than Wilson's.
    Wilson's own covers as little as 84% when nearly every answer is right, and ignores that a target is finite.
    """

    def fewest(found: int) -> int:
        """The smallest count in the population that makes `found` or more in the sample plausible."""
        counts = range(found, population - (images - found) + 1)
        return counts[bisect.bisect(counts, _TAIL, key=lambda n: chance_of_at_least(found, images, n, population))]

    share = right / images
    low, high = min(share, fewest(right) / population), max(share, 1 - fewest(images - right) / population)
    wilson_low, wilson_high = wilson(right, images)
    scale = min(1.0, (wilson_high - wilson_low) / (high - low)) if high > low else 1.0
    return share - scale * (share - low), share + scale * (high - share)


def more_to_halve(right: int, images: int, population: int) -> int:
    """How many more labels would halve the interval, if the same share of them were right."""

    def width(size: int) -> float:
        low, high = interval(round(right * size / images), size, population)
        return high - low

    wanted, sizes = width(images) / 2, range(images, min(population, 16 * images) + 1)
    return bisect.bisect_left(sizes, True, key=lambda size: width(size) <= wanted)


def random_order(hashes: Sequence[bytes]) -> np.ndarray:
    """(n,) a permutation that depends only on content, so that every run on a target draws the same sample.

    The hashes are hashed again, since their own order already picks the rows that methods look at first.
    """
    copies: Counter[bytes] = Counter()
    keys = []
    for content in hashes:
        copies[content] += 1
        keys.append(content_hash(b"audit %d %b" % (copies[content], content))[:8])
    return np.argsort(np.frombuffer(b"".join(keys), ">u8"), kind="stable")


def draw(order: np.ndarray, trained: np.ndarray) -> np.ndarray:
    """The places to audit, in `order`, without those whose labels the model had, by the (n,) mask `trained`.

    A sample that holds more of those than chance explains was itself a source of training labels, perhaps
    of its mistakes alone. What is left of it would flatter the model, so it goes to the end.
    """
    start = 0
    while start + SAMPLE < len(order) and (inside := int(trained[order[start : start + SAMPLE]].sum())):
        if chance_of_at_least(inside, SAMPLE, int(trained[order[start:]].sum()), len(order) - start) > _CHANCE:
            break
        start += SAMPLE
    order = np.roll(order, -start)
    return order[~trained[order]]


def sample_size(seen: np.ndarray) -> int:
    """How far down the draw a person has come, from the (n,) mask of what they have seen. A few gaps are allowed."""
    unseen = np.cumsum(~seen) / np.arange(1, len(seen) + 1)
    ends = np.flatnonzero(seen & (unseen <= _MOST_UNSEEN))
    return int(ends[-1]) + 1 if len(ends) else 0


def measure(drawn: np.ndarray, labels: Mapping[int, str], answers: np.ndarray, classes: Sequence[str]) -> Audit | None:
    """Score (n,) `answers` by a person's `labels` for the first of the `drawn` places; None if there are none.

    "" is a skipped image. Any name that is not among `classes` makes rejection the right answer.
    """
    sample = drawn[: sample_size(np.isin(drawn, list(labels)))].tolist()
    labelled = [place for place in sample if labels.get(place)]
    if not labelled:
        return None
    truth = class_numbers([labels[place] for place in labelled], classes)
    right = int((answers[labelled] == np.where(truth < len(classes), truth, REJECTED)).sum())
    counts = right, len(labelled), len(drawn)
    low, high = interval(*counts)
    return Audit(
        accuracy=100 * right / len(labelled),
        low=100 * low,
        high=100 * high,
        images=len(labelled),
        population=len(drawn),
        skipped=len(sample) - len(labelled),
        more_to_halve=more_to_halve(*counts),
    )
