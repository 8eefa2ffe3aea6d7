"""Pillow's resizing as matrices, for tensors: `interpolate` cannot crop between pixels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


def resampling(length: int, start: float, stop: float, size: int, interpolation: str) -> np.ndarray:
    """The (size, length) float32 matrix that resizes the part of an axis between two fractions of it."""
    step = (stop - start) * length / size
    centres = start * length + step * (np.arange(size) + 0.5)
    stretch = max(step, 1)
    # Only a band around each centre has weight.
    taps = np.floor(centres - 2 * stretch).astype(int)[:, None] + np.arange(int(4 * stretch) + 2)
    x = np.abs(taps + 0.5 - centres[:, None]) / stretch
    if interpolation == "bilinear":
        weights = np.maximum(1 - x, 0)
    else:  # Keys' cubic, with a = -0.5.
        weights = np.select([x < 1, x < 2], [(1.5 * x - 2.5) * x**2 + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2])
    inside = (taps >= 0) & (taps < length)
    weights = weights / weights.sum(1, keepdims=True, where=inside)
    matrix = np.zeros((size, length), np.float32)
    matrix[np.nonzero(inside)[0], taps[inside]] = weights[inside]
    return matrix


def resize(pixels: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """(..., height, width) by (size, height) `rows` and (width, size) `columns`, clipped after each as Pillow does."""
    return (rows @ (pixels @ columns).clamp(0, 255)).clamp(0, 255)
