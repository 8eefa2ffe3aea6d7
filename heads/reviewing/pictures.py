"""The pictures that the page may show: the run's target images, and the source images nearest to them."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from featcache import Cache, Decoding

from ..inference.retrieval import Gallery
from ..reporting.evidence import jpeg_of
from .training import Trainer

SIDES = {"small": 320, "large": 1280}
_NEAREST = 6


def _decoding(cache: Cache) -> Decoding | None:
    return cache.recipe.decoding if cache.recipe else None


class Pictures:
    """A picture is asked for by number, never by path, and is sent encoded afresh, never as its file."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._target = trainer, trainer.target
        self._gallery: Gallery | None = None
        self._sources: dict[Path, int] = {}
        self._lock = threading.Lock()

    def of_target(self, place: int, size: str) -> bytes | None:
        target = self._target
        if place >= len(target) or target.root is None:
            return None
        content = target.contents[place] if target.cache.root else None  # Imported rows are hashed by feature.
        return jpeg_of(target.root / target.path(place), _decoding(target.cache), content, SIDES[size], quality=85)

    def of_source(self, number: int) -> bytes | None:
        files = list(self._sources)
        if number >= len(files):
            return None
        cache = next(
            cache for cache in self._trainer.files.sources if cache.root and files[number].is_relative_to(cache.root)
        )
        return jpeg_of(files[number], _decoding(cache), None, SIDES["small"], quality=85)

    def nearest(self, place: int) -> list[dict[str, Any]]:
        """The source images nearest to a target image, in the space that the reviewed run learned."""
        if place >= len(self._target) or not self._trainer.files.has_images:
            return []
        with self._lock:
            self._gallery = self._gallery or Gallery(self._trainer.run, self._trainer.files.sources)
            (found,) = self._gallery.search(self._target.features(np.array([place])), _NEAREST)
            numbers = [near.file and self._sources.setdefault(near.file, len(self._sources)) for near in found]
        return [
            {"number": number, "path": near.path, "label": near.label, "similarity": near.similarity}
            for number, near in zip(numbers, found, strict=True)
        ]
