"""Gathering rows from shards, checking each shard in the pass that first reads it."""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ..streaming import map_ahead
from .index import Index
from .sealed import check_seal, open_part, read_spans
from .shards import map_array, shard_path

_THREADS = min(8, os.cpu_count() or 1)
_WORTH_THREADS = 8 << 20  # bytes
_BLOCK_BYTES = 64 << 20
_SHORTEST_RUN = 8  # rows


class LayerReader:
    """One layer of a cache. `checked` holds the numbers of the shards found sound, and is added to.

    `order` lists the stored columns to read, where they are wanted in another order.
    """

    def __init__(
        self, cache: Path, index: Index, checked: set[int], layer: str, views: bool, order: list[int] | None
    ) -> None:
        self._order = order
        self._cache, self._index, self._checked, self._views = cache, index, checked, views
        self._column = 1 + list(index.record["layers"]).index(layer)
        self._row_shape = (index.record["views"], index.record["layers"][layer])
        self._row_bytes = 4 * self._row_shape[0] * self._row_shape[1]

    def rows(self, chosen: Any, threads: int = _THREADS) -> np.ndarray:
        """The chosen rows: (n, views, width), or their mean over views (n, width)."""
        numbers, rows = self._index.shard[chosen], self._index.row[chosen]
        out = np.empty((len(rows), self._row_shape[0] if self._views else 1, self._row_shape[1]), "<f4")

        def fill(places: np.ndarray) -> None:
            self._fill(int(numbers[places[0]]), rows[places], out, places)

        order = np.argsort(numbers, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1) if len(order) else []
        parallel = min(threads, len(groups)) > 1 and out.nbytes > _WORTH_THREADS
        list(map_ahead(fill, groups, threads, len(groups)) if parallel else map(fill, groups))
        if self._order:
            out = out.take(self._order, axis=2)
        return out if self._views else out[:, 0]

    def blocks(self) -> Iterator[np.ndarray]:
        """All rows, in blocks that end where a new shard begins. Threads read a few ahead."""
        count, longest = len(self._index.shard), max(1, _BLOCK_BYTES // self._row_bytes)
        firsts = np.unique(self._index.shard, return_index=True)[1]
        edges = np.unique([0, *firsts, count]).tolist()
        blocks = (
            slice(start, min(start + longest, last))
            for first, last in pairwise(edges)
            for start in range(first, last, longest)
        )
        return map_ahead(lambda block: self.rows(block, threads=1), blocks, _THREADS, _THREADS)

    def batches(self, size: int) -> Iterator[np.ndarray]:
        """All rows, `size` at a time."""
        pieces, missing = list[np.ndarray](), size
        for block in self.blocks():
            while len(block) >= missing:
                yield np.concatenate([*pieces, block[:missing]]) if pieces else block[:missing]
                block, pieces, missing = block[missing:], [], size
            if len(block):
                pieces.append(block)
                missing -= len(block)
        if pieces:
            yield np.concatenate(pieces)

    def _fill(self, number: int, rows: np.ndarray, out: np.ndarray, places: np.ndarray) -> None:
        """out[places] = a shard's rows. Long runs of rows go straight from the file into place."""
        if number < 0:
            out[places] = 0
            return
        digest, extent = self._index.shards.item(number), self._index.extents[number].tolist()
        path, offset = shard_path(self._cache, digest), extent[self._column]
        left, spans, reached = np.ones(len(rows), bool), [], 0
        if out.shape[1:] == self._row_shape:
            for start, stop in _long_runs(rows, places):
                if (row := int(rows[start])) >= reached:  # Copies of an image share a row.
                    spans.append((offset + row * self._row_bytes, out[places[start] : places[stop - 1] + 1]))
                    left[start:stop], reached = False, row + stop - start
        with open_part(path) as file:
            if number in self._checked:
                read_spans(path, file, spans)
            else:
                check_seal(path, file, digest, spans)
                self._checked.add(number)
        if left.any():
            values = map_array(path, offset, (extent[0], *self._row_shape))[rows[left]]
            out[places[left]] = values if values.shape[1] == out.shape[1] else values.mean(axis=1, keepdims=True)


def _long_runs(rows: np.ndarray, places: np.ndarray) -> list[tuple[int, int]]:
    """The stretches over which both count up by one, in the order of their rows."""
    edges = np.flatnonzero(np.r_[True, (np.diff(rows) != 1) | (np.diff(places) != 1), True])
    long = np.flatnonzero(np.diff(edges) >= _SHORTEST_RUN)
    return [(int(edges[run]), int(edges[run + 1])) for run in long[np.argsort(rows[edges[long]])]]
