"""Bringing other programs' features into a cache, and a cache's features out as .npz."""

import logging
import zipfile
from pathlib import Path

import numpy as np

from ..atomic import atomic_file
from ..caches.cache import Cache, open_cache
from ..caches.index import build_index, features_key, fingerprint
from ..caches.shards import SHARD_BYTES, as_hashes, read_shard, write_shard
from ..caches.store import open_store
from ..content import content_hash
from ..errors import InputError, some
from ..images.class_files import name_numbers
from ..images.class_names import one_spelling
from ..outputs import OutputKind, claim
from ..progress import Progress, silent
from .feature_files import read_features

log = logging.getLogger(__name__)

_EXPORT_MARK = b"featcache "


def import_features(
    file: str | Path,
    out: str | Path,
    *,
    key: str | None = None,
    label_key: str | None = None,
    classes: str | Path | None = None,
    transpose: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Cache:
    """Make a cache of the features in a .npz, .npy, .mat, .pt or CSV file, keeping its row order.

    Args:
        file: Holds `features` (n, width), and optionally `labels` and `paths`; other usual names work too.
        out: The cache's folder.
        key: The name of the features in the file, where several arrays could be they.
        label_key: The name of the labels' array or column, or "none".
        classes: A file of names for numbered classes.
        transpose: The file holds an image a column.
        overwrite: Replace a cache of other features.
        progress: Told how many rows are done.
    """
    file = Path(file).expanduser()
    table = read_features(file, key, label_key, transpose)
    labels = one_spelling(name_numbers(table.labels, Path(classes)) if classes else table.labels, file)
    hashes = as_hashes(content_hash(np.ascontiguousarray(row)) for row in table.features)
    settings = {"origin": str(file.resolve()), "root": None, "recipe": None, "columns": table.columns}
    shard_key, rows = features_key(None, None), max(1, SHARD_BYTES // table.features[0].nbytes)
    with open_store(out) as store:
        if store.index:
            same = store.index.record["fingerprint"] == fingerprint(shard_key, table.paths, labels, hashes, [])
            same = same and store.index.record.get("columns", table.columns) == table.columns
        else:
            same = not store.settings or store.settings["origin"] == settings["origin"]
        if not same and not overwrite:
            raise InputError(f"{out} holds other features or labels. Choose another --out, or add --overwrite.")
        store.begin(settings)
        if same and store.index and not (cache := Cache(store.path, store.index)).verify():
            return cache
        shards = []
        for start in range(0, len(hashes), rows):
            part = slice(start, start + rows)
            path = write_shard(store.path, shard_key, hashes[part], {"pooled": table.features[part, None]})
            shards.append(read_shard(path))
            progress("Importing", min(part.stop, len(hashes)), len(hashes))
        places = np.divmod(np.arange(len(hashes)), rows)
        store.publish(build_index(settings | {"errors": {}}, table.paths, labels, hashes, shards, places))
        return open_cache(store.path)


def export_features(
    cache: str | Path | Cache, out: str | Path, *, layer: str = "pooled", overwrite: bool = False
) -> int:
    """Write `features`, `labels` ("" for none) and `paths` to a .npz file, and return the number of rows.

    Unreadable images have no features, so they are left out, with a warning that names them.
    """
    cache, out = open_cache(cache), Path(out).expanduser()
    if out.suffix.lower() != ".npz":
        raise InputError(f"{out}: features are exported as .npz. End --out with .npz.")
    mark = _EXPORT_MARK + f"{cache.fingerprint} {layer}".encode()
    rows = np.flatnonzero(cache.readable)
    with claim(out, EXPORTED_FEATURES, overwrite) as output:
        output.can_reuse(lambda earlier: None if earlier == mark else "other features")
        _write_npz(out, cache, rows, layer, mark)
    if cache.errors:
        log.warning("Left out of %s, being unreadable: %s.", out, some(cache.errors, 10))
    return len(rows)


def _write_npz(out: Path, cache: Cache, rows: np.ndarray, layer: str, mark: bytes) -> None:
    width = cache.rows([], layer).shape[1]
    with atomic_file(out) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.comment = mark
        with archive.open("features.npy", "w", force_zip64=True) as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": (len(rows), width)}
            np.lib.format.write_array_header_1_0(member, header)
            for start in range(0, len(rows), 4096):
                member.write(cache.rows(rows[start : start + 4096], layer).data)
        for name, column in (("labels", cache.labels), ("paths", cache.paths)):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.array([column[row] for row in rows], str))


def _mark_of(file: Path) -> bytes | None:
    if not zipfile.is_zipfile(file):
        return None
    with zipfile.ZipFile(file) as archive:
        return archive.comment if archive.comment.startswith(_EXPORT_MARK) else None


EXPORTED_FEATURES = OutputKind("a file of features", _mark_of)
