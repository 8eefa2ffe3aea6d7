"""The choices that turn a file's samples into 8-bit RGB, and reading them from options."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import InputError

DECODER = 2
"""Version 1 left every file to Pillow, and scaled deep samples by their type's range."""

Range = tuple[float, float]


class Decoding(NamedTuple):
    """How a domain's files are read.

    Attributes:
        pixel_range: The deep values that become black and white; without it, each picture has its own.
        bands: The one or three bands to show of a picture with many, counted from 1.
        version: See `DECODER`.
    """

    pixel_range: Range | None = None
    bands: tuple[int, ...] = ()
    version: int = DECODER


def parse_range(given: str | Sequence[float]) -> Range:
    """`--pixel-range`, as "0,4095" or as two numbers."""
    numbers = _numbers(given)
    if len(numbers) != 2 or not numbers[0] < numbers[1]:
        raise InputError(f"--pixel-range cannot be {given!r}. Give the values of black and white, such as 0,4095.")
    return numbers[0], numbers[1]


def parse_bands(given: str | Sequence[int]) -> tuple[int, ...]:
    """`--bands`, as "4,3,2" or as numbers."""
    numbers = _numbers(given)
    if len(numbers) not in (1, 3) or not all(number >= 1 and number.is_integer() for number in numbers):
        raise InputError(f"--bands cannot be {given!r}. Give one band or three, counted from 1, such as 4,3,2.")
    return tuple(map(int, numbers))


def _numbers(given: str | Sequence[float]) -> list[float]:
    """None at all, unless every one is finite."""
    try:
        numbers = [float(part) for part in (given.split(",") if isinstance(given, str) else given)]
    except (TypeError, ValueError):
        return []
    return numbers if all(map(math.isfinite, numbers)) else []
