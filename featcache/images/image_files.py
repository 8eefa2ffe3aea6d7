"""Which files are images, and finding them under a folder."""

import logging
import os
from collections import Counter, deque
from collections.abc import Iterator
from pathlib import Path

from ..errors import some
from .class_folders import parent_of

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".hif", ".jp2", ".j2k", ".ppm", ".pgm", ".pbm", ".pnm", ".dcm", ".dicom"),
)
METADATA_FILES = ("metadata.csv", "metadata.jsonl", "_classes.csv")
"""Tables that label the images of their folder: Hugging Face's and Roboflow's."""

_CLUTTER = {
    *("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"),
    *("Thumbs.db", "desktop.ini", "DICOMDIR", ".git", ".ipynb_checkpoints", ".cache", ".thumbnails"),
}
_DICOM_MARK = slice(128, 132)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_image(file: str | os.PathLike[str]) -> bool:
    """Whether a file is an image by its suffix or, if it has none, by its first bytes."""
    name = os.fspath(file)
    return is_image_name(name) or (not _suffix(name) and _begins_as_image(Path(name)))


def _suffix(name: str) -> str:
    """A number is no suffix: DICOM files are often named by ids such as 1.2.840.10008."""
    suffix = os.path.splitext(name)[1].lower()  # noqa: PTH122 (a Path would double the time)
    return "" if suffix[1:].isdigit() else suffix


def _begins_as_image(file: Path) -> bool:
    from PIL import Image

    from .decoding import FORMATS

    try:
        with file.open("rb") as stream:
            start = stream.read(_DICOM_MARK.stop)
    except OSError:
        return False
    Image.init()
    tests = [accepts for name, (_, accepts) in Image.OPEN.items() if name in FORMATS and accepts]
    return start[_DICOM_MARK] == b"DICM" or any(accepts(start) for accepts in tests)


class Walk:
    """Each image's path relative to the resolved folder `root`, as it is found. What was skipped is said at the end.

    Every folder is entered once: by its own name if it lies under `root`, else by the first link to it.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.metadata_files: list[str] = []
        self._skipped: Counter[str] = Counter()
        self._hidden_folders: list[str] = []
        self._folders_with_skipped: set[str] = set()

    def __iter__(self) -> Iterator[str]:
        entered = set(map(_identity, self.root.parents))  # A link upwards would reach other data sets.
        folders, links = deque([""]), deque[str]()
        while folders or links:
            folder = (folders or links).popleft()
            identity = _identity(self.root / folder)
            if identity in entered:
                continue
            entered.add(identity)
            below: list[tuple[str, bool]] = []
            yield from self._images_in(folder, below)
            for path, linked in sorted(below):
                (links if linked else folders).append(path)
        self._report()

    def _images_in(self, folder: str, below: list[tuple[str, bool]]) -> Iterator[str]:
        """Yield a folder's own images, and add its folders to `below`, each with whether it is a link."""
        has_images = False
        with os.scandir(self.root / folder) as entries:
            for entry in entries:
                path = folder + entry.name
                if entry.name in _CLUTTER:
                    continue
                if entry.name.startswith(".") and not entry.name[1].isdigit():  # `.22 LR` is a calibre.
                    if entry.is_dir():
                        self._hidden_folders.append(path)
                elif entry.is_symlink() and not Path(entry).exists():
                    if is_image_name(path):
                        yield path  # To be reported as unreadable.
                    else:
                        log.warning("Skipping %s: the link leads nowhere.", self.root / path)
                elif entry.is_dir():
                    below.append((path + "/", entry.is_symlink()))
                elif entry.is_file() and is_image(entry.path):
                    has_images = True
                    yield path
                elif entry.name in METADATA_FILES:
                    self.metadata_files.append(path)
                else:
                    self._skipped[_suffix(entry.name) or "without a suffix"] += 1
                    self._folders_with_skipped.add(parent_of(path))
        if has_images or below or not folder:
            self._folders_with_skipped.discard(folder.rstrip("/"))

    def _report(self) -> None:
        if self._skipped:
            counts = some((f"{count:,} {suffix}" for suffix, count in self._skipped.most_common()), 10)
            emptied = some(sorted(self._folders_with_skipped), 10)
            log.warning(
                f"{self.root}: skipping files that are not images of a known kind: {counts}."
                + (emptied and f" That leaves no image in {emptied}.")
            )
        if self._hidden_folders:
            log.info(f"{self.root}: skipping hidden folders: {some(sorted(self._hidden_folders))}.")


def _identity(folder: Path) -> str:
    # Not the inode number: some network file systems report the same one for every folder.
    return os.path.realpath(folder)
