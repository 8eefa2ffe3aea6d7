"""From the labels found for the target to a model that treats each row alone."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ...layers import Affine, Columns, Concat, Largest, Max, Sum, linear
from ...numerics.scatter import one_hot
from ...task import class_means
from .domains import Domains
from .kernel import KernelFeatures, ridge_root
from .sample import drawn

LANDMARKS = 1024
NARROWNESS = 3.0
RIDGE = 0.1
SOURCE_WEIGHT = 0.1
FRINGE = 0.8
"""A row is unknown below this share of the cosine to a class that 99% of the target's known rows reach."""
FRINGE_SLOPE = 3.0


def read_out(domains: Domains, probabilities: Tensor, accuracy: float, generator: torch.Generator) -> nn.Module:
    """A module that gives the target's rows about their (n_target, columns) `probabilities`.

    Its mean confidence on them is `accuracy`, a share.
    """
    scoring = _regression(domains, probabilities, generator)
    if probabilities.shape[1] > domains.classes:
        scoring = _with_fringe(scoring, domains, probabilities.argmax(1))
    return nn.Sequential(scoring, Affine(_sharpness(scoring(domains.target), accuracy)), nn.Softmax(-1))


def _regression(domains: Domains, probabilities: Tensor, generator: torch.Generator) -> nn.Module:
    """Kernel ridge regression. The source has a small weight, which keeps the classes that the target lacks."""
    features = KernelFeatures(drawn(domains.target, max(LANDMARKS, 6 * domains.classes), generator), NARROWNESS)
    source, target = features(domains.source), features(domains.target)
    members = one_hot(domains.labels, probabilities.shape[1])
    root = ridge_root(SOURCE_WEIGHT * (source.T @ source) + target.T @ target, RIDGE)
    return features.layers(root @ (root.T @ (SOURCE_WEIGHT * (source.T @ members) + target.T @ probabilities)))


def _with_fringe(scoring: nn.Module, domains: Domains, labels: Tensor) -> nn.Module:
    """`scoring`, with unknown raised above every class for rows far from them all.

    Regression knows only the new classes that the target held. This rejects those that turn up later.
    """
    classes, known = domains.classes, labels < domains.classes
    rows = torch.cat([domains.source, domains.target[known]])
    means = normalize(class_means(rows, torch.cat([domains.labels, labels[known]]), classes))
    closeness = nn.Sequential(linear(means), Max())
    reached = closeness(domains.target[known] if known.any() else domains.source).quantile(0.01).item()
    # The columns are now the classes' scores, unknown's, and the closeness.
    fringe = Sum(
        nn.Sequential(Columns(0, classes), Max()),
        nn.Sequential(Columns(classes + 1, classes + 2), Affine(-FRINGE_SLOPE, FRINGE_SLOPE * FRINGE * reached)),
    )
    unknown = Largest(Columns(classes, classes + 1), fringe)
    return nn.Sequential(Concat(scoring, closeness), Concat(Columns(0, classes), unknown))


def _sharpness(scores: Tensor, confidence: float) -> float:
    """The factor that gives the softmax of (n, columns) `scores` a mean `confidence`, by bisection."""
    low, high = 1.0, 40.0
    for _ in range(14):
        factor = (low * high) ** 0.5
        low, high = (factor, high) if (factor * scores).softmax(1).amax(1).mean() < confidence else (low, factor)
    return factor
