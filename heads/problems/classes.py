"""Matching classes between domains, by name, and a person's labels to the target's images, by content or path."""

import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Protocol

import numpy as np

import featcache
from featcache import NO_CLASS, Cache, Entry, InputError, Recipe, class_key, class_number, counted, some

log = logging.getLogger(__name__)

NEW = " (new)"
"""Follows a label that is meant as a new class, though it looks like a slip."""

_MEANT_AS_NO_CLASS = {"unknown", "(unknown)", "rejected", "(rejected)", "reject", "none", "skip", "unsure"}
_SHORT_WORD = 4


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


class Images(Protocol):
    """What labels are matched to: a cache, or a run's list of its target."""

    @property
    def paths(self) -> list[str]: ...
    @property
    def hashes(self) -> np.ndarray: ...
    @property
    def recipe(self) -> Recipe | None: ...


@dataclass(frozen=True)
class TargetLabels:
    """A person's labels: one for each of the target's rows ("" for none), and those of images that it lacks."""

    by_row: list[str]
    absent: list[Entry]


def check_class_count(classes: Sequence[str], source: Cache) -> None:
    if len(classes) > featcache.MAX_CLASSES:
        raise InputError(
            f"{source.root or source.path} has {len(classes):,} classes ({some(classes[:3])}, ...), and the limit is "
            f"{featcache.MAX_CLASSES:,}. If those are ids, name the labels with --label-column or --label-key."
        )


def labels_by_row(file: str | Path, target: Images, classes: Sequence[str]) -> list[str]:
    """The label that a file of labels gives each of the target's rows: a class, `NO_CLASS`, or "" for none."""
    labels = match_labels(file, target, classes)
    if labels.absent and not any(labels.by_row):
        raise no_image_matches(file)
    if labels.absent:
        paths = some((entry.path for entry in labels.absent), 3)
        images = counted(len(labels.absent), "image that is", "images that are")
        log.warning(f"{file} labels {images} not in the target: {paths}.")
    return labels.by_row


def no_image_matches(file: str | Path) -> InputError:
    return InputError(
        f"{file} labels only images whose content is not in the target. Give that target's labels. If these are its "
        f"images, saved again, remove the {featcache.HASH_COLUMN} column to match them by path."
    )


def match_labels(file: str | Path, target: Images, classes: Sequence[str]) -> TargetLabels:
    """Match a file of labels to the target. Copies of an image share its label, spelt as in `classes`.

    A row with a content hash labels that content wherever it lies, and never another image at its path.
    """
    file = featcache.labels_file(file)
    entries = [entry for entry in featcache.label_entries(file, classes) if entry.label]
    if not entries:
        remedy = "Sort images into class folders" if file.is_dir() else "Fill in its label column, and save it"
        raise InputError(f"{file} holds no labels. {remedy}.")
    names = _class_names(file, Counter(entry.label for entry in entries), classes)
    hashes = target.hashes.tolist()
    # The hashes of imported rows are those of their features, which no image file has.
    by_path = file.is_dir() and target.recipe is None
    finder = _RowFinder(file, target) if by_path or not all(entry.content_hash for entry in entries) else None
    labelled: dict[bytes, Entry] = {}
    for path, label, content, location in entries:
        if finder and (by_path or not content):
            content = hashes[finder.row(path, sorted_away=by_path)]
        assert content
        other = labelled.setdefault(content, Entry(path, names[label], content, location))
        if other.label != names[label]:
            raise InputError(
                f"{file} labels {other.path} as '{other.label}' and {path} as '{label}', but they are the same image. "
                "Keep one of the two."
            )
    present = set(hashes)
    return TargetLabels(
        [labelled[content].label if content in labelled else "" for content in hashes],
        [entry for content, entry in labelled.items() if content not in present],
    )


def as_written(name: str, source_classes: Sequence[str], all_classes: Sequence[str] = ()) -> str:
    """How featcache writes a label that has been accepted, so that reading it back never takes it for a slip."""
    if name == NO_CLASS or name in source_classes:
        return name
    return name + NEW if _slip(name, [*source_classes, *all_classes]) else name


