"""Reading list files, CSV tables of paths and labels, and files of class names."""

import csv
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ..csv_files import unescape
from ..errors import InputError
from .class_folders import IMAGE_SUFFIXES, is_image_name, is_wrapper, parent_of
from .class_names import class_key, class_number

log = logging.getLogger(__name__)

PATH_COLUMNS = ("path", "paths", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img")
LABEL_COLUMNS = ("label", "labels", "class", "classname", "category", "classid", "target", "y")
DELIMITERS = ",;\t|"
_TITLE_LINES = 20
_PATH_THEN_LABEL = re.compile(
    rf"""["']?(.*(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?(?:[\s,;]+(.*))?""", re.IGNORECASE
)
_PATH_THEN_NUMBER = re.compile(r"(.*?)(?:\s+(-?\d+))?")

Entry = tuple[int, str, str]
"""A line number, a path and a label."""


@contextmanager
def text_file(file: Path) -> Iterator[TextIO]:
    """Open a UTF-8 text file, turning the faults met in reading it into messages."""
    try:
        with file.open(encoding="utf-8-sig") as text:
            yield text
    except UnicodeDecodeError as error:
        raise InputError(
            f"{file} is not UTF-8 text ({error.reason}). Save it as UTF-8; in a spreadsheet, as 'CSV UTF-8'."
        ) from error
    except csv.Error as error:
        raise InputError(f"{file} is not a valid table: {error}. Look for an unclosed quote.") from error
    except (FileNotFoundError, IsADirectoryError) as error:
        raise InputError(f"{file}: {error.strerror}. Give the path of a text file.") from error


def read_entries(file: Path) -> dict[str, str]:
    """Each path of a list or table, with forward slashes, and its label as written ("" for none)."""
    entries: dict[str, str] = {}
    labels: dict[str, str] = {}  # One string for all the rows of a class.
    with text_file(file) as text:
        for line, path, written in _parse(file, text.readlines()):
            if written not in labels:
                labels[written] = "" if class_number(written) == -1 else written
            if "\0" in path or "\0" in written:
                raise InputError(f"{file} is not UTF-8 text: line {line} holds a NUL. Save it as UTF-8.")
            add_entry(entries, path.replace("\\", "/"), labels[written], file)
    if not entries:
        raise InputError(f"{file} lists no images. Give a line for each: its path, then any label.")
    return entries


def add_entry(entries: dict[str, str], path: str, label: str, file: Path) -> None:
    """Count a repeated path once; two labels for it are a contradiction."""
    earlier = entries.get(path)
    if earlier and label and class_key(earlier) != class_key(label):
        raise InputError(f"{file} gives {path} two labels, '{earlier}' and '{label}'. Remove one line.")
    entries[path] = earlier or label


def _parse(file: Path, lines: list[str]) -> Iterator[Entry]:
    for start, line in enumerate(lines[:_TITLE_LINES]):
        for delimiter in sorted(DELIMITERS + " ", key=lambda mark: (mark == " ", -line.count(mark))):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [class_key(cell.lstrip("#")) for cell in cells]
            if any(map(is_image_name, cells)):
                return _headless(file, lines, start, delimiter)
            if delimiter == " ":
                if len(header) == 2 and header[0] in PATH_COLUMNS and header[1] in LABEL_COLUMNS:
                    return _list(lines, start + 1)
            elif not set(header).isdisjoint(PATH_COLUMNS):
                return _table(file, lines, start + 1, delimiter, *_columns(file, cells, header))
    if file.suffix.lower() in (".csv", ".tsv") and any(map(str.strip, lines)):
        raise InputError(f"{file} has no 'path' column. Name the columns 'path' and, if any, 'label'.")
    return _list(lines, 0)


def _columns(file: Path, cells: list[str], header: list[str]) -> tuple[int, int | None]:
    path = next(header.index(name) for name in PATH_COLUMNS if name in header)
    label = next((header.index(name) for name in LABEL_COLUMNS if name in header), None)
    for column in (path, label):
        if column is not None and header.count(header[column]) > 1:
            raise InputError(f"{file} has two columns called '{cells[column]}'. Rename or remove one.")
    if label is None and len(list(filter(None, header))) > 1:
        log.warning("%s has no 'label' column among %s, so its images are unlabelled.", file, cells)
    return path, label


def _headless(file: Path, lines: list[str], start: int, delimiter: str) -> Iterator[Entry]:
    """Without a header, the label follows the path."""
    if delimiter == " " or (delimiter not in lines[start] and file.suffix.lower() != ".csv"):
        return _list(lines, 0 if file.suffix.lower() != ".csv" else start)
    cells = next(csv.reader([lines[start]], delimiter=delimiter, skipinitialspace=True))
    if not is_image_name(cells[0]) and file.suffix.lower() not in (".csv", ".tsv"):
        return _list(lines, 0)  # The comma is part of a file's name.
    if start and any(line.count(delimiter) and line.strip(delimiter + " \n") for line in lines[:start]):
        raise InputError(f"{file} has no 'path' column. Name the columns 'path' and, if any, 'label'.")
    if not is_image_name(cells[0]) or any(cell.strip() for cell in cells[2:]):
        raise InputError(f"{file} has no header. Add a first row that names the 'path' and 'label' columns.")
    return _table(file, lines, start, delimiter, 0, 1)


def _table(file: Path, lines: list[str], start: int, delimiter: str, path: int, label: int | None) -> Iterator[Entry]:
    def rows(lines: list[str]) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)

    header = next(rows(lines[start - 1 : start]), None)
    for number, row in enumerate(rows(lines[start:]), start + 1):
        if row == header:  # Tables that were joined repeat it.
            continue
        name, given = (
            unescape(row[column].strip()) if column is not None and column < len(row) else ""
            for column in (path, label)
        )
        if "\n" in name or "\n" in given:
            raise InputError(f"{file}, row {number}: a path or label spans lines. Close its quote.")
        if name and not (name.startswith("#") and not is_image_name(name)):
            yield number, name, given
        elif given and not name:
            raise InputError(f"{file}, row {number}: the label '{given}' has no path. Add it, or remove the row.")


