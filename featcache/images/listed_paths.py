"""Finding the files that a list names, though it was written elsewhere or gives ids without a suffix."""

import logging
import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from ..errors import InputError, some
from .class_folders import parent_of
from .class_names import class_key
from .image_files import is_image_name
from .label_files import add_label

log = logging.getLogger(__name__)

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")


class FileFinder:
    """Finds files as the disk spells them. A folder is listed once, and only if an id is sought in it."""

    def __init__(self) -> None:
        self._by_stem: dict[str, dict[str, list[str]]] = {}

    def find(self, path: str) -> str | None:
        """The file at `path`, with its accents in any form, or the one image that adds a suffix to it."""
        if os.path.isfile(path):  # noqa: PTH113 (a Path would double the time)
            return path
        folder, _, stem = path.rpartition("/")
        found = [] if is_image_name(stem) else self._stems(folder).get(unicodedata.normalize("NFC", stem), [])
        if len(found) > 1:
            raise InputError(f"{path} could be {some(sorted(found))}. Write its suffix, or remove one of the files.")
        if found:
            return f"{folder}/{found[0]}"
        return next(filter(os.path.isfile, (unicodedata.normalize(form, path) for form in ("NFC", "NFD"))), None)

    def _stems(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._by_stem:
            self._by_stem[folder] = defaultdict(list)
            for file in Path(folder).iterdir() if Path(folder).is_dir() else []:
                if is_image_name(file.name):
                    self._by_stem[folder][unicodedata.normalize("NFC", file.stem)].append(file.name)
        return self._by_stem[folder]


def root_of_absolute(paths: list[str], folder: Path) -> Path:
    """The list's `folder`; or, for this machine's absolute paths elsewhere, the one above all their folders."""
    if not all(path.startswith("/") for path in paths) or not FileFinder().find(paths[0]):
        return folder
    above = {posixpath.normpath(f"{parent}/..") for parent in set(map(parent_of, paths))}
    common = Path(posixpath.commonpath(list(above)))
    return folder if common.is_relative_to(folder) else common


def locate(file: Path, entries: dict[str, str], root: Path, labels: dict[str, str]) -> Iterator[str]:
    """Yield each listed image's path relative to `root`, and put its label into `labels`."""
    finder = FileFinder()
    foreign = {
        absolute: _foreign_prefix(file, root, [p for p in entries if bool(_ABSOLUTE.match(p)) == absolute], finder)
        for absolute in (False, True)
    }
    start = root.as_posix().rstrip("/") + "/"
    for written, label in entries.items():
        sought = posixpath.normpath(posixpath.join(start, written[foreign[bool(_ABSOLUTE.match(written))] :]))
        found = finder.find(sought)
        if found is None:
            also = "" if sought.startswith(start) else f" or under {root}"
            raise InputError(
                f"{file} lists {written}, which is not at {sought}{also}. "
                "Give the images' folder with --root, or correct the line."
            )
        path = found[len(start) :] if found.startswith(start) else posixpath.relpath(found, start)
        repeated = path in labels
        add_label(labels, path, label, file)
        if not repeated:
            yield path


def _foreign_prefix(file: Path, root: Path, paths: list[str], finder: FileFinder) -> int:
    """The length of the leading folders that belong to the machine where the list was written.

    They are the same on every line, so that no missing image is replaced by a namesake further up.
    """
    if not paths or finder.find(os.path.normpath(root / paths[0])):
        return 0
    shared = os.path.commonprefix(paths)  # noqa: RUF071 (it is cut at slashes below)
    for slash in re.finditer("/+", shared):
        dropped, rest = shared[: slash.end()], paths[0][slash.end() :]
        if finder.find(os.path.normpath(root / rest)):
            # Domains often share file names, so dslr's list would seem to fit webcam's folder.
            for named, local in zip(reversed(Path(dropped).parts), (root, *root.parents), strict=False):
                if class_key(named) == class_key(local.name):
                    continue
                if named not in ("/", "..") and (local.parent / named / root.relative_to(local) / rest).exists():
                    raise InputError(
                        f"{file} lists images of {local.parent / named}, but they were sought in {root}. "
                        "Give their own folder with --root."
                    )
                break
            log.info("%s: reading %s as %s/.", file, dropped, root)
            return slash.end()
    return 0
