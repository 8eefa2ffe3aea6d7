"""Class names: when two are one class, and their order."""

import re
import unicodedata
from collections.abc import Iterable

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


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest
