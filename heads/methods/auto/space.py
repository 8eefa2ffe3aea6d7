"""The small space in which both domains lie about the same origin."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...numerics.scatter import class_metric, cosines, one_hot
from ...task import class_means

EXPLAINED = (0.15, 0.35)
"""Between these cosines, the gap between the domains' means goes from being a shift to being class shares."""


def ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high` on, and a straight line between."""
    return min(1.0, max(0.0, (value - low) / (high - low)))


def origins(source: Tensor, labels: Tensor, target: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """Each domain's (dim,) origin.

    The source's origin is the mean of its class means. The target's own mean stands for that point only if its
    classes are even: if one class prevails, subtracting the mean removes the class. Predicted shares cannot
    simply correct this, since a large shift also sends most rows to one class. So they count only as far as
    they explain the direction from the source's origin to the target's mean.
    """
    means = class_means(source, labels, classes)
    origin, middle = means.mean(0), target.mean(0)
    metric = class_metric(source, labels, classes, shrinkage=2.0)
    predicted = cosines(target - origin, means - origin, metric).argmax(1)
    from_shares = one_hot(predicted, classes).mean(0) @ (means - origin)
    explained = cosines(from_shares[None], (middle - origin)[None], metric).item()
    trust = ramp(explained, *EXPLAINED)
    return origin, middle - trust * from_shares


def flattening(*domains: Tensor, power: float) -> Tensor:
    """The (dim, dim) map that whitens centred domains in part: not at all for `power` 0, and most for 1."""
    moments = torch.stack([rows.T @ rows / len(rows) for rows in map(normalize, domains)]).mean(0)
    # The ridge goes in first: constant features leave denormal moments, on which `eigh` returns NaN.
    variances, directions = torch.linalg.eigh(moments + torch.eye(len(moments), device=moments.device) / len(moments))
    # Mapping back makes the result independent of the signs that a device gives to the directions.
    return directions * variances ** (-power / 2) @ directions.T
