"""`heads nearest`: the source images nearest to an image, in the space that a run learned."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import featcache
from featcache import Cache, InputError, Progress, silent

from ..neighbours import nearest
from ..problems.inputs import Domain
from ..runs.run import Run, open_run
from ..task import BLOCK, RowMap
from .new_images import Block, NewImages, blocks_of, cache_of_run, opened, recipe_of, row_by_row
from .run_caches import image_file, source_caches, source_rows, target_cache


@dataclass(frozen=True)
class Neighbour:
    """A source image: its path in its cache, its label or "", its cosine to the query, and its file if it has one."""

    path: str
    label: str
    similarity: float
    file: Path | None


@dataclass(frozen=True)
class Retrieved:
    """An image and its neighbours, nearest first. An unreadable image has none."""

    path: str
    neighbours: list[Neighbour]


def directions(embed: RowMap, features: Tensor) -> Tensor:
    """(n, dim) unit vectors in a learned space."""
    return row_by_row(lambda rows: functional.normalize(embed(rows), dim=1), features)


class Gallery:
    """The images of source caches, in a run's learned space."""

    def __init__(self, run: Run, caches: Sequence[Cache]) -> None:
        self.run = run
        self.places: list[tuple[Cache, int]] = []
        parts = []
        for cache in caches:
            rows = source_rows(run, cache)
            self.places += [(cache, row) for row in rows.tolist()]
            for start in range(0, len(rows), BLOCK):
                features = cache.rows(rows[start : start + BLOCK], run.record["layer"])
                parts.append(directions(run.classifier.embed_source, torch.from_numpy(features)))
        if not parts:
            raise InputError(f"{caches[0].path} holds no readable image of the classes of {run.path}.")
        self.points = torch.cat(parts)

    def search(self, features: Tensor, k: int) -> list[list[Neighbour]]:
        """The `k` nearest images to each of (n, width) target features."""
        scores, found = nearest(directions(self.run.classifier.embed, features), self.points, k)
        return [list(map(self._neighbour, *hits)) for hits in zip(found.tolist(), scores.tolist(), strict=True)]

    def _neighbour(self, place: int, similarity: float) -> Neighbour:
        cache, row = self.places[place]
        return Neighbour(cache.paths[row], cache.labels[row], round(similarity, 4), image_file(cache, row))


def nearest_sources(
    run: str | Path | Run,
    images: NewImages | Sequence[Domain],
    *,
    k: int = 5,
    source: Domain | Sequence[Domain] = (),
    device: str | None = None,
    progress: Progress = silent,
) -> list[Retrieved]:
    """The `k` source images nearest to each of `images`, by cosine in the run's learned space.

    Args:
        run: A run's folder or a sweep's.
        images: Anything that `predict` takes, or a path as the run's predictions.csv writes it; or a list of those.
        source: Caches or images to search in place of the run's source, such as when that has moved.
    """
    run = open_run(run)
    if k < 1:
        raise InputError(f"-k {k}: give the number of source images to list, such as 5.")
    gallery = Gallery(run, _caches(run, _several(source), device, progress))
    retrieved = []
    for block in _blocks(run, _several(images), device, progress):
        found = dict(zip(block.readable.tolist(), gallery.search(block.features, k), strict=True))
        retrieved += [Retrieved(path, found.get(place, [])) for place, path in enumerate(block.paths)]
    return retrieved


def _several(given: NewImages | Sequence[Domain]) -> list[NewImages]:
    return list(given) if isinstance(given, list | tuple) else [given]  # type: ignore[list-item]


def _caches(run: Run, sources: list, device: str | None, progress: Progress) -> list[Cache]:
    if not sources:
        try:
            return source_caches(run)
        except InputError as error:
            raise InputError(
                f"The source of {run.path} cannot be searched: {str(error).partition('. ')[0]}. "
                "Give its cache or its images with --source."
            ) from error
    caches = []
    for source in sources:
        like = None if featcache.is_cache(source) else recipe_of(run)
        cache = featcache.cache_for(source, like=like, device=device, progress=progress)
        caches.append(cache_of_run(run, cache, as_target=False).renamed(run.record.get("rename", {})))
    return caches


def _blocks(run: Run, queries: list, device: str | None, progress: Progress) -> Iterator[Block]:
    """Neighbouring single files are read together, so that the backbone is loaded once for them."""
    for kind, group in itertools.groupby(queries, _kind):
        if kind == "file":
            paths = list(map(os.fspath, group))
            yield from blocks_of(run, featcache.Listing(Path(), paths, [""] * len(paths)), device, progress)
        elif kind == "name":
            yield _named(run, list(map(os.fspath, group)))
        else:
            for query in group:
                yield from blocks_of(run, opened(run, query), device, progress)


def _kind(query: NewImages) -> str:
    if isinstance(query, np.ndarray | Tensor):
        return "many"
    if not Path(query).expanduser().exists():
        return "name"
    return "file" if Path(query).is_file() and featcache.is_image(query) else "many"


def _named(run: Run, paths: list[str]) -> Block:
    """Images of the run's own target, from its cache."""
    try:
        cache = target_cache(run)
    except InputError as error:
        raise InputError(f"{paths[0]} does not exist. Give the path of an image.") from error
    row_of = {path: row for row, path in enumerate(cache.paths)}
    if missing := [path for path in paths if path not in row_of]:
        raise InputError(
            f"{missing[0]} is neither a file nor an image of the run's target. Give a file, or a path as "
            f"predictions.csv writes it, such as {cache.paths[0]}."
        )
    rows = np.array([row_of[path] for path in paths])
    readable = np.flatnonzero(cache.readable[rows])
    return Block(paths, readable, torch.from_numpy(cache.rows(rows[readable], run.record["layer"])))
