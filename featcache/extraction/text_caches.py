"""Class names as a source: a cache with one row a class, which holds its text's embedding."""

from collections.abc import Mapping

import numpy as np

from ..backbones.recipe import Recipe
from ..backbones.text import embed_texts
from ..caches.cache import Cache, open_cache
from ..caches.index import build_index, features_key
from ..caches.shards import as_hashes, read_shard, write_shard
from ..caches.store import open_store
from ..content import content_hash
from ..home_folder import CACHES, home
from ..progress import Progress, silent


def cache_of_texts(recipe: Recipe, texts: Mapping[str, str], progress: Progress = silent) -> Cache:
    """A cache under `home()` that pairs with the recipe's, from each class's text. It has a recipe and no `root`."""
    key, paths = features_key(recipe.to_record(), None), list(texts.values())
    name = content_hash(ascii(dict(texts)).encode()).hex()[:16]
    settings = {"origin": "class names", "root": None, "recipe": recipe.to_record()}
    features = embed_texts(recipe, paths, progress)[:, None].repeat(recipe.views, 1)
    hashes = as_hashes(content_hash(ascii(entry).encode()) for entry in texts.items())
    with open_store(home() / CACHES / f"{recipe.backbone}-{key[:12]}" / f"names-{name}") as store:
        store.begin(settings)
        shard = read_shard(write_shard(store.path, key, hashes, {"pooled": features}))
        places = np.zeros(len(paths), int), np.arange(len(paths))
        store.publish(build_index(settings | {"errors": {}}, paths, list(texts), hashes, [shard], places))
        return open_cache(store.path)
