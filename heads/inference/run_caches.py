"""Finding the caches that a run was trained on, which may since have moved, changed or gone."""

from pathlib import Path

import numpy as np
import torch

import featcache
from featcache import Cache, InputError, class_numbers

from ..evaluation.drift import SAMPLE, Sample
from ..runs.run import Run
from .new_images import cache_of_run, row_by_row


def source_caches(run: Run) -> list[Cache]:
    """The run's source caches, the unlabelled one last. InputError if one is gone or now holds other features."""
    recorded = run.record["caches"]
    caches = [
        featcache.open_cache(entry["path"]) for entry in (*recorded["source"], recorded["source_unlabelled"]) if entry
    ]
    return [cache_of_run(run, cache, as_target=False).renamed(run.renames) for cache in caches]


def target_cache(run: Run) -> Cache:
    """The run's target cache. InputError if it is gone or now holds other features."""
    return cache_of_run(run, featcache.open_cache(run.record["caches"]["target"]["path"])).renamed(run.renames)


def target_sample(run: Run) -> Sample | None:
    """The run's sample of its target; for a run that holds none, one from its cache, if that is unchanged."""
    if run.sample is not None:
        return run.sample
    try:
        cache = target_cache(run)
        if cache.fingerprint != run.record["caches"]["target"]["fingerprint"]:
            return None
        rows = np.flatnonzero(cache.readable)
        features = torch.from_numpy(cache.rows(rows[np.argsort(cache.hashes[rows])[:SAMPLE]], run.record["layer"]))
    except (InputError, OSError):
        return None
    return Sample.of(features, row_by_row(run.classifier, features), len(run.classes))


def source_rows(run: Run, cache: Cache) -> np.ndarray:
    """A source cache's readable rows, less the classes that `--known` left out."""
    kept = run.record["known"] is None or class_numbers(cache.labels, run.classes) < len(run.classes)
    return np.flatnonzero(cache.readable & kept)


def image_file(cache: Cache, row: int) -> Path | None:
    """Where a row's image was; None for imported features."""
    return cache.root and cache.root / cache.paths[row]
