"""Identifying images by content, without reading those that an earlier extraction saw unchanged."""

import os
import struct
import time
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from ..caches.index import Index
from ..caches.shards import as_hashes
from ..content import file_hash
from ..streaming import map_ahead

NO_HASH = bytes(16)
_GROUP = 32
_READERS = 4
_CLOCK_TICK_NS = 2 * 10**9  # The coarsest that file systems keep.


class Image(NamedTuple):
    """An image file as it was when its bytes were hashed."""

    file: str
    hash: bytes
    stamp: int


_Sighting = tuple[str, Image | None, bool]
"""A path, its image if it can be opened, and whether its stamp can be trusted later."""


def stamp_of(status: os.stat_result) -> int:
    """A number that changes with a file; the change time tells even where a copy keeps the size and date."""
    fields = (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return xxhash.xxh3_64_intdigest(struct.pack("<4Q", *(field % 2**64 for field in fields)))


class Inventory:
    """The content hash of every image seen so far, and the reasons why some cannot be read."""

    def __init__(self, root: Path, earlier: Index | None) -> None:
        self.failures: dict[bytes, str] = {}
        """Why content cannot be decoded."""
        self._prefix = root.as_posix().rstrip("/") + "/"
        self._unopened: dict[str, str] = {}
        self._paths: list[str] = []
        self._hashes, self._stamps = bytearray(), bytearray()
        self._earlier = earlier
        self._earlier_row = {path: row for row, path in enumerate(earlier.paths())} if earlier else {}

    def take(self, paths: Iterable[str]) -> Iterator[Image | None]:
        """Record each image, and yield it; None for one that cannot be opened."""
        each = iter(paths)
        groups = iter(lambda: [self._glance(path) for path in islice(each, _GROUP)], [])
        # Threads hide the latency of cold disks and network file systems.
        for group in map_ahead(lambda group: list(map(self._hashed, group)), groups, _READERS, _READERS):
            for path, image, settled in group:
                self._paths.append(path)
                self._hashes += image.hash if image else NO_HASH
                self._stamps += (image.stamp if image and settled else 0).to_bytes(8, "little")
                yield image

    def _glance(self, path: str) -> _Sighting:
        """The image by its stamp alone: its hash is empty unless the earlier extraction's still holds."""
        row, file = self._earlier_row.pop(path, None), self._prefix + path
        try:
            status = os.stat(file)  # noqa: PTH116 (a Path would double the time)
        except OSError as error:
            return self._failed(path, error)
        stamp, content = stamp_of(status), b""
        if self._earlier and row is not None and self._earlier.stamp.item(row) == stamp:
            content = self._earlier.hashes.item(row)
        # A file changed within this tick could change again and keep its stamp.
        return path, Image(file, content, stamp), time.time_ns() - status.st_ctime_ns > _CLOCK_TICK_NS

    def _hashed(self, sighting: _Sighting) -> _Sighting:
        path, image, settled = sighting
        if image is None or image.hash:
            return sighting
        try:
            return path, Image(image.file, file_hash(image.file), image.stamp), settled
        except OSError as error:
            return self._failed(path, error)

    def _failed(self, path: str, error: OSError) -> _Sighting:
        self._unopened[path] = f"cannot be opened: {error.strerror}"
        return path, None, False

    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The hashes (n,) and stamps (n,), in path order."""
        order = np.argsort(np.array(self._paths, object), kind="stable")
        return as_hashes([bytes(self._hashes)])[order], np.frombuffer(bytes(self._stamps), "<u8")[order]

    def unseen(self) -> Iterable[str]:
        """The earlier extraction's paths that have not come up."""
        return self._earlier_row.keys()

    def reason(self, path: str, content: bytes) -> str | None:
        """Why an image has no features, if that is known."""
        return self._unopened.get(path) or self.failures.get(content)
