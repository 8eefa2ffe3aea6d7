"""HDF5 files that carry their own hash, in the user block that HDF5 leaves to applications."""

import io
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash

from ..content import content_hash
from ..errors import InputError

FORMAT_VERSION = 1
_BLOCK = 512
_PIECE = 1 << 19
_MARK = b"featcache xxh3-128 "

Spans = Sequence[tuple[int, np.ndarray]]
"""Offsets in a file, in order and without overlap, each with a contiguous array to fill from there."""


class DamagedError(InputError):
    """A file of a cache is missing, or is not as it was written."""

    @classmethod
    def at(cls, path: Path, fault: str) -> "DamagedError":
        return cls(f"{path} {fault}. Run the command that made this cache again to repair it.")


def _seal(digest: bytes) -> bytes:
    return (_MARK + digest.hex().encode() + b"\n").ljust(_BLOCK, b"\0")


def is_sealed(path: Path) -> bool:
    """Whether a file begins as these do; its hash is not checked."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MARK)) == _MARK


def sealed_bytes(arrays: Mapping[str, np.ndarray], record: dict[str, Any]) -> tuple[bytes, memoryview]:
    """The hash and the bytes of a file that holds `arrays`, and `record` as JSON.

    It is built in memory, because HDF5 does not survive a full disk.
    """
    memory = io.BytesIO()
    with h5py.File(memory, "w", userblock_size=_BLOCK) as file:
        file.attrs["record"] = json.dumps({"version": FORMAT_VERSION, **record})
        for name, array in arrays.items():
            file.create_dataset(name, data=array, track_times=False)
    data = memory.getbuffer()
    digest = content_hash(data[_BLOCK:])
    data[:_BLOCK] = _seal(digest)
    return digest, data


def check_version(path: Path, record: dict[str, Any]) -> None:
    if record["version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {record['version']}, and this featcache reads up to "
            f"{FORMAT_VERSION}. Upgrade featcache."
        )


def open_part(path: Path) -> io.FileIO:
    """Open one of a cache's files for reading."""
    try:
        return path.open("rb", buffering=0)
    except FileNotFoundError as error:
        raise DamagedError.at(path, "is missing") from error


def _pieces(file: io.FileIO, into: memoryview) -> Iterator[memoryview]:
    """Fill `into` from the file, as far as that goes, yielding each piece while the processor has it cached."""
    while count := file.readinto(into[:_PIECE]):
        yield into[:count]
        into = into[count:]


def read_spans(path: Path, file: io.FileIO, spans: Spans) -> None:
    for offset, array in spans:
        file.seek(offset)
        if sum(map(len, _pieces(file, array.data.cast("B")))) != array.nbytes:
            raise DamagedError.at(path, "is cut short")


def check_seal(path: Path, file: io.FileIO, expected: bytes | None, spans: Spans = ()) -> None:
    """Check every byte of a newly opened file against its seal and any `expected` hash, filling `spans` on the way."""
    seal, digest, scratch = file.read(_BLOCK), xxhash.xxh3_128(), np.empty(_PIECE, np.uint8).data

    def pass_to(offset: int) -> None:
        while (gap := offset - file.tell()) > 0 and (count := file.readinto(scratch[:gap])):
            digest.update(scratch[:count])

    for offset, array in spans:
        pass_to(offset)
        for piece in _pieces(file, array.data.cast("B")):
            digest.update(piece)
    pass_to(sys.maxsize)
    if seal != _seal(digest.digest()) or expected not in (None, digest.digest()):
        raise DamagedError.at(path, "is damaged: its bytes do not match its hash")


@contextmanager
def open_sealed(path: Path, digest: bytes | None = None) -> Iterator[tuple[h5py.File, dict[str, Any]]]:
    """Yield a file and its record, once it has passed `check_seal`."""
    with open_part(path) as raw:
        check_seal(path, raw, digest)
        with h5py.File(raw, "r") as file:  # Not by name: this is the file checked, and HDF5 takes no lock.
            record = json.loads(file.attrs["record"])
            check_version(path, record)
            yield file, record
