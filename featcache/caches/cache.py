"""Reading a cache."""

from __future__ import annotations

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backbones.recipe import Recipe
from ..errors import InputError, some
from ..home_folder import use_cache
from ..images.class_names import new_names
from ..images.listing import Listing
from ..progress import Progress, silent
from .index import INDEX, Index, Statistics, read_index
from .reading import LayerReader
from .sealed import DamagedError
from .shards import read_shard, shard_path
from .store import SETTINGS, is_cache

if TYPE_CHECKING:
    from .dataset import CacheDataset

log = logging.getLogger(__name__)


class Cache:
    """The rows of a cache as they were when it was opened, in path order (if imported, the file's order).

    An unreadable image is a row too, with `readable` false and features of zero.
    Each shard is checked against its hash when it is first read.
    """

    def __init__(self, path: Path, index: Index) -> None:
        record = index.record
        self.path = path
        self.root: Path | None = Path(record["root"]) if record["root"] else None
        self.recipe: Recipe | None = Recipe.from_record(record["recipe"]) if record["recipe"] else None
        self.statistics: Statistics | None = index.statistics or None
        self.classes: list[str] = record["classes"]
        self.layers: dict[str, int] = record["layers"]
        self.views: int = record["views"]
        self.errors: dict[str, str] = record["errors"]
        self.fingerprint: str = record["fingerprint"]
        self.hashes: np.ndarray = index.hashes
        self.readable: np.ndarray = index.shard >= 0
        self.class_numbers: np.ndarray = index.label
        """Each row's position in `classes`, or -1."""
        self.columns: list[str] | None = record.get("columns")
        """The header of each feature, if they were imported from a table that names them."""
        self.computed = 0
        """How many images the extraction that returned this object put through the backbone."""
        self._index = index
        self._checked: set[int] = set()
        self._order: list[int] | None = None

    def __len__(self) -> int:
        return len(self.hashes)

    def __repr__(self) -> str:
        return f"<Cache {self.path}: {len(self)} rows, {len(self.classes)} classes, layers {self.layers}>"

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def paths(self) -> list[str]:
        """Each row's path, relative to `root`."""
        return self._index.paths()

    @cached_property
    def labels(self) -> list[str]:
        """Each row's class name, or "" for none."""
        return np.array([*self.classes, ""], object)[self.class_numbers].tolist()

    def features(self, layer: str = "pooled", views: bool = False) -> np.ndarray:
        """All features, float32: (rows, width), the mean over views, or (rows, views, width)."""
        return self.rows(slice(None), layer, views)

    def batches(self, layer: str = "pooled", size: int | None = None, views: bool = False) -> Iterator[np.ndarray]:
        """The features in order, in bounded memory: `size` rows at a time, or else as is fastest."""
        if size is None:
            return self._reader(layer, views).blocks()
        if size < 1:
            raise InputError(f"A batch needs at least one row, not {size}.")
        return self._reader(layer, views).batches(size)

    def rows(
        self, chosen: slice | Sequence[int] | np.ndarray, layer: str = "pooled", views: bool = False
    ) -> np.ndarray:
        """The features of the rows that a slice, a mask or row numbers choose, shaped as by `features`."""
        return self._reader(layer, views).rows(chosen)

    def subset(self, rows: Sequence[int] | np.ndarray) -> Cache:
        """The rows with these numbers, as a cache in memory that reads the same shards."""
        return Cache(self.path, self._index.subset(np.asarray(rows, np.int64))).with_columns(self.columns)

    def renamed(self, renames: Mapping[str, str]) -> Cache:
        """This cache, in memory, with other names for some of its classes. Classes that get one name become one."""
        names = new_names(self.classes, renames) if renames else self.classes
        if names == self.classes:
            return self
        return Cache(self.path, self._index.renamed(names)).with_columns(self.columns)

    def with_columns(self, columns: list[str] | None) -> Cache:
        """This cache with its features in the order of another table's headers, if both name their features."""
        if not columns or not self.columns or columns == self.columns or len(columns) != len(self.columns):
            return self
        stored = {name: number for number, name in enumerate(self._index.record["columns"])}
        if stored.keys().isdisjoint(columns):
            log.warning(f"{self.path} shares no header with the other features, so columns are matched by position.")
            return self
        if stored.keys() != set(columns) or len(stored) < len(columns):
            unmatched = some(sorted(stored.keys() ^ set(columns))) or "a header is repeated"
            raise InputError(
                f"The columns of {self.path} do not match those of the other features: {unmatched}. "
                "Give both tables the same headers, and import them again."
            )
        reordered = copy.copy(self)
        reordered.columns, reordered._order = columns, [stored[name] for name in columns]
        return reordered

    def listing(self) -> Listing:
        """The rows' images and labels, to extract them with other settings."""
        if self.root is None:
            raise InputError(f"{self.path} holds imported features, and this needs images. Give the images.")
        return Listing(self.root, self.paths, self.labels)

    def dataset(self, layer: str = "pooled", views: bool = False) -> CacheDataset:
        """The readable rows as a torch Dataset of (features, position in `classes` or -1)."""
        from .dataset import CacheDataset

        return CacheDataset(self._reader(layer, views).rows, np.flatnonzero(self.readable), self.class_numbers)

    def verify(self, progress: Progress = silent) -> list[str]:
        """Check every shard afresh, and return a message for each that is missing or damaged."""
        self._checked.clear()
        faults = []
        for number in range(len(self._index.shards)):
            try:
                read_shard(shard_path(self.path, self._index.shards.item(number)))
            except DamagedError as error:
                faults.append(str(error))
            progress("Checking shards", number + 1, len(self._index.shards))
        return faults

    def summary(self) -> dict[str, Any]:
        """What the cache holds and what made it, as plain values."""
        unlabelled, *counts = np.bincount(self.class_numbers + 1, minlength=len(self.classes) + 1).tolist()
        files = [shard_path(self.path, digest) for digest in self._index.shards.tolist()]
        return {
            "path": str(self.path),
            "version": self._index.record["version"],
            "origin": self._index.record["origin"],
            "root": self._index.record["root"],
            "rows": len(self),
            "classes": dict(zip(self.classes, counts, strict=True)),
            "unlabelled": unlabelled,
            "unreadable": self.errors,
            "layers": self.layers,
            "views": self.views,
            "recipe": self._index.record["recipe"],
            "shards": len(files),
            "bytes": sum(file.stat().st_size for file in [*files, self.path / INDEX] if file.exists()),
            "fingerprint": self.fingerprint,
        }

    def _reader(self, layer: str, views: bool) -> LayerReader:
        if layer not in self.layers:
            raise InputError(f"{self.path} has no layer '{layer}'. Choose from {', '.join(self.layers)}.")
        return LayerReader(self.path, self._index, self._checked, layer, views, self._order)


