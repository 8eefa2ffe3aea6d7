"""`--classes`: a file of names for numbered classes."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..csv_files import find_delimiter, read_rows, text_file
from ..errors import InputError, counted, some
from .annotation_files import read_json
from .class_names import class_key, class_number
from .label_tables import find_column, header_keys

log = logging.getLogger(__name__)

_NAME_HEADERS = (
    *("name", "names", "classname", "classnames", "labelname", "categoryname", "displayname"),
    *("class", "classes", "label", "labels", "category", "categories"),
)
_NUMBER_HEADERS = ("classid", "labelid", "categoryid", "id", "index", "number", "label", "class")
_NAME_KEYS = ("names", "id2label", "classes", "labels", "categories", "label2id", "class_to_idx")
_NUMBERED_LINES = (r"(?P<number>\d+)[.)]?[\s,;:=]+(?P<name>.+)", r"(?P<name>.+?)[\s,;:=]+(?P<number>\d+)")
_TITLE_LINES = 3


@dataclass(frozen=True)
class ClassFile:
    """Each class's name by its number. Without `numbered`, the numbers are places in a list, from 0."""

    names: dict[int, str]
    numbered: bool
    may_have_title: bool = False


def name_numbers(labels: list[str], file: Path) -> list[str]:
    """Replace numbered labels by their names in a file of classes; other labels stay."""
    classes = read_classes(file)
    numbers = {label: number for label in set(labels) if (number := class_number(label)) is not None}
    used = set(numbers.values())
    if not used:
        return labels
    names = classes.names if classes.numbered else _count_from(file, classes, used)
    if missing := used - set(names):
        raise InputError(
            f"{file} names {counted(len(names), 'class')}, but not number {max(missing)}. "
            "Give one name a line, in order, or each class's number before its name."
        )
    if blank := [number for number in used if not names[number] or "\0" in names[number]]:
        raise InputError(
            f"{file} has no readable name for class {min(blank)}. Give it one, and save the file as UTF-8."
        )
    _refuse_namesakes(file, {number: names[number] for number in sorted(used)})
    if unused := [name for number, name in names.items() if number not in used]:
        log.info(f"{file} names classes that no image has: {some(unused)}.")
    return [names[numbers[label]] if label in numbers else label for label in labels]


def _count_from(file: Path, classes: ClassFile, used: set[int]) -> dict[int, str]:
    """A list's names by number, counting from 0 or from 1, where the labels leave no doubt."""
    names = classes.names
    found = f"{file} names {counted(len(names), 'class')}, and the labels run from {min(used)} to {max(used)}"
    if 0 not in used:
        if max(used) != len(names):
            raise InputError(f"{found}, which could count from 0 or from 1. Put each class's number before its name.")
        return {number + 1: name for number, name in names.items()}
    if classes.may_have_title and 0 < len(names) - 1 - max(used) <= _TITLE_LINES:
        raise InputError(
            f"{found}, so '{names[len(names) - 1]}' would go unused. If '{names[0]}' is a title, remove it. "
            f"If it is class 0, put each class's number before its name, as in '0 {names[0]}'."
        )
    return names


def _refuse_namesakes(file: Path, names: dict[int, str]) -> None:
    numbers = defaultdict(list)
    for number, name in names.items():
        numbers[class_key(name)].append(number)
    if alike := [group for group in numbers.values() if len(group) > 1]:
        listed = some(" and ".join(f"{number} '{names[number]}'" for number in group) for group in alike)
        raise InputError(
            f"{file} gives different classes one name, since case, spaces, underscores and hyphens do not count: "
            f"{listed}. Rename one of each, such as to '{names[alike[0][-1]]} (2)'."
        )


def read_classes(file: Path) -> ClassFile:
    """Read a name a line, lines such as `3 mug`, a CSV table, JSON, or YOLO's YAML."""
    suffix = file.suffix.lower()
    if suffix == ".json":
        return _from_document(file, read_json(file))
    if suffix in (".yaml", ".yml"):
        return _from_document(file, _read_yaml(file))
    return _from_table(file) or _from_lines(file)


def _read_yaml(file: Path) -> Any:
    import yaml

    with text_file(file) as text:
        try:
            return yaml.load(text, yaml.BaseLoader)  # Every value stays text: `no` and `on` are classes.
        except yaml.YAMLError as error:
            raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}. Correct it.") from error


