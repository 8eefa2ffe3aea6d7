"""The features that a run expects, a block at a time, of images, a cache or an array that it has not seen."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

import featcache
from featcache import Cache, InputError, Listing, Progress, silent

from ..problems.inputs import Domain
from ..runs.run import Run
from ..task import BLOCK, RowMap

log = logging.getLogger(__name__)

NewImages = Domain | np.ndarray | Tensor
"""One image, images in any form that `featcache.extract` takes, a cache, or (n, width) features."""
Opened = Tensor | Cache | Listing

BATCH = 256


@dataclass(frozen=True)
class Block:
    """Consecutive images: their `paths`, the places among them of the `readable` ones, and those ones' features."""

    paths: Sequence[str]
    readable: np.ndarray
    features: Tensor
    """(len(readable), width)."""


def row_by_row(function: RowMap, rows: Tensor) -> Tensor:
    """`function(rows)` in batches of one size: matrix products round differently for different sizes."""
    with torch.no_grad():
        batches = (functional.pad(batch, (0, 0, 0, BATCH - len(batch))) for batch in rows.split(BATCH))
        return torch.cat([function(batch) for batch in batches])[: len(rows)]


def as_features(features: Any, width: int | None = None) -> Tensor:
    """An array or a tensor as (n, width) finite float32 on the CPU."""
    try:
        array = features.detach().float().cpu() if isinstance(features, Tensor) else features
        array = np.require(np.asarray(array), np.float32, ["C", "W"])
    except (TypeError, ValueError) as error:
        raise InputError(f"The features are not a dense array of numbers: {error}") from error
    if array.ndim != 2 or not array.size or width not in (None, array.shape[1]):
        raise InputError(f"The features have the shape {array.shape}. Give (images, {width or 'width'}).")
    if not np.isfinite(array).all():
        raise InputError("The features hold NaN or infinite values. Remove those rows.")
    return torch.from_numpy(array)


def opened(run: Run, images: NewImages, root: str | Path | None = None) -> Opened:
    """`images` as features, a cache or a listing, checked to suit the run."""
    if isinstance(images, np.ndarray | Tensor):
        return as_features(images, run.record["width"])
    if isinstance(images, Cache) or featcache.is_cache(Path(images)):
        return cache_of_run(run, featcache.open_cache(images if isinstance(images, Cache) else Path(images)))
    return featcache.list_images(Path(images), root=root, labels="none")


def blocks_of(run: Run, images: Opened, device: str | None = None, progress: Progress = silent) -> Iterator[Block]:
    """The images in order; the backbone is loaded when the first block is asked for."""
    if isinstance(images, Tensor):
        return _of_array(images)
    if isinstance(images, Cache):
        return _of_cache(images, run.record["layer"], progress)
    return _of_files(run, images, device, progress)


def recipe_of(run: Run) -> featcache.Recipe:
    """The run's own backbone and preprocessing, with its weights made findable."""
    if run.recipe is None:
        raise InputError(
            f"{run.path} was trained on imported features, so it has no backbone to read images with. "
            "Compute their features in the same way, and give the cache that `featcache import` makes of them."
        )
    featcache.restore_weights(run.recipe, run.path)
    return run.recipe


def cache_of_run(run: Run, cache: Cache, as_target: bool = True) -> Cache:
    """A cache as the run reads it, unless it cannot. Only a source may have batch-norm statistics of its own."""
    layer, width = run.record["layer"], run.record["width"]
    reason = run.recipe.mismatch(cache.recipe) if run.recipe and cache.recipe else None
    if not reason and cache.layers.get(layer) != width:
        held = ", ".join(f"'{name}' of width {size}" for name, size in cache.layers.items())
        reason = f"the run takes the layer '{layer}' of width {width}, and the cache holds {held}"
    if (
        not reason
        and as_target
        and cache.recipe
        and run.recipe
        and not _same_statistics(run.statistics, cache.statistics)
    ):
        reason = "its batch-norm statistics (--own-statistics) are not those of the run's target"
    if not reason and as_target and cache.recipe and run.recipe:
        ours, theirs = run.recipe.pixel_range, cache.recipe.pixel_range
        if ours and theirs and ours != theirs:
            reason = f"its pixel range is {theirs}, and the run's {ours}"
    if reason:
        remedy = "Give the images in place of the cache" if run.recipe else "Give features from the same backbone"
        raise InputError(f"{cache.path} does not match {run.path}: {reason}. {remedy}.")
    if (run.recipe is None) != (cache.recipe is None):
        log.warning(f"{cache.path} cannot be checked to match {run.path}, since one of them has imported features.")
    return cache.with_columns(run.record.get("columns"))


def _same_statistics(ours: dict[str, np.ndarray] | None, theirs: dict[str, np.ndarray] | None) -> bool:
    ours, theirs = ours or {}, theirs or {}
    return ours.keys() == theirs.keys() and all(np.allclose(ours[name], theirs[name], 0.02, 1e-3) for name in ours)


def _of_array(features: Tensor) -> Iterator[Block]:
    for start in range(0, len(features), BLOCK):
        rows = features[start : start + BLOCK]
        yield Block([str(start + row) for row in range(len(rows))], np.arange(len(rows)), rows)


def _of_cache(cache: Cache, layer: str, progress: Progress) -> Iterator[Block]:
    for start in range(0, len(cache), BLOCK):
        paths = cache.paths[start : start + BLOCK]
        readable = np.flatnonzero(cache.readable[start : start + BLOCK])
        yield Block(paths, readable, torch.from_numpy(cache.rows(start + readable, layer)))
        progress(f"Reading {cache.path.name}", start + len(paths), len(cache))


def _of_files(run: Run, listing: Listing, device: str | None, progress: Progress) -> Iterator[Block]:
    encoder = featcache.Encoder(replace(recipe_of(run), rotations=False), device, run.statistics)
    results = encoder.encode(listing.root / path for path in listing.paths)
    for start in range(0, len(listing), BATCH):
        paths, readable = listing.paths[start : start + BATCH], []
        features = np.empty((len(paths), run.record["width"]), np.float32)
        for place, (path, result) in enumerate(zip(paths, results, strict=False)):
            if isinstance(result, str):
                log.warning(f"{listing.root / path} cannot be read: {result}.")
            else:
                features[place] = result[run.record["layer"]].mean(0)
                readable.append(place)
            progress("Reading images", start + place + 1, len(listing))
        yield Block(paths, np.array(readable, int), torch.from_numpy(features[readable]))