def open_cache(path: str | Path | Cache) -> Cache:
    """Open a cache for reading. It changes none of its files, waits for no writer and does not import torch."""
    if isinstance(path, Cache):
        return path
    folder = Path(path).expanduser()
    use_cache(folder)
    if not is_cache(folder):
        state = "is not a cache" if folder.exists() else "does not exist"
        raise InputError(f"{path} {state}. Make a cache with `featcache extract` or `featcache import`.")
    if (folder / SETTINGS).exists() and not (folder / INDEX).exists():
        raise InputError(f"{path} is unfinished. Run the command that began it again, and it will go on.")
    return Cache(folder.absolute(), read_index(folder))


def check_pair(a: Cache, b: Cache) -> None:
    """Raise InputError unless the two caches' features lie in one space."""
    if a.recipe and b.recipe and (reason := a.recipe.mismatch(b.recipe)):
        raise InputError(
            f"{a.path} and {b.path} do not match: {reason.rstrip('.')}. Extract both with the same "
            "settings, or give images in place of one of them."
        )
    if a.layers["pooled"] != b.layers["pooled"]:
        raise InputError(
            f"The features of {a.path} are {a.layers['pooled']} wide and those of {b.path} "
            f"{b.layers['pooled']}. Use features of one width, from one backbone."
        )
    if (a.recipe is None) != (b.recipe is None):
        imported, extracted = (b, a) if a.recipe else (a, b)
        log.warning("%s was imported, so it cannot be checked to match %s.", imported.path, extracted.path)
