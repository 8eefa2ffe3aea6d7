"""Reading the labels of a list file, a table, an annotation tool's export or a tree of class folders."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from ..content import file_hash
from ..csv_files import TITLE_LINES, Row, find_delimiter, read_rows, text_file
from ..errors import InputError
from .annotation_files import ANNOTATION_SUFFIXES, EXPORTED_FILES, annotation_entries, local_path, several_labels
from .class_folders import folder_labels, numbered_folders
from .class_names import NO_CLASS, UNLABELLED, class_key, class_number, one_spelling, without_placeholders
from .image_files import IMAGE_SUFFIXES, Walk, is_image_name
from .label_tables import LABEL_COLUMNS, Columns, Entry, NoPathColumn, header_keys, table_entries

_PATH_THEN_LABEL = re.compile(
    rf"""["']?(.*(?:{"|".join(map(re.escape, IMAGE_SUFFIXES))}))["']?(?:[\s,;|]+(.*))?""", re.IGNORECASE
)
_PATH_THEN_NUMBER = re.compile(r"(.*?)(?:\s+(-?\d+))?")
_SEVERAL_LABELS = re.compile(r"""-?\d+([\s,;]+-?\d+)+|\[[^\]]+,.+\]|\{"choices":.*""")


def read_labels(file: str | Path, classes: Collection[str] = ()) -> dict[str, str]:
    """The label of each path in a file of labels ("" for none), as `label_entries` reads it."""
    return labels_by_path(Path(file), label_entries(file, classes))


def label_entries(file: str | Path, classes: Collection[str] = ()) -> list[Entry]:
    """The images that a person labelled in a list, a table, a tool's export or a folder of class folders.

    Only a folder's images need exist. Paths are as written, with forward slashes. Numbers give way to folder names as
    in `list_images`, unless the folders, or the `classes` that the labels should be among, are themselves numbers.
    """
    file = labels_file(file)
    entries = _tree_entries(file.resolve(), classes) if file.is_dir() else read_entries(file, Columns(), classes)
    labels = [entry.label for entry in entries]
    folders = numbered_folders([entry.path for entry in entries], labels)
    if not any(class_number(name) is not None for name in (*classes, *folders.values())):
        labels = [folders.get(label, label) for label in labels]
    return _relabelled(entries, one_spelling(labels, file, merge=True))


def labels_file(given: str | Path) -> Path:
    """The file of labels in a tool's exported folder; any other file or folder itself."""
    given = Path(given).expanduser()
    return next((given / name for name in EXPORTED_FILES if (given / name).is_file()), given)


def read_entries(file: Path, columns: Columns, classes: Collection[str] = ()) -> list[Entry]:
    """Each image that a file names, with forward slashes in its path, and its label as written ("" for none)."""
    parse = annotation_entries if file.suffix.lower() in ANNOTATION_SUFFIXES else _text_entries
    entries = []
    checked: dict[str, str] = {}  # One string for all the rows of a class.
    for path, written, content, location in parse(file, columns):
        label = "" if columns.label == "none" else written
        if "\0" in path or "\0" in written:
            raise InputError(f"{file} is not UTF-8 text: it holds a NUL. Save it as UTF-8.")
        if label not in checked and label not in classes and _is_several(label):
            raise several_labels(file, path, label)
        entries.append(Entry(local_path(path).replace("\\", "/"), checked.setdefault(label, label), content, location))
    if not entries:
        raise InputError(f"{file} lists no images. Give a line for each: its path, then any label.")
    return _relabelled(entries, without_placeholders([entry.label for entry in entries], file, classes))


def labels_by_path(file: Path, entries: Iterable[Entry]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for entry in entries:
        add_label(labels, entry.path, entry.label, file)
    return labels


def add_label(labels: dict[str, str], path: str, label: str, file: Path) -> None:
    """Count a repeated path once; two labels for it are a contradiction."""
    earlier = labels.get(path)
    if earlier and label and class_key(earlier) != class_key(label):
        raise InputError(f"{file} gives {path} two labels, '{earlier}' and '{label}'. Remove one line.")
    labels[path] = earlier or label


def _relabelled(entries: list[Entry], labels: list[str]) -> list[Entry]:
    pairs = zip(entries, labels, strict=True)
    return [entry if entry.label == label else entry._replace(label=label) for entry, label in pairs]


def _is_several(label: str) -> bool:
    return bool(_SEVERAL_LABELS.fullmatch(label)) and class_number(label) is None


def _text_entries(file: Path, columns: Columns) -> Iterable[Entry]:
    """A table if one of the first rows is a header or the suffix says so, else a list."""
    delimiter = find_delimiter(file)
    head = list(islice(read_rows(file, delimiter or ","), TITLE_LINES))
    first = next((row for row in head if any(map(_PATH_THEN_LABEL.fullmatch, row.cells))), None)
    above = [row for row in head if first is None or row.line < first.line]
    if headers := [row for row in above if columns.has_path(row.cells)]:
        header = max(headers, key=_filled)
        rows = read_rows(file, delimiter if delimiter and len(header.cells) > 1 else ",")
        return table_entries(file, header.cells, (row for row in rows if row.line > header.line), columns)
    is_table = file.suffix.lower() in (".csv", ".tsv")
    if first is None:
        if is_table and head:
            raise NoPathColumn.of(file, columns)
        return _list_entries(file, 0)
    if is_table and any(_filled(row) > 1 and not row.cells[0].startswith("#") for row in above):
        raise NoPathColumn.of(file, columns)
    path_first = is_image_name(first.cells[0])
    if (path_first and _filled(first) > 2) or (is_table and not path_first and _filled(first) > 1):
        raise InputError(f"{file} has no header. Add a first row that names the 'path' and 'label' columns.")
    if is_table and delimiter and path_first:
        rows = (row for row in read_rows(file, delimiter) if row.line >= first.line)
        return table_entries(file, ["path", "label"], rows, Columns())
    return _list_entries(file, first.line - 1 if is_table else 0)


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _list_entries(file: Path, start: int) -> Iterator[Entry]:
    with text_file(file) as text:
        for line in map(str.strip, islice(text, start, None)):
            match = _PATH_THEN_LABEL.fullmatch(line)
            if not line or line.startswith("# ") or (not match and (line.startswith("#") or _is_list_header(line))):
                continue
            match = match or _PATH_THEN_NUMBER.fullmatch(line)
            assert match  # The second pattern matches any line.
            yield Entry(match[1], (match[2] or "").strip('"'))


def _is_list_header(line: str) -> bool:
    words = line.split()
    return len(words) == 2 and header_keys(words)[1] in LABEL_COLUMNS and Columns().has_path(words[:1])


def _tree_entries(root: Path, classes: Collection[str]) -> list[Entry]:
    """The images of class folders, known by their content, since sorting them has changed their paths."""
    paths = sorted(Walk(root))
    # `heads labels` percent-encodes what a folder's name cannot hold.
    tops = [unquote(path.partition("/")[0]) if "/" in path else "" for path in paths]
    known = {NO_CLASS, *map(class_key, classes)}
    keys = {top: class_key(top) for top in set(tops)}
    if known.isdisjoint(keys.values()) or keys.keys() <= {"train", "val", "test"}:
        labels = folder_labels(root, paths)
    else:
        labels = ["" if keys[top] in UNLABELLED - known else top for top in tops]
    entries = []
    for path, label in zip(paths, labels, strict=True):
        if label and not (root / path).is_file():
            raise InputError(f"{root / path} is a link that leads nowhere. Restore its image, or remove the link.")
        entries.append(Entry(path, label, file_hash(root / path) if label else None, str(root / path)))
    return entries
