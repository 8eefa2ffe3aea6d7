"""The error that both stages raise for input that a user can correct, and parts of its messages."""

import difflib
from collections.abc import Iterable
from typing import SupportsInt


class InputError(ValueError):
    """Bad input. The message names the file, the cause and the remedy."""


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def counted(number: SupportsInt, one: str, many: str | None = None) -> str:
    """A number with its noun: "1 image", "2,000 images". `many` is for other plurals, as in "is" and "are"."""
    if int(number) == 1:
        return f"1 {one}"
    return f"{int(number):,} {many or one + ('es' if one.endswith('s') else 's')}"


def sampled(drawn: int, total: int, noun: str) -> str:
    """A random sample in words: "a random 20 of the 60 images", "all 4 images", "both images", "the one image"."""
    if drawn < total:
        return f"a random {drawn:,} of the {counted(total, noun)}"
    words = counted(total, noun).partition(" ")[2]
    return {1: f"the one {words}", 2: f"both {words}"}.get(total, f"all {total:,} {words}")


def check_names(names: Iterable[str], valid: Iterable[str], what: str) -> None:
    """Refuse the first of `names` that is not among `valid`, with the nearest spelling and the valid names."""
    valid = list(valid)
    for name in names:
        if name not in valid:
            hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, valid, 1))
            raise InputError(f"'{name}' is not {what}.{hint} Valid names: {', '.join(valid) or 'none'}.")
