"""Noticing a domain whose images are nearly all alike to the backbone, as blank pictures are."""

import logging

import numpy as np

from featcache import Cache, InputError

log = logging.getLogger(__name__)

FEWEST = 8
SAMPLE = 256
SHARE = 0.9
# Distances from the median feature, as a share of its length.
IDENTICAL = 1e-5
ALIKE = 0.1


def spread(features: np.ndarray) -> float:
    """The relative distance from the median of (n, width) features within which nine in ten of them lie."""
    median = np.median(features, axis=0)
    distance = np.quantile(np.linalg.norm(features - median, axis=1), SHARE, method="higher")
    return float(distance / max(np.linalg.norm(median), 1e-30))


def check_varied(cache: Cache) -> None:
    """Refuse a domain of identical features. Warn of one that barely varies: a fixed camera's frames may, too."""
    readable = np.flatnonzero(cache.readable)
    if len(readable) < FEWEST:
        return
    # Copies of a file count once, unless there is hardly anything else.
    distinct = readable[np.unique(cache.hashes[readable], return_index=True)[1]]
    found = spread(cache.rows(distinct[:SAMPLE] if len(distinct) >= FEWEST else readable[:SAMPLE]))
    remedy = (
        "Check that the pictures are not blank; for 16-bit or floating-point ones, name their --pixel-range"
        if cache.recipe
        else "Check how they were computed"
    )
    if found <= IDENTICAL:
        raise InputError(f"Nearly all the features of {cache.root or cache.path} are the same. {remedy}.")
    if cache.recipe and found <= ALIKE:
        log.warning(f"Nearly all the images of {cache.root} look alike to the backbone. {remedy}.")
