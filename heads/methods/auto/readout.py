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
FRINGE = (0.03, 0.6)
"""An image is foreign if it is less close than this quantile of known images, and than this share of their median."""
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


def read_out(found: Labelling, accepted: Tensor, fringe: nn.Module | None, probe: Classifier | None) -> Classifier:
    """A classifier that gives the target's rows about what was found, or with a `probe`, the classes that it gives.

    Its mean confidence on the features `accepted` is `found.accuracy`. `fringe` is from `fringe_of`.
    """
    width, classes = found.target.shape[1], found.probabilities.shape[1]
    regression = nn.Sequential(Columns(0, width), _regression(found))
    aside = [fringe] if fringe else []
    if probe:  # Less its softmax.
        aside.append(nn.Sequential(probe.embed, probe.head.get_submodule("0")))
    embed, embed_source = found.embed, found.embed_source
    if aside:
        columns = nn.Sequential(Concat(*aside), Affine(_ASIDE))
        embed, embed_source = Concat(embed, columns), Concat(embed_source, columns)
    # The head's first layer gives: the classes' scores, unknown's, the fringe's logit, and the probe's logits.
    scores = Concat(regression, nn.Sequential(Columns(width, width + 1 + classes), Affine(1 / _ASIDE)))
    start = classes + 1 + bool(fringe) if probe else 0
    class_scores = Columns(start, start + classes)
    sharpness = _sharpness(in_blocks(nn.Sequential(embed, scores, class_scores), accepted), found.accuracy)
    logits: nn.Module = nn.Sequential(class_scores, Affine(sharpness))
    if fringe:
        regressed = nn.Sequential(Columns(classes, classes + 1), Affine(2 * CERTAIN, -CERTAIN))
        # Set against the likeliest class, so that a row is rejected just where either logit is above 0.
        unknown = Sum(nn.Sequential(logits, Max()), Largest(regressed, Columns(classes + 1, classes + 2)))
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


def fringe_of(known: Tensor, class_centres: Tensor) -> nn.Module:
    """Layers from features to the (n, 1) log-odds that an image is unlike all that the run has seen.

    Regression knows only the new classes that the target held; this rejects those that turn up later. It measures
    in the backbone's own space, since a foreign image differs most in directions that the learned one has dropped.
    Closeness is the cosine, about the domain's middle, to the nearest of the (classes, dim) `class_centres` and of the
    clusters of `known`, the features of accepted images. Its usual size is found on a half that made no clusters.
    """
    known = normalize(known)
    origin = (known.mean(0) + class_centres.mean(0)) / 2
    rows, classes = normalize(known - origin), normalize(class_centres - origin)

    def centres_of(members: Tensor) -> Tensor:
        count = min(FRINGE_CENTRES, 1 + len(members) // 4)
        return torch.cat([k_means(members, members[:count], spherical=True)[1], classes])

    limit = -2.0
    if len(rows) >= _FEWEST_FOR_A_FRINGE:
        closeness = (rows[1::2] @ centres_of(rows[::2]).T).amax(1)
        limit = min(closeness.quantile(FRINGE[0]).item(), FRINGE[1] * closeness.median().item())
    closest = nn.Sequential(UnitLength(), Affine(1.0, -origin), UnitLength(), linear(centres_of(rows)), Max())
    return nn.Sequential(closest, Affine(-_FRINGE_SLOPE, _FRINGE_SLOPE * limit))


def _sharpness(scores: Tensor, confidence: float) -> float:
    """The factor that gives the softmax of (n, columns) `scores` a mean `confidence`, by bisection."""
    low, high = 0.1, 100.0
    for _ in range(16):
        factor = (low * high) ** 0.5
        low, high = (factor, high) if (factor * scores).softmax(1).amax(1).mean() < confidence else (low, factor)
    return factor
