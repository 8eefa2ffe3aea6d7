"""The images of a run or of a file of predictions, with their answers, ready to be handed to another tool."""

import dataclasses
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import featcache
from featcache import NO_CLASS, InputError, Progress, counted, some

from ..runs.prediction_rows import COLUMNS
from ..runs.run import PREDICTIONS, RECORD, open_run
from .receipts import read_receipt

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledImage:
    """A readable image. Its `label` is `NO_CLASS` if it was rejected, and `by_hand` if a person gave it."""

    path: str
    label: str
    confidence: float
    best_guess: str = ""
    group: int | None = None
    content_hash: str = ""
    by_hand: bool = False


@dataclass(frozen=True)
class LabelledImages:
    """Images whose paths start at `root`, if they have files, and the `classes` that a person may choose among."""

    images: list[LabelledImage]
    classes: list[str]
    root: Path | None
    left_out: int
    """How many were unreadable, or have gone or changed."""


def labelled_images(result: str | Path, root: str | Path | None, progress: Progress) -> LabelledImages:
    """Read a run's folder or a file of predictions, and check each image against its file."""
    result, hashes_files = Path(result).expanduser(), True
    if result.name == PREDICTIONS and (result.parent / RECORD).is_file():
        result = result.parent
    if result.is_file():
        receipt = read_receipt(result) or {}
        found = list(_read_predictions(result))
        classes, origin = receipt.get("classes", []), receipt.get("root", result.parent)
    else:
        run = open_run(result)
        review, hashes_files = run.review, run.recipe is not None
        places = {review.path(place).strip(): place for place in range(len(review))}
        found = []
        for image in _read_predictions(run.path / PREDICTIONS):
            if image and (place := places.get(image.path)) is not None:
                content, by_hand = review.hashes[place].tobytes().hex(), bool(review.given[place] != -1)
                image = dataclasses.replace(image, path=review.path(place), content_hash=content, by_hand=by_hand)
            found.append(image)
        classes, origin = run.classes, review.root
    images = [image for image in found if image]
    if unreadable := len(found) - len(images):
        log.warning(f"{result}: leaving out {counted(unreadable, 'unreadable image')}.")
    folder = Path(root or origin).expanduser().resolve() if root or origin else None
    if folder:
        images = _in_place(result, folder, images, hashes_files, progress)
    named = [image.label for image in images]
    return LabelledImages(images, featcache.distinct_classes(classes, named), folder, len(found) - len(images))


def _read_predictions(file: Path) -> Iterator[LabelledImage | None]:
    """Each row's image, or None for an unreadable one. A label that a person has corrected there counts."""
    rows = featcache.read_rows(file, featcache.find_delimiter(file) or ",")
    header = next((row.cells for row in rows), [])
    if missing := [name for name in COLUMNS[:4] if name not in header]:
        raise InputError(
            f"{file} is not a file of predictions: it has no column {some(missing)}. "
            "Give a run's folder, or the --out file of `heads predict`."
        )
    for line, cells in rows:
        row = dict.fromkeys([*header, "best_guess", "group"], "") | dict(zip(header, cells, strict=False))
        if row["status"] == "unreadable":
            yield None
            continue
        try:
            confidence, group = float(row["confidence"].replace(",", ".")), int(row["group"] or 0)
        except ValueError as error:
            raise InputError(f"{file}, line {line}: its confidence or group is not a number. Correct it.") from error
        yield LabelledImage(row["path"], row["label"] or NO_CLASS, confidence, row["best_guess"], group or None)


def _in_place(
    result: Path, root: Path, images: list[LabelledImage], hashes_files: bool, progress: Progress
) -> list[LabelledImage]:
    """The images that are still under `root`. An answer never passes to another image that has taken their path."""
    kept, lost = [], []
    for number, image in enumerate(images, 1):
        file = root / image.path
        content = None
        if file.is_file():
            content = featcache.file_hash(file).hex() if hashes_files else image.content_hash
        if content is not None and image.content_hash in ("", content):
            kept.append(dataclasses.replace(image, content_hash=content))
        else:
            lost.append(image.path)
        progress("Checking images", number, len(images))
    if lost and not kept:
        raise InputError(
            f"The images of {result} are not in {root}, or have changed: {some(lost, 3)}. "
            "Give their folder with --root."
        )
    if lost:
        how_many = counted(len(lost), "image that has", "images that have")
        log.warning(f"Leaving out {how_many} gone from {root} or changed: {some(lost, 3)}.")
    return kept
