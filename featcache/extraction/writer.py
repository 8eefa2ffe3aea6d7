"""Putting images through the backbone and into new shards, here or on a cluster's workers."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..backbones.recipe import Recipe
from ..caches.index import Statistics, features_key
from ..caches.shards import SHARD_BYTES, as_hashes, write_shard
from ..cluster import worker_threads
from ..content import file_hash
from ..errors import InputError
from .inventory import Image, stamp_of

if TYPE_CHECKING:
    from ..backbones.encoder import Encoder

Failures = dict[bytes, str]

# Shards start small and double, so that a kill costs little whether the job is short or long.
FIRST_SHARD_ROWS = 64
SHARD_SECONDS = 30
TASK_ROWS = 1024
TASKS_IN_FLIGHT = 512

_worker = threading.local()


@dataclass(frozen=True)
class Writer:
    """All that a process needs to add shards to a cache."""

    cache: Path
    recipe: Recipe
    statistics: Statistics | None
    device: str | None

    @cached_property
    def key(self) -> str:
        return features_key(self.recipe.to_record(), self.statistics)

    def run(self, images: Iterator[Image], executor: Executor | None, done: Callable[[int], None]) -> Failures:
        """Store the images' features, calling `done` with counts; return why some content has none."""
        first = next(images, None)
        if first is None:
            return {}  # Without having imported torch.
        images = itertools.chain([first], images)
        if executor is not None:
            return self._spread(images, executor, done)
        return self._write(self._encoder(None), images, FIRST_SHARD_ROWS, done)

    def _encoder(self, threads: int | None) -> Encoder:
        from ..backbones.encoder import Encoder

        return Encoder(self.recipe, self.device, self.statistics, threads)

    def _write(self, encoder: Encoder, images: Iterable[Image], rows: int, done: Callable[[int], None]) -> Failures:
        waiting: deque[Image] = deque()
        finished: dict[bytes, dict[str, np.ndarray]] = {}
        failures: Failures = {}

        def files() -> Iterator[Path]:
            for image in images:
                waiting.append(image)
                yield Path(image.file)

        due = time.monotonic() + SHARD_SECONDS
        with ThreadPoolExecutor(1) as disk:  # The backbone goes on while a shard is written.
            writing = disk.submit(self._store, {})
            try:
                for result in encoder.encode(files()):
                    image = waiting.popleft()
                    if _changed(image):
                        pass  # These features may not be those of the content that was hashed.
                    elif isinstance(result, str):
                        failures[image.hash] = result
                    else:
                        finished[image.hash] = result
                        size = len(finished) * sum(values.nbytes for values in result.values())
                        if len(finished) >= rows or size >= SHARD_BYTES or time.monotonic() > due:
                            writing.result()
                            writing, finished = disk.submit(self._store, finished), {}
                            rows, due = min(2 * rows, SHARD_BYTES), time.monotonic() + SHARD_SECONDS
                    done(1)
            finally:
                last = disk.submit(self._store, finished)  # Also after Ctrl-C or an error.
        writing.result()
        last.result()
        return failures

    def _store(self, finished: dict[bytes, dict[str, np.ndarray]]) -> None:
        if results := list(finished.values()):
            layers = {name: np.stack([result[name] for result in results]) for name in results[0]}
            write_shard(self.cache, self.key, as_hashes(finished), layers)

    def _task(self, images: list[Image]) -> tuple[int, Failures]:
        """One shard's worth of work on a worker, which keeps its backbone for the next."""
        if not self.cache.is_dir() or not any(Path(image.file).exists() for image in images):
            raise InputError(
                f"A worker cannot see {self.cache} or {images[0].file}. "
                "Put the images and the cache on a file system that all workers share."
            )
        if getattr(_worker, "key", None) != (self.key, self.device):
            _worker.encoder = self._encoder(worker_threads())
            _worker.key = (self.key, self.device)
        return len(images), self._write(_worker.encoder, images, len(images), lambda count: None)

    def _spread(self, images: Iterator[Image], executor: Executor, done: Callable[[int], None]) -> Failures:
        failures: Failures = {}
        running: set[Future[tuple[int, Failures]]] = set()

        def collect(timeout: float | None) -> None:
            for future in wait(running, timeout, FIRST_COMPLETED).done:
                running.remove(future)
                count, failed = future.result()
                failures.update(failed)
                done(count)

        try:
            for number in itertools.count():
                # Small tasks first, so that a small job still reaches every worker.
                rows = min(TASK_ROWS, FIRST_SHARD_ROWS * (1 + number // 16))
                if not (chunk := list(itertools.islice(images, rows))):
                    break
                running.add(executor.submit(self._task, chunk))
                collect(None if len(running) >= TASKS_IN_FLIGHT else 0)
            while running:
                collect(None)
        finally:
            for future in running:
                future.cancel()
        return failures


def _changed(image: Image) -> bool:
    try:
        return stamp_of(Path(image.file).stat()) != image.stamp and file_hash(image.file) != image.hash
    except OSError:
        return True
