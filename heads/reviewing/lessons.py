"""What a review adds to its run's command, and the files through which `heads train` takes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import featcache
from featcache import HASH_COLUMN, Cache, class_key

from ..inference.run_caches import source_caches
from ..problems.classes import as_written
from ..runs.run import Run
from .labels import Labels
from .target import Target

LABELS = "labels.csv"
RENAME = "rename.csv"
DESCRIBE = "describe.csv"


@dataclass(frozen=True)
class Lesson:
    """Labels by content hash, and new names for the run's classes."""

    given: dict[bytes, str]
    renamed: dict[str, str]

    @classmethod
    def of(cls, labels: Labels) -> "Lesson":
        return cls(labels.given, {old: new for old, new in labels.renamed.items() if old != new})


class LessonFiles:
    """Turns lessons for one run into the fields of `Inputs`."""

    def __init__(self, run: Run, target: Target) -> None:
        self._run, self._target = run, target
        self._reads_text = featcache.has_text_tower(run.record.get("teacher") or target.cache.recipe)
        self.sources = source_caches(run)
        """With the run's class names, the unlabelled one last."""
        # A command names the caches as they are stored, so its --rename starts from their names.
        self._stored = [_as_stored(run, cache) for cache in (*self.sources, target.cache)]
        self._labelled = len(run.record["caches"]["source"])
        self._source_classes = featcache.distinct_classes(*(cache.classes for cache in self.sources[: self._labelled]))
        self._earlier = {bytes.fromhex(entry["content_hash"]): entry for entry in run.record.get("earlier_labels", ())}

    @property
    def has_images(self) -> bool:
        """Whether the source is images or their features, and not `--names`."""
        return self.sources[0].root is not None or self.sources[0].recipe is None

    @property
    def earlier_labels(self) -> dict[bytes, str]:
        """The run's labels for images that have left its target, which go on teaching."""
        return {content: entry["label"] for content, entry in self._earlier.items()}

    def write(self, lesson: Lesson, folder: Path) -> dict[str, Any]:
        """Write a lesson's files in `folder`, and give the fields of `Inputs` that use them."""
        *sources, target = self._stored
        inputs = {
            "source": sources[: self._labelled],
            "source_unlabelled": next(iter(sources[self._labelled :]), None),
            "target": target,
            "known": self._known(lesson),
            "use_names": bool(self._run.record.get("names")) or not self._reads_text,
            "teacher": self._run.record.get("teacher"),
            **{name: self._run.record[name] for name in ("open_set", "shots", "split_seed")},
        }
        for option, name, header, rows in (
            ("target_labels", LABELS, ("path", "label", HASH_COLUMN, "location"), self._labels(lesson)),
            ("rename", RENAME, ("from", "to"), self._renames(lesson)),
            ("describe", DESCRIBE, ("class", "text"), self._descriptions(lesson)),
        ):
            if rows:
                featcache.write_csv(folder / name, header, sorted(rows), byte_order_mark=True)
                inputs[option] = folder / name
        return inputs

    def _known(self, lesson: Lesson) -> int | list[str] | None:
        """A count would keep other classes once their alphabetical order has changed."""
        known = self._run.record["known"]
        if known is None or not lesson.renamed:
            return known
        return sorted({lesson.renamed.get(name, name) for name in featcache.known_classes(self._source_classes, known)})

    def _labels(self, lesson: Lesson) -> list[tuple[str, ...]]:
        source_classes = [lesson.renamed.get(name, name) for name in self._source_classes]
        names, target = sorted(set(lesson.given.values())), self._target
        written = {name: as_written(name, source_classes, names) for name in names}
        rows: list[tuple[str, ...]] = []
        for content, name in lesson.given.items():
            if places := target.places.get(content):
                path = target.path(places[0])
                rows.append((path, written[name], content.hex(), str(target.root / path) if target.root else ""))
            elif entry := self._earlier.get(content):
                rows.append((entry["path"], written[name], content.hex(), entry["location"]))
        return rows

    def _descriptions(self, lesson: Lesson) -> list[tuple[str, ...]]:
        """The texts that `--describe` gave. A source of `--names` holds its own."""
        if not self.has_images or not self._reads_text:
            return []
        texts = self._run.record.get("names") or {}
        given = {name: text for name, text in texts.items() if text != featcache.caption_of(name)}
        return list({lesson.renamed.get(name, name): text for name, text in given.items()}.items())

    def _renames(self, lesson: Lesson) -> list[tuple[str, ...]]:
        """The run's own --rename, followed by the lesson's."""
        stored = featcache.distinct_classes(*(cache.classes for cache in self._stored))
        names = stored
        for renames in (self._run.renames, lesson.renamed):
            by_key = {class_key(old): new for old, new in renames.items()}
            names = [by_key.get(class_key(name), name) for name in names]
        return [(old, new) for old, new in zip(stored, names, strict=True) if old != new]


def _as_stored(run: Run, cache: Cache) -> Cache:
    return featcache.open_cache(cache.path) if run.renames else cache