def _class_names(file: str | Path, counts: Counter[str], classes: Sequence[str]) -> dict[str, str]:
    """The class that each label stands for. A new name is refused if it looks like a slip, unless it is marked."""
    spelling = {class_key(name): name for name in (NO_CLASS, *classes)}
    plain = {label: re.sub(r"(?i)(?<=\S)\s*\(new\)$", "", label) for label in counts}
    for label in sorted(counts, key=lambda label: (plain[label] == label, -counts[label], label)):
        key = class_key(plain[label])
        if key not in spelling and plain[label] == label and (slip := _slip(label, list(spelling.values()))):
            raise InputError(
                f"{file} has the label '{label}', which is not a class. {slip} "
                f"To add a class of that name, write it as '{label}{NEW}'."
            )
        spelling.setdefault(key, plain[label])
    return {label: spelling[class_key(plain[label])] for label in counts}


def _slip(name: str, classes: Sequence[str]) -> str | None:
    """What a new name was more likely meant as, in a sentence."""
    if class_key(name) in _MEANT_AS_NO_CLASS:
        return f"Write {NO_CLASS} for an image of none of the classes, or ? to skip it."
    near = [other for other in classes if is_typo(name, other)]
    return f"Did you mean '{near[0]}'?" if near else None


def is_typo(typed: str, name: str) -> bool:
    """Whether one letter was added, dropped, swapped with the next or, in a long word, replaced.

    Numbers and short words tell real classes apart: `limit 30` and `limit 80`, `type A` and `type B`, `pen` and `pan`.
    """
    ours, theirs = class_key(typed), class_key(name)
    start = len(os.path.commonprefix([ours, theirs]))  # noqa: RUF071 (these are not paths)
    end = len(os.path.commonprefix([ours[start:][::-1], theirs[start:][::-1]]))  # noqa: RUF071
    added, dropped = ours[start : len(ours) - end], theirs[start : len(theirs) - end]
    if not (added + dropped).isalpha() or not (added + dropped).isascii():
        return False
    typed_words, words = (set(re.findall(r"[^\W\d_]+", text.casefold())) for text in (typed, name))
    length = min(map(len, words - typed_words), default=0)
    if len(added) == len(dropped) == 1:
        return length > _SHORT_WORD and start > 0
    one_edit = len(added + dropped) == 1 or (len(added) == 2 and added == dropped[::-1])
    return one_edit and length >= _SHORT_WORD - 1


def _parts(path: str) -> tuple[str, ...]:
    parts = PurePosixPath(unicodedata.normalize("NFC", path.replace("\\", "/"))).parts
    return tuple(map(str.strip, parts)) or ("",)


class _RowFinder:
    """Finds the row that a path names: as the cache writes it, with more or fewer folders, or without its suffix."""

    def __init__(self, file: str | Path, target: Images) -> None:
        self.file, self.paths = file, target.paths
        self.parts = list(map(_parts, self.paths))
        self.by_name: dict[str, list[int]] = defaultdict(list)
        self.by_stem: dict[str, list[int]] = defaultdict(list)
        self.by_path: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self.by_spelt_path: dict[str, list[int]] = defaultdict(list)
        for row, parts in enumerate(self.parts):
            self.by_spelt_path["_".join(parts)].append(row)
            self.by_path[parts].append(row)
            self.by_name[parts[-1]].append(row)
            self.by_stem[parts[-1].rpartition(".")[0]].append(row)

    def row(self, path: str, sorted_away: bool) -> int:
        """An image that was `sorted_away` into a class folder has only its name left, which may spell its path."""
        wanted = _parts(path)[-1:] if sorted_away else _parts(path)
        if sorted_away and len(spelt := self.by_spelt_path.get(wanted[0], [])) == 1:
            return spelt[0]
        by_fit = defaultdict(list)
        for row in self.by_path.get(wanted) or self.by_name.get(wanted[-1]) or self.by_stem.get(wanted[-1], []):
            held = (*self.parts[row][:-1], wanted[-1])
            shared = min(len(held), len(wanted))
            if held[-shared:] == wanted[-shared:]:
                by_fit[held == wanted, shared].append(row)
        if not by_fit:
            raise InputError(
                f"{self.file} names {path}, which is not in the target. Write paths as predictions.csv does, "
                f"such as {self.paths[0]}."
            )
        rows = by_fit[max(by_fit)]
        if len(rows) > 1:
            raise InputError(
                f"{self.file} names {path}, which could be {some(self.paths[row] for row in rows)}. Write it in full."
            )
        return rows[0]
