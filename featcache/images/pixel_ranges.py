"""Which values of deep, signed or floating-point pictures become black and white."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .decoding_options import Range

# What mapping software writes where there is no measurement, when the file does not say so.
NO_DATA = (-9999, -32767, -32768, -99999, -999999, -(2**31))
LARGEST_VALUE = 1e30
# A value further than this many spans from the rest of its picture is a marker or a dead pixel.
FAR = 4
TAIL = 0.001
SAMPLES = 250_000
INTEGER_TOPS = (255, 1023, 4095, 16383, 65535)
FLOAT_TOPS = (1, 255)
# Values that fill less than this share of a usual range are stretched instead.
FILL = 1 / 4
# A recorded range stands while the values overshoot it by less than this share, and fill half of it.
OVERSHOOT = 0.05


class Extent(NamedTuple):
    """Where a picture's measurements lie: all of them, and all but a thousandth at each end."""

    low: float
    bulk_low: float
    bulk_high: float
    high: float
    floating: bool


def measured(values: np.ndarray, no_data: float | None) -> np.ndarray:
    """Which samples are measurements."""
    if values.dtype.kind == "u" and no_data is None:
        return np.ones(values.shape, bool)
    valid = ~np.isin(values, NO_DATA if no_data is None else (*NO_DATA, no_data))
    return valid & (np.abs(values) < np.float64(LARGEST_VALUE)) if values.dtype.kind == "f" else valid


def extent_of(values: np.ndarray, no_data: float | None = None) -> Extent | None:
    """The extent of (height, width, bands) samples; None if none is a measurement."""
    step = math.ceil(math.sqrt(values.size / SAMPLES))
    sample = values[::step, ::step]
    kept = np.sort(sample[measured(sample, no_data)]).astype(np.float64)
    if not kept.size:
        return None
    inner = kept[(kept > kept[0]) & (kept < kept[-1])]
    if inner.size and (reach := FAR * (inner[-1] - inner[0])):
        is_black = kept[0] == 0 and values.dtype.kind != "f"
        if inner[0] - kept[0] > reach and not is_black:
            kept = kept[kept > kept[0]]
        if kept[-1] - inner[-1] > reach:
            kept = kept[kept < kept[-1]]
    tail = int(TAIL * len(kept))
    low, bulk_low, bulk_high, high = kept[[0, tail, -1 - tail, -1]].tolist()
    return Extent(low, bulk_low, bulk_high, high, values.dtype.kind == "f")


def range_for(extents: Sequence[Extent]) -> Range:
    """One range for all the pictures: a usual bit depth's if they fill it, or else just what holds them."""
    extents = [extent for extent in extents if extent.low < extent.high] or extents
    low, high = min(extent.low for extent in extents), max(extent.high for extent in extents)
    bulk_low, bulk_high = min(extent.bulk_low for extent in extents), max(extent.bulk_high for extent in extents)
    if reach := FAR * (bulk_high - bulk_low):
        low = low if bulk_low - low <= reach else bulk_low
        high = high if high - bulk_high <= reach else bulk_high
    floating = any(extent.floating for extent in extents)
    top = next((top for top in (FLOAT_TOPS if floating else INTEGER_TOPS) if high <= top), None)
    if low >= 0 and top is not None:
        are_bytes = top == 255 and not floating
        if are_bytes or low == high or high - low >= FILL * top:
            return 0.0, float(top)
    if low == high:
        return low - max(abs(low), 1), high + max(abs(low), 1)
    return low, high


def suits(recorded: Range, needed: Range) -> bool:
    """Whether a recorded range can stand for pictures that by themselves would get `needed`."""
    span = recorded[1] - recorded[0]
    overshoot = max(recorded[0] - needed[0], needed[1] - recorded[1])
    return overshoot <= OVERSHOOT * span and 2 * (needed[1] - needed[0]) >= span


def to_bytes(values: np.ndarray, pixel_range: Range, no_data: float | None = None) -> np.ndarray:
    """(height, width, bands) samples as uint8, clipped to the range, and 0 where there is no measurement."""
    low, high = pixel_range
    scaled = np.empty(values.shape, np.uint8)
    rows = max(1, SAMPLES // values[0].size)  # In blocks, since doubles take eight times the memory.
    for start in range(0, len(values), rows):
        block = values[start : start + rows]
        levels = np.where(measured(block, no_data), block, np.float64(low)).clip(low, high)
        scaled[start : start + rows] = ((levels - low) * (255 / (high - low))).round()
    return scaled