def _from_document(file: Path, document: Any) -> ClassFile:
    if isinstance(document, dict):
        document = next((document[key] for key in _NAME_KEYS if isinstance(document.get(key), list | dict)), document)
    if isinstance(document, list):
        if all(isinstance(name, str | int) for name in document):
            return ClassFile(dict(enumerate(str(name).strip() for name in document)), numbered=False)
        if all(isinstance(record, dict) and {"id", "name"} <= record.keys() for record in document):
            document = {record["id"]: record["name"] for record in document}
    if isinstance(document, dict):
        # ImageNet's index gives each number a synset and then a name.
        pairs = [(key, value[-1] if isinstance(value, list) and value else value) for key, value in document.items()]
        for ordered in (pairs, [(value, key) for key, value in pairs]):
            names = {class_number(str(number)): name for number, name in ordered}
            if None not in names and len(names) == len(pairs) and all(isinstance(name, str) for name in names.values()):
                return ClassFile({number or 0: name.strip() for number, name in names.items()}, numbered=True)
    raise InputError(f"{file} holds no class names. Give a list of them, or a mapping between numbers and names.")


def _from_table(file: Path) -> ClassFile | None:
    """A table of several columns under a header that says which holds the names."""
    delimiter = find_delimiter(file)
    rows = [row.cells for row in read_rows(file, delimiter)] if delimiter else []
    for start, header in enumerate(rows[: _TITLE_LINES + 1]):
        body = [row for row in rows[start + 1 :] if row != header and not _is_comment(row[0])]
        if len(header) < 2 or not body or any(len(row) < len(header) for row in body):
            continue
        columns = [[row[column] for row in body] for column in range(len(header))]
        counts = [None not in map(class_number, column) for column in columns]
        if any(class_number(cell) is not None for cell in header):
            return None
        texts = ["" if is_count else cell for cell, is_count in zip(header, counts, strict=True)]
        name = find_column(file, texts, _NAME_HEADERS)
        if name is None:
            continue
        numeric = [column for column, is_count in enumerate(counts) if is_count]
        keys = header_keys(header)
        number = next((column for key in (*_NUMBER_HEADERS, "") for column in numeric if keys[column] == key), None)
        if number is None:
            return None if numeric and len(header) == 2 else ClassFile(dict(enumerate(columns[name])), numbered=False)
        return _numbered(file, list(zip(columns[number], columns[name], strict=True)))
    return None


def _numbered(file: Path, pairs: list[tuple[str, str]]) -> ClassFile:
    names: dict[int, str] = {}
    for number, name in pairs:
        if (earlier := names.setdefault(class_number(number) or 0, name)) != name:
            raise InputError(f"{file} calls class {number} both '{earlier}' and '{name}'. Remove one line.")
    return ClassFile(names, numbered=True)


def _is_comment(line: str) -> bool:
    return line.startswith("#") and not line[1:2].isdigit()


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"').strip() if re.fullmatch(r"""".*"|'.*'""", name) else name


def _from_lines(file: Path) -> ClassFile:
    with text_file(file) as text:
        lines = [name for line in text if (name := line.strip().strip(",;").strip()) and not _is_comment(name)]
    if len(lines) == 1 and (delimiter := find_delimiter(file)):
        lines = [name for name in [*read_rows(file, delimiter)][-1].cells if name]
    for pattern in _NUMBERED_LINES:
        matches = [re.fullmatch(pattern, re.sub(r'"(\d+)"', r"\1", line)) for line in lines]
        found = [match for match in matches if match]
        titles = len(matches) - len(found)
        names = [_unquoted(match["name"]) for match in found]
        numbers = {match["number"] for match in found}
        # Not "type 1", "type 2", nor "2 doors", "2 wheels".
        distinct = 2 * len(set(names)) > len(found) == len(numbers) > 1
        if distinct and titles <= min(_TITLE_LINES, len(found)) and all(matches[titles:]):
            return _numbered(file, [(match["number"], name) for match, name in zip(found, names, strict=True)])
    names = list(map(_unquoted, lines))
    is_title = [name.endswith(":") or name.startswith("sep=") for name in names[:_TITLE_LINES]]
    is_title[:1] = [is_title[0] or class_key(names[0]) in _NAME_HEADERS] if names else []
    start = is_title.index(False) if False in is_title else len(is_title)
    if start:
        log.info(f"{file}: taking '{names[start - 1]}' as a header, and not as a class.")
    return ClassFile(dict(enumerate(names[start:])), numbered=False, may_have_title=True)
