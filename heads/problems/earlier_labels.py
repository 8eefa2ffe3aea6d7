"""Labelled images that have left the target, as when next week's images replace it. They go on teaching the model.

Each run keeps the features of the images that it asks about and of those that were labelled. FEATCACHE_HOME notes
where the runs lie, so that a file of labels finds them from anywhere.
"""

import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

import featcache
from featcache import Cache, Entry, InputError, Recipe, counted, some

log = logging.getLogger(__name__)

KEPT = "labelled.safetensors"
MOST_KEPT = 5000

Features = dict[str, np.ndarray]
"""An image's (width,) features, by layer."""


@dataclass(frozen=True, eq=False)
class EarlierLabels:
    """A person's labels for images that are not in the target, and the features of those that could be found."""

    entries: list[Entry] = field(default_factory=list)
    features: dict[bytes | None, Features] = field(default_factory=dict)

    @property
    def found(self) -> list[Entry]:
        """Those that teach, in the order of their content."""
        found = (entry for entry in self.entries if entry.content_hash in self.features)
        return sorted(found, key=lambda entry: entry.content_hash or b"")

    def rows(self, layer: str, views: int) -> np.ndarray:
        """(found, views, width), with every view alike."""
        return np.stack([self.features[entry.content_hash][layer] for entry in self.found])[:, None].repeat(views, 1)

    def record(self) -> list[dict[str, Any]]:
        return [
            {"path": path, "label": label, "content_hash": content and content.hex(), "location": location}
            | {"teaches": content in self.features}
            for path, label, content, location in self.entries
        ]


def find_earlier(entries: Sequence[Entry], file: str | Path, target: Cache, device: str | None = None) -> EarlierLabels:
    """Seek the features of images that the labels in `file` name: in runs, their targets' caches, then on disk."""
    features: dict[bytes | None, Features] = {}
    wanted = {entry.content_hash for entry in entries}
    for kept in _kept_files(Path(file)) if entries else ():
        with suppress(InputError, OSError, safetensors.SafetensorError):  # Runs and caches come and go.
            for content, found in _from_run(kept, target, wanted - features.keys()):
                features[content] = found
        if len(features) == len(wanted):
            break
    features |= _from_images([entry for entry in entries if entry.content_hash not in features], target, device)
    if features:
        log.info(f"{file}: also training on {counted(len(features), 'labelled image')} from outside the target.")
    if lost := [entry.path for entry in entries if entry.content_hash not in features]:
        log.warning(
            f"{file}: not training on {counted(len(lost), 'labelled image')} from outside the target, since neither "
            f"files nor features can be found: {some(lost, 3)}. No label is deleted."
        )
    return EarlierLabels(list(entries), features)


def encoded_again(earlier: EarlierLabels, target: Cache, device: str | None) -> EarlierLabels:
    """The same images, which are on disk, through the backbone of another cache."""
    return EarlierLabels(earlier.entries, _from_images(earlier.found, target, device))


def keep_features(folder: Path, run: Path, target: Cache, rows: np.ndarray, earlier: EarlierLabels) -> None:
    """Write, for the `run` whose files are gathered in `folder`, the features of `rows` and of the earlier images."""
    rows, entries = rows[:MOST_KEPT], earlier.found
    hashes = [*target.hashes[rows].tolist(), *(entry.content_hash or b"" for entry in entries)]
    arrays = {"hashes": np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, 16)}
    for layer in target.layers:
        arrays[layer] = np.concatenate([target.rows(rows, layer), *([earlier.rows(layer, 1)[:, 0]] if entries else [])])
    recipe = target.recipe and target.recipe.to_record()
    about = {"recipe": recipe, "columns": target.columns, "target": str(target.path.resolve())}
    (folder / KEPT).write_bytes(safetensors.numpy.save(arrays, {"about": json.dumps(about)}))
    place = os.fsencode(run.resolve())
    with suppress(OSError):
        featcache.write_bytes(featcache.home() / "receipts" / f"{featcache.content_hash(place).hex()}.run", place)


def _kept_files(labels: Path) -> Iterator[Path]:
    """That of the run in whose folder the labels lie, then those of all runs, the newest first."""
    yield labels.expanduser().parent / KEPT
    notes = sorted((featcache.home() / "receipts").glob("*.run"), key=lambda note: -note.stat().st_mtime)
    yield from (Path(os.fsdecode(note.read_bytes())) / KEPT for note in notes)


def _from_run(kept: Path, target: Cache, wanted: set[bytes | None]) -> Iterator[tuple[bytes, Features]]:
    with safetensors.safe_open(kept, "np") as file:
        about = json.loads(file.metadata()["about"])
        layers = {layer: file.get_slice(layer).get_shape()[1] for layer in set(file.keys()) - {"hashes"}}
        recipe = about["recipe"] and Recipe.from_record(about["recipe"])
        if not _suits(target, recipe, layers) or about["columns"] != target.columns:
            return
        hashes = file.get_tensor("hashes").view("V16").ravel().tolist()
        rows = [row for row, content in enumerate(hashes) if content in wanted]
        arrays = {layer: file.get_tensor(layer) for layer in layers} if rows else {}
    yield from ((hashes[row], {layer: array[row] for layer, array in arrays.items()}) for row in rows)
    if not (wanted := wanted - set(hashes)):
        return
    cache = featcache.open_cache(about["target"]).with_columns(target.columns)
    if _suits(target, cache.recipe, cache.layers):
        hashes = cache.hashes.tolist()
        rows = [row for row in np.flatnonzero(cache.readable).tolist() if hashes[row] in wanted]
        arrays = {layer: cache.rows(rows, layer) for layer in cache.layers}
        for place, row in enumerate(rows):
            yield hashes[row], {layer: array[place] for layer, array in arrays.items()}


def _suits(target: Cache, recipe: Recipe | None, layers: Mapping[str, int]) -> bool:
    same_network = target.recipe.mismatch(recipe) is None if target.recipe and recipe else target.recipe is recipe
    return same_network and layers == target.layers


def is_on_disk(entry: Entry) -> bool:
    """Whether the image is still where its label says."""
    return Path(entry.location).is_file() and featcache.file_hash(entry.location) == entry.content_hash


def _from_images(entries: list[Entry], target: Cache, device: str | None) -> dict[bytes | None, Features]:
    if target.recipe is None or not (entries := list(filter(is_on_disk, entries))):
        return {}
    results = featcache.Encoder(target.recipe, device, target.statistics).encode(Path(e.location) for e in entries)
    return {
        entry.content_hash: {layer: views.mean(0) for layer, views in result.items()}
        for entry, result in zip(entries, results, strict=True)
        if not isinstance(result, str)
    }
