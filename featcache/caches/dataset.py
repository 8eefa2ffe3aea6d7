"""A cache as a torch Dataset."""

from collections.abc import Sequence

import numpy as np
import torch

from .cache import Cache


class CacheDataset(torch.utils.data.Dataset):
    """Items are (features, class number); `rows` gives each item's row in the cache.

    It keeps no file open, so DataLoader workers can share it.
    """

    def __init__(self, cache: Cache, layer: str, views: bool) -> None:
        self.cache, self.layer, self.views = cache, layer, views
        self.rows = np.flatnonzero(cache.readable)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, item: int) -> tuple[torch.Tensor, int]:
        return self.__getitems__([item])[0]

    def __getitems__(self, items: Sequence[int]) -> list[tuple[torch.Tensor, int]]:
        rows = self.rows[np.asarray(items)]
        features = torch.from_numpy(self.cache.rows(rows, self.layer, self.views))
        return list(zip(features, self.cache.class_numbers[rows].tolist(), strict=True))
