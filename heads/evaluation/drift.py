"""Whether a batch is unlike a run's target: in its features, its confidence, its class shares or its rejections.

Each signal is a permutation test between a sample of each. It raises the alarm if it is both unlikely by chance and
large, since a big batch makes any difference significant, and a model is surer of the images that it adapted to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ..classifier import REJECTED, answer
from ..neighbours import nearest
from ..numerics.pca import principal_components
from ..numerics.sketch import sketch

SAMPLE = 1024
"""The most images of the target, and of a batch, that are compared."""
FEWEST = 20

LEVELS = {"features": 0.02, "confidence": 0.002, "class_shares": 0.005, "rejections": 0.002}
"""The p-value up to which each signal is significant."""
SMALLEST_EFFECTS = {"features": 0.25, "confidence": 0.8, "class_shares": 0.25, "rejections": 0.15}

_PERMUTATIONS = 999
_AXES = 64
_WHITENING = 0.5
_NEIGHBOURS = 8
_TWINS = 2
"""So many of an image's nearest are passed over: they are often other frames of the same thing."""
_CORE = 0.2
"""The share of a batch in which the features' test looks for a new kind of image."""


@dataclass(frozen=True, eq=False)
class Sample:
    """What drift is told from, of n images."""

    sketches: np.ndarray
    """(n, width) of their features."""
    likeliest: np.ndarray
    """(n,) classes."""
    leading: np.ndarray
    """(n, 1) the probability of that class, or (n, 2) with that of unknown: enough to reject by any threshold."""

    def __len__(self) -> int:
        return len(self.likeliest)

    @classmethod
    def of(cls, features: Tensor, probabilities: Tensor, classes: int) -> "Sample":
        best, likeliest = probabilities[:, :classes].max(1)
        leading = torch.cat([best[:, None], probabilities[:, classes:]], 1)
        return cls(sketch(features), likeliest.cpu().numpy(), leading.cpu().numpy())

    def distinct(self, most: int) -> "Sample":
        """At most so many of the images, at random and without copies, which would seem to be a cluster."""
        rows = np.random.default_rng(0).permutation(np.unique(self.sketches, axis=0, return_index=True)[1])[:most]
        return Sample(self.sketches[rows], self.likeliest[rows], self.leading[rows])


@dataclass(frozen=True)
class Signal:
    """One test: the chance of such a difference between two samples of one domain, and its size, up to 1."""

    p_value: float
    effect: float
    alarm: bool


@dataclass(frozen=True)
class Drift:
    """Whether a batch is unlike the target, with a sentence for each reason. `unchecked` says why no test ran."""

    alarm: bool
    reasons: list[str]
    signals: dict[str, Signal] = field(default_factory=dict)
    unchecked: str | None = None


def compare(target: Sample, batch: Sample, classes: Sequence[str], threshold: float | None = None) -> Drift:
    """Test a batch against the target. `threshold` is as in `answer`."""
    target = target.distinct(SAMPLE)
    # In a larger batch, every neighbourhood would be full of its images.
    batch = batch.distinct(max(len(target), 5 * FEWEST))
    if min(len(target), len(batch)) < FEWEST:
        return Drift(False, [], unchecked=f"the batch and the run's target each need {FEWEST} different images")
    in_batch = np.arange(len(target) + len(batch)) >= len(target)
    shuffled = np.random.default_rng(0).permuted(np.tile(in_batch, (_PERMUTATIONS, 1)), axis=1)
    splits = np.vstack([in_batch, shuffled]).T.astype(np.float32)

    leading = torch.from_numpy(np.concatenate([target.leading, batch.leading]))
    answers = answer(leading, 1, threshold)
    rejected = (answers.labels == REJECTED).numpy()
    labels = np.where(rejected, REJECTED, np.concatenate([target.likeliest, batch.likeliest]))
    tests = {
        "features": _features(np.concatenate([target.sketches, batch.sketches]), splits),
        "confidence": _confidence(answers.confidence.numpy(), splits),
        "class_shares": _class_shares(labels, classes, splits),
        "rejections": _rejections(rejected, splits),
    }
    signals = {}
    for name, test in tests.items():
        p_value = float(np.mean(test.statistics >= test.statistics[0] - 1e-6))
        alarm = p_value <= LEVELS[name] and test.effect >= SMALLEST_EFFECTS[name]
        signals[name] = Signal(p_value, round(test.effect, 3), alarm)
    reasons = [tests[name].reason for name, signal in signals.items() if signal.alarm]
    return Drift(bool(reasons), reasons, signals)


