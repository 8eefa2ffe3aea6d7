"""Finding the images under a folder, and the level of folders that names their classes."""

import itertools
import logging
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..errors import InputError, some
from .class_names import class_key, class_order

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".avif", ".heic", ".heif", ".jp2", ".ppm", ".pgm"),
)
_CLUTTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_NO_LABEL = {"unlabelled", "unlabeled", "-1"}
_IMAGES = {"images", "image", "imgs", "img", "jpegimages"}
_WRAPPERS = _IMAGES | {"photos", "pictures", "frames", "data", "dcim"}


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_wrapper(name: str) -> bool:
    """Whether a folder's name, such as `images` or `train`, says nothing of what the images show."""
    return class_key(name) in _WRAPPERS | _SPLITS | _NO_LABEL


def walk(root: Path) -> Iterator[str]:
    """Yield each image's path relative to the resolved folder `root`, as it is found.

    Every folder is entered once: by its own name if it lies under `root`, else by the first link to it.
    """
    entered = {_identity(parent) for parent in root.parents}  # A link upwards would reach other data sets.
    folders, links = deque([""]), deque[str]()
    while folders or links:
        folder = (folders or links).popleft()
        identity = _identity(root / folder)
        if identity in entered:
            continue
        entered.add(identity)
        below = []
        with os.scandir(root / folder) as entries:
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _CLUTTER:
                    continue
                path = folder + entry.name
                if entry.is_symlink() and not Path(entry).exists():
                    if is_image_name(path):
                        yield path  # To be reported as unreadable.
                    else:
                        log.warning("Skipping %s: the link leads nowhere.", root / path)
                elif entry.is_dir():
                    below.append((path + "/", entry.is_symlink()))
                elif is_image_name(path) and entry.is_file():
                    yield path
        for path, linked in sorted(below):
            (links if linked else folders).append(path)


def _identity(folder: Path) -> str:
    # Not the inode number: some network file systems report the same one for every folder.
    return os.path.realpath(folder)


def folder_labels(root: Path, paths: list[str]) -> list[str]:
    """The class of each image by its folder, or "" for one that lies in no class folder."""
    level, folders = _class_level([folder.split("/") for folder in set(map(parent_of, paths)) if folder])
    _refuse_merging(root, {"/".join(parts[: level + 1]) for parts in folders})
    _notice_domains(root, folders, level)
    names = {"/".join(parts): parts[level] for parts in folders}
    classes = set(names.values())
    if len(classes) == 1 and is_wrapper(*classes):
        classes, names = set(), {}
    labels = [names.get(parent_of(path), "") for path in paths]
    if classes and "" in labels:
        loose = [path for path, label in zip(paths, labels, strict=True) if not label]
        log.info("%s: outside the class folders, so unlabelled: %s.", root, some(loose, 3))
    return labels


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def _class_level(folders: list[list[str]]) -> tuple[int, list[list[str]]]:
    """How many levels lie above the classes, and those of the folders that lie in a class.

    Above them lie lone folders, splits such as `train` and `test`, and an `images` that is divided further.
    """
    for level in itertools.count():
        folders = [parts for parts in folders if len(parts) > level and class_key(parts[level]) not in _NO_LABEL]
        below: dict[str, set[str]] = {}
        for parts in folders:
            below.setdefault(parts[level], set()).update(parts[level + 1 : level + 2])
        if not below:
            break
        divided = {name for name, inner in below.items() if class_key(name) in _IMAGES and len(inner) > 1}
        if divided:
            folders = [parts for parts in folders if parts[level] in divided]
        elif not set(map(class_key, below)) <= _SPLITS and (len(below) > 1 or not any(below.values())):
            break
    return level, folders


def _refuse_merging(root: Path, class_folders: set[str]) -> None:
    first: dict[tuple[str, str], str] = {}
    for folder in sorted(class_folders):
        parent, _, name = folder.rpartition("/")
        other = first.setdefault((parent, class_key(name)), folder)
        if other != folder:
            raise InputError(
                f"{root}: the folders '{other}' and '{folder}' would be one class, since case, spaces, "
                "underscores and hyphens do not count. Merge them, or rename one."
            )


def _notice_domains(root: Path, folders: Iterable[list[str]], level: int) -> None:
    """A folder of domains looks like classes that are each sorted the same way; say which was assumed."""
    holders = defaultdict(set)
    for parts in folders:
        if len(parts) > level + 1:
            holders[parts[-1]].add(parts[level])
    shared = {name: tops for name, tops in holders.items() if len(tops) > 1}
    if len(shared) > 1:
        tops = set().union(*shared.values())
        log.warning(
            "%s: taking %s as the classes, though they hold folders of the same names (%s). "
            "If those are the classes, name one of the outer folders instead.",
            *(root, some(class_order(tops)), some(class_order(shared), 3)),
        )
