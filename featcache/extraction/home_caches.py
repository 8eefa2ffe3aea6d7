"""Caches that nobody named: kept under `home()`, and found again by their images and recipe."""

from pathlib import Path
from typing import Any

import numpy as np

from ..backbones.recipe import RECIPE_OPTIONS, make_recipe
from ..caches.cache import Cache, open_cache
from ..caches.index import features_key
from ..caches.store import is_cache, read_cache_settings
from ..content import content_hash
from ..errors import InputError
from ..home_folder import home
from ..images.listing import Images, Listing, place_of
from .domain_range import with_range
from .extracting import extract

_RECIPE_OPTIONS = (*RECIPE_OPTIONS, "like")


def cache_for(images: Images | Cache, **options: Any) -> Cache:
    """Open a cache; or extract images under `home()`, where the same call finds them afterwards.

    The options are `extract`'s, and have no effect on a cache. Images that another folder or list in the
    same place has already put through the backbone are not computed again.
    """
    if isinstance(images, Cache) or (not isinstance(images, Listing) and is_cache(images)):
        return open_cache(images)
    place = place_of(images)
    if not place.exists():
        raise InputError(f"{place} does not exist. Check the path, and that its drive is mounted.")
    recipe = make_recipe(**{name: options.pop(name, None) for name in _RECIPE_OPTIONS}, device=options.get("device"))
    root, classes = (options.get(name) and place_of(options[name]) for name in ("root", "classes"))
    identity = [place, root, classes, options.get("labels") or "folders"]
    identity += [(name, options[name]) for name in ("path_column", "label_column") if options.get(name)]
    if isinstance(images, Listing):
        identity += [images.paths, images.labels]
    if recipe.own_statistics:
        identity.append(features_key(None, options.get("statistics")))
    family = home() / "caches" / f"{recipe.backbone}-{features_key(with_range(recipe, None).to_record(), None)[:12]}"
    out = family / f"{place.stem[:40]}-{content_hash(ascii(identity).encode()).hex()[:16]}"
    start = place if place.is_dir() else root or place.parent
    nearby = (other for other in family.glob("*") if other != out and _overlaps(other, start))
    return extract(images, out, like=recipe, reuse=nearby, **options)


def extract_again(cache: Cache, weights: Path | None = None, *, backbone: str | None = None, **options: Any) -> Cache:
    """The same rows as `cache`, in a cache under `home()`.

    Other `weights` keep its settings. Another `backbone` keeps only the bands and pixel range that were named.
    """
    listing = cache.listing()
    before, device = cache.recipe, options.get("device")
    assert before
    if backbone:
        named_range = before.pixel_range if before.range_named else None
        recipe = make_recipe(
            backbone=backbone, weights=weights, pixel_range=named_range, bands=before.bands or None, device=device
        )
    else:
        # Where int8 stood in for floats, it goes on doing so only if it was measured to with the new weights.
        precision = None if before.precision == "int8" and before.int8_is_faithful else before.precision
        recipe = make_recipe(weights=weights, like=before, precision=precision, device=device)
    again = cache_for(listing, like=recipe, **options)
    if not (np.array_equal(again.hashes, cache.hashes) and np.array_equal(again.readable, cache.readable)):
        raise InputError(f"An image in {listing.root} has changed since {cache.path} was made. Extract it again.")
    return again


def _overlaps(cache: Path, folder: Path) -> bool:
    root = (read_cache_settings(cache) or {}).get("root")
    return root is not None and (folder.is_relative_to(root) or Path(root).is_relative_to(folder))
