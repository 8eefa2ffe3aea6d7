"""The folder at `--out`: whose it is, whether its work is done, and replacing only what this product wrote."""

import json
import logging
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from featcache import PARTIAL_PREFIX, InputError, atomic_file, file_hash

from .single_files import forget_report

log = logging.getLogger(__name__)

FORMAT = 1
"""The version of the records of runs and sweeps."""

_LITTER = (PARTIAL_PREFIX, ".DS_Store", "Thumbs.db")


def write_json(path: Path, record: Any) -> None:
    with atomic_file(path) as temporary:
        temporary.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def read_record(path: Path) -> dict[str, Any] | None:
    """The record at `path`, or None where there is none of this product's."""
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if not isinstance(record, dict) or not isinstance(record.get("featcache_format"), int):
        return None
    if record["featcache_format"] > FORMAT:
        raise InputError(f"{path} was written by a newer featcache. Upgrade featcache to open it.")
    return record


def claim(out: Path, name: str) -> dict[str, Any] | None:
    """The record called `name` in the folder `out`, or None if the folder is free. Anything else is refused."""
    if (record := read_record(out / name)) is not None:
        return record
    if out.exists() and (not out.is_dir() or any(not path.name.startswith(_LITTER) for path in out.iterdir())):
        raise InputError(
            f"{out} already holds something that is not a {Path(name).stem} of featcache's, and is left untouched. "
            "Give --out a new or empty folder."
        )
    nearest = next(folder for folder in (out, *out.resolve().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(
            f"{out} cannot be written: {nearest} is not a folder that you may write to. Give another --out."
        )
    return None


def is_same(out: Path, record: dict[str, Any] | None, request: dict[str, Any], overwrite: bool) -> bool:
    """Whether `record` is of the same request, so that its work counts. Another request needs `overwrite`."""
    if record is None or overwrite:
        return False
    request = json.loads(json.dumps(request))
    if changed := [key for key in request if _identity(record.get(key)) != _identity(request[key])]:
        raise InputError(
            f"{out} holds the result of another command: they differ in {', '.join(changed)}. "
            "Give another --out, or add --overwrite to replace it."
        )
    return True


def _identity(value: Any) -> Any:
    """`value` with each cache reduced to its fingerprint, so that moving a cache changes nothing."""
    if isinstance(value, dict):
        return value.get("fingerprint") or {key: _identity(item) for key, item in value.items()}
    return [_identity(item) for item in value] if isinstance(value, list) else value


@contextmanager
def publishing(out: Path, name: str, record: dict[str, Any]) -> Iterator[Path]:
    """Yield an empty folder to write in; then move its files to `out`, under a record that lists their hashes.

    Nothing in `out` changes until every file is written. The record goes first, so that the folder is known
    as this product's, and its hashes tell any mix of old and new files from a whole result.
    """
    staging = out / f"{PARTIAL_PREFIX}{secrets.token_hex(8)}"
    staging.mkdir(parents=True)
    try:
        yield staging
        files = {path.name: file_hash(path).hex() for path in sorted(staging.iterdir())}
        forget_report(out)
        _clear(out, (read_record(out / name) or {}).get("files", {}), files)
        write_json(out / name, {"featcache_format": FORMAT, **record, "files": files})
        for file in files:
            (staging / file).replace(out / file)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _clear(out: Path, old: dict[str, str], new: dict[str, str]) -> None:
    """Remove the old result's files. One that the user has edited, or that is in the way, is kept under a new name."""
    for path in (out / Path(name).name for name in sorted({*old, *new})):
        if not path.is_file():
            continue
        content = file_hash(path).hex()
        if content in (old.get(path.name), new.get(path.name)):
            path.unlink()
        else:
            kept = path.rename(path.with_stem(f"{path.stem}.edited-{content[:6]}"))
            log.warning(f"{path} had been changed, and is kept as {kept.name}.")
