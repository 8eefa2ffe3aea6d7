"""A run's rows of predictions for any images, and the sample of those images that tells drift."""

import copy
import itertools
import json
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

import featcache
from featcache import InputError, Listing, Progress, head_device

from ..classifier import answer
from ..evaluation.drift import SAMPLE, Drift, Sample, compare
from ..runs.prediction_rows import COLUMNS, REJECTION_COLUMNS, prediction_rows, rejection_cells
from ..runs.records import write_json
from ..runs.run import Run
from .new_images import Block, Opened, blocks_of, row_by_row
from .run_caches import target_sample

log = logging.getLogger(__name__)

PART = 2048
"""The most images whose work is lost when a command is stopped."""

Row = tuple[Any, ...]
_Observed = tuple[Row, list[Any] | None]
"""A row and, if its image is among those that tell drift, that image's part of a `Sample`, as JSON."""


class PredictionTable:
    """The header of a run's predictions, and its rows for one batch of images."""

    def __init__(self, run: Run, top_k: int, reject_rate: float | None, device: str | None, progress: Progress) -> None:
        if top_k < 0:
            raise InputError(f"--top-k {top_k}: give the number of classes to list for each image, such as 3.")
        if run.collapsed:
            log.warning(f"{run.path} has collapsed ({run.collapsed}), so do not trust its predictions.")
        self.run, self.top_k, self.threshold = run, min(top_k, len(run.classes)), run.threshold(reject_rate)
        self.device, self.progress = head_device(device), progress
        self.classifier = copy.deepcopy(run.classifier).to(self.device)
        ranked = (f"{name}_{rank}" for rank in range(1, self.top_k + 1) for name in ("class", "probability"))
        self.header = (*COLUMNS, *ranked, *REJECTION_COLUMNS)
        self._sample: list[list[Any]] = []

    def rows(self, images: Opened, parts: Path | None = None) -> Iterator[Row]:
        """Each image's row. Those of many files are kept in the folder `parts`, for a command that is stopped."""
        sampled = np.zeros(len(images), bool)
        sampled[np.random.default_rng(0).choice(len(images), min(SAMPLE, len(images)), replace=False)] = True
        if parts and isinstance(images, Listing) and len(images) > PART:
            observed = self._kept(images, sampled, parts)
        else:
            observed = self._observe(images, sampled)
        for row, evidence in observed:
            if evidence:
                self._sample.append(evidence)
            yield row

    def drift(self) -> Drift:
        """Whether the images, whose rows have all been read, are unlike the run's target."""
        if not self._sample:
            return Drift(False, [], unchecked="no image could be read")
        if (target := target_sample(self.run)) is None:
            unchecked = "the run holds no sample of its target, and the target's cache has gone or changed"
            return Drift(False, [], unchecked=unchecked)
        sketches, likeliest, leading = zip(*self._sample, strict=True)
        batch = Sample(np.array(sketches, np.float16), np.array(likeliest), np.array(leading, np.float32))
        drift = compare(target, batch, self.run.classes, self.threshold)
        if drift.alarm:
            reasons = "".join(f"\n  {reason}" for reason in drift.reasons)
            log.warning(
                f"These images are unlike the target of {self.run.path}, so its accuracy may not hold.{reasons}"
            )
        return drift

    def _observe(self, images: Opened, sampled: np.ndarray) -> Iterator[_Observed]:
        classes, start = self.run.classes, 0
        for block in blocks_of(self.run, images, str(self.device), self.progress):
            probabilities = row_by_row(self.classifier, block.features.to(self.device)).cpu()
            answers = answer(probabilities, len(classes), self.threshold)
            rejections = rejection_cells(block.features, probabilities, answers, classes, self.run.groups)
            last_cells = [
                (*ranked, *cells) for ranked, cells in zip(self._ranked(probabilities), rejections, strict=True)
            ]
            rows = prediction_rows(block.paths, block.readable, answers, classes, last_cells, len(self.header))
            evidence = self._evidence(block, probabilities, sampled[start + block.readable])
            yield from ((row, evidence.get(place)) for place, row in enumerate(rows))
            start += len(block.paths)

    def _ranked(self, probabilities: Tensor) -> list[Row]:
        if not self.top_k:
            return [()] * len(probabilities)
        ranked = probabilities[:, : len(self.run.classes)].sort(dim=1, descending=True, stable=True)
        cells = []
        for best in zip(*(column[:, : self.top_k].tolist() for column in ranked), strict=True):
            pairs = ((self.run.classes[number], round(value, 6)) for value, number in zip(*best, strict=True))
            cells.append(tuple(itertools.chain.from_iterable(pairs)))
        return cells

    def _evidence(self, block: Block, probabilities: Tensor, sampled: np.ndarray) -> dict[int, list[Any]]:
        """By their places in the block, the sampled ones among its readable images."""
        if not sampled.any():
            return {}
        sample = Sample.of(block.features[sampled], probabilities[sampled], len(self.run.classes))
        columns = (column.tolist() for column in (sample.sketches, sample.likeliest, sample.leading))
        return {place: parts for place, *parts in zip(block.readable[sampled].tolist(), *columns, strict=True)}

    def _kept(self, listing: Listing, sampled: np.ndarray, folder: Path) -> Iterator[_Observed]:
        """`_observe`, stored in `folder` a part at a time, so that a command that was stopped goes on from there."""
        asked = [self.run.record["files"], self.run.record["recipe"], self.header, self.threshold, str(listing.root)]
        parts = {}
        for start in range(0, len(listing), PART):
            paths = listing.paths[start : start + PART]
            identity = json.dumps([asked, paths, [_stamp(f"{listing.root}/{path}") for path in paths]])
            file = folder / f"{featcache.content_hash(identity.encode()).hex()}.json"
            parts[file] = range(start, start + len(paths))
        done = set(filter(Path.exists, parts))
        waiting = [row for file, rows in parts.items() if file not in done for row in rows]
        fresh = self._observe(listing.subset(waiting), sampled[waiting])
        for file, rows in parts.items():
            if file not in done:
                write_json(file, list(itertools.islice(fresh, len(rows))))
            yield from ((tuple(row), evidence) for row, evidence in json.loads(file.read_bytes()))


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116 (a Path would double the time)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
