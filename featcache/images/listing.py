"""Turning what a user names as images (a folder, a list, a table, one file) into paths and labels."""

import logging
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..errors import InputError
from .class_folders import IMAGE_SUFFIXES, folder_labels, is_image_name, parent_of, walk
from .class_names import class_key
from .label_files import add_entry, name_numbers, numbered_folders, one_spelling, read_classes, read_entries

log = logging.getLogger(__name__)

HEAD_START = 20_000
"""How many paths are listed before any work begins: for most users, all."""
LOOKAHEAD = 128
"""How many more are listed for each that is handed out."""

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_FEATURE_SUFFIXES = (".npz", ".npy", ".mat", ".pt", ".pth", ".h5")


@dataclass(frozen=True)
class Listing:
    """Images in path order: `paths` relative to `root`, and their `labels` ("" for none)."""

    root: Path
    paths: list[str]
    labels: list[str]

    def __len__(self) -> int:
        return len(self.paths)

    @property
    def files(self) -> list[Path]:
        return [self.root / path for path in self.paths]

    def subset(self, rows: Sequence[int]) -> "Listing":
        return Listing(self.root, [self.paths[row] for row in rows], [self.labels[row] for row in rows])


Images = str | Path | Listing
"""A folder, a list file, a CSV table or one image; or paths and labels already at hand."""


def place_of(images: Images) -> Path:
    """The absolute path that stands for the images."""
    return Path(images.root if isinstance(images, Listing) else images).expanduser().resolve()


def list_images(
    images: Images,
    *,
    root: str | Path | None = None,
    labels: str = "folders",
    classes: str | Path | None = None,
) -> Listing:
    """Find the images of a folder, a list file or a CSV table, with their labels.

    `root` is where a list's paths start (default: the list's folder). `labels="none"` drops all labels.
    `classes` is a file of names for numbered classes.
    """
    return ImageScan(images, root=root, labels=labels, classes=classes).finish()


class ImageScan:
    """A listing in progress, whose paths can be worked on before the last is found."""

    def __init__(self, images: Images, *, root: str | Path | None, labels: str, classes: str | Path | None) -> None:
        if labels not in ("folders", "none"):
            raise InputError(f"labels must be 'folders' or 'none', not '{labels}'.")
        self.images = place_of(images)
        self.listing: Listing | None = None
        self._labelled = labels == "folders"
        self._classes = Path(classes) if classes else None
        self._written: dict[str, str] | None = None  # The labels that a list gives.
        self._found: list[str] = []
        if isinstance(images, Listing):
            self._written = dict(zip(images.paths, images.labels, strict=True))
            self.root, self._paths = self.images, iter(self._written)
        elif self.images.is_dir():
            if root is not None and Path(root).resolve() != self.images:
                log.warning("%s is a folder, so --root, which is for list files, is not used.", images)
            self.root, self._paths = self.images, walk(self.images)
        elif not self.images.exists():
            raise InputError(f"{images} does not exist. Check the path, and that its drive is mounted.")
        elif is_image_name(self.images.name):
            self.root, self._paths = self.images.parent, iter([self.images.name])
        elif self.images.suffix.lower() in _FEATURE_SUFFIXES:
            raise InputError(f"{images} is not a list of images. Read features with `featcache import`.")
        else:
            self._written = {}
            self.root = Path(root or Path(images).expanduser().parent).expanduser().resolve()
            entries = read_entries(self.images)
            if root is None:
                self.root = _root_of_absolute(list(entries), self.root)
            self._paths = _locate(self.images, entries, self.root, self._written)
        self._look_ahead(HEAD_START)

    def __iter__(self) -> Iterator[str]:
        """Every path once: a few as they are found, and the rest in order.

        The listing runs far ahead, so that a fault in it ends the work early.
        """
        early = 0
        while self.listing is None:
            yield self._found[early]
            early += 1
            self._look_ahead(LOOKAHEAD)
        given = set(self._found[:early])
        yield from (path for path in self.listing.paths if path not in given)

    def finish(self) -> Listing:
        while self.listing is None:
            self._look_ahead(HEAD_START)
        return self.listing

    def _look_ahead(self, count: int) -> None:
        more = list(islice(self._paths, count))
        self._found += more
        if len(more) == count:
            return
        if not self._found:
            raise InputError(
                f"{self.images} holds no images ({' '.join(IMAGE_SUFFIXES)}). "
                "Check the path, and that its drive is mounted."
            )
        paths = sorted(self._found)
        self.listing = Listing(self.root, paths, self._labels(paths) if self._labelled else [""] * len(paths))

    def _labels(self, paths: list[str]) -> list[str]:
        if self._written is None:
            labels = folder_labels(self.root, paths)
        else:
            labels = [self._written[path] for path in paths]
            folders = numbered_folders(paths, labels) if self.images != self.root else {}  # A Listing is final.
            if self._classes is None or _names_all(self._classes, folders):
                return one_spelling([folders.get(label, label) for label in labels])
        return one_spelling(name_numbers(labels, self._classes) if self._classes else labels)


