"""Kernel ridge regression on landmarks, and self-training with it, in which labels move only locally."""

import torch
from torch import Tensor, nn

from ...layers import Concat, Exp, linear
from ...numerics.scatter import inverse_root, one_hot
from .domains import Domains
from .sample import drawn

LANDMARKS = 640
SHARPNESS = 10.0
RIDGE = 0.6
FIRST_RIDGE = 6.0
"""For the fit to the source alone, which has to carry over to another domain."""
ROUNDS = 10


class KernelFeatures:
    """Nyström features of unit rows, for the sum of a linear kernel and exp(narrowness * (cosine - 1))."""

    def __init__(self, landmarks: Tensor, narrowness: float) -> None:
        self.bumps = nn.Sequential(linear(narrowness * landmarks, torch.full_like(landmarks[:, 0], -narrowness)), Exp())
        self.root = inverse_root(self.bumps(landmarks) + 1e-2 * torch.eye(len(landmarks), device=landmarks.device))

    def __call__(self, rows: Tensor) -> Tensor:
        """(n, dim) to (n, landmarks + dim)."""
        return torch.cat([self.bumps(rows) @ self.root, rows], 1)

    def layers(self, weights: Tensor) -> nn.Sequential:
        """The module for `self(rows) @ weights`."""
        count = len(self.root)
        folded = torch.cat([self.root @ weights[:count], weights[count:]])
        return nn.Sequential(Concat(self.bumps, nn.Identity()), linear(folded.T))


def ridge_root(products: Tensor, ridge: float) -> Tensor:
    """W for which W W' is the inverse of `products` + ridge I."""
    return inverse_root(products + ridge * torch.eye(len(products), device=products.device))


def leave_one_out(rows: Tensor, targets: Tensor, other_sums: Tensor) -> Tensor:
    """What ridge regression predicts for each of (n, width) `rows` when fitted without it: (n, columns).

    The rows have been through the `ridge_root` of the whole training set, whose other rows give `other_sums`, X'Y.
    """
    leverage = rows.square().sum(1, keepdim=True)
    return (rows @ (other_sums + rows.T @ targets) - leverage * targets) / (1 - leverage)


def kernel_training(domains: Domains, generator: torch.Generator) -> Tensor:
    """The target's (n_target, classes) probabilities after self-training.

    Each round predicts every target row from the source and all the *other* target rows, so that no row
    confirms its own label. For ridge regression that costs no more than the fit.
    """
    rows = torch.cat([domains.source, domains.target])
    features = KernelFeatures(drawn(rows, LANDMARKS, generator), 1.0)(rows)
    source, target = (features - features.mean(0)).split([len(domains.source), len(domains.target)])
    members = one_hot(domains.labels, domains.classes)
    products, sums, counts = source.T @ source, source.T @ members, members.sum(0)

    def as_probabilities(scores: Tensor, counts: Tensor) -> Tensor:
        scores = scores / counts.sqrt()  # least squares favours large classes
        return (SHARPNESS * scores / scores.amax(1).mean().clamp(min=1e-9)).softmax(1)

    root = ridge_root(products, FIRST_RIDGE)
    probabilities = domains.voted(as_probabilities(target @ (root @ (root.T @ sums)), counts))
    root = ridge_root(products + target.T @ target, RIDGE)
    target, sums = target @ root, root.T @ sums
    for _ in range(ROUNDS):
        scores = leave_one_out(target, probabilities, sums)
        fresh = domains.voted(as_probabilities(scores, counts + probabilities.sum(0)))
        probabilities = (probabilities + fresh) / 2
    return probabilities
