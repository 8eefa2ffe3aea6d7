"""Extraction: making a cache mirror a set of images, computing only content that it lacks."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

import numpy as np

from ..backbones.recipe import Recipe, make_recipe
from ..caches.cache import Cache, open_cache
from ..caches.index import Index, Statistics, build_index
from ..caches.shards import Shard, compact_shards, link_shards, locate, shard_files, usable_shards
from ..caches.store import Store, is_cache, open_store, read_cache_settings
from ..errors import InputError, counted, some
from ..images.class_folders import parent_of
from ..images.decoding import load_views
from ..images.decoding_options import DECODER
from ..images.listing import Images, ImageScan, Listing, place_of
from ..progress import Progress, silent
from .domain_range import has_deep, may_be_deep, with_domain_range, with_range
from .domain_statistics import domain_statistics
from .inventory import NO_HASH, Image, Inventory
from .writer import Writer

log = logging.getLogger(__name__)

_CHANGED = "changed or vanished while it was being extracted"


def extract(
    images: Images,
    out: str | Path,
    *,
    backbone: str | None = None,
    weights: str | Path | None = None,
    size: int | None = None,
    crop: str | None = None,
    interpolation: str | None = None,
    precision: str | None = None,
    views: int | None = None,
    rotations: bool | None = None,
    own_statistics: bool | None = None,
    pixel_range: str | Sequence[float] | None = None,
    bands: str | Sequence[int] | None = None,
    like: Recipe | None = None,
    statistics: Statistics | None = None,
    root: str | Path | None = None,
    labels: str | None = None,
    classes: str | Path | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    check: Callable[[Listing], None] | None = None,
    reuse: Iterable[Path] = (),
    overwrite: bool = False,
    device: str | None = None,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> Cache:
    """Make the cache at `out` hold the features of `images`, and return it.

    Calling again resumes or updates it: deleted images leave, moved ones keep their features, and only
    new content is computed. Options left as None are then the cache's own.

    Args:
        images: A folder, a list file or a CSV table.
        root, labels, classes, path_column, label_column: As in `list_images`.
        out: The cache's folder.
        backbone, weights, size, crop, interpolation, precision, views, rotations: As in `make_recipe`.
        own_statistics, pixel_range, bands, like: Likewise.
        statistics: Batch-norm statistics to use in place of estimating them, under `own_statistics`.
        check: Gets the whole listing before any image is read, and may refuse it.
        reuse: Other caches, whose features a new cache takes where they fit.
        overwrite: Replace a cache of other images or settings.
        device: Where the backbone runs; by default the best there is.
        executor: Runs the backbone, a shard a task: see `connect`.
        progress: Told how many images are done.
    """
    if not isinstance(images, Listing) and is_cache(images):
        raise InputError(f"{images} is a cache already. Give a folder, list or table of images.")
    earlier = (None if overwrite else read_cache_settings(Path(out).expanduser())) or {}
    inherited = earlier.get("listing", {}) if earlier.get("origin") == str(place_of(images)) else {}
    given = {
        "root": root and str(place_of(root)),
        "labels": labels,
        "classes": classes and str(place_of(classes)),
        "path_column": path_column,
        "label_column": label_column,
    }
    listing: dict[str, Any] = {name: value or inherited.get(name) for name, value in given.items()}
    listing["labels"] = listing["labels"] or "folders"
    scan = ImageScan(images, **listing)
    if check:
        check(scan.finish())
    recipe = make_recipe(
        backbone=backbone,
        weights=weights,
        size=size,
        crop=crop,
        interpolation=interpolation,
        precision=precision,
        views=views,
        rotations=rotations,
        own_statistics=own_statistics,
        pixel_range=pixel_range,
        bands=bands,
        like=like or (Recipe.from_record(earlier["recipe"]) if earlier.get("recipe") else None),
        device=device,
    )
    settings: dict[str, Any] = {
        "origin": str(scan.images),
        "root": str(scan.root),
        "recipe": recipe.to_record(),
        "listing": listing,
    }

    with open_store(out) as store:
        inventory = Inventory(scan.root, store.index)
        found: Iterable[Image | None] = inventory.take(scan)
        if not overwrite and store.settings and shard_files(store.path):
            _refuse_other_recipe(store.path, store.settings["recipe"], recipe)
            if (store.settings["origin"], store.settings["listing"]["root"]) != (settings["origin"], listing["root"]):
                found = list(found)
                _refuse_other_images(store, scan.images, inventory.columns()[0])
        if not recipe.range_named:
            index = None if overwrite else store.index
            found = list(found) if any(map(may_be_deep, scan.finish().paths)) else found
            recipe = _with_measured_range(recipe, earlier, index, found if isinstance(found, list) else [])
            settings["recipe"] = recipe.to_record()
        store.begin(settings)
        if not recipe.own_statistics:
            statistics = None
        elif statistics is None:
            found = list(found)
            statistics = domain_statistics(store.path, recipe, filter(None, found), device, executor)
        writer = Writer(store.path, recipe, statistics, device)
        if store.index is None:
            link_shards(reuse, store.path)
        shards = usable_shards(store.path, writer.key)
        if store.index and not overwrite and store.index.record["recipe"] == settings["recipe"]:
            inventory.failures = _earlier_failures(Cache(store.path, store.index))
        computed = _compute(writer, found, scan, inventory, shards, executor, progress)
        cache = _commit(store, writer, settings, scan, inventory, shards)
    cache.computed = computed
    if cache.errors:
        named = some((f"{path} ({reason})" for path, reason in cache.errors.items()), 10)
        log.warning(f"{scan.root}: cannot read {len(cache.errors):,} of {counted(len(cache), 'image')}: {named}.")
    return cache


def _with_measured_range(
    recipe: Recipe, earlier: dict[str, Any], index: Index | None, found: list[Image | None]
) -> Recipe:
    """The range is measured again only when there are new deep pictures."""
    stored = Recipe.from_record(earlier["recipe"]).pixel_range if earlier.get("recipe") else None
    known = set(index.hashes[index.shard >= 0].tolist()) if index and found else set()
    images = sorted(filter(None, found), key=lambda image: image.hash)
    if not has_deep((image.file for image in images if image.hash not in known), recipe):
        return with_range(recipe, stored)
    if recipe.decoder < DECODER:
        log.warning(
            "Pixels of more than 8 bits are scaled by their type's whole range, to match features made by featcache "
            "0.1.0. That leaves 12-bit and floating-point pictures nearly flat: for those, extract each domain with "
            "--overwrite."
        )
    return with_domain_range(with_range(recipe, stored or recipe.pixel_range), [image.file for image in images])


def _refuse_other_recipe(out: Path, earlier: dict[str, Any] | None, recipe: Recipe) -> None:
    if earlier is None:
        raise InputError(f"{out} holds imported features. Choose another --out, or add --overwrite.")
    earlier = vars(with_range(Recipe.from_record(earlier), None))
    changes = [
        "other weights" if name == "weights_hash" else f"{name} {earlier[name]}, not {value}"
        for name, value in vars(with_range(recipe, None)).items()
        if value != earlier[name] and name not in ("seen", "published", "revision", "range_named")
    ]
    if changes:
        raise InputError(f"{out} was made with {'; '.join(changes)}. Choose another --out, or add --overwrite.")


def _refuse_other_images(store: Store, images: Path, hashes: np.ndarray) -> None:
    """Images from another place may update a cache only if they are its own, moved or copied."""
    assert store.settings
    stored = [store.index.hashes] if store.index else [s.hashes for s in usable_shards(store.path, None)]
    kept = np.isin(np.concatenate([hashes[:0], *stored]), hashes)
    moved = not Path(store.settings["origin"]).exists() or not Path(store.settings["root"]).exists()
    if not kept.all() and not (moved and kept.mean() >= 0.5):
        raise InputError(
            f"{store.path} holds the images of {store.settings['origin']}, and {images} lacks "
            f"{np.sum(~kept):,} of them. Choose another --out, or add --overwrite."
        )


def _refuse_unmounted(root: Path, gone: Iterable[str]) -> None:
    """Images behind a link that now leads nowhere were hardly deleted."""
    for folder in sorted(set(map(parent_of, gone))):
        for place in (root / folder, *(root / folder).parents):
            if place.is_symlink() and not place.exists():
                raise InputError(
                    f"{place} held images of this cache, and now leads nowhere. "
                    "Check that its drive is mounted, or remove the link."
                )


def _earlier_failures(cache: Cache) -> dict[bytes, str]:
    hashes = cache.hashes[~cache.readable].tolist()
    failures = dict(zip(hashes, cache.errors.values(), strict=True))
    return {content: why for content, why in failures.items() if content != NO_HASH and why != _CHANGED}


def _compute(
    writer: Writer,
    found: Iterable[Image | None],
    scan: ImageScan,
    inventory: Inventory,
    shards: list[Shard],
    executor: Executor | None,
    progress: Progress,
) -> int:
    """Write shards for the content that `shards` lack, and return how many images that took."""
    known = set(inventory.failures).union(*(shard.hashes.tolist() for shard in shards))
    doubted = set(inventory.failures)
    what, skipped, computed = f"Extracting {scan.images.name}", 0, 0

    def done(count: int) -> None:
        nonlocal computed
        computed += count
        # Images that need no work leave the total, so that the rate and the time left are the backbone's.
        progress(what, computed, len(scan.listing) - skipped if scan.listing else None)

    def new_images() -> Iterator[Image]:
        nonlocal skipped
        for image in found:
            if image and image.hash in doubted:  # Memory or a library may have been lacking.
                doubted.remove(image.hash)
                if not isinstance(load_views(Path(image.file), writer.recipe), str):
                    del inventory.failures[image.hash]
                    known.remove(image.hash)
            if image is None or image.hash in known:
                skipped += 1
            else:
                known.add(image.hash)
                yield image

    inventory.failures |= writer.run(new_images(), executor, done)
    if computed:
        done(0)
    return computed


def _commit(
    store: Store,
    writer: Writer,
    settings: dict[str, Any],
    scan: ImageScan,
    inventory: Inventory,
    checked: list[Shard],
) -> Cache:
    listing = scan.finish()
    _refuse_unmounted(listing.root, inventory.unseen())
    hashes, stamps = inventory.columns()
    shards = usable_shards(store.path, writer.key, checked)
    if store.alone:
        shards = compact_shards(store.path, shards, hashes)
    places = locate(hashes, shards)
    errors = {
        listing.paths[row]: inventory.reason(listing.paths[row], hashes.item(row)) or _CHANGED
        for row in np.flatnonzero(places[0] < 0)
    }
    if len(errors) == len(listing):
        path, reason = next(iter(errors.items()))
        raise InputError(
            f"No image of {scan.images} can be read ({path}: {reason}). "
            "Check the files, and that their drive is mounted."
        )
    record = settings | {"errors": errors}
    store.publish(build_index(record, listing.paths, listing.labels, hashes, shards, places, stamps, writer.statistics))
    return open_cache(store.path)
