"""Reading features from a CSV table: a row an image, with a header or with the label last."""

import csv
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..csv_files import unescape
from ..errors import InputError
from ..images.class_names import class_key, class_number
from ..images.label_files import LABEL_COLUMNS, PATH_COLUMNS, text_file

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
_ROW_NAMES = ("", "id", "index", "unnamed:0")
_TITLE_LINES = 20


def read_feature_table(file: Path, label_key: str | None) -> tuple[np.ndarray, np.ndarray | None, list | None]:
    """The features (n, width), and the labels and paths if there are any.

    `label_key` is the label column's header, or "none" for a table of features alone.
    """
    rows = _rows(file)
    first = next(rows, None)
    if first is None:
        raise InputError(f"{file} holds no rows of features. Give a row of numbers for each image.")
    header = first[1] if _is_header(first[1]) else None
    table = [] if header else [first]
    width = len(first[1])
    label, path, skipped = _columns(file, header, width, label_key)
    numeric = [column for column in range(width) if column not in (label, path, *skipped)]
    features, labels, paths = [], [], []
    for source in (table, rows):
        for line, cells in source:
            if cells == header:
                continue
            if len(cells) == width - 1 == label:
                cells.append("")
            if len(cells) < width or any(cells[width:]):
                raise InputError(
                    f"{file}, line {line}: {len(cells)} values where the first row has {width}. "
                    "Give every row the same width."
                )
            features.append(_numbers(file, line, [cells[column] for column in numeric]))
            labels.append(unescape(cells[label]) if label is not None else "")
            paths.append(unescape(cells[path]) if path is not None else "")
    matrix = np.array(features, np.float32).reshape(len(features), len(numeric))
    guessed = label_key is None and (header is None or _counts(header))
    if guessed and any(_fraction(cell) for cell in set(labels)):
        log.info("%s: the last column holds fractions, so it is a feature, and the rows are unlabelled.", file)
        return np.column_stack([matrix, _numbers(file, 0, labels)]), None, None
    return matrix, None if label is None else _whole(labels), None if path is None else paths


def _rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells, without empty rows, comments and any title."""
    with text_file(file) as text:
        head = [text.readline() for _ in range(_TITLE_LINES)]
        last = next((line for line in reversed(head) if re.search(r"\d", line)), "")
        delimiter = next((mark for mark in ";\t|," if mark in re.sub('"[^"]*"', "", last)), " ")
        text.seek(0)
        trailing = all(line.rstrip("\n ").endswith(delimiter) for line in text if line.strip())
        text.seek(0)
        lines = map(str.strip, text) if delimiter == " " else text
        reader, started = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), False
        for row in reader:
            cells = [cell.strip() for cell in (row[:-1] if trailing else row)]
            comment = bool(cells) and cells[0].startswith("#") and len(cells) < last.count(delimiter)
            started = started or (sum(map(bool, cells)) > 1 and not comment)
            if started and any(cells) and not comment:
                yield reader.line_num, cells


def _counts(cells: list[str]) -> bool:
    """Whether a row is 0, 1, 2, ..., as pandas heads columns that have no names."""
    numbers = cells[1:] if not cells[0] else cells
    named = class_key(numbers[-1]) in LABEL_COLUMNS
    return not named and len(numbers) > 3 and numbers == [str(number) for number in range(len(numbers))]


def _is_header(cells: list[str]) -> bool:
    named = any(class_key(cell) in LABEL_COLUMNS[:2] + PATH_COLUMNS[:2] for cell in cells)
    return named or _counts(cells) or not any(_NUMBER.fullmatch(cell) for cell in cells)


def _columns(
    file: Path, header: list[str] | None, width: int, label_key: str | None
) -> tuple[int | None, int | None, list[int]]:
    """The label's column, the path's, and those that only number the rows."""
    keys = [class_key(cell) for cell in header or []]
    path = next((keys.index(name) for name in PATH_COLUMNS if name in keys), None)
    label = next((keys.index(name) for name in LABEL_COLUMNS if name in keys), None)
    skipped = [column for column, key in enumerate(keys) if key in _ROW_NAMES]
    if label_key == "none":
        return None, path, skipped if label is None else [*skipped, label]
    if label_key is not None:
        if class_key(label_key) not in keys:
            raise InputError(f"{file} has no column '{label_key}'. Correct --label-key.")
        return keys.index(class_key(label_key)), path, skipped
    if header is None or _counts(header):
        return width - 1, None, skipped
    if label is None:
        log.warning("%s has no 'label' column, so its rows are unlabelled. Name one with --label-key.", file)
    return label, path, skipped


def _numbers(file: Path, line: int, cells: list[str]) -> np.ndarray:
    try:
        with np.errstate(over="ignore"):
            return np.array([float(cell.replace(",", ".")) for cell in cells], np.float32)
    except ValueError:
        bad = next(cell for cell in cells if not _NUMBER.fullmatch(cell))
        raise InputError(
            f"{file}, line {line}: the feature '{bad}' is not a number. Correct it, or remove its column; "
            "a column of labels or paths needs the header 'label' or 'path'."
        ) from None


def _fraction(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and float(cell.replace(",", ".")) % 1 > 0


def _whole(labels: list[str]) -> np.ndarray:
    """Labels as text, with `3.000e+00`, as numpy writes it, as `3`."""

    def plain(label: str) -> str:
        if not _NUMBER.fullmatch(label) or _fraction(label) or (label.isdigit() and class_number(label) is not None):
            return label
        number = float(label.replace(",", "."))
        return str(int(number)) if np.isfinite(number) else ""

    names = {label: plain(label) for label in set(labels)}
    return np.array([names[label] for label in labels])
