"""Everything that a person did on the page, as a file that only grows: one JSON line an action."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from featcache import InputError, write_bytes

JOURNAL = "review.jsonl"
"""The run's record does not list it, so it outlives `--overwrite`."""

Action = dict[str, Any]

_HEADER = b'{"featcache_review": 1}'


class Journal:
    """`done` are the actions in force, and `undone` those that can be redone, the latest last.

    Each has a `number`: its place in the file. Undoing adds a line too, so nothing is ever erased.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.length = path, 0
        self.done: list[Action] = []
        self.undone: list[Action] = []
        self.audited: set[bytes] = set()
        """The images that have ever had an audit label here."""
        header, *lines = path.read_bytes().splitlines() if path.exists() else [_HEADER]
        if header != _HEADER:
            raise InputError(f"{path} is not a review that this featcache wrote. Upgrade featcache, or move it away.")
        for line in lines:
            with suppress(ValueError):  # A line that a crash cut short was never shown as saved.
                self._take(json.loads(line))

    def add(self, action: Action) -> None:
        """Put an action on the disk, and only then in force. `undo` and `redo` are actions too."""
        if not self.path.exists():
            write_bytes(self.path, _HEADER)
        with self.path.open("ab") as file:
            size = file.tell()
            try:
                file.write(b"\n" + json.dumps(action).encode())  # The break comes first, to end a line cut short.
                file.flush()
                os.fsync(file.fileno())
            except OSError:
                with suppress(OSError):
                    file.close()
                os.truncate(self.path, size)  # Else an undo would later be taken for this action's.
                raise
        self._take(action)

    def _take(self, action: Action) -> None:
        self.length += 1
        if action["do"] == "undo":
            self.undone.append(self.done.pop())
        elif action["do"] == "redo":
            self.done.append(self.undone.pop())
        else:
            self.done.append(action | {"number": self.length})
            self.undone.clear()
        if action["do"] == "audit":
            self.audited.update(map(bytes.fromhex, action["images"]))


@contextmanager
def open_journal(folder: Path) -> Iterator[Journal]:
    """A run's journal, for one process at a time."""
    lock = filelock.FileLock(folder / ".review.lock", timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"{folder} is being reviewed already. Use that command's page, or stop it.") from error
    except OSError as error:
        raise InputError(f"Labels cannot be kept in {folder}: {error.strerror}. Review a copy of the run.") from error
    try:
        yield Journal(folder / JOURNAL)
    finally:
        lock.release()
