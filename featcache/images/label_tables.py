"""Which columns of a table hold the paths and the labels."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..csv_files import Row
from ..errors import InputError, some
from .class_names import class_key, class_number
from .image_files import is_image_name

log = logging.getLogger(__name__)

PATH_COLUMNS = ("path", "paths", "filepath", "imagepath", "imgpath", "filename", "file", "image", "img")
LABEL_COLUMNS = (
    "label",
    "labels",
    "class",
    "classname",
    "category",
    "choice",
    "groundtruth",
    "groundtruth.label",
    "classid",
    "target",
    "y",
)
ROW_NAMES = ("", "id", "index", "unnamed:0")
HASH_COLUMN = "content_hash"
"""The column that ties a label to an image's content, whatever becomes of its path."""

_ID_COLUMNS = ("imagename", "imgname", "imageid", "imgid", "fileid", "idcode", "id")
_HASH = re.compile(r"[0-9a-fA-F]{32}")


class Entry(NamedTuple):
    """An image in a file of labels: its path, its label ("" for none), and any content hash and file."""

    path: str
    label: str
    content_hash: bytes | None = None
    location: str = ""


@dataclass(frozen=True)
class Columns:
    """The headers that `--path-column` and `--label-column` name. The label's may be "none"."""

    path: str | None = None
    label: str | None = None

    def has_path(self, header: Sequence[str]) -> bool:
        wanted = (*PATH_COLUMNS, *_ID_COLUMNS) if self.path is None else [class_key(self.path)]
        return not set(header_keys(header)).isdisjoint(wanted)


class NoPathColumn(InputError):
    """A table in which no column is known to name the images."""

    @classmethod
    def of(cls, file: Path, columns: Columns) -> "NoPathColumn":
        return cls(
            f"{file} has no '{columns.path or 'path'}' column. Name the columns 'path' and, if any, 'label', "
            "or give their headers with --path-column and --label-column."
        )


def header_keys(header: Sequence[str]) -> list[str]:
    return [class_key(cell.lstrip("#")) for cell in header]


def find_column(
    file: Path, header: Sequence[str], usual: Sequence[str], given: str | None = None, option: str = ""
) -> int | None:
    """The column that the user's `option` names, or else the one with the first of the `usual` headers."""
    keys = header_keys(header)
    if given is not None and header.count(given) == 1:
        return header.index(given)
    column = next((keys.index(name) for name in (usual if given is None else [class_key(given)]) if name in keys), None)
    if column is None and given is not None:
        raise InputError(f"{file} has no column '{given}', only {some(header, 12)}. Correct {option}.")
    if column is not None and keys.count(keys[column]) > 1:
        raise InputError(f"{file} has two columns called '{header[column]}'. Rename or remove one.")
    return column


def table_entries(file: Path, header: list[str], rows: Iterable[Row], columns: Columns) -> Iterator[Entry]:
    """The images that the rows under a header name."""
    if not columns.has_path(header):
        raise NoPathColumn.of(file, columns)
    path = find_column(file, header, (*PATH_COLUMNS, *_ID_COLUMNS), columns.path, "--path-column")
    content = find_column(file, header, [class_key(HASH_COLUMN)])
    keys = header_keys(header)
    location = keys.index("location") if "location" in keys and content is not None else path
    others = [column for column, key in enumerate(keys) if column not in (path, content) and key not in ROW_NAMES]
    body: Iterable[Row] = (row for row in rows if row.cells != header)  # Tables that were joined repeat it.
    label = None
    if columns.label != "none" and (others or columns.label is None):
        label = find_column(file, header, LABEL_COLUMNS, columns.label, "--label-column")
    one_hot: list[int] = []
    if columns.label is None and (label is None or keys[label] not in LABEL_COLUMNS[:2]):
        body = list(body)
        one_hot = _one_hot_columns(file, header, body, others, label)
        if label is None and others and not one_hot:
            log.warning(
                f"{file} has no 'label' column among {some(header, 12)}, so it gives no labels. "
                "Call one 'label', or name it with --label-column."
            )
    for row in body:
        name, hashed = _cell(row, path), _cell(row, content)
        marked = (header[column] for column in one_hot if class_number(_cell(row, column)))
        given = next(marked, "") if one_hot else _cell(row, label)
        if "\n" in given:
            raise InputError(f"{file}, row {row.line}: a label spans lines. Close its quote.")
        if given and not name:
            raise InputError(f"{file}, row {row.line}: the label '{given}' has no path. Add it, or remove the row.")
        # A spreadsheet may have rounded a hash that looks like a number; the path then stands alone.
        known_hash = bytes.fromhex(hashed) if _HASH.fullmatch(hashed) else None
        is_comment = name.startswith("#") and not is_image_name(name) and not known_hash
        if name and not is_comment:
            yield Entry(name, given, known_hash, _cell(row, location) if known_hash else "")


def _cell(row: Row, column: int | None) -> str:
    return row.cells[column] if column is not None and column < len(row.cells) else ""


def _one_hot_columns(file: Path, header: list[str], rows: list[Row], others: list[int], label: int | None) -> list[int]:
    """The columns of 0 and 1 that each stand for a class, if the table has such. One may be called `Y` or `target`."""

    def is_binary(column: int) -> bool:
        values = [cell for row in rows if (cell := _cell(row, column))]
        return 2 * sum(class_number(value) in (0, 1) for value in values) > len(values)

    binary = list(filter(is_binary, others))
    if len(binary) < 2 or (label is not None and binary != others):
        return []
    for row, column in itertools.product(rows, binary):
        if _cell(row, column) and class_number(_cell(row, column)) not in (0, 1):
            if label is None:
                log.warning(f"{file}, row {row.line}: '{_cell(row, column)}' under {header[column]} is not 0 or 1.")
            return []
    several = next((row for row in rows if sum(class_number(_cell(row, column)) or 0 for column in binary) > 1), None)
    names = some(header[column] for column in binary)
    if several is None:
        log.info(f"{file}: taking the columns {names} as the classes.")
    elif label is None:
        log.warning(f"{file}, row {several.line}: several of {names} are marked, and an image takes one label.")
    return [] if several else binary
