"""A short stand-in for features that keeps their distances, and is fitted to nothing."""

import numpy as np
from torch import Tensor
from torch.nn import functional

WIDTH = 256


def sketch(features: Tensor) -> np.ndarray:
    """(n, at most WIDTH) float16 for (n, dim) features: at unit length, on the axes of a random rotation.

    Random signs and a cosine transform make the rotation. Runs store sketches, so the signs come from
    `RandomState`, whose stream NumPy has frozen.
    """
    rows = functional.normalize(features.detach().float().cpu()).numpy()
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), rows.shape[1])
    return _cosine_transform(rows * signs, WIDTH).astype(np.float16)


def _cosine_transform(rows: np.ndarray, count: int) -> np.ndarray:
    """The first `count` terms of each row's orthonormal DCT-II. Importing SciPy's takes longer than writing a run."""
    dim = rows.shape[1]
    terms = np.arange(min(count, dim))
    factors = np.sqrt(np.where(terms, 2, 1) / dim) * np.exp(-0.5j * np.pi * terms / dim)
    return (np.fft.rfft(rows, 2 * dim)[:, terms] * factors).real
