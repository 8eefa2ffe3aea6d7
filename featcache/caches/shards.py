"""Shards: immutable files of features by content hash, named by their own hash."""

import mmap
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..atomic import write_bytes
from ..content import HASH_DTYPE
from .sealed import DamagedError, open_part, open_sealed, sealed_bytes

SHARD_BYTES = 32 << 20
_NAME = re.compile(r"[0-9a-f]{32}\.h5")


@dataclass(frozen=True)
class Shard:
    """A shard whose bytes have been checked. `key` names what computed its features."""

    path: Path
    key: str
    hashes: np.ndarray
    layout: dict[str, tuple[int, tuple[int, int, int]]]
    """Each layer's offset in the file, and its shape (rows, views, width)."""

    @property
    def digest(self) -> bytes:
        return bytes.fromhex(self.path.stem)


def map_array(path: Path, offset: int, shape: tuple[int, ...]) -> np.ndarray:
    """A layer of a checked shard, mapped from the file for as long as the array lives."""
    with open_part(path) as file:
        return np.ndarray(shape, "<f4", mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), offset)


def shard_path(cache: Path, digest: bytes) -> Path:
    return cache / "shards" / f"{digest.hex()}.h5"


def shard_files(cache: Path) -> list[Path]:
    return sorted(path for path in (cache / "shards").glob("*.h5") if _NAME.fullmatch(path.name))


def as_bytes(hashes: np.ndarray) -> np.ndarray:
    """Hashes (n,) as they are stored, (n, 16)."""
    return np.ascontiguousarray(hashes).view(np.uint8).reshape(-1, 16)


def as_hashes(data: np.ndarray | Iterable[bytes]) -> np.ndarray:
    """Stored hashes (n, 16), or separate ones, as an array (n,)."""
    return np.frombuffer(data if isinstance(data, np.ndarray) else b"".join(data), HASH_DTYPE)


def write_shard(cache: Path, key: str, hashes: np.ndarray, layers: Mapping[str, np.ndarray]) -> Path:
    """Add a shard of `hashes` (rows,) and `layers`, each (rows, views, width)."""
    arrays = {f"features/{name}": np.asarray(values, "<f4") for name, values in layers.items()}
    digest, data = sealed_bytes({"hashes": as_bytes(hashes), **arrays}, {"key": key})
    path = shard_path(cache, digest)
    write_bytes(path, data)
    return path


def read_shard(path: Path) -> Shard:
    with open_sealed(path, bytes.fromhex(path.stem)) as (file, record):
        layout = {name: (data.id.get_offset(), data.shape) for name, data in file["features"].items()}
        return Shard(path, record["key"], as_hashes(file["hashes"][:]), layout)


def link_shards(others: Iterable[Path], cache: Path) -> None:
    """Give a cache the shards of others as hard links, where the file system has those."""
    for path in (path for other in others for path in shard_files(other)):
        with suppress(OSError):
            (cache / "shards").mkdir(exist_ok=True)
            (cache / "shards" / path.name).hardlink_to(path)


def usable_shards(cache: Path, key: str | None, checked: Iterable[Shard] = ()) -> list[Shard]:
    """The sound shards with this key (None: any), whether or not an index has them yet."""
    known = {shard.path: shard for shard in checked}
    shards = []
    for path in shard_files(cache):
        try:
            shards.append(known.get(path) or read_shard(path))
        except DamagedError:
            continue  # Its images count as not extracted.
    return [shard for shard in shards if key in (None, shard.key)]


def locate(hashes: np.ndarray, shards: list[Shard]) -> tuple[np.ndarray, np.ndarray]:
    """For each hash (n,), the number of a shard that has it (-1 for none) and the row there."""
    if not shards:
        return np.full(len(hashes), -1, np.int32), np.zeros(len(hashes), np.int32)
    sizes = np.array([len(shard.hashes) for shard in shards])
    # As strings they sort faster, and equal lengths make the trailing zero bytes harmless.
    stored, wanted = np.concatenate([shard.hashes for shard in shards]).view("S16"), hashes.view("S16")
    order = np.argsort(stored, kind="stable")
    place = order[np.searchsorted(stored[order], wanted).clip(max=len(stored) - 1)]
    number = np.repeat(np.arange(len(shards)), sizes)[place]
    row = place - (sizes.cumsum() - sizes)[number]
    found = stored[place] == wanted
    return np.where(found, number, -1).astype(np.int32), np.where(found, row, 0).astype(np.int32)


def compact_shards(cache: Path, shards: list[Shard], live: np.ndarray) -> list[Shard]:
    """Replace each shard that is less than half used by the hashes `live` with one of its used rows."""
    number, row = locate(live, shards)
    used = np.unique(number[number >= 0].astype(np.int64) << 32 | row[number >= 0])
    bounds = np.searchsorted(used, np.arange(len(shards) + 1) << 32)
    kept = []
    for shard, rows in zip(shards, np.split(used & 0xFFFFFFFF, bounds[1:-1]), strict=False):
        if 2 * len(rows) >= len(shard.hashes):
            kept.append(shard)
        elif len(rows):
            layers = {name: map_array(shard.path, *place)[rows] for name, place in shard.layout.items()}
            kept.append(read_shard(write_shard(cache, shard.key, shard.hashes[rows], layers)))
    return sorted(kept, key=lambda shard: shard.path)