@dataclass(frozen=True)
class _Test:
    """A statistic for each column of (n, splits) `splits`, whose ones mark the batch. The first is the real split."""

    statistics: np.ndarray
    effect: float
    reason: str


def _gaps(values: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """(splits,) the mean of (n,) values in the batch, less that in the target."""
    count = splits[:, 0].sum()
    inside = values.astype(np.float32) @ splits
    return inside / count - (values.sum() - inside) / (len(values) - count)


def _features(sketches: np.ndarray, splits: np.ndarray) -> _Test:
    """A nearest-neighbour test: in a new kind of image, the neighbours all come from the batch.

    The statistic is the batch's share of the neighbourhoods where that share is highest. The effect is how far
    it has gone from its value by chance towards 1.
    """
    import scipy.sparse

    points = principal_components(torch.from_numpy(sketches).float(), _AXES, _WHITENING)
    neighbours = nearest(points, points, 1 + _TWINS + _NEIGHBOURS)[1][:, 1 + _TWINS :].numpy()
    count = len(points)
    rows = np.arange(count).repeat(_NEIGHBOURS)
    edges = scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, neighbours.ravel())), (count, count))
    graph = edges + edges.T + _NEIGHBOURS / 2 * scipy.sparse.eye_array(count, dtype=np.float32)
    shares = (graph @ splits) / graph.sum(1)[:, None]
    core = round(_CORE * splits[:, 0].sum())
    statistics = np.partition(shares, -core, axis=0)[-core:].mean(0)
    by_chance = statistics[1:].mean()
    effect = (statistics[0] - by_chance) / max(1 - by_chance, 1e-6)
    return _Test(
        statistics, float(effect), "Features: some of these images resemble one another more than they do the target's."
    )


def _confidence(confidence: np.ndarray, splits: np.ndarray) -> _Test:
    """A rank-sum test for less confidence. The effect is the rank-biserial correlation."""
    _, levels, ties = np.unique(confidence.round(2), return_inverse=True, return_counts=True)
    ranks = (ties.cumsum() - ties / 2)[levels]
    statistics = -2 * _gaps(ranks / len(confidence), splits)
    ours, theirs = (confidence[splits[:, 0] == side].mean() for side in (1, 0))
    return _Test(
        statistics, float(statistics[0]), f"Confidence: {ours:.2f} on average, against {theirs:.2f} in the target."
    )


def _class_shares(labels: np.ndarray, classes: Sequence[str], splits: np.ndarray) -> _Test:
    """A chi-squared test on the images that are not rejected. The effect is the largest change in a share."""
    known = labels != REJECTED
    if not all(known[splits[:, 0] == side].any() for side in (0, 1)):
        return _Test(np.zeros(splits.shape[1]), 0.0, "")
    present, numbers = np.unique(labels[known], return_inverse=True)
    members = (numbers == np.arange(len(present))[:, None]).astype(np.float32)
    totals, inside = members.sum(1, keepdims=True), members @ splits[known]
    ours, theirs = (counts / counts.sum(0).clip(min=1) for counts in (inside, totals - inside))
    statistics = ((ours - theirs) ** 2 / (totals / known.sum())).sum(0)
    changes = np.abs(ours - theirs)[:, 0]
    most = changes.argmax()
    reason = (
        f"Class shares: {classes[present[most]]} is {ours[most, 0]:.0%} of the labelled images, "
        f"and {theirs[most, 0]:.0%} in the target."
    )
    return _Test(statistics, float(changes[most]), reason)


def _rejections(rejected: np.ndarray, splits: np.ndarray) -> _Test:
    """The effect is the change in the share that is rejected, up or down."""
    statistics = np.abs(_gaps(rejected, splits))
    ours, theirs = (rejected[splits[:, 0] == side].mean() for side in (1, 0))
    return _Test(
        statistics,
        float(statistics[0]),
        f"Rejections: {ours:.0%} of these images, against {theirs:.0%} of the target's.",
    )
