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
    import scipy.fft

    rows = functional.normalize(features.detach().float().cpu()).numpy()
    signs = np.random.RandomState(0).choice(np.array([-1, 1], np.float32), rows.shape[1])
    return scipy.fft.dct(rows * signs, norm="ortho")[:, :WIDTH].astype(np.float16)
