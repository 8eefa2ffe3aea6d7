"""`heads predict`: a run's answers for new images, streamed."""

import collections
import copy
import csv
import itertools
import json
import logging
import operator
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

import featcache
from featcache import PARTIAL_PREFIX, InputError, Listing, Progress, head_device, silent

from ..classifier import answer
from ..runs.records import write_json
from ..runs.run import COLUMNS, Run, open_run, prediction_rows
from .new_images import Block, NewImages, Opened, blocks_of, opened, row_by_row

log = logging.getLogger(__name__)

PART = 2048
"""The most images whose work is lost when a command is stopped."""

_HEADER = re.compile(",".join(COLUMNS).encode() + rb"(,class_\d+,probability_\d+)*\r?\n")

Row = tuple[Any, ...]


@dataclass(frozen=True)
class Predicted:
    """What `predict` wrote: the file, the number of images by status, and that of known images by class."""

    path: Path
    images: dict[str, int]
    classes: dict[str, int]


def predict(
    run: str | Path | Run,
    images: NewImages,
    out: str | Path,
    *,
    top_k: int = 0,
    reject_rate: float | None = None,
    root: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    progress: Progress = silent,
) -> Predicted:
    """Label `images` with a run, into a CSV file with the columns of the run's own predictions.csv.

    Args:
        run: A run's folder or a sweep's. Nothing else of the training is needed.
        images: One image, a folder, a list or CSV (whose paths start at `root`), a cache, or (n, width) features.
        out: The file. Other predictions there are replaced only with `overwrite`, and other files never.
        top_k: Add the likeliest classes, as the columns class_1, probability_1, class_2 and so on.
        reject_rate: Reject by the threshold that rejects this share of the target that the run adapted to.
    """
    run = open_run(run)
    tally: collections.Counter[tuple[str, str]] = collections.Counter()

    def counted(rows: Iterator[Row]) -> Iterator[Row]:
        for row in rows:
            _, label, _, status, *_ = row
            tally[status, label] += 1
            yield row

    with featcache.claim(out, featcache.OutputKind("a file of predictions", _header_of), overwrite) as output:
        out = output.path
        table, given = _Table(run, top_k, reject_rate, device, progress), opened(run, images, root)
        if output.can_reuse(lambda _: _difference(out, itertools.chain([table.header], counted(table.rows(given))))):
            log.info(f"{out} already holds these predictions.")
        else:
            parts = out.with_name(f"{PARTIAL_PREFIX}parts-{featcache.content_hash(os.fsencode(out.name)).hex()[:8]}")
            is_long = isinstance(given, Listing) and len(given) > PART
            rows = table.kept_rows(given, parts) if is_long else table.rows(given)  # type: ignore[arg-type]
            if output.earlier and not _receipt(out).exists():
                featcache.keep_edited(out)
            featcache.write_csv(out, table.header, counted(rows))
            shutil.rmtree(parts, ignore_errors=True)
        with suppress(OSError):
            featcache.write_bytes(_receipt(out), b"")
    classes = {name: tally["known", name] for name in run.classes}
    statuses = {"known": sum(classes.values())} | {status: tally[status, ""] for status in ("rejected", "unreadable")}
    return Predicted(out, statuses, classes)


def _header_of(file: Path) -> bytes | None:
    """The header of a file of predictions. One with a column of a person's own is no longer ours."""
    with file.open("rb") as stream:
        header = stream.readline(1 << 20)
    return header if _HEADER.fullmatch(header) else None


def _receipt(file: Path) -> Path:
    """An empty file that exists if featcache wrote these very bytes, since a CSV has no room for its own hash."""
    return featcache.home() / "receipts" / featcache.file_hash(file).hex()


def predictions(
    run: str | Path | Run,
    images: NewImages,
    *,
    top_k: int = 0,
    reject_rate: float | None = None,
    root: str | Path | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Iterator[dict[str, Any]]:
    """The rows that `predict` writes, one at a time and by column name. An empty cell is None."""
    table = _Table(open_run(run), top_k, reject_rate, device, progress)
    header, rows = table.header, table.rows(opened(table.run, images, root))
    return ({name: None if cell == "" else cell for name, cell in zip(header, row, strict=True)} for row in rows)


class _Table:
    """The header of a run's predictions, and its rows for any images."""

    def __init__(self, run: Run, top_k: int, reject_rate: float | None, device: str | None, progress: Progress) -> None:
        if top_k < 0:
            raise InputError(f"--top-k {top_k}: give the number of classes to list for each image, such as 3.")
        if run.collapsed:
            log.warning(f"{run.path} has collapsed ({run.collapsed}), so do not trust its predictions.")
        self.run, self.top_k, self.threshold = run, min(top_k, len(run.classes)), run.threshold(reject_rate)
        self.device, self.progress = head_device(device), progress
        self.classifier = copy.deepcopy(run.classifier).to(self.device)
        ranks = range(1, self.top_k + 1)
        self.header = (*COLUMNS, *(f"{name}_{rank}" for rank in ranks for name in ("class", "probability")))

    def rows(self, images: Opened) -> Iterator[Row]:
        for block in blocks_of(self.run, images, str(self.device), self.progress):
            probabilities = row_by_row(self.classifier, block.features.to(self.device)).cpu()
            answers = answer(probabilities, len(self.run.classes), self.threshold)
            rows = prediction_rows(block.paths, block.readable, answers, self.run.classes)
            yield from map(operator.add, rows, self._ranked(block, probabilities)) if self.top_k else rows

    def _ranked(self, block: Block, probabilities: Tensor) -> list[Row]:
        ranked = probabilities[:, : len(self.run.classes)].sort(dim=1, descending=True, stable=True)
        cells: list[Row] = [("", "") * self.top_k] * len(block.paths)
        for place, *best in zip(block.readable, *(column[:, : self.top_k].tolist() for column in ranked), strict=True):
            pairs = ((self.run.classes[number], round(value, 6)) for value, number in zip(*best, strict=True))
            cells[place] = tuple(itertools.chain.from_iterable(pairs))
        return cells

    def kept_rows(self, listing: Listing, folder: Path) -> Iterator[Row]:
        """`rows`, stored in `folder` a part at a time, so that a command that was stopped goes on from there."""
        asked = [self.run.record["files"], self.run.record["recipe"], self.top_k, self.threshold, str(listing.root)]
        parts = {}
        for start in range(0, len(listing), PART):
            paths = listing.paths[start : start + PART]
            identity = json.dumps([asked, paths, [_stamp(f"{listing.root}/{path}") for path in paths]])
            parts[folder / f"{featcache.content_hash(identity.encode()).hex()}.json"] = paths
        done = set(filter(Path.exists, parts))
        waiting = [path for file, paths in parts.items() if file not in done for path in paths]
        fresh = self.rows(Listing(listing.root, waiting, [""] * len(waiting)))
        for file, paths in parts.items():
            if file not in done:
                write_json(file, list(itertools.islice(fresh, len(paths))))
            yield from map(tuple, json.loads(file.read_bytes()))


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)  # noqa: PTH116 (a Path would double the time)
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _difference(out: Path, rows: Iterator[Row]) -> str | None:
    """None if `out` holds these very rows. It stops at the first that differs."""
    with out.open(encoding="utf-8", errors="replace", newline="") as file:
        for written, row in itertools.zip_longest(csv.reader(file), rows, fillvalue=()):
            if list(map(featcache.unescape, written)) != list(map(str, row)):
                return "other predictions"
    return None
