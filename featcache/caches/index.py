"""The index: which rows a cache has, in which order, and where their features lie."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..atomic import write_bytes
from ..content import content_hash
from ..images.class_names import NO_CLASS, class_numbers, class_order, distinct_classes
from .sealed import open_sealed, sealed_bytes
from .shards import Shard, as_bytes, as_hashes

INDEX = "index.h5"
Statistics = dict[str, np.ndarray]


@dataclass(frozen=True)
class Index:
    """The contents of `index.h5`. The arrays have one entry a row, except `names`, `shards` and `extents`."""

    record: dict[str, Any]
    names: np.ndarray
    """The paths in UTF-8, a zero byte between each two: a million load at once."""
    label: np.ndarray
    """A position in `record["classes"]`, or -1."""
    hashes: np.ndarray
    stamp: np.ndarray
    """A hash of the file's size and times, to tell that it is unchanged without reading it; 0 for none."""
    shard: np.ndarray
    """A position in `shards`, or -1 for an unreadable image."""
    row: np.ndarray
    shards: np.ndarray
    extents: np.ndarray
    """For each shard, its number of rows and then each layer's offset: readers need not parse it."""
    statistics: Statistics = field(default_factory=dict)

    def paths(self) -> list[str]:
        return self.names.tobytes().decode(errors="surrogateescape").split("\0")

    def renamed(self, names: list[str]) -> "Index":
        """With `names` in place of the record's classes; some may be alike. The fingerprint stays the stored one."""
        classes = distinct_classes(names) + [NO_CLASS] * (NO_CLASS in names)
        numbers = np.append(class_numbers(names, classes), -1).astype("<i4")
        return replace(self, record=self.record | {"classes": classes}, label=numbers[self.label])

    def subset(self, rows: np.ndarray) -> "Index":
        every, classes = self.paths(), [*self.record["classes"], ""]
        paths, labels = [every[row] for row in rows], [classes[number] for number in self.label[rows]]
        errors = {path: self.record["errors"][path] for path in paths if path in self.record["errors"]}
        record, names, label = _described(
            self.record | {"errors": errors}, paths, labels, self.hashes[rows], self.statistics
        )
        columns = {name: getattr(self, name)[rows] for name in ("hashes", "stamp", "shard", "row")}
        return replace(self, record=record, names=names, label=label, **columns)


def features_key(recipe: dict[str, Any] | None, statistics: Statistics | None) -> str:
    """A name for what computes features: shards are interchangeable when theirs agree."""
    if recipe:  # The weights' hash says what they are, whichever commit they came from.
        recipe = {name: value for name, value in recipe.items() if name != "revision"}
    parts = [json.dumps(recipe, sort_keys=True).encode()]
    for name, values in sorted((statistics or {}).items()):
        parts += [name.encode(), np.asarray(values).tobytes()]
    return content_hash(b"\0".join(parts)).hex()


def fingerprint(key: str, paths: list[str], labels: list[str], hashes: np.ndarray, unreadable: list[str]) -> str:
    """A name for a cache's contents, wherever it lies and however its shards are cut."""
    parts = [*map(_joined, ([key], paths, labels, unreadable)), as_bytes(hashes)]
    return content_hash(b"".join(map(content_hash, parts))).hex()


def _joined(texts: list[str]) -> bytes:
    return "\0".join(texts).encode(errors="surrogateescape")


def _described(
    record: dict[str, Any], paths: list[str], labels: list[str], hashes: np.ndarray, statistics: Statistics | None
) -> tuple[dict[str, Any], np.ndarray, np.ndarray]:
    """The record with the rows' classes and fingerprint, and the `names` and `label` columns."""
    classes = class_order(set(labels) - {""})
    numbers = {name: number for number, name in enumerate(classes)} | {"": -1}
    name = fingerprint(features_key(record["recipe"], statistics), paths, labels, hashes, list(record["errors"]))
    return (
        record | {"classes": classes, "fingerprint": name},
        np.frombuffer(_joined(paths), np.uint8),
        np.fromiter(map(numbers.__getitem__, labels), "<i4", len(labels)),
    )


def build_index(
    record: dict[str, Any],
    paths: list[str],
    labels: list[str],
    hashes: np.ndarray,
    shards: list[Shard],
    places: tuple[np.ndarray, np.ndarray],
    stamp: np.ndarray | None = None,
    statistics: Statistics | None = None,
) -> Index:
    """An index of the rows at `places`, numbers in `shards` and rows there; unused shards are left out."""
    record, names, label = _described(record, paths, labels, hashes, statistics)
    number, row = places
    used = np.unique(number[number >= 0])
    layout = shards[used[0]].layout
    record["layers"] = {name: layout[name][1][2] for name in sorted(layout, key=lambda name: name != "pooled")}
    record["views"] = layout["pooled"][1][1]
    return Index(
        record,
        names,
        label,
        hashes,
        stamp=np.zeros(len(paths), "<u8") if stamp is None else stamp,
        shard=np.where(number < 0, -1, np.searchsorted(used, number)).astype("<i4"),
        row=row.astype("<i4"),
        shards=as_hashes(shards[position].digest for position in used),
        extents=np.array([_extent(shards[position], record["layers"]) for position in used], "<i8"),
        statistics=statistics or {},
    )


def _extent(shard: Shard, layers: Iterable[str]) -> list[int]:
    return [len(shard.hashes), *(shard.layout[name][0] for name in layers)]


def write_index(cache: Path, index: Index) -> None:
    """Publish the index, unless the same one is there already."""
    arrays = {name: getattr(index, name) for name in ("names", "label", "stamp", "shard", "row", "extents")}
    arrays |= {"hashes": as_bytes(index.hashes), "shards": as_bytes(index.shards)}
    arrays |= {f"statistics/{name}": values for name, values in sorted(index.statistics.items())}
    _, data = sealed_bytes(arrays, index.record)
    path = cache / INDEX
    if not path.exists() or path.read_bytes() != bytes(data):
        write_bytes(path, data)


def read_index(cache: Path) -> Index:
    with open_sealed(cache / INDEX) as (file, record):
        return Index(
            record,
            **{name: file[name][:] for name in ("names", "label", "stamp", "shard", "row")},
            hashes=as_hashes(file["hashes"][:]),
            shards=as_hashes(file["shards"][:]),
            extents=file["extents"][:],
            statistics={name: data[()] for name, data in file.get("statistics", {}).items()},
        )
