"""Knowing a file as featcache's own, in formats that have no room for a mark: a receipt named by its hash."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import featcache


def _place(file: Path) -> Path:
    return featcache.home() / "receipts" / featcache.file_hash(file).hex()


def write_receipt(file: Path, **notes: Any) -> None:
    """Note that featcache wrote these very bytes."""
    with suppress(OSError):
        featcache.write_bytes(_place(file), json.dumps(notes).encode())


def read_receipt(file: Path) -> dict[str, Any] | None:
    """The notes on a file that is as featcache wrote it on this machine, else None."""
    try:
        return json.loads(_place(file).read_bytes())
    except (OSError, ValueError):
        return None
