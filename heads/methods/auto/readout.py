"""From the labels found for the target to a model that treats each row alone."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ...classifier import Classifier
from ...layers import Affine, Columns, Concat, Largest, Max, Sum, UnitLength, linear
from ...numerics.kmeans import k_means
from ...numerics.scatter import one_hot
from ...task import in_blocks
from .kernel import KernelFeatures, ridge_root
from .novelty import CERTAIN

LANDMARKS = 1024
NARROWNESS = 3.0
RIDGE = 0.1
SOURCE_WEIGHT = 0.1
FRINGE = (0.04, 0.65)
"""An image is foreign if it is less close than this quantile of known images, and than this share of their median."""
FRINGE_SCORE = 0.33
"""The weight of an image's best class score, beside its closeness."""
FRINGE_ORIGIN = 0.1
"""How far the middle is drawn to the source's classes, which matters where the target is mostly one of them."""
FRINGE_SOURCE = 0.7
"""What closeness to a source class counts for, where no image of the target bears it out."""
FRINGE_CENTRES = 64
FRINGE_ROWS = 4096
_FRINGE_SLOPE = 40.0
_FEWEST_FOR_A_FRINGE = 16
_ASIDE = 0.01
"""What the columns that follow the learned space are scaled by, so that they leave its distances alone."""


@dataclass(frozen=True)
class Labelling:
    """Rows of both domains in a learned space, and what has been found of them."""

    embed: nn.Module
    embed_source: nn.Module
    source: Tensor
    """(n_source, width) unit rows."""
    labels: Tensor
    """(n_source,) class numbers."""
    target: Tensor
    """(n_target, width) unit rows. The first become the regression's landmarks."""
    probabilities: Tensor
    """(n_target, classes)"""
    unknown: Tensor | None
    """(n_target,) the log-odds of belonging to no class; None for a model that never rejects."""
    accuracy: float
    """The share of the accepted rows that is thought right."""


def read_out(
    found: Labelling, accepted: Tensor, preprocess: nn.Module, class_centres: Tensor, probe: Classifier | None
) -> Classifier:
    """A classifier that gives the target's rows about what was found, or with a `probe`, the classes that it gives.

    Its mean confidence on the features `accepted` is `found.accuracy`. `preprocess` and `class_centres` are for
    `_closeness`.
    """
    width, classes = found.target.shape[1], found.probabilities.shape[1]
    regression = nn.Sequential(Columns(0, width), _regression(found))
    rejects = found.unknown is not None
    preprocessed = preprocess(accepted)
    aside = [nn.Sequential(preprocess, _closeness(preprocessed, preprocessed, class_centres))] if rejects else []
    if probe:  # Less its softmax.
        aside.append(nn.Sequential(probe.embed, probe.head.get_submodule("0")))
    embed, embed_source = found.embed, found.embed_source
    if aside:
        columns = nn.Sequential(Concat(*aside), Affine(_ASIDE))
        embed, embed_source = Concat(embed, columns), Concat(embed_source, columns)
    # The head's first layer gives: the classes' scores, unknown's, closeness, and the probe's logits.
    scores = Concat(regression, nn.Sequential(Columns(width, width + 1 + classes), Affine(1 / _ASIDE)))
    start = classes + 1 + rejects if probe else 0
    class_scores = Columns(start, start + classes)
    seen = in_blocks(nn.Sequential(embed, scores), accepted)
    sharpness = _sharpness(class_scores(seen), found.accuracy)
    logits: nn.Module = nn.Sequential(class_scores, Affine(sharpness))
    if rejects:
        foreign = _fringe(seen[:, : classes + 2], preprocessed, class_centres)
        regressed = nn.Sequential(Columns(classes, classes + 1), Affine(2 * CERTAIN, -CERTAIN))
        # Set against the likeliest class, so that a row is rejected just where either logit is above 0.
        unknown = Sum(nn.Sequential(logits, Max()), Largest(regressed, foreign))
        logits = Concat(logits, unknown)
    return Classifier(embed, nn.Sequential(scores, logits, nn.Softmax(-1)), embed_source)


def _regression(found: Labelling) -> nn.Module:
    """Kernel ridge regression, to the classes and to unknown's logit scaled to between 0 and 1.

    The source has a small weight, which keeps the classes that the target lacks.
    """
    classes = found.probabilities.shape[1]
    unknown = torch.full_like(found.target[:, 0], -CERTAIN) if found.unknown is None else found.unknown
    wanted = torch.cat([found.probabilities, (unknown[:, None] + CERTAIN) / (2 * CERTAIN)], 1)
    features = KernelFeatures(found.target[:LANDMARKS], NARROWNESS)
    source, target = features(found.source), features(found.target)
    root = ridge_root(SOURCE_WEIGHT * (source.T @ source) + target.T @ target, RIDGE)
    sums = SOURCE_WEIGHT * (source.T @ one_hot(found.labels, classes + 1)) + target.T @ wanted
    return features.layers(root @ (root.T @ sums))


def _closeness(members: Tensor, accepted: Tensor, class_centres: Tensor) -> nn.Module:
    """Layers from features to their (n, 1) cosine to the nearest cluster of `members` or of `class_centres`.

    It measures about the domain's middle, and in the backbone's own space, since a foreign image differs most in
    directions that the learned one has dropped.
    """
    origin = torch.lerp(normalize(accepted).mean(0), class_centres.mean(0), FRINGE_ORIGIN)
    rows = normalize(normalize(members) - origin)
    clusters = k_means(rows, rows[: min(FRINGE_CENTRES, 1 + len(rows) // 4)], spherical=True)[1]
    centres = torch.cat([clusters, FRINGE_SOURCE * normalize(class_centres - origin)])
    return nn.Sequential(UnitLength(), Affine(1.0, -origin), UnitLength(), linear(centres), Max())


def _fringe(seen: Tensor, accepted: Tensor, class_centres: Tensor) -> nn.Module:
    """Layers from the head's scores to the (n, 1) log-odds that an image is unlike all that the run has seen.

    Regression knows only the new classes that the target held; this rejects those that turn up later, which are
    close to nothing and score low for every class. `seen` are the `accepted` features' (n, classes + 2) scores.
    The usual closeness is found on a half of them that made no clusters.
    """
    classes = seen.shape[1] - 2
    best_score = nn.Sequential(Columns(0, classes), Max(), Affine(FRINGE_SCORE))
    limit = -2.0
    if len(accepted) >= _FEWEST_FOR_A_FRINGE:
        usual = _closeness(accepted[::2], accepted, class_centres)(accepted[1::2]) + best_score(seen[1::2])
        limit = min(usual.quantile(FRINGE[0]).item(), FRINGE[1] * usual.median().item())
    belonging = Sum(Columns(classes + 1, classes + 2), best_score)
    return nn.Sequential(belonging, Affine(-_FRINGE_SLOPE, _FRINGE_SLOPE * limit))


def _sharpness(scores: Tensor, confidence: float) -> float:
    """The factor that gives the softmax of (n, columns) `scores` a mean `confidence`, by bisection."""
    low, high = 0.1, 100.0
    for _ in range(16):
        factor = (low * high) ** 0.5
        low, high = (factor, high) if (factor * scores).softmax(1).amax(1).mean() < confidence else (low, factor)
    return factor