def _names_all(classes: Path, folders: dict[str, str]) -> bool:
    """Whether the folders bear these classes' names; they then say more than a list's own numbering."""
    names = set(map(class_key, read_classes(classes)[0].values()))
    return bool(folders) and names.issuperset(map(class_key, folders.values()))


def _root_of_absolute(paths: list[str], folder: Path) -> Path:
    """The list's `folder`; or, for this machine's absolute paths elsewhere, the one above all their folders."""
    if not all(path.startswith("/") for path in paths) or not _existing(paths[0]):
        return folder
    above = {posixpath.normpath(f"{parent}/..") for parent in set(map(parent_of, paths))}
    common = Path(posixpath.commonpath(list(above)))
    return folder if common.is_relative_to(folder) else common


def _locate(file: Path, entries: dict[str, str], root: Path, labels: dict[str, str]) -> Iterator[str]:
    """Yield each listed image's path relative to `root`, and put its label into `labels`."""
    foreign = {
        absolute: _foreign_prefix(file, root, [p for p in entries if bool(_ABSOLUTE.match(p)) == absolute])
        for absolute in (False, True)
    }
    start = root.as_posix().rstrip("/") + "/"
    for written, label in entries.items():
        sought = posixpath.normpath(posixpath.join(start, written[foreign[bool(_ABSOLUTE.match(written))] :]))
        found = _existing(sought)
        if found is None:
            also = "" if sought.startswith(start) else f" or under {root}"
            raise InputError(
                f"{file} lists {written}, which is not at {sought}{also}. "
                "Give the images' folder with --root, or correct the line."
            )
        path = found[len(start) :] if found.startswith(start) else posixpath.relpath(found, start)
        repeated = path in labels
        add_entry(labels, path, label, file)
        if not repeated:
            yield path


def _existing(path: str) -> str | None:
    """The file's name as the disk spells its accents, if it is there."""
    if os.path.isfile(path):  # noqa: PTH113 (a Path would double the time)
        return path
    return next(filter(os.path.isfile, (unicodedata.normalize(form, path) for form in ("NFC", "NFD"))), None)


def _foreign_prefix(file: Path, root: Path, paths: list[str]) -> int:
    """The length of the leading folders that belong to the machine where the list was written.

    They are the same on every line, so that no missing image is replaced by a namesake further up.
    """
    if not paths or _existing(os.path.normpath(root / paths[0])):
        return 0
    shared = os.path.commonprefix(paths)  # noqa: RUF071 (it is cut at slashes below)
    for slash in re.finditer("/+", shared):
        dropped, rest = shared[: slash.end()], paths[0][slash.end() :]
        if _existing(os.path.normpath(root / rest)):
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
