"""Turning what a user names as images (a folder, a list, a table, one file) into paths and labels."""

import logging
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ..csv_files import refuse_other_kinds
from ..errors import InputError, some
from .class_files import name_numbers, read_classes
from .class_folders import folder_labels, numbered_folders
from .class_names import class_key, new_names, one_spelling, refuse_ids
from .image_files import IMAGE_SUFFIXES, Walk, is_image
from .label_files import labels_by_path, read_entries
from .label_tables import Columns, NoPathColumn
from .listed_paths import FileFinder, locate, root_of_absolute

log = logging.getLogger(__name__)

HEAD_START = 20_000
"""How many paths are listed before any work begins: for most users, all."""
LOOKAHEAD = 128
"""How many more are listed for each that is handed out."""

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

    def renamed(self, renames: Mapping[str, str]) -> "Listing":
        return Listing(self.root, self.paths, new_names(self.labels, renames)) if renames else self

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
    path_column: str | None = None,
    label_column: str | None = None,
) -> Listing:
    """Find the images of a folder, a list file or a CSV table, with their labels.

    `root` is where a list's paths start (default: the list's folder). `labels="none"` drops all labels.
    `classes` is a file of names for numbered classes. `path_column` and `label_column` name a table's columns
    where their headers do not tell; the second may be "none".
    """
    scan = ImageScan(
        images, root=root, labels=labels, classes=classes, path_column=path_column, label_column=label_column
    )
    return scan.finish()


class ImageScan:
    """A listing in progress, whose paths can be worked on before the last is found."""

    def __init__(
        self,
        images: Images,
        *,
        root: str | Path | None,
        labels: str,
        classes: str | Path | None,
        path_column: str | None = None,
        label_column: str | None = None,
    ) -> None:
        if labels not in ("folders", "none"):
            raise InputError(f"labels must be 'folders' or 'none', not '{labels}'.")
        self.images = place_of(images)
        self.listing: Listing | None = None
        self._labelled = labels == "folders"
        self._classes = Path(classes) if classes else None
        self._columns = Columns(path_column, label_column if self._labelled else "none")
        self._walk = Walk(self.images)
        self._is_final = isinstance(images, Listing)
        self._written: dict[str, str] | None = None  # The labels that a list gives.
        self._found: list[str] = []
        if isinstance(images, Listing):
            self._written = dict(zip(images.paths, images.labels, strict=True))
            self.root, self._paths = self.images, iter(self._written)
        elif self.images.is_dir():
            if root is not None and Path(root).resolve() != self.images:
                log.warning("%s is a folder, so --root, which is for list files, is not used.", images)
            self.root, self._paths = self.images, iter(self._walk)
        elif not self.images.exists():
            raise InputError(f"{images} does not exist. Check the path, and that its drive is mounted.")
        elif is_image(self.images):
            self.root, self._paths = self.images.parent, iter([self.images.name])
        elif self.images.suffix.lower() in _FEATURE_SUFFIXES:
            raise InputError(f"{images} is not a list of images. Read features with `featcache import`.")
        else:
            refuse_other_kinds(self.images)
            self._written = {}
            self.root = Path(root or Path(images).expanduser().parent).expanduser().resolve()
            entries = labels_by_path(self.images, read_entries(self.images, self._columns))
            refuse_ids(list(entries.values()), self.images, "--label-column")
            if root is None:
                self.root = root_of_absolute(list(entries), self.root)
            self._paths = locate(self.images, entries, self.root, self._written)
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
        written = self._metadata_labels(paths) if self._written is None else self._written
        if written:
            labels = [written.get(path, "") for path in paths]
            folders = {} if self._is_final else numbered_folders(paths, labels)
            if self._classes is None or _names_all(self._classes, folders):
                return one_spelling([folders.get(label, label) for label in labels], self.images)
        else:
            labels = folder_labels(self.root, paths)
        labels = name_numbers(labels, self._classes) if self._classes else labels
        # Sibling folders have been checked, so a second spelling lies in another split.
        return one_spelling(labels, self.images, merge=not written)

    def _metadata_labels(self, paths: list[str]) -> dict[str, str]:
        """The labels that tables inside the folder give. They outrank the names of its folders."""
        labels: dict[str, str] = {}
        finder, start = FileFinder(), f"{self.root.as_posix()}/"
        for table in sorted(self._walk.metadata_files) if self._columns.label != "none" else []:
            try:
                entries = read_entries(self.root / table, self._columns)
            except NoPathColumn:
                log.warning(f"{self.root / table} has no 'file_name' column, so it gives no labels.")
                continue
            for path, label in labels_by_path(self.root / table, entries).items():
                sought = posixpath.normpath(posixpath.join(start, posixpath.dirname(table), path))
                if label:
                    labels[(finder.find(sought) or sought).removeprefix(start)] = label
        if not labels:
            return {}
        tables = some(sorted(self._walk.metadata_files))
        if absent := sorted(labels.keys() - set(paths)):
            log.warning(f"{self.root}: {tables} lists images that are not there: {some(absent, 3)}.")
        if len(absent) == len(labels):
            return {}
        log.info(f"{self.root}: taking the labels from {tables}. To take the folders' names, add --label-column none.")
        return labels


def _names_all(classes: Path, folders: dict[str, str]) -> bool:
    """Whether the folders bear these classes' names; they then say more than a list's own numbering."""
    names = set(map(class_key, read_classes(classes).names.values()))
    return bool(folders) and names.issuperset(map(class_key, folders.values()))
