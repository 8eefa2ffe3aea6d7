"""Declaring a method's settings. `featcache.settings` validates them, as it does those of fine-tuning."""

import dataclasses
from typing import Any, TypeVar

from featcache import Between, setting, settings_of

__all__ = ["Between", "setting", "settings_of", "with_default"]

V = TypeVar("V", bool, int, float, str)


def with_default(base: Any, name: str, default: V) -> V:
    """A setting as the class `base` declares it, with another default."""
    return dataclasses.field(default=default, metadata=base.__dataclass_fields__[name].metadata)
