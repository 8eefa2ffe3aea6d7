"""Validated settings: the fields of a frozen dataclass, each with its default, help, valid values and search range."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .errors import InputError

Value = bool | int | float | str
V = TypeVar("V", bool, int, float, str)

_SWITCH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


@dataclass(frozen=True)
class Between:
    """A range that `heads sweep --trials` searches."""

    low: float
    high: float
    log: bool = False

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + (" (log)" if self.log else "")


@dataclass(frozen=True)
class Setting:
    """What a dataclass declares about one of its fields."""

    name: str
    default: Value
    help: str = ""
    low: float | None = None
    high: float | None = None
    above: float | None = None
    choices: Sequence[Value] | None = None
    search: Between | Sequence[Value] | None = None
    kind: type = float
    paper: Value | None = None
    """The value that the method's paper states, if it states one."""

    @property
    def option(self) -> str:
        """Its name on a command line."""
        return "--" + self.name.replace("_", "-")

    @property
    def valid(self) -> str:
        """The valid values, in words."""
        if self.choices:
            return "one of " + ", ".join(map(str, self.choices))
        noun = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}[self.kind]
        bounds = {"above": self.above, "from": self.low, "up to": self.high}
        return " ".join([noun, *(f"{word} {bound:.12g}" for word, bound in bounds.items() if bound is not None)])

    def read(self, given: object, spelled: str | None = None) -> Value:
        """`given`, as typed or as a Python value, in this setting's type; InputError if it is not valid.

        `spelled` is what the message calls the setting, where that is not its name.
        """
        try:
            value = self._convert(given)
        except (KeyError, ValueError, OverflowError):
            value = None
        if value is None or not self._allows(value):
            name = spelled or self.name
            raise InputError(f"{name}={given} is not valid: {name} is {self.valid}.")
        return value

    def _convert(self, given: object) -> Value | None:
        text = str(given).strip()
        if self.kind is bool:
            return _SWITCH[text.lower()]
        if self.kind is str:
            return text
        number = float(given) if isinstance(given, numbers.Real) else float(text)
        if self.kind is int:
            return int(number) if number == int(number) else None
        return number if math.isfinite(number) else None

    def _allows(self, value: Any) -> bool:
        return (
            (not self.choices or value in self.choices)
            and (self.above is None or value > self.above)
            and (self.low is None or value >= self.low)
            and (self.high is None or value <= self.high)
        )


def setting(
    default: V,
    help: str,
    *,
    low: float | None = None,
    high: float | None = None,
    above: float | None = None,
    choices: Sequence[V] | None = None,
    search: Between | Sequence[V] | None = None,
    paper: V | None = None,
) -> V:
    """Declare a setting: valid from `low` (or `above`) up to `high`, or among `choices`.

    `paper` is its value under `--preset paper`.
    """
    declared = {"help": help, "low": low, "high": high, "above": above, "choices": choices, "search": search}
    return dataclasses.field(default=default, metadata={**declared, "paper": paper})


def settings_of(owner: Any) -> dict[str, Setting]:
    """The settings of a dataclass or of its instance, by name."""
    found = {}
    for field in dataclasses.fields(owner):
        default: Any = field.default
        kind = float if field.type in (float, "float") else type(default)
        if kind not in (bool, int, float, str):
            raise InputError(f"The setting {field.name} needs a default that is a number, a switch or text.")
        found[field.name] = Setting(field.name, default, kind=kind, **field.metadata)
    return found


def validate_settings(owner: Any, as_options: bool = False) -> None:
    """For `__post_init__`: convert each field to its setting's type, or refuse it by its name or its option."""
    for name, declared in settings_of(owner).items():
        value = declared.read(getattr(owner, name), declared.option if as_options else None)
        object.__setattr__(owner, name, value)
