"""Class names: when two are one class, and their order."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,30})(?:[.,]0{1,2}|\.0*)?")
_SEPARATORS = re.compile(r"[\s_\-\u2010-\u2015\u200b\ufeff]+")
_BETWEEN_DIGITS = re.compile(r"(?<=\d) (?=\d)")
_DIGITS = re.compile(r"([0-9]{1,30})")


def class_number(name: str) -> int | None:
    """The whole number that a name spells (`7`, `007`, `7.0`), if it does."""
    match = _WHOLE_NUMBER.fullmatch(name.strip())
    return int(match[1]) if match else None


def class_key(name: str) -> str:
    """What two spellings of one class share.

    Case, spaces, underscores, hyphens and the encoding of accents do not count, except that a
    separator between digits does: `1-2` is not `12`.
    """
    number = class_number(name)
    if number is not None:
        return str(number)
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())
    words = _BETWEEN_DIGITS.sub("-", _SEPARATORS.sub(" ", folded))
    return words.replace(" ", "") or name


def class_order(names: Iterable[str]) -> list[str]:
    """The distinct names in alphabetical order, whatever their spelling; numbers count as numbers."""

    def position(name: str) -> tuple[list[int | str], str]:
        pieces = _DIGITS.split(class_key(name))
        return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name

    return sorted(set(names), key=position)


def distinct_classes(*domains: Iterable[str]) -> list[str]:
    """The classes that the domains name, in alphabetical order, each as the first domain to hold it spells it."""
    spelling: dict[str, str] = {}
    for labels in domains:
        for name in class_order(set(labels) - {""}):
            spelling.setdefault(class_key(name), name)
    return class_order(spelling.values())


def class_numbers(labels: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """(n,) each label's place in `classes`, or -1 for none. Other classes are numbered on from the last."""
    place = {class_key(name): number for number, name in enumerate(classes)}
    number = {name: place.setdefault(class_key(name), len(place)) for name in class_order(set(labels) - {""})}
    return np.array([number.get(name, -1) for name in labels], dtype=np.int64)
