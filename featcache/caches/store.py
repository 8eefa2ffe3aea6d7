"""A cache's folder as its writer sees it: claiming it, its settings, publishing and tidying."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..atomic import PARTIAL_PREFIX, write_bytes
from ..content import content_hash
from ..errors import InputError
from ..home_folder import use_cache
from ..outputs import OutputKind, claim
from .index import INDEX, Index, read_index, write_index
from .sealed import FORMAT_VERSION, DamagedError, check_version, is_sealed
from .shards import shard_files, shard_path

SETTINGS = "featcache.json"
STATISTICS = "statistics.h5"


def is_cache(path: str | Path) -> bool:
    """Whether a path is a cache's folder, finished or not."""
    folder = Path(path).expanduser()
    return folder.is_dir() and (_settings_file(folder) is not None or is_sealed(folder / INDEX))


def read_cache_settings(folder: Path) -> dict[str, Any] | None:
    """The settings of a cache's latest writer, finished or not; None if there are none."""
    with suppress(DamagedError, NotADirectoryError):
        return _settings_file(folder) or read_index(folder).record
    return None


def _settings_file(folder: Path) -> dict[str, Any] | None:
    try:
        record = json.loads((folder / SETTINGS).read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or record.get("format") != "featcache":
        return None
    if record.pop("hash", None) != _hash_of(record):
        return None
    check_version(folder, record)
    return record


def _hash_of(record: dict[str, Any]) -> str:
    return content_hash(json.dumps(record, sort_keys=True).encode()).hex()


@dataclass
class Store:
    """A folder that this process may write a cache into."""

    path: Path
    alone: bool
    """Whether a lock keeps other writers out. Without one nothing is deleted, and they do no harm."""
    index: Index | None
    settings: dict[str, Any] | None
    """The `origin`, `root` and `recipe` of the latest writer, finished or not."""

    def begin(self, settings: dict[str, Any]) -> None:
        """Mark the folder as a cache, with what a resumed extraction inherits."""
        record = {"format": "featcache", "version": FORMAT_VERSION, **settings}
        if _settings_file(self.path) != record:
            write_bytes(
                self.path / SETTINGS, json.dumps(record | {"hash": _hash_of(record)}, indent=2).encode() + b"\n"
            )
        self._delete_partial_files()

    def _delete_partial_files(self) -> None:
        """Those that a killed command, or a killed worker of this one, left behind."""
        if self.alone:
            for folder in (self.path, self.path / "shards"):
                _delete(list(folder.glob(f"{PARTIAL_PREFIX}*")))

    def publish(self, index: Index) -> None:
        """Replace the index, then delete the shards that it does not use."""
        try:
            write_index(self.path, index)
        except OSError:
            # A read-only cache that holds these rows will do: it lacks only the files' newer stamps.
            if not self.index or self.index.record != {"version": FORMAT_VERSION, **index.record}:
                raise
            if self.index.shards.tolist() != index.shards.tolist():
                raise
            return
        if self.alone:
            live = {shard_path(self.path, digest) for digest in index.shards.tolist()}
            _delete([path for path in shard_files(self.path) if path not in live])
        self._delete_partial_files()


def _delete(files: list[Path]) -> None:
    for file in files:
        with suppress(OSError):  # Only space is at stake.
            file.unlink()


CACHE = OutputKind("a cache", lambda folder: is_cache(folder) or None, is_folder=True)


@contextmanager
def open_store(out: str | Path) -> Iterator[Store]:
    """Claim `out` for a cache, and read what is there."""
    use_cache(Path(out).expanduser())
    with claim(out, CACHE) as output:
        path, index = output.path.absolute(), None
        with suppress(DamagedError):  # The shards hold all that it takes to build another.
            index = read_index(path)
        with _settings_undone_on_refusal(path) if output.locked else nullcontext():
            yield Store(path, output.locked, index, read_cache_settings(path))


@contextmanager
def _settings_undone_on_refusal(folder: Path) -> Iterator[None]:
    """Settings that were refused before any work was done must not be inherited by the next attempt."""
    file, shards = folder / SETTINGS, shard_files(folder)
    before = file.read_bytes() if file.exists() else None
    try:
        yield
    except InputError:
        if shard_files(folder) == shards:
            if before is None:
                _delete([file, folder / STATISTICS])
            elif file.read_bytes() != before:
                write_bytes(file, before)
        raise