def _list(lines: list[str], start: int) -> Iterator[Entry]:
    for number, line in enumerate(map(str.strip, lines[start:]), start + 1):
        if not line or line.startswith("# ") or (line.startswith("#") and not _PATH_THEN_LABEL.fullmatch(line)):
            continue
        match = _PATH_THEN_LABEL.fullmatch(line) or _PATH_THEN_NUMBER.fullmatch(line)
        assert match  # The second pattern matches any line.
        yield number, match[1], (match[2] or "").strip('"')


def read_labels(file: str | Path, classes: Collection[str] = ()) -> dict[str, str]:
    """The label of each path in a CSV or list file ("" for none). The images need not exist.

    Paths are as written, with forward slashes. Numbers give way to folder names as in `list_images`,
    unless the folders, or the `classes` that the labels should be among, are themselves numbers.
    """
    entries = read_entries(Path(file))
    paths, labels = list(entries), list(entries.values())
    folders = numbered_folders(paths, labels)
    if not any(class_number(name) is not None for name in (*classes, *folders.values())):
        labels = [folders.get(label, label) for label in labels]
    return dict(zip(paths, one_spelling(labels), strict=True))


def numbered_folders(paths: list[str], labels: list[str]) -> dict[str, str]:
    """The folder name for each label, if all labels are numbers and the two correspond one to one."""
    numbers = {label: class_number(label) for label in set(labels) if label}
    if None in numbers.values():
        return {}
    places = set(zip(labels, map(parent_of, paths), strict=True))
    pairs = {(label, folder.rpartition("/")[2]) for label, folder in places if label}
    keys = {(numbers[label], class_key(folder)) for label, folder in pairs}
    one_to_one = len(keys) == len({number for number, _ in keys}) == len({key for _, key in keys})
    if not one_to_one or any(key in ("", ".", "..") or is_wrapper(key) for _, key in keys):
        return {}
    return dict(sorted(pairs))


def name_numbers(labels: list[str], classes: Path) -> list[str]:
    """Replace numbered labels by their names in a file of classes; other labels stay."""
    names, explicit = read_classes(classes)
    numbers = {label: number for label in set(labels) if (number := class_number(label)) is not None}
    used = set(numbers.values())
    if used and not explicit and 0 not in used:
        if max(used) != len(names):
            raise InputError(
                f"{classes} names {len(names)} classes, and the labels run from {min(used)} to {max(used)}, "
                "which could count from 0 or from 1. Put each class's number before its name."
            )
        names = {number + 1: name for number, name in names.items()}
    if missing := used - set(names):
        raise InputError(
            f"{classes} names {len(names)} classes, but not number {max(missing)}. "
            "Give one name a line, in order, or each class's number before its name."
        )
    return [names[numbers[label]] if label in numbers else label for label in labels]


def read_classes(file: Path) -> tuple[dict[int, str], bool]:
    """Each class's name by its number, and whether the file gave the numbers (else they count from 0)."""
    with text_file(file) as text:
        lines = [name for line in text if (name := line.strip(" \t\n,;"))]
    for pattern in (r"(?P<number>\d+)[\s,;:]+(?P<name>.+)", r"(?P<name>.+?)[\s,;:]+(?P<number>\d+)"):
        matches = [re.fullmatch(pattern, line) for line in lines]
        found = [match for match in matches if match]
        names = {int(match["number"]): match["name"].strip('"') for match in found}
        distinct = len(set(names.values())) == len(names) == len(found) > 1  # Not "type 1", "type 2".
        if distinct and all(matches[1:]):  # The first line may be a header.
            return names, True
    return dict(enumerate(line.strip('"') for line in lines)), False


def one_spelling(labels: list[str]) -> list[str]:
    """Give all the spellings of a class its commonest one."""
    counts = Counter(labels)
    usual: dict[str, str] = {}
    spelling = {
        label: usual.setdefault(class_key(label), label)
        for label in sorted(counts, key=lambda label: (-counts[label], label))
    }
    return [spelling[label] for label in labels]
