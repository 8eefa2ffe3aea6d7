"""Reading CSV files as people save them, and writing ones that are safe to open in a spreadsheet."""

import csv
import mimetypes
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

from .atomic import atomic_file
from .errors import InputError

TITLE_LINES = 20
"""The most lines that may stand above a table's header."""

# A comma comes last, since it may be a decimal mark.
_DELIMITERS = "\t;|,"
# Leading apostrophes count as part of a formula, so that escaping can be undone exactly.
_FORMULA = re.compile(r"['\s]*[=+\-@\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?([eE][+-]?\d+)?")
_RAW_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")

_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar")


class Row(NamedTuple):
    """A table's row, and the line of the file on which it ends."""

    line: int
    cells: list[str]


def escape(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return "'" + cell
    return cell


def unescape(cell: str) -> str:
    """A cell as it was given to `write_csv`, which escapes formulas and a name's bytes that are not UTF-8."""
    if cell.startswith("'") and _FORMULA.match(cell, 1):
        cell = cell[1:]
    return _RAW_BYTE.sub(lambda match: chr(int(match[1], 16)), cell) if "\\" in cell else cell


def write_csv(
    path: str | Path, header: Iterable[str], rows: Iterable[Iterable[object]], *, byte_order_mark: bool = False
) -> None:
    """Write a UTF-8 CSV file atomically, a row at a time, keeping text as text.

    A file that a person fills in needs the `byte_order_mark`, without which Excel on Windows garbles accents.
    """
    encoding = "utf-8-sig" if byte_order_mark else "utf-8"
    with (
        atomic_file(path) as temporary,
        temporary.open("w", encoding=encoding, errors="backslashreplace", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(escape, header))
        writer.writerows(map(escape, row) for row in rows)


def refuse_other_kinds(file: Path) -> None:
    """Name what a file is, if its suffix says that it is no text."""
    suffix = file.suffix.lower()
    if suffix in _SPREADSHEETS:
        raise InputError(f"{file} is a spreadsheet ({suffix}). Save its table as 'CSV UTF-8', and give that file.")
    if suffix in _ARCHIVES:
        raise InputError(f"{file} is an archive ({suffix}). Unpack it, and give what it holds.")
    if suffix == ".mkv" or (mimetypes.guess_type(file.name)[0] or "").startswith("video/"):
        raise InputError(f"{file} is a video. Save its frames as images, with ffmpeg for one, and give their folder.")
    if suffix in (".pdf", ".docx", ".parquet"):
        raise InputError(f"{file} is a {suffix[1:]} file. Save its images to a folder, or its table as CSV.")


@contextmanager
def text_file(file: Path) -> Iterator[TextIO]:
    """Open a UTF-8 text file with its line ends as they are, turning the faults met in reading it into messages."""
    refuse_other_kinds(file)
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            yield text
    except UnicodeDecodeError as error:
        raise InputError(
            f"{file} is not UTF-8 text ({error.reason}). Save it as UTF-8; in a spreadsheet, as 'CSV UTF-8'."
        ) from error
    except csv.Error as error:
        raise InputError(f"{file} is not a valid table: {error}. Look for an unclosed quote.") from error
    except (FileNotFoundError, IsADirectoryError) as error:
        raise InputError(f"{file}: {error.strerror}. Give the path of a text file.") from error


def find_delimiter(file: Path) -> str | None:
    """The mark that cuts most of a file's first lines into the same number of cells, if any cuts one."""
    with text_file(file) as text:
        lines = re.sub('"[^"]*"', "", "".join(islice(text, 3 * TITLE_LINES))).splitlines()

    def agreeing_lines(mark: str) -> int:
        return max(Counter(line.count(mark) for line in lines if mark in line).values(), default=0)

    best = max(_DELIMITERS, key=agreeing_lines)
    return best if agreeing_lines(best) else None


def read_rows(file: Path, delimiter: str) -> Iterator[Row]:
    """A table's rows that are not empty, with their cells stripped and unescaped."""
    with text_file(file) as text:
        lines = map(str.strip, text) if delimiter == " " else text
        # The added line is an empty row of its own, unless a quote was left open.
        reader = csv.reader(chain(lines, ["\n"]), delimiter=delimiter, skipinitialspace=True)
        start = end = 0
        for cells in reader:
            start, end = end + 1, reader.line_num
            stripped = list(map(str.strip, cells))
            joined = "".join(stripped)
            if joined:
                yield Row(end, list(map(unescape, stripped)) if "'" in joined or "\\" in joined else stripped)
        if cells:
            raise InputError(f"{file}, line {start}: a quote is never closed. Close it, or remove it.")
