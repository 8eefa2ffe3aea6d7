"""A task for the method and, kept apart from it, the labels that score it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch

import featcache
from featcache import class_numbers

from ..task import BLOCK, TURNS, Task
from .baseline import Baseline, baseline_for
from .earlier_labels import EarlierLabels
from .inputs import Caches, Inputs

ROTATED = "rotated"
"""The layer of a cache that was extracted with rotations."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Which rows make a task, and their labels. Arrays are in the task's order: by content hash."""

    inputs: Inputs
    caches: Caches
    classes: list[str]
    open_set: bool | None
    source_caches: np.ndarray
    """(n_source,) the cache, among `caches.all`, that each source row comes from."""
    source_rows: np.ndarray
    """(n_source,) its row in that cache."""
    labels: np.ndarray
    """(n_source,) class numbers, -1 for the unlabelled."""
    target_rows: np.ndarray
    """(n_target,) the target cache's readable rows."""
    given: np.ndarray
    """(n_target,) labels to train on, else -1. "None of the classes" follows the last class."""
    selecting: np.ndarray
    """(n_target,) labels to choose a trial by, else -1. Classes that the source lacks follow its own."""
    truth: np.ndarray
    """(n_target,) labels to score by, numbered likewise; -1 for rows without one and rows labelled above."""
    earlier: EarlierLabels = field(default_factory=EarlierLabels)
    """Labelled images that have left the target. They end a task's source rows; see also `for_fitting`."""
    texts: dict[str, str] | None = None
    """What each of the source's classes is embedded by, if names are evidence."""
    names: np.ndarray | None = None
    """(classes, dim) those texts' embeddings; zeros for a class that labels added."""
    teacher: "Problem | None" = None
    """The same rows and labels, with the features of `inputs.teacher`."""
    with_rotations: bool = False
    """Whether its tasks hold the features of rotated images."""

    _tasks: WeakValueDictionary[str, Task] = field(default_factory=WeakValueDictionary, init=False, repr=False)

    def task(self, layer: str = "pooled") -> Task:
        """The task on a layer's features, which are read unless someone still holds them."""
        layer = self.caches.layer(layer)
        return self._tasks.get(layer) or self._tasks.setdefault(layer, self._with_rotations(self._read_task(layer)))

    def for_fitting(self, task: Task, layer: str) -> Task:
        """A task whose target also holds the earlier images, which get no answers."""
        if not self.earlier.found:
            return task
        rows, labels = (part.to(task.device) for part in self._earlier_rows(layer, task.target_views.shape[1]))
        given = torch.cat([torch.from_numpy(self.given).to(task.device), labels])
        if task.target_rotations is not None:
            rotations = _rotations(rows[:, 0], self._earlier_rows(ROTATED, 1)[0][:, 0].to(task.device))
            task = replace(task, target_rotations=torch.cat([task.target_rotations, rotations]))
        return replace(task, target_views=torch.cat([task.target_views, rows]), **self._given_fields(given))

    def taught(self, labels: np.ndarray) -> "Problem":
        """This problem as if the user had also given (n_target,) `labels`. Their own outrank those."""
        new = self.given < 0
        joining = np.flatnonzero(new & (labels < len(self.classes)))
        return replace(
            self,
            source_caches=np.append(self.source_caches, np.full(len(joining), len(self.caches.all) - 1)),
            source_rows=np.append(self.source_rows, self.target_rows[joining]),
            labels=np.append(self.labels, labels[joining]),
            given=np.where(new, labels, self.given),
        )

    def _given_fields(self, given: torch.Tensor) -> dict[str, Any]:
        of_no_class = given >= len(self.classes)
        return {"given": given.masked_fill(of_no_class, -1), "of_no_class": of_no_class if of_no_class.any() else None}

    def _earlier_rows(self, layer: str, views: int) -> tuple[torch.Tensor, torch.Tensor]:
        labels = class_numbers([entry.label for entry in self.earlier.found], self.classes)
        return torch.from_numpy(self.earlier.rows(self.caches.layer(layer), views)), torch.from_numpy(labels)

    @cached_property
    def baseline(self) -> Baseline:
        return baseline_for(self.task())

    def _with_rotations(self, task: Task) -> Task:
        if not self.with_rotations:
            return task
        rotated = self._read_task(ROTATED)
        return replace(
            task,
            source_rotations=_rotations(task.source, rotated.source),
            target_rotations=_rotations(task.target, rotated.target),
        )

    def _read_task(self, layer: str) -> Task:
        caches = self.caches.all
        used = [caches[index] for index in np.unique(self.source_caches)]
        # Sources that differ in their number of views are each averaged over them.
        with_views = len({cache.views for cache in used}) == 1
        source = None
        for index in np.unique(self.source_caches):
            places = np.flatnonzero(self.source_caches == index)
            source = _read(caches[index], self.source_rows[places], layer, with_views, places, source, len(self.labels))
        count = len(self.target_rows)
        target = _read(caches[-1], self.target_rows, layer, True, np.arange(count), None, count)
        source_views, labels, target_views, given = map(torch.from_numpy, (source, self.labels, target, self.given))
        if self.earlier.found:
            rows, numbers = self._earlier_rows(layer, source_views.shape[1])
            of_a_class = numbers < len(self.classes)
            source_views, labels = torch.cat([source_views, rows[of_a_class]]), torch.cat([labels, numbers[of_a_class]])
        return Task(
            source_views,
            labels,
            target_views,
            classes=len(self.classes),
            open_set=self.open_set,
            names=None if self.names is None else torch.from_numpy(self.names),
            **self._given_fields(given),
        )

    def record(self) -> dict[str, Any]:
        """Everything that decides the task and its scoring, as JSON."""
        inputs, paths = self.inputs, self.caches.target.paths

        def listed(labels: np.ndarray) -> dict[str, int]:
            return {paths[self.target_rows[place]]: int(labels[place]) for place in np.flatnonzero(labels >= 0)}

        return {
            "caches": self.caches.record(),
            "classes": self.classes,
            "open_set": self.open_set,
            "known": inputs.known,
            "rename": self.caches.renames,
            "names": (self.teacher or self).texts,
            "teacher": inputs.teacher,
            "shots": None if inputs.shots is None else str(inputs.shots),
            "split_seed": inputs.split_seed,
            "target_labels": listed(self.given),
            "earlier_labels": self.earlier.record(),
            "select_labels": listed(self.selecting),
        }

    def source_path(self, place: int) -> str:
        """The path, within its cache, of a source row of the task."""
        return self.caches.all[self.source_caches[place]].paths[self.source_rows[place]]


def _rotations(upright: torch.Tensor, rotated: torch.Tensor) -> torch.Tensor:
    """(n, TURNS, dim) from the (n, dim) pooled features and the (n, 3 * dim) layer `ROTATED`."""
    return torch.cat([upright, rotated], 1).unflatten(1, (TURNS, -1))


def _read(
    cache: featcache.Cache,
    rows: np.ndarray,
    layer: str,
    views: bool,
    places: np.ndarray,
    into: Any,
    count: int,
) -> Any:
    """Put a cache's `rows` at `places` of a (count, views, dim) array, a block at a time and in the cache's order."""
    for block in np.array_split(np.argsort(rows), -(-len(rows) // (4 * BLOCK))):
        features = cache.rows(rows[block], layer, views)
        features = features if views else features[:, None]
        if into is None:
            into = np.empty((count, *features.shape[1:]), np.float32)
        into[places[block]] = features
    return into
