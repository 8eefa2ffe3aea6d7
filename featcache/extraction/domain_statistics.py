"""Keeping a domain's batch-norm statistics with its cache, from one extraction to the next."""

from collections.abc import Iterable
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path

from ..atomic import write_bytes
from ..backbones.recipe import Recipe
from ..caches.index import Statistics, features_key
from ..caches.sealed import DamagedError, open_sealed, sealed_bytes
from ..caches.shards import as_bytes, as_hashes
from ..caches.store import STATISTICS
from .inventory import Image

_SAMPLE = 256


def domain_statistics(
    out: Path, recipe: Recipe, images: Iterable[Image], device: str | None, executor: Executor | None
) -> Statistics:
    """The domain's statistics. They stand, and so do the features, until half their sample is replaced."""
    files = {image.hash: image.file for image in sorted(images, key=lambda image: image.hash)}
    sample, key = list(files)[:_SAMPLE], features_key(recipe.to_record(), None)
    with suppress(DamagedError), open_sealed(out / STATISTICS) as (file, record):
        kept = set(as_hashes(file["sample"][:]).tolist()).intersection(sample)
        if record["key"] == key and 2 * len(kept) >= len(sample):
            return {name: data[()] for name, data in file["statistics"].items()}

    from ..backbones.batch_norm import estimate_statistics

    arguments = (recipe, [Path(file) for file in list(files.values())[: 16 * _SAMPLE]], device)
    found = executor.submit(estimate_statistics, *arguments).result() if executor else estimate_statistics(*arguments)
    arrays = {f"statistics/{name}": values for name, values in found.items()}
    write_bytes(out / STATISTICS, sealed_bytes({"sample": as_bytes(as_hashes(sample)), **arrays}, {"key": key})[1])
    return found
