"""Telling a target whose classes are uneven from one that is only shifted, and evening it out.

A target's mean and variances stand for the source's only if its classes are about as frequent. If one class
prevails, subtracting the target's mean removes that class.
"""

import dataclasses
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...method import Method
from ...numerics.kmeans import k_means
from ...numerics.pca import joint_axes
from ...numerics.scatter import class_metric
from ...settings import setting
from ...task import BLOCK, Task, class_means, in_blocks

UNEVEN = 0.3
"""The total variation distance between the domains' class shares above which a target is uneven."""
DISPLACED = 0.2
"""So is one whose shares move its mean by this many class distances. With few classes, a mild imbalance does that."""
SPURIOUS = 0.15
"""A shift leads the estimated shares astray, so that they seem to move the mean by up to this share of it."""
FARTHEST = 3.0
"""After a shift of more class distances, the nearest class means say nothing about the shares."""
_EXPLAINED = 0.35
_MARGIN_KEPT = 0.8
_CLEAR_MARGIN = 0.2
_SOURCE_ROWS = 1024
_SOURCE_ROWS_A_CLASS = 8
_ROWS_FOR_AXES = 384
_SPARE_AXES = 64


def class_shares(labels: Tensor, classes: int) -> Tensor:
    return torch.bincount(labels, minlength=classes) / len(labels)


def source_sample(task: Task) -> tuple[Tensor, Tensor]:
    """(n,) source rows and their classes. Where labels are few, k-means from them adds unlabelled rows."""
    labelled = task.labelled_sample(_SOURCE_ROWS, _SOURCE_ROWS_A_CLASS)
    unlabelled = torch.nonzero(task.labels < 0).squeeze(1)[: max(0, _SOURCE_ROWS - len(labelled))]
    rows = torch.cat([labelled, unlabelled])
    if not len(unlabelled):
        return rows, task.labels[rows]
    features, labels = normalize(task.source[rows]), task.labels[rows]
    features = normalize(features - features.mean(0))
    return rows, k_means(features, class_means(features, labels, task.classes), spherical=True, fixed=labels)[0]


def classes_if_uneven(source: Tensor, labels: Tensor, task: Task) -> Tensor | None:
    """(n_target,) the class with the nearest mean of the (n, dim) `source`, or None if the target may be even.

    A class distance is the mean distance from the source's mean to those of its classes, after whitening.
    """
    few_rows = [source[:: -(-len(source) // _ROWS_FOR_AXES)], task.target[:_ROWS_FOR_AXES]]
    axes, origin = joint_axes(few_rows, task.classes + _SPARE_AXES), normalize(source).mean(0)
    source, target = (
        in_blocks(lambda block: (normalize(block) - origin) @ axes, rows) for rows in (source, task.target)
    )
    metric = class_metric(source, labels, task.classes, shrinkage=2.0)
    means = class_means(source, labels, task.classes) @ metric
    class_distance = means.norm(dim=1).mean().clamp(min=1e-12)
    means, target = means / class_distance, target @ metric / class_distance
    if (shift := target.mean(0).norm().item()) > FARTHEST:
        return None
    likely = _nearest_classes(means, target)
    excess = class_shares(likely, task.classes) - class_shares(labels, task.classes)
    # Unknown images swell the classes that they resemble, so an open set has to be plainly uneven.
    is_displaced = task.open_set is False and (excess @ means).norm() > max(DISPLACED, SPURIOUS * shift)
    return likely if is_displaced or excess.abs().sum() / 2 > UNEVEN else None


def _nearest_classes(means: Tensor, target: Tensor) -> Tensor:
    """(n_target,) the nearest in direction of the (classes, dim) `means`, both in class distances.

    Uncentred, a large shift sends most rows to one class. Centred, a prevailing class is scattered over all.
    So the target is centred unless its uncentred classes explain where its mean lies, or centring leaves
    its rows only a small margin between their two nearest classes.
    """
    directions, gap = normalize(means).T, target.mean(0)

    def answers(rows: Tensor) -> tuple[Tensor, float]:
        scores, two_nearest = (rows @ directions).topk(2)
        return two_nearest[:, 0], (scores[:, 0] - scores[:, 1]).mean().item()

    (uncentred, margin), (centred, centred_margin) = answers(target), answers(target - gap)
    explained = torch.cosine_similarity(class_shares(uncentred, len(means)) @ means, gap, dim=0) > _EXPLAINED
    loses_margin = centred_margin < min(_MARGIN_KEPT * margin, _CLEAR_MARGIN)
    return uncentred if explained or loses_margin else centred


def with_even_target(task: Task) -> Task:
    """The task itself, or if its target is uneven, a copy whose target has the source's class shares.

    Source rows make up each class's shortfall. That target is no larger than the real one, or than `BLOCK`,
    but for rounding: a prevailing class keeps only some of its rows.
    """
    rows, labels = source_sample(task)
    if (likely := classes_if_uneven(task.source[rows], labels, task)) is None:
        return task
    wanted, found = class_shares(labels, task.classes), class_shares(likely, task.classes)
    size = min(len(likely) * (found / wanted).max().item(), max(len(likely), BLOCK))
    kept_by_class, added_by_class = [], []
    for number, quota in enumerate((size * wanted).ceil().int().tolist()):
        kept_by_class.append(torch.nonzero(likely == number).squeeze(1)[:quota])
        members = rows[labels == number]
        added_by_class.append(members[torch.arange(quota - len(kept_by_class[-1])) % len(members)])
    kept, added = torch.cat(kept_by_class), torch.cat(added_by_class)
    order = torch.randperm(len(kept) + len(added), generator=torch.Generator().manual_seed(0))

    def mixed(of_target: Tensor, added_rows: Tensor) -> Tensor:
        return torch.cat([of_target[kept], added_rows])[order]

    # The domains may differ in their number of views.
    views = torch.arange(task.target_views.shape[1]) % task.source_views.shape[1]
    fields = {
        "target_views": mixed(task.target_views, task.source_views[added][:, views]),
        "given": mixed(task.given, torch.full_like(added, -1)),
    }
    if task.of_no_class is not None:
        fields["of_no_class"] = mixed(task.of_no_class, torch.zeros_like(added, dtype=torch.bool))
    if task.source_rotations is not None and task.target_rotations is not None:
        fields["target_rotations"] = mixed(task.target_rotations, task.source_rotations[added])
    return dataclasses.replace(task, **fields)  # type: ignore[arg-type]


@dataclass(frozen=True)
class EvenClasses(Method):
    """A base for the methods that centre the target, normalise it by its statistics, or match it to the source."""

    even_classes: bool = setting(True, "Guard against a target whose class shares are far from the source's.")

    def training_task(self, task: Task) -> Task:
        # In an open set, the rows that swell a class are the unknown ones, which the method has to see as they are.
        return with_even_target(task) if self.even_classes and task.open_set is False else task

    def may_centre(self, task: Task) -> bool:
        """Whether the mean of a `training_task`'s target stands for the source's."""
        return not self.even_classes or task.open_set is False or with_even_target(task) is task
