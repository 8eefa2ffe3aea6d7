"""Declaring a method's settings. `featcache.settings` validates them, as it does those of fine-tuning."""

import dataclasses
from typing import Any, TypeVar

from featcache import Between, setting, settings_of

__all__ = ["Between", "setting", "settings_of", "with_default", "with_paper"]

V = TypeVar("V", bool, int, float, str)


def with_default(base: Any, name: str, default: V, paper: V | None = None) -> V:
    """A setting as the class `base` declares it, with another default, and with a value from the paper if given."""
    metadata = base.__dataclass_fields__[name].metadata
    return dataclasses.field(default=default, metadata=metadata if paper is None else {**metadata, "paper": paper})


def with_paper(base: Any, name: str, paper: V) -> V:
    """A setting as the class `base` declares it, with the value that this method's paper states."""
    return with_default(base, name, base.__dataclass_fields__[name].default, paper)
