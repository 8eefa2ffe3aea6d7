"""A cache as a torch Dataset."""

from collections.abc import Callable, Sequence

import numpy as np
import torch


class CacheDataset(torch.utils.data.Dataset):
    """Items are (features, class number); `rows` gives each item's row in the cache.

    It keeps no file open, so DataLoader workers can share it.
    """

    def __init__(self, read: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, class_numbers: np.ndarray) -> None:
        self.read, self.rows, self.class_numbers = read, rows, class_numbers

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, item: int) -> tuple[torch.Tensor, int]:
        return self.__getitems__([item])[0]

    def __getitems__(self, items: Sequence[int]) -> list[tuple[torch.Tensor, int]]:
        rows = self.rows[np.asarray(items)]
        features = torch.from_numpy(self.read(rows))
        return list(zip(features, self.class_numbers[rows].tolist(), strict=True))
