"""The images under review: where they are, and which are alike."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from featcache import InputError

from ..inference.run_caches import target_cache
from ..neighbours import nearest
from ..numerics.pca import principal_axes
from ..problems.loading import content_order
from ..runs.audit_files import contents
from ..runs.run import Run
from ..task import BLOCK

GROUP = 12
"""The most images that one key names."""

_AXES = 64
_WHITENING = 0.5
_SAMPLE = 1024
_CANDIDATES = 8 * GROUP
_NEIGHBOURS = 20
_LEAST_SHARED = 0.5
_ALWAYS_ALIKE = 0.004
"""The share of the target, nearest first, that is like an image even in a class with no inner structure."""


class Target:
    """A run's readable target images. An image's place is its row in `Run.review`, and in every model's task."""

    def __init__(self, run: Run, root: Path | None) -> None:
        self.cache, self.layer = target_cache(run), run.record["layer"]
        self.root = root or self.cache.root
        readable = np.flatnonzero(self.cache.readable)
        self.rows = readable[content_order(self.cache.hashes[readable], np.zeros(len(readable)))]
        self.contents = contents(run.review)
        if self.cache.hashes[self.rows].tolist() != self.contents:
            raise InputError(
                f"{self.cache.path} holds other images than when {run.path} was trained. "
                "Train it again with --overwrite; labels from its review are kept."
            )
        self.places: dict[bytes, list[int]] = defaultdict(list)
        """Each content's places: copies of an image share its label."""
        for place, content in enumerate(self.contents):
            self.places[content].append(place)
        sample = self.features(np.arange(min(len(self), BLOCK)))
        self.mean = sample.mean(0)
        """(width,) of a random sample."""
        self._points = self._project(normalize(sample))

    def __len__(self) -> int:
        return len(self.rows)

    def path(self, place: int) -> str:
        return self.cache.paths[self.rows[place]]

    def features(self, places: np.ndarray) -> Tensor:
        """(len(places), width): the run's input."""
        return torch.from_numpy(self.cache.rows(self.rows[places], self.layer))

    def _project(self, sample: Tensor) -> Tensor:
        """(n, axes) unit rows on the principal axes of a (rows, width) unit `sample`, read a block at a time."""
        origin = sample.mean(0)
        axes = principal_axes(sample - origin, _AXES).T
        axes = axes / ((sample - origin) @ axes).norm(dim=0).clamp(min=1e-6) ** _WHITENING
        blocks = [normalize(torch.from_numpy(block)) @ axes for block in self.cache.batches(self.layer)]
        return normalize(torch.cat(blocks)[self.rows] - origin @ axes)

    def groups(self, seeds: np.ndarray, free: np.ndarray, answers: np.ndarray, count: int) -> list[list[int]]:
        """Disjoint groups around the first `count` of `seeds` that are `free`, each with its seed first.

        A group holds the free images near its seed for which the model has the same of the (n,) `answers`.
        """
        free, groups = free.copy(), []
        for seed in seeds.tolist():
            if free[seed]:
                groups.append(self._around(seed, free & (answers == answers[seed])))
                free[[copy for place in groups[-1] for copy in self.places[self.contents[place]]]] = False
            if len(groups) == count:
                break
        return groups

    def _around(self, seed: int, eligible: np.ndarray) -> list[int]:
        """Images are alike if they share neighbours (Jarvis and Patrick), which needs no scale for their cosines.

        The neighbours are those in a random sample, since in a large target even like images share few.
        """
        cosines, near = (found[0] for found in nearest(self._points[seed, None], self._points, _CANDIDATES))
        _, neighbours = nearest(self._points[near], self._points[:_SAMPLE], _NEIGHBOURS)
        shared = torch.isin(neighbours, neighbours[0]).float().mean(1)
        order = (shared + cosines).argsort(descending=True, stable=True)
        is_alike = (shared >= _LEAST_SHARED) | (torch.arange(len(near)) < _ALWAYS_ALIKE * len(self))
        alike = near[order[is_alike[order]]].numpy()
        distinct = {self.contents[place]: place for place in [seed, *alike[eligible[alike]].tolist()]}
        return list(distinct.values())[:GROUP]
