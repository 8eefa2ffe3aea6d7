"""Sorting images into class folders, as links or copies. The originals stay where they are."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import featcache
from featcache import NO_CLASS, PARTIAL_PREFIX, InputError, Progress

from ..runs.records import FORMAT, Record, read_record, write_json
from .labelled_images import LabelledImage, LabelledImages

RECORD = ".featcache-labels.json"

_LITTER = (PARTIAL_PREFIX, ".featcache", ".DS_Store", "Thumbs.db", "desktop.ini")
_UNFIT_FOR_A_FOLDER = re.compile(r'[\x00-\x1f/\\:*?"<>|]|%(?=[0-9A-Fa-f]{2})|^\.|[. ]$')


def write_tree(labelled: LabelledImages, out: Path, copy: bool, overwrite: bool, progress: Progress) -> None:
    """Fill `out` with a folder for each class, and one for the rejected images, divided into their groups."""
    if (root := labelled.root) is None:
        raise InputError("These labels are of imported features, so there are no files to sort. Give --root.")
    if out.resolve().is_relative_to(root):
        raise InputError(f"{out} lies inside {root}, where each image would be found twice. Give an --out elsewhere.")
    places = _places(labelled.images)
    wanted = {place: image.content_hash for place, image in places.items()}
    with featcache.claim(out, _TREE, overwrite) as output:
        earlier = output.earlier or {"images": {}}
        reusable = output.can_reuse(lambda record: None if record["images"] == wanted else "other labels")
        if reusable and earlier["copy"] == copy and all((out / place).is_file() for place in places):
            return
        staging = featcache.partial_path(out / "tree")
        try:
            for number, (place, image) in enumerate(places.items(), 1):
                _put(root / image.path, staging / place, copy)
                progress("Sorting images", number, len(places))
            stamps = {place: _stamp(staging / place) for place in places}
            for folder in {place.partition("/")[0] for place in earlier["images"]}:
                shutil.rmtree(out / folder, ignore_errors=True)
            write_json(out / RECORD, {"featcache_format": FORMAT, "copy": copy, "images": wanted, "stamps": stamps})
            for name in {place.partition("/")[0] for place in places}:
                (staging / name).replace(out / name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _places(images: list[LabelledImage]) -> dict[str, LabelledImage]:
    """Each image by its path in the tree. Its name is unique in the whole tree, so that it can move to any folder."""
    namesakes = Counter(PurePosixPath(image.path).name.casefold() for image in images)
    places, taken = {}, set()
    for image in images:
        path = PurePosixPath(image.path)
        parts = [part for part in path.parts if part not in ("/", "..")]
        name = path.name if namesakes[path.name.casefold()] == 1 else "_".join(parts)[-200:]
        while name.casefold() in taken:
            name = f"_{name}"
        taken.add(name.casefold())
        folder = _UNFIT_FOR_A_FOLDER.sub(lambda mark: f"%{ord(mark[0]):02X}", image.label)
        group = f"group-{image.group}/" if image.label == NO_CLASS and image.group else ""
        places[f"{folder}/{group}{name}"] = image
    return places


def _put(original: Path, place: Path, copy: bool) -> None:
    """A hard link, which outlives its original's name, unlike a symbolic one; or a copy where there can be none."""
    place.parent.mkdir(parents=True, exist_ok=True)
    if not copy:
        try:
            return place.hardlink_to(original.resolve())
        except OSError:
            pass
    shutil.copy2(original, place)


def _stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns]


def _files(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(PARTIAL_PREFIX)]
        yield from (Path(parent, name) for name in files if not name.startswith(_LITTER))


def _untouched_tree(folder: Path) -> Record | None:
    """The record of a tree in which nobody has moved, added or edited a file: that would be a person's work."""
    if (record := read_record(folder / RECORD)) is None:
        return None
    for file in _files(folder):
        if not file.exists() or record["stamps"].get(file.relative_to(folder).as_posix()) != _stamp(file):
            raise InputError(
                f"{folder} has been corrected by hand ({file.relative_to(folder)}), and is left untouched. "
                "Train on it with --target-labels, and give --out a new folder."
            )
    return record


_TREE = featcache.OutputKind("a tree of class folders", _untouched_tree, is_folder=True)
