"""Which level of folders names the classes."""

import itertools
import logging
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..errors import InputError, some
from .class_names import NO_CLASS, UNLABELLED, class_key, class_number, class_order

log = logging.getLogger(__name__)

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_IMAGES = {"images", "image", "imgs", "img", "jpegimages"}
_WRAPPERS = _IMAGES | {"photos", "pictures", "frames", "data", "dcim"}


def is_wrapper(name: str) -> bool:
    """Whether a folder's name, such as `images` or `train`, says nothing of what the images show."""
    return class_key(name) in _WRAPPERS | _SPLITS | UNLABELLED


def folder_labels(root: Path, paths: list[str]) -> list[str]:
    """The class of each image by its folder, or "" for one that lies in no class folder."""
    level, folders = _class_level([folder.split("/") for folder in set(map(parent_of, paths)) if folder])
    folders = _without_unsorted_splits(folders, level)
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
        folders = [parts for parts in folders if len(parts) > level and class_key(parts[level]) not in UNLABELLED]
        below: dict[str, set[str]] = {}
        for parts in folders:
            below.setdefault(parts[level], set()).update(parts[level + 1 : level + 2])
        if not below or NO_CLASS in below:
            break
        divided = {name for name, inner in below.items() if class_key(name) in _IMAGES and len(inner) > 1}
        if divided:
            folders = [parts for parts in folders if parts[level] in divided]
        elif not set(map(class_key, below)) <= _SPLITS and (len(below) > 1 or not any(below.values())):
            break
    return level, folders


def _without_unsorted_splits(folders: list[list[str]], level: int) -> list[list[str]]:
    """Leave out a `val/images` or `test/test` that stands where other splits have their class folders."""
    children = defaultdict(set)
    for parts in folders:
        children[tuple(parts[:level])].add(parts[level])

    def is_unsorted(parts: list[str]) -> bool:
        says_nothing = class_key(parts[level]) in _WRAPPERS or parts[level] == parts[level - 1]
        return says_nothing and len(children[tuple(parts[:level])]) == 1

    return [parts for parts in folders if not is_unsorted(parts)] if len(children) > 1 else folders


def numbered_folders(paths: list[str], labels: list[str]) -> dict[str, str]:
    """The folder name for each label, if all labels are numbers and the two correspond one to one."""
    numbers = {label: class_number(label) for label in set(labels) - {"", NO_CLASS}}
    if None in numbers.values():
        return {}
    places = set(zip(labels, map(parent_of, paths), strict=True))
    pairs = {(label, folder.rpartition("/")[2]) for label, folder in places if label in numbers}
    keys = {(numbers[label], class_key(folder)) for label, folder in pairs}
    names = {key for _, key in keys}
    one_to_one = len(keys) == len({number for number, _ in keys}) == len(names)
    # Among other classes, `train` is a vehicle.
    if not one_to_one or names & {"", ".", "..", *UNLABELLED} or all(map(is_wrapper, names)):
        return {}
    return dict(sorted(pairs))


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
