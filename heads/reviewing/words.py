"""Words for a group that may be a new class, from the backbone's text tower."""

import logging
from concurrent.futures import Future
from contextlib import ExitStack
from functools import lru_cache

import numpy as np

import featcache

from ..fitting.workers import local_workers
from .labels import Labels
from .target import Target

log = logging.getLogger(__name__)

_SHOWN = 5


class Words:
    """A machine's first suggestion embeds a vocabulary, for minutes, so it is left to a process that can be killed."""

    def __init__(self, target: Target, resources: ExitStack) -> None:
        self._target = target
        has_words = featcache.has_text_tower(target.cache.recipe)
        self._worker = resources.enter_context(local_workers(1)) if has_words else None
        self._suggestion = lru_cache(maxsize=256)(self._ask)

    def of(self, places: list[int], labels: Labels) -> list[str] | None:
        """Words that are not classes yet; None while they are being worked out."""
        if self._worker is None or not places:
            return []
        if not (suggestion := self._suggestion(tuple(places))).done():
            return None
        if error := suggestion.exception():
            log.error(f"No words can be suggested for groups: {error}")
            self._worker = None
            return []
        return [word for word in suggestion.result()[0] if not labels.find(word)][:_SHOWN]

    def _ask(self, places: tuple[int, ...]) -> Future[list[list[str]]]:
        assert self._worker
        target = self._target
        means = target.features(np.array(places)).mean(0, keepdim=True).numpy()
        return self._worker.submit(featcache.suggest_words, target.cache.recipe, means, target.mean.numpy(), 2 * _SHOWN)
