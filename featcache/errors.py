"""The error that both stages raise for input that a user can correct, and parts of its messages."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the file, the cause and the remedy."""


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names, for a message."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit:,} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def check_names(names: Iterable[str], valid: Iterable[str], what: str) -> None:
    """Refuse the first of `names` that is not among `valid`, with the nearest spelling and the valid names."""
    valid = list(valid)
    for name in names:
        if name not in valid:
            hint = "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, valid, 1))
            raise InputError(f"'{name}' is not {what}.{hint} Valid names: {', '.join(valid) or 'none'}.")
