"""What `spl` and `oslpp` share: Wang and Breckon's supervised locality preserving projection."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ...layers import Affine, Root, UnitLength, linear
from ...numerics.pca import joint_axes, projection
from ...numerics.scatter import inverse_root, one_hot
from ...task import BLOCK, Task, in_blocks

ROWS_FOR_AXES = 4096
SHARPNESS = 10.0
"""Nats for a unit of distance, in the confidences reported. It changes no label."""


@dataclass(frozen=True)
class Reduced:
    """A task's labelled source and its target as unit rows of principal components, and the layers that give them."""

    source: Tensor
    labels: Tensor
    target: Tensor
    embed_source: nn.Sequential
    embed_target: nn.Sequential

    def project(self, selected: Tensor, dimensions: int) -> nn.Sequential:
        """Layers onto the projection learned from the source and the target's (n_target,) labels, -1 for none."""
        rows = torch.cat([self.source, self.target[selected >= 0]])
        axes = locality_axes(rows, torch.cat([self.labels, selected[selected >= 0]]), dimensions)
        mean = (self.source.sum(0) + self.target.sum(0)) / (len(self.source) + len(self.target))
        return nn.Sequential(linear(axes.T, -mean @ axes), UnitLength())


def reduced(task: Task, components: int, centre_domains: bool) -> Reduced:
    """Unit length, joint PCA and unit length again, about each domain's own mean or about their common one."""
    source, target = task.source[task.labelled], task.target
    axes = joint_axes([source[:ROWS_FOR_AXES], target[:ROWS_FOR_AXES]], components)
    means = [
        torch.stack([normalize(block).sum(0) for block in rows.split(BLOCK)]).sum(0) / len(rows)
        for rows in (source, target)
    ]
    if not centre_domains:
        means = [(len(source) * means[0] + len(target) * means[1]) / (len(source) + len(target))] * 2
    embed_source, embed_target = (projection(mean, axes) for mean in means)
    return Reduced(
        in_blocks(embed_source, source),
        task.labels[task.labelled],
        in_blocks(embed_target, target),
        embed_source,
        embed_target,
    )


def closeness(centres: Tensor) -> nn.Sequential:
    """Layers from unit rows to their (n, centres) negated Euclidean distances."""
    return nn.Sequential(linear(-2 * centres, 1 + centres.square().sum(1)), Root(), Affine(-1.0))


def locality_axes(rows: Tensor, labels: Tensor, count: int) -> Tensor:
    """The (dim, at most count) leading solutions p of X'DX p = e (X'LX + I) p, with p' (X'LX + I) p = 1.

    The graph joins every two rows of a class, so its degrees D and Laplacian L follow from the classes' sizes and sums.
    """
    members = one_hot(labels, int(labels.max()) + 1)
    sums = (members.T @ rows).cpu().double()
    degree = (rows.T @ (rows * members.sum(0)[labels, None])).cpu().double()
    root = inverse_root(degree - sums.T @ sums + torch.eye(len(degree)))
    return (root @ torch.linalg.eigh(root.T @ degree @ root).eigenvectors.flip(1)[:, :count]).to(rows)
