"""Writing a file so that it appears whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .content import content_hash

PARTIAL_PREFIX = ".partial-"
"""How the names of half-written files begin; only a killed process leaves one behind."""

_EIGHT_HEX_DIGITS = "[0-9a-f]" * 8


def partial_stem(path: Path) -> str:
    """How the names of all the temporary files for `path` begin. The name is hashed, since it may be long."""
    return PARTIAL_PREFIX + content_hash(os.fsencode(path.name)).hex()[:8]


def partial_path(path: Path) -> Path:
    """A new temporary name beside `path`, with its suffix."""
    return path.with_name(f"{partial_stem(path)}{secrets.token_hex(4)}{path.suffix}")


def delete_partial_files(folder: Path, of: Path | None = None) -> None:
    """Delete what killed processes left in a folder, or only for the file `of`. The caller holds the lock."""
    stem = PARTIAL_PREFIX + _EIGHT_HEX_DIGITS if of is None else partial_stem(of)
    for path in list(folder.glob(f"{stem}{_EIGHT_HEX_DIGITS}*")):
        with suppress(OSError):  # Only space is at stake.
            shutil.rmtree(path) if path.is_dir() else path.unlink()


@contextmanager
def atomic_file(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, with its suffix, and rename it to `path` on success."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = partial_path(path)
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        if temporary.exists():
            temporary.unlink()


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with atomic_file(path) as temporary:
        temporary.write_bytes(data)
