"""The words for a task's classes: `--names`, `--describe`, and the text that each class is embedded by."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path

import featcache
from featcache import InputError, class_key, class_number, counted

Names = str | Path | Sequence[str]
"""Class names: a list, text with commas between them, or a file with one a line."""
Descriptions = str | Path | Mapping[str, str]
"""A text for some classes: a mapping, or a CSV of class,text."""

_DIGITS = 10


def read_names(names: Names) -> list[str]:
    if isinstance(names, str) and "," in names and not _is_file(names):
        listed = next(csv.reader([" ".join(names.split())], skipinitialspace=True))
    elif isinstance(names, str | Path):
        if not _is_file(names):
            raise InputError(f"--names {names}: give two or more names with commas between them, or a file of names.")
        listed = list(featcache.read_classes(Path(names).expanduser()).names.values())
    else:
        listed = list(names)
    listed = [name.strip() for name in listed if name.strip()]
    first: dict[str, int] = {}
    for place, name in enumerate(listed):
        if (earlier := first.setdefault(class_key(name), place)) != place:
            raise InputError(f"--names: '{listed[earlier]}' and '{name}' would be one class. Give each class once.")
    if len(listed) < 2:
        raise InputError(f"--names gives {counted(len(listed), 'class')}, and a classifier needs two or more.")
    return featcache.class_order(listed)


def _is_file(name: str | Path) -> bool:
    return len(Path(name).name) < 256 and Path(name).expanduser().is_file()


def class_texts(classes: Sequence[str], descriptions: Descriptions | None) -> dict[str, str]:
    """Each class's description, or else a caption made of its name."""
    texts = {name: featcache.caption_of(name) for name in classes}
    by_key, described = {class_key(name): name for name in classes}, set()
    origin = "describe" if isinstance(descriptions, Mapping) else descriptions
    for name, text in _pairs(descriptions):
        if (key := class_key(name)) not in by_key:
            featcache.check_names([name], classes, f"a class of this task, so {origin} cannot describe it")
        if key in described and texts[by_key[key]] != text:
            raise InputError(f"{origin} describes {name} twice. Give each class one text.")
        described.add(key)
        texts[by_key[key]] = text
    return texts


def _pairs(descriptions: Descriptions | None) -> list[tuple[str, str]]:
    if descriptions is None or isinstance(descriptions, Mapping):
        return list((descriptions or {}).items())
    file = Path(descriptions).expanduser()
    delimiter = featcache.find_delimiter(file) or ","
    rows = [row.cells for row in featcache.read_rows(file, delimiter)]
    headers = ([class_key(cell) for cell in cells] for cells in rows)
    start, keys = next(
        ((start, keys) for start, keys in enumerate(headers) if {"class", "text"} <= set(keys)), (-1, [])
    )
    name, text = (keys.index("class"), keys.index("text")) if keys else (0, 1)
    # A text in the last column may hold the delimiter, typed without quotes.
    end = None if not any(keys[text + 1 :]) else text + 1
    pairs = [
        ("".join(cells[name : name + 1]), f"{delimiter} ".join(filter(None, cells[text:end])))
        for cells in rows[start + 1 :]
    ]
    if not any(text for _, text in pairs):
        raise InputError(f"{file} describes no class. Give a line for each: class,text.")
    return [(name, text) for name, text in pairs if text]


def are_only_numbers(classes: Sequence[str]) -> bool:
    """Whether the names are codes, which are not worth the time to embed. Up to ten numbers may be digits."""
    return len(classes) > _DIGITS and all(class_number(name) is not None for name in classes)
