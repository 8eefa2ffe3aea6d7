"""The folder of a run, a sweep or a benchmark: its JSON record, and replacing only what featcache wrote there."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from featcache import InputError, OutputKind, file_hash, keep_edited, partial_path, write_bytes

Record = dict[str, Any]

FORMAT = 1
"""The version of the records of runs, sweeps and benchmarks."""
REPORT = "report.html"
REPORT_MARK = b"<!doctype html><!-- featcache report"


def write_json(path: Path, record: Any) -> None:
    write_bytes(path, json.dumps(record, indent=2).encode() + b"\n")


def read_record(path: Path) -> Record | None:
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


def folder_kind(name: str, record_file: str) -> OutputKind[Record]:
    """For `featcache.claim`: a folder that is known by its record."""
    return OutputKind(name, lambda folder: read_record(folder / record_file), is_folder=True)


def difference(request: Record, record: Record) -> str | None:
    """For `Output.can_reuse`: how a stored result differs from what is asked for, if it does."""
    request = json.loads(json.dumps(request))
    changed = [key for key in request if _identity(record.get(key)) != _identity(request[key])]
    if changed == ["code"]:
        return "this command's result from another version of featcache"
    return f"the result of another command: they differ in {', '.join(changed)}" if changed else None


def _identity(value: Any) -> Any:
    """`value` with each cache reduced to its fingerprint, so that moving a cache changes nothing."""
    if isinstance(value, dict):
        return value.get("fingerprint") or {key: _identity(item) for key, item in value.items()}
    return [_identity(item) for item in value] if isinstance(value, list) else value


def is_whole(folder: Path, record: Record) -> bool:
    """Whether every file that the record lists is there, as it was written."""
    return all(_hash_of(folder / name) == content for name, content in record.get("files", {}).items())


def _hash_of(path: Path) -> str | None:
    return file_hash(path).hex() if path.is_file() else None


def report_mark(page: Path) -> bytes | None:
    """The first line of a report, which names the result that it describes; None for any other file."""
    with page.open("rb") as file:
        line = file.readline(200).rstrip()
    return line if line.startswith(REPORT_MARK) else None


def forget_report(folder: Path) -> None:
    """Remove the report in a folder whose result is being replaced, where it would describe the old one."""
    if (folder / REPORT).is_file() and report_mark(folder / REPORT):
        (folder / REPORT).unlink()


@contextmanager
def publishing(out: Path, name: str, record: Record) -> Iterator[Path]:
    """Yield an empty folder to write in; then move its files to the claimed `out`, under a record of their hashes.

    Nothing in `out` changes until every file is written. The record goes first, so that the folder is known
    as featcache's, and its hashes tell any mix of old and new files from a whole result.
    """
    staging = partial_path(out / "staging")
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
        if (content := _hash_of(path)) is None:
            continue
        if content in (old.get(path.name), new.get(path.name)):
            path.unlink()
        else:
            keep_edited(path)
