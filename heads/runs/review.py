"""What a run keeps for a person to review: the images to label, and each target image's answers for the report."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.numpy

import featcache

from ..classifier import REJECTED
from ..problems.classes import as_written
from .labelling import worth_labelling
from .result import Result

REVIEW = "review.safetensors"
TO_LABEL = "to_label.csv"
TO_LABEL_COLUMNS = ("path", "label", "predicted", "confidence", "location", featcache.HASH_COLUMN)


@dataclass(frozen=True, eq=False)
class Review:
    """The readable target images, (n,) each unless said. They are in the task's order, so the first are a sample."""

    labels: np.ndarray
    """The run's answers: class numbers or REJECTED."""
    confidence: np.ndarray
    likeliest: np.ndarray
    """(n, 2): the two likeliest classes, whether or not the image was rejected."""
    probe: np.ndarray
    given: np.ndarray
    truth: np.ndarray
    """As in `Problem`."""
    hashes: np.ndarray
    """(n, 16) bytes."""
    to_label: np.ndarray
    """The places of the images most worth labelling, best first."""
    names: np.ndarray
    """The bytes of the images' root, then of each path, then of each unreadable image's; NUL lies between them."""

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def _names(self) -> list[str]:
        return self.names.tobytes().decode(errors="surrogateescape").split("\0")

    @property
    def root(self) -> Path | None:
        return Path(self._names[0]) if self._names[0] else None

    def path(self, place: int) -> str:
        return self._names[1 + place]

    @property
    def unreadable(self) -> list[str]:
        return self._names[1 + len(self) :]

    @classmethod
    def load(cls, path: Path) -> "Review":
        return cls(**safetensors.numpy.load_file(path))


def write_review(folder: Path, result: Result) -> Review:
    """Write to_label.csv and review.safetensors."""
    problem, target = result.problem, result.problem.caches.target
    rows = [*problem.target_rows.tolist(), *np.flatnonzero(~target.readable).tolist()]
    names = "\0".join([os.fspath(target.root or ""), *(target.paths[row] for row in rows)])
    arrays = {
        "labels": result.answers.labels.numpy(),
        "confidence": result.answers.confidence.numpy(),
        "likeliest": result.probabilities[:, : len(problem.classes)].topk(2).indices.numpy(),
        "probe": problem.baseline.probe.numpy(),
        "given": problem.given,
        "truth": problem.truth,
        "hashes": target.hashes[problem.target_rows].view(np.uint8).reshape(-1, 16),
        "to_label": worth_labelling(result),
        "names": np.frombuffer(names.encode(errors="surrogateescape"), np.uint8),
    }
    (folder / REVIEW).write_bytes(safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()}))
    review = Review(**arrays)
    source_classes = featcache.distinct_classes(*(cache.classes for cache in problem.caches.sources))

    def line(place: int) -> tuple[object, ...]:
        path, label = review.path(place), review.labels[place]
        name, location = (
            "" if label == REJECTED else problem.classes[label],
            str(target.root / path) if target.root else "",
        )
        content = review.hashes[place].tobytes().hex()
        if review.given[place] >= 0:
            return (
                path,
                as_written(name or featcache.NO_CLASS, source_classes, problem.classes),
                "",
                "",
                location,
                content,
            )
        return path, "", name, round(float(review.confidence[place]), 2), location, content

    # Earlier labels follow, so that the next round needs only this one file.
    places = [*review.to_label.tolist(), *sorted(np.flatnonzero(problem.given >= 0).tolist(), key=review.path)]
    earlier = [
        (path, as_written(label, source_classes, problem.classes), "", "", location, content and content.hex())
        for path, label, content, location in problem.earlier.entries
    ]
    featcache.write_csv(folder / TO_LABEL, TO_LABEL_COLUMNS, [*map(line, places), *earlier], byte_order_mark=True)
    return review
