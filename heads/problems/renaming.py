"""`--rename`: other names for classes, so that domains that call them differently match, or several become one."""

import logging
from collections.abc import Mapping
from pathlib import Path

import featcache
from featcache import InputError, class_key, some

log = logging.getLogger(__name__)

Renames = str | Path | Mapping[str, str]
"""A CSV file with the columns `from` and `to`, or such a mapping."""


def read_renames(renames: Renames | None) -> dict[str, str]:
    """The new name for each old one."""
    if renames is None:
        return {}
    if isinstance(renames, Mapping):
        origin, pairs = "rename", [[str(old), str(new)] for old, new in renames.items()]
    else:
        origin, pairs = str(renames), _pairs(Path(renames).expanduser())
    found: dict[str, tuple[str, str]] = {}
    for pair in pairs:
        if len(pair) != 2 or not all(pair):
            raise InputError(f"{origin}: '{','.join(pair)}' is not a class and its new name. Give the two as from,to.")
        old, new = found.setdefault(class_key(pair[0]), (pair[0], pair[1]))
        if class_key(new) != class_key(pair[1]):
            raise InputError(f"{origin} renames {old} both to '{new}' and to '{pair[1]}'. Remove one.")
    return dict(found.values())


def _pairs(file: Path) -> list[list[str]]:
    rows = [row.cells for row in featcache.read_rows(file, featcache.find_delimiter(file) or ",")]
    headers = ([class_key(cell) for cell in cells] for cells in rows)
    start, keys = next(((start, keys) for start, keys in enumerate(headers) if {"from", "to"} <= set(keys)), (0, []))
    if keys:
        columns = keys.index("from"), keys.index("to")
        rows = [[cells[column] for column in columns if column < len(cells)] for cells in rows[start + 1 :]]
    if not rows:
        raise InputError(f"{file} renames no class. Give a line for each: from,to.")
    return rows


def check_renames(renames: Mapping[str, str], classes: list[str]) -> None:
    """Name the classes to rename that no domain has. If there are only such, the file is a wrong one."""
    unused = [old for old in renames if class_key(old) not in set(map(class_key, classes))]
    if unused and len(unused) == len(renames):
        raise InputError(f"--rename names {some(unused)}, and the classes are {some(classes, 20)}. Correct its 'from'.")
    if unused:
        log.warning(f"--rename names classes that no domain here has: {some(unused, 10)}.")
