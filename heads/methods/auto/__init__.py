"""The default method. docs/methods/auto.md gives the reason for each step."""

import copy
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from featcache import content_hash

from ...classifier import Classifier
from ...method import Method
from ...settings import Between, setting
from ...task import Task, in_blocks
from . import correction, estimate
from .adaptation import Adapted, adapt
from .readout import FRINGE_ROWS, Labelling, read_out

_latest: dict[object, tuple[Adapted, Classifier]] = {}
"""The last label-free result. Someone who labels image after image asks for the same one each time."""


@dataclass(frozen=True)
class Auto(Method):
    """The default: finds the source's classes in the target, checks itself, and learns from any target labels."""

    open_set: ClassVar[bool | None] = None
    extraction: ClassVar[Mapping[str, Any]] = {"backbone": "siglip"}
    uses_names: ClassVar[bool] = True

    dimensions: int = setting(256, "Principal components kept.", low=2, search=(128, 256, 384))
    neighbours: int = setting(10, "Neighbours of an image in its domain's graph.", low=1, search=Between(5, 20))
    runs: int = setting(4, "Runs of prototype self-training to average. A small domain gets more.", low=1)
    likeness: float = setting(
        0.56,
        "How strictly images of new classes are rejected. Higher rejects more.",
        low=0,
        high=1,
        search=Between(0.4, 0.65),
    )
    rows: int = setting(20_000, "Most images of each domain to adapt on. All are predicted.", low=100)

    @torch.no_grad()
    def fit(self, task: Task, seed: int = 0) -> Classifier:
        if (correction.given_columns(task) < 0).all():
            return self._without_labels(task, seed)[1]
        unlabelled, source_classes = _label_free(task)
        adapted, classifier = self._without_labels(unlabelled, seed)
        rows, labels = correction.chosen_rows(task, adapted.target_rows, torch.Generator().manual_seed(seed))
        prior = correction.prior_of(in_blocks(classifier, task.target[rows]), source_classes, task.classes)
        source = unlabelled.source[adapted.source_rows[: correction.ROWS]]
        source_labels = source_classes[adapted.labelling.labels[: len(source)]]
        labelling, learned = correction.correct(task, rows, labels, prior, source, source_labels, self.neighbours)
        corrected = _classifier(task, labelling, rows, adapted, None)
        doubted = rows[: len(labels)][learned.doubted >= 0]
        notes = estimate.with_labels(labelling.accuracy, len(rows), len(labels), learned.trust, doubted)
        corrected.notes = classifier.notes | notes
        return corrected

    def _without_labels(self, task: Task, seed: int) -> tuple[Adapted, Classifier]:
        key = self, seed, task.open_set, task.device, *map(_fingerprint, task.tensors().values())
        if (found := _latest.get(key)) is None:
            adapted = adapt(task, self, seed)
            found = adapted, _classifier(task, adapted.labelling, adapted.target_rows, adapted, adapted.probe)
            _latest.clear()
            _latest[key] = found
        adapted, classifier = found
        copied = copy.deepcopy(classifier)  # The caller may move or change it.
        copied.notes = copy.deepcopy(adapted.notes)
        return adapted, copied


def _fingerprint(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, content_hash(tensor.cpu().contiguous().numpy())


def _label_free(task: Task) -> tuple[Task, Tensor]:
    """The task as it was before any target image was labelled, and the numbers that its classes now have."""
    kept = ~correction.copies_in_source(task)
    classes = task.labels[kept & (task.labels >= 0)].unique()
    if len(classes) < 2:  # The labels brought the classes, so they have to stand in for a source.
        kept, classes = torch.ones_like(kept), torch.arange(task.classes, device=task.device)
    labels = task.labels[kept]
    before = dataclasses.replace(
        task,
        source_views=task.source_views[kept],
        labels=torch.where(labels >= 0, torch.searchsorted(classes, labels), -1),
        given=torch.full_like(task.given, -1),
        classes=len(classes),
        names=None if task.names is None else task.names[classes],
        of_no_class=None,
    )
    return before, classes


def _classifier(task: Task, found: Labelling, rows: Tensor, adapted: Adapted, probe: Classifier | None) -> Classifier:
    """`rows` are the task's target rows that `found` holds."""
    accepted = rows if found.unknown is None or (found.unknown > 0).all() else rows[found.unknown <= 0]
    features = task.target[accepted[:FRINGE_ROWS]]
    return read_out(found, features, adapted.preprocess, adapted.class_centres, probe).to(task.device)
