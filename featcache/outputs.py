"""The place that `--out` names: whether it is ours, one writer at a time, and when it may be replaced.

Every command that writes goes through `claim`.
"""

import errno
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from .atomic import PARTIAL_PREFIX, delete_partial_files, partial_stem
from .content import file_hash
from .errors import InputError, some

log = logging.getLogger(__name__)

Earlier = TypeVar("Earlier")

LOCK = ".featcache.lock"
_LITTER = (PARTIAL_PREFIX, LOCK, ".DS_Store", "Thumbs.db")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NOT_WRITABLE = (errno.EACCES, errno.EROFS, errno.EPERM, errno.ENOTDIR, errno.EEXIST)


@dataclass(frozen=True)
class OutputKind(Generic[Earlier]):
    """A kind of result. `read` gives what identifies the one at a path, or None if featcache did not write it."""

    name: str
    read: Callable[[Path], Earlier | None]
    is_folder: bool = False


@dataclass(frozen=True)
class Output(Generic[Earlier]):
    """A place that this process may write to."""

    path: Path
    earlier: Earlier | None
    """What identifies the result that is there, if there is one."""
    overwrite: bool
    locked: bool
    """Whether other writers are kept out. A read-only folder, and some file systems, have no locks."""

    def can_reuse(self, difference: Callable[[Earlier], str | None]) -> bool:
        """Whether the earlier result answers this command. One that does not is refused, without `overwrite`.

        `difference` says how a result differs from what is asked, in words that follow "holds", or gives None.
        """
        if self.earlier is None or self.overwrite:
            return False
        if found := difference(self.earlier):
            raise InputError(f"{self.path} holds {found}. Give another --out, or add --overwrite to replace it.")
        return True


@contextmanager
def claim(out: str | Path, kind: OutputKind[Earlier], overwrite: bool = False) -> Iterator[Output[Earlier]]:
    """Take `out` for writing, after any other writer. A place that holds anything else is refused.

    What a killed command left there is deleted, and a full disk or a read-only place becomes an `InputError`.
    """
    path = Path(out).expanduser()
    folder = path if kind.is_folder else path.parent
    lock_file = folder / (LOCK if kind.is_folder else f"{partial_stem(path)}.lock")
    _read_or_refuse(path, kind)  # Before the lock too, so that a stranger's folder is never written to.
    try:
        with _made_if_used(folder), exclusive_lock(lock_file, path) as locked:
            earlier = _read_or_refuse(path, kind)
            if earlier is None and not os.access(folder, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))
            if locked:
                delete_partial_files(folder, None if kind.is_folder else path)
            yield Output(path, earlier, overwrite, locked)
    except OSError as error:
        inside = error.filename is not None and _overlap(Path(error.filename).absolute(), folder.absolute())
        if error.errno in _NO_ROOM:
            remedy = "Free some space and run the same command again; finished work is kept"
        elif error.errno in _NOT_WRITABLE and inside:
            remedy = "Make it writable, or give another --out"
        else:
            raise
        place = path if inside or error.filename is None else error.filename
        raise InputError(f"{place} cannot be written: {error.strerror}. {remedy}.") from error


def _overlap(first: Path, second: Path) -> bool:
    return first.is_relative_to(second) or second.is_relative_to(first)


def _read_or_refuse(path: Path, kind: OutputKind[Earlier]) -> Earlier | None:
    if not path.exists():
        return None
    held = ""
    if kind.is_folder and path.is_dir():
        # Listed before the record is read: a writer that starts meanwhile writes its record first.
        others = sorted(entry.name for entry in path.iterdir() if not entry.name.startswith(_LITTER))
        earlier = kind.read(path)
        if earlier is not None or not others:
            return earlier
        held = f" ({some(others, 3)})"
    elif not kind.is_folder and path.is_file():
        if not path.stat().st_size:
            return None
        if (earlier := kind.read(path)) is not None:
            return earlier
    raise InputError(
        f"{path} holds something{held} that is not {kind.name} as featcache writes it, and is left untouched. "
        f"Give --out {'a new or empty folder' if kind.is_folder else 'the name of a new file'}."
    )


@contextmanager
def _made_if_used(folder: Path) -> Iterator[None]:
    """Make a folder, and remove it again if the command fails before writing anything."""
    missing = [place for place in (folder, *folder.parents) if not place.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        for place in missing:
            with suppress(OSError):
                place.rmdir()


@contextmanager
def exclusive_lock(file: Path, guarded: Path) -> Iterator[bool]:
    """Hold the system's lock on `file`, which ends with the process; yield False where there is none to be had."""
    import filelock

    lock = filelock.FileLock(file, fallback_to_soft=False)
    with ExitStack() as stack:
        with suppress(OSError):  # A read-only folder, or a file system without locks.
            try:
                stack.enter_context(lock.acquire(timeout=0))
            except filelock.Timeout:
                log.info("Waiting for another process that is writing %s.", guarded)
                stack.enter_context(lock.acquire())
        try:
            yield lock.is_locked
        finally:
            with suppress(OSError):  # A waiting filelock notices that its file has gone, and opens a new one.
                file.unlink()


def keep_edited(path: Path) -> None:
    """Move a file that a person has changed out of the way of its replacement."""
    kept = path.replace(path.with_stem(f"{path.stem}.edited-{file_hash(path).hex()[:6]}"))
    log.warning(f"{path} had been changed, and is kept as {kept.name}.")
