"""What is left to report on: a run's own files, and its caches and images as far as they are still there."""

import base64
import io
import logging
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import featcache
from featcache import Cache, InputError, class_numbers

from ..classifier import REJECTED
from ..inference.retrieval import Gallery
from ..inference.run_caches import source_caches, source_rows, target_cache
from ..runs.run import Run

log = logging.getLogger(__name__)

SAMPLE = 2000
_THUMBNAIL = 160


@dataclass(frozen=True)
class Picture:
    """An image on the page. `truth` is its label, if it has one, and `right` whether its answer agrees."""

    path: str
    thumbnail: Future[str | None]
    caption: str
    detail: str = ""
    truth: str = ""
    right: bool = False


class Evidence:
    """`gaps` collects, for the page, what could not be shown and why."""

    def __init__(self, run: Run, root: Path | None, thumbnails: bool) -> None:
        self.run, self.review = run, run.review
        self.root, self.thumbnails = root or self.review.root, thumbnails
        self.gaps: list[str] = []
        self._threads = ThreadPoolExecutor(featcache.usable_cores())
        self._pictures: dict[Path | None, Future[str | None]] = {}

    def name(self, label: int) -> str:
        return "(rejected)" if label == REJECTED else self.run.classes[label]

    def _gap(self, what: str, cause: object) -> None:
        self.gaps.append(f"{what}: {str(cause).partition('. ')[0].rstrip('.')}.")
        log.warning(self.gaps[-1])

    @cached_property
    def _target(self) -> tuple[Cache, np.ndarray] | None:
        """The target's cache, and each reviewed image's row there, found by content."""
        try:
            cache = target_cache(self.run)
            readable = np.flatnonzero(cache.readable)
            row_of = dict(zip(cache.hashes[readable].tolist(), readable.tolist(), strict=True))
            rows = np.array([row_of.get(content, -1) for content in self.review.hashes.view("V16").ravel().tolist()])
            if (rows < 0).any():
                raise InputError(f"{cache.path} has lost images since the run")
            if faults := cache.verify():
                raise InputError(faults[0])
        except (InputError, OSError) as error:
            self._gap("The t-SNE plots, groups and nearest images are left out", error)
            return None
        return cache, rows

    @property
    def has_target(self) -> bool:
        return self._target is not None

    def features(self, places: np.ndarray, layer: str | None = None) -> Tensor:
        """(len(places), width): the run's input for reviewed images, or another layer."""
        assert self._target
        cache, rows = self._target
        return torch.from_numpy(cache.rows(rows[places], layer or self.run.record["layer"]))

    def true_name(self, place: int) -> str:
        """The label that scores an image, or ""."""
        truth = self.review.truth[place]
        if truth < len(self.run.classes):
            return "" if truth < 0 else self.run.classes[truth]
        return (self._target and self._target[0].labels[self._target[1][place]]) or "another class"

    @cached_property
    def right(self) -> np.ndarray:
        """(n,) whether each answer is right; False for images that are not scored."""
        labels, truth = self.review.labels, self.review.truth
        unknown = (truth >= len(self.run.classes)) & ("os" in self.run.metrics)
        return (truth >= 0) & np.where(unknown, labels == REJECTED, labels == truth)

    @cached_property
    def _sources(self) -> tuple[list[Cache], Gallery] | None:
        try:
            caches = source_caches(self.run)
            return caches, Gallery(self.run, caches)
        except (InputError, OSError) as error:
            self._gap("The t-SNE plots and nearest images are left out", error)
            return None

    @property
    def gallery(self) -> Gallery | None:
        return self._sources[1] if self.has_target and self._sources else None

    def source_sample(self, count: int) -> tuple[Tensor, np.ndarray]:
        """The (at most count, width) input and the class numbers of source images, drawn by content."""
        assert self._sources
        caches = self._sources[0]
        rows = [source_rows(self.run, cache) for cache in caches]
        features, labels = [], []
        for cache, kept in zip(caches, rows, strict=True):
            drawn = kept[np.argsort(cache.hashes[kept])][: -(-count * len(kept) // sum(map(len, rows)))]
            features.append(torch.from_numpy(cache.rows(drawn, self.run.record["layer"])))
            labels.append(class_numbers([cache.labels[row] for row in drawn], self.run.classes))
        numbers = np.concatenate(labels)
        return torch.cat(features), np.where(numbers < len(self.run.classes), numbers, -1)

    def source_thumbnail(self, file: Path | None) -> Future[str | None]:
        assert self._sources
        caches = (cache for cache in self._sources[0] if file and cache.root and file.is_relative_to(cache.root))
        return self._thumbnail(file, next((cache.recipe for cache in caches), None))

    def _thumbnail(
        self, file: Path | None, recipe: featcache.Recipe | None, content: bytes | None = None
    ) -> Future[str | None]:
        if file not in self._pictures:
            decoding = recipe.decoding if recipe else None
            self._pictures[file] = self._threads.submit(_data_url, file if self.thumbnails else None, decoding, content)
        return self._pictures[file]

    def picture(self, place: int, caption: str | None = None, detail: str = "") -> Picture:
        """A target image; by default under its answer."""
        review, path = self.review, self.review.path(place)
        content = review.hashes[place].tobytes() if review.root else None  # Imported rows are hashed by feature.
        thumbnail = self._thumbnail(self.root and self.root / path, self.run.recipe, content)
        caption = self.name(review.labels[place]) if caption is None else caption
        return Picture(path, thumbnail, caption, detail, self.true_name(place), bool(self.right[place]))

    def finish(self) -> None:
        """Wait for the thumbnails, and note those that are missing."""
        self._threads.shutdown()
        lost = [file for file, picture in self._pictures.items() if picture.result() is None]
        if self.thumbnails and lost:
            cause = f"{next(filter(None, lost))} has gone or changed" if any(lost) else "the features were imported"
            self._gap("Some pictures are left out (--root names the target's folder)", cause)


def _data_url(file: Path | None, decoding: featcache.Decoding | None, content: bytes | None) -> str | None:
    jpeg = jpeg_of(file, decoding, content, _THUMBNAIL, quality=72)
    return None if jpeg is None else "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


def jpeg_of(
    file: Path | None, decoding: featcache.Decoding | None, content: bytes | None, side: int, quality: int
) -> bytes | None:
    """A JPEG of an image within `side` pixels, unless it has gone or is no longer the one with this content."""
    try:
        if file is None or not file.is_file() or (content and featcache.file_hash(file) != content):
            return None
        image = featcache.load_image(file, side, decoding)
    except (InputError, OSError):
        return None
    image.thumbnail((side, side))
    image.info.clear()  # Pillow would copy a JPEG's comment.
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()
