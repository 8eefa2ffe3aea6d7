"""Matching classes between domains, and a user's list of labels to the target's images. Always by name."""

import logging
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import featcache
from featcache import Cache, InputError, class_key, class_number, some

log = logging.getLogger(__name__)


def check_numbering(first: Cache, second: Cache) -> None:
    """Refuse numbered classes that start at 0 in one domain and at 1 in the other."""
    numbers = [{class_number(name) for name in set(cache.labels) if name} for cache in (first, second)]
    ours, theirs = ({number for number in held if number is not None} for held in numbers)
    if [ours, theirs] != numbers or not ours or not theirs or {min(ours), min(theirs)} != {0, 1}:
        return
    message = (
        f"Classes are numbered {min(ours)} to {max(ours)} in {first.path}, but {min(theirs)} to {max(theirs)} "
        f"in {second.path}"
    )
    remedy = "name the classes of each with --classes when you extract or import it."
    if not (ours <= theirs or theirs <= ours):
        raise InputError(f"{message}, so the same number may not be the same class. Number them alike, or {remedy}")
    log.warning(f"{message}. The same number is taken to be the same class; if it is not, {remedy}")


def labels_by_row(file: str | Path, target: Cache, classes: Sequence[str]) -> list[str]:
    """The label that a user's CSV gives each of the target's rows, or "". Copies of an image share its label."""
    filled = {path: label for path, label in featcache.read_labels(file, classes).items() if label}
    if not filled:
        raise InputError(f"{file} holds no labels. Fill in its label column, and save it as CSV.")
    by_name = defaultdict(list)
    for row, path in enumerate(target.paths):
        by_name[_parts(path)[-1]].append(row)
    hashes = target.hashes.tolist()
    by_content: dict[bytes, tuple[str, str]] = {}
    for path, label in filled.items():
        row = _find_row(file, path, by_name[_parts(path)[-1]], target)
        other_path, other = by_content.setdefault(hashes[row], (path, label))
        if class_key(other) != class_key(label):
            raise InputError(
                f"{file} labels {other_path} as '{other}' and {path} as '{label}', but they are the same image. "
                "Keep one of the two."
            )
    return [by_content.get(content, ("", ""))[1] for content in hashes]


def _parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(unicodedata.normalize("NFC", path.replace("\\", "/"))).parts or ("",)


def _find_row(file: str | Path, path: str, candidates: list[int], target: Cache) -> int:
    """The row that `path` names: as the cache writes it, or with more or fewer folders in front."""
    wanted, by_length = _parts(path), defaultdict(list)
    for row in candidates:
        held = _parts(target.paths[row])
        shared = min(len(held), len(wanted))
        if held[-shared:] == wanted[-shared:]:
            by_length[held == wanted, shared].append(row)
    if not by_length:
        raise InputError(
            f"{file} names {path}, which is not in the target. Write paths as predictions.csv does, "
            f"such as {target.paths[0]}."
        )
    rows = by_length[max(by_length)]
    if len(rows) > 1:
        raise InputError(
            f"{file} names {path}, which could be {some(target.paths[row] for row in rows)}. Write it in full."
        )
    return rows[0]
