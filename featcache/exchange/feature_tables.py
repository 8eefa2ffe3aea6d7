"""Reading features from a CSV table: a row an image, with a header or with the label last."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, dropwhile
from pathlib import Path

import numpy as np

from ..csv_files import Row, find_delimiter, read_rows
from ..errors import InputError, counted, some
from ..images.class_names import class_key
from ..images.label_tables import LABEL_COLUMNS, PATH_COLUMNS, ROW_NAMES, find_column, header_keys

log = logging.getLogger(__name__)

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE)
_BOOKKEEPING = {"id", "idx", "label", "labels", "class", "category", "target", "fold", "kfold", "split"}
"""A header with one of these words, and no number, names no feature."""


@dataclass(frozen=True)
class FeatureTable:
    """(n, width) `features`, and whichever the table has of a label and a path a row, and a header a feature."""

    features: np.ndarray
    labels: list[str] | None
    paths: list[str] | None
    columns: list[str] | None


def read_feature_table(file: Path, label_key: str | None) -> FeatureTable:
    """`label_key` is the label column's header, or "none" for a table of features alone."""
    rows = _rows(file)
    first = next(rows, None)
    if first is None:
        raise InputError(f"{file} holds no rows of features. Give a row of numbers for each image.")
    header = first.cells if _is_header(first.cells) else None
    width = len(first.cells)
    label, path, skipped = _columns(file, header, width, label_key)
    numeric = [column for column in range(width) if column not in (label, path, *skipped)]
    features, labels, paths = [], [], []
    for line, cells in chain([first], rows):
        if cells == header:
            continue
        if len(cells) == width - 1 == label:
            cells.append("")
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{file}, line {line}: {counted(len(cells), 'value')} where the first row has {width}. "
                "Give every row the same width."
            )
        features.append(_numbers(file, line, [cells[column] for column in numeric]))
        labels.append(cells[label] if label is not None else "")
        paths.append(cells[path] if path is not None else "")
        if class_key(paths[-1]) in ("total", "sum", "mean", "average") and not labels[-1]:
            raise InputError(f"{file}, line {line}: '{paths[-1]}' is a summary, not an image. Remove that row.")
    matrix = np.array(features, np.float32).reshape(len(features), len(numeric))
    named = header is not None and not _counts(header)
    if label_key is None and not named and any(map(_is_fraction, set(labels))):
        log.info("%s: the last column holds fractions, so it is a feature, and the rows are unlabelled.", file)
        return FeatureTable(np.column_stack([matrix, _numbers(file, 0, labels)]), None, None, None)
    columns = [header[column] for column in numeric] if header and named else None
    return FeatureTable(matrix, None if label is None else _whole(labels), None if path is None else paths, columns)


def _rows(file: Path) -> Iterator[Row]:
    """The rows without comments, any title, and the empty cell after a delimiter that ends every line."""
    delimiter = find_delimiter(file) or " "

    def is_comment(row: Row) -> bool:
        return row.cells[0].startswith("#") and not any(map(_NUMBER.fullmatch, row.cells[-2:]))

    def is_title(row: Row) -> bool:
        return sum(map(bool, row.cells)) < 2 or (is_comment(row) and not _has_usual_names(row.cells))

    def table() -> Iterator[Row]:
        rows = dropwhile(is_title, read_rows(file, delimiter))
        return (row for number, row in enumerate(rows) if not number or not is_comment(row))

    trailing = not any(row.cells[-1] for row in table())
    return (Row(line, cells[:-1]) for line, cells in table()) if trailing else table()


def _counts(cells: list[str]) -> bool:
    """Whether a row is 0, 1, 2, ..., as pandas heads columns that have no names."""
    numbers = cells[1:] if not cells[0] else cells
    return len(numbers) > 3 and numbers == [str(number) for number in range(len(numbers))]


def _has_usual_names(cells: list[str]) -> bool:
    return not set(header_keys(cells)).isdisjoint(LABEL_COLUMNS[:2] + PATH_COLUMNS[:2])


def _is_header(cells: list[str]) -> bool:
    return _has_usual_names(cells) or _counts(cells) or not any(map(_NUMBER.fullmatch, cells))


def _columns(
    file: Path, header: list[str] | None, width: int, label_key: str | None
) -> tuple[int | None, int | None, list[int]]:
    """The label's column, the path's, and those that hold no features either."""
    keys = header_keys(header or [])
    given = None if label_key == "none" else label_key
    label = find_column(file, header or [], LABEL_COLUMNS, given, "--label-key")
    path = find_column(file, header or [], PATH_COLUMNS)
    row_names = [column for column, key in enumerate(keys) if key in ROW_NAMES]
    if header is None or _counts(header):
        return width - 1 if label_key is None else label, None, row_names
    others = [column for column in range(width) if column not in (label, path, *row_names)]
    left_out = [column for column in others if _is_bookkeeping(header[column], keys)]
    if left_out:
        names = some((header[column] for column in left_out), 10)
        log.warning(f"{file}: leaving out the columns {names}, as ids or labels. To keep one as a feature, rename it.")
    if label_key == "none":
        return None, path, [*row_names, *left_out, *([] if label is None else [label])]
    if label is None:
        log.warning("%s has no 'label' column, so its rows are unlabelled. Name one with --label-key.", file)
    return label, path, row_names + left_out


def _is_bookkeeping(name: str, keys: list[str]) -> bool:
    words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    if words == ["y"]:
        return "x" not in keys
    is_usual = class_key(name) in (*LABEL_COLUMNS, *PATH_COLUMNS, "imageid", "rowindex", "classindex")
    return is_usual or (not _BOOKKEEPING.isdisjoint(words) and not any(map(str.isdigit, words)))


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


def _is_fraction(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) and float(cell.replace(",", ".")) % 1 > 0


def _whole(labels: list[str]) -> list[str]:
    """A column of numbers with `3.000e+00`, as numpy writes it, as `3`. Among words, `1e5` is a word too."""
    names = set(labels) - {""}
    if not all(map(_NUMBER.fullmatch, names)):
        return labels

    def plain(label: str) -> str:
        is_written_out = "." in label or "," in label
        if not is_written_out or _is_fraction(label):
            return label
        number = float(label.replace(",", "."))
        return str(int(number)) if np.isfinite(number) else label

    whole = {label: plain(label) for label in names}
    return [whole.get(label, label) for label in labels]
