"""`heads predict`: a run's answers for new images, streamed."""

import collections
import csv
import itertools
import logging
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor

import featcache
from featcache import PARTIAL_PREFIX, Progress, silent

from ..evaluation.drift import Drift
from ..runs.prediction_rows import COLUMNS, REJECTION_COLUMNS
from ..runs.run import Run, open_run
from .new_images import NewImages, Opened, opened
from .prediction_table import PredictionTable, Row
from .receipts import read_receipt, write_receipt

log = logging.getLogger(__name__)

_HEADER = re.compile(
    rf"{','.join(COLUMNS)}(,class_\d+,probability_\d+)*(,{','.join(REJECTION_COLUMNS)})?\r?\n".encode()
)


@dataclass(frozen=True)
class Predicted:
    """What `predict` wrote: the file, the numbers of images by status and of known ones by class, and any drift."""

    path: Path
    images: dict[str, int]
    classes: dict[str, int]
    drift: Drift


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
        table, given = PredictionTable(run, top_k, reject_rate, device, progress), opened(run, images, root)
        if output.can_reuse(lambda _: _difference(out, itertools.chain([table.header], counted(table.rows(given))))):
            log.info(f"{out} already holds these predictions.")
        else:
            parts = out.with_name(f"{PARTIAL_PREFIX}parts-{featcache.content_hash(os.fsencode(out.name)).hex()[:8]}")
            if output.earlier and read_receipt(out) is None:
                featcache.keep_edited(out)
            featcache.write_csv(out, table.header, counted(table.rows(given, parts)))
            shutil.rmtree(parts, ignore_errors=True)
        folder = None if isinstance(given, Tensor) else given.root
        write_receipt(out, root=folder and str(folder), classes=run.classes)
    classes = {name: tally["known", name] for name in run.classes}
    statuses = {"known": sum(classes.values())} | {status: tally[status, ""] for status in ("rejected", "unreadable")}
    return Predicted(out, statuses, classes, table.drift())


def _header_of(file: Path) -> bytes | None:
    """The header of a file of predictions. One with a column of a person's own is no longer ours."""
    with file.open("rb") as stream:
        header = stream.readline(1 << 20)
    return header if _HEADER.fullmatch(header) else None


def predictions(
    run: str | Path | Run,
    images: NewImages,
    *,
    top_k: int = 0,
    reject_rate: float | None = None,
    root: str | Path | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> "Predictions":
    """The rows that `predict` writes, one at a time and by column name. An empty cell is None."""
    table = PredictionTable(open_run(run), top_k, reject_rate, device, progress)
    return Predictions(table, opened(table.run, images, root))


class Predictions(Iterator[dict[str, Any]]):
    """An iterator of rows."""

    def __init__(self, table: PredictionTable, images: Opened) -> None:
        self._table, self._rows = table, table.rows(images)

    def __next__(self) -> dict[str, Any]:
        cells = zip(self._table.header, next(self._rows), strict=True)
        return {name: None if cell == "" else cell for name, cell in cells}

    @cached_property
    def drift(self) -> Drift:
        """Whether the images are unlike the run's target. Asking passes over any rows that have not been read."""
        collections.deque(self._rows, maxlen=0)
        return self._table.drift()


def _difference(out: Path, rows: Iterator[Row]) -> str | None:
    """None if `out` holds these very rows, or as many of their columns as were once written. It stops at a change."""
    with out.open(encoding="utf-8", errors="replace", newline="") as file:
        for written, row in itertools.zip_longest(csv.reader(file), rows, fillvalue=()):
            cells = list(map(str, row))
            if not written or list(map(featcache.unescape, written)) not in (cells, cells[: -len(REJECTION_COLUMNS)]):
                return "other predictions"
    return None
