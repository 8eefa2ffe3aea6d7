"""What the page shows of a session, as JSON."""

import dataclasses
import functools
from collections import Counter
from typing import Any

import numpy as np

from featcache import NO_CLASS, InputError

from ..classifier import REJECTED
from ..evaluation.audit import SAMPLE, Audit, measure
from .journal import Action
from .labels import SKIP
from .model import Model
from .session import Session

Json = dict[str, Any]

GROUPS = 5
PAGE = 60


class View:
    """A session at one moment."""

    def __init__(self, session: Session) -> None:
        self.session, self.version, self.is_behind = session, session.version, session.learner.is_behind
        self.labels, self.model, self.target = session.labels, session.learner.model, session.target
        self.given = self._by_place(self.labels.given)
        self.skipped = self._by_place(dict.fromkeys(self.labels.skipped, SKIP))
        # REJECTED indexes the last name.
        self._names = [*map(self.labels.current, self.model.classes), NO_CLASS]

    def _by_place(self, labels: dict[bytes, str]) -> dict[int, str]:
        return {place: label for content, label in labels.items() for place in self.target.places.get(content, ())}

    def _without(self, *places: dict[int, str]) -> np.ndarray:
        """(n,) False for those places."""
        mask = np.ones(len(self.target), bool)
        mask[[place for some in places for place in some]] = False
        return mask

    def state(self) -> Json:
        """What every screen shows: the classes, the accuracy, and what can be undone."""
        session, journal, labelled = self.session, self.session.journal, Counter(self.given.values())
        counts = np.bincount(
            self.model.answers[self._without(self.given)] % len(self._names), minlength=len(self._names)
        )
        answered: Counter[str] = Counter()
        for name, count in zip(self._names, counts.tolist(), strict=True):
            answered[name] += count
        audit = self.audit()
        return {
            "version": self.version,
            "run": session.run.path.resolve().name,
            "images": len(self.target),
            "labelled": len(self.given),
            "skipped": len(self.skipped),
            "doubted": len(self._doubted()),
            "classes": [
                {"name": name, "labelled": labelled[name], "images": labelled[name] + answered[name]}
                for name in (*self.labels.classes, NO_CLASS)
            ],
            "updating": self.is_behind,
            "error": session.learner.error,
            "estimate": self.model.estimate,
            "audit": audit and dataclasses.asdict(audit) | {"warnings": audit.warnings},
            "undo": self._described(journal.done),
            "redo": self._described(journal.undone),
        }

    def _described(self, actions: list[Action]) -> Json | None:
        for action in actions[-1:]:
            places = [self.target.places.get(bytes.fromhex(content), []) for content in action.get("images", ())]
            return action | {"images": [copies[0] for copies in places if copies]}
        return None

    def image(self, place: int) -> Json:
        answer = int(self.model.answers[place])
        others = [number for number in self.model.likeliest[place].tolist() if number != answer]
        return {
            "place": place,
            "path": self.target.path(place),
            "label": self.given.get(place) or self.skipped.get(place),
            "answer": self._names[answer],
            "confidence": float(self.model.confidence[place]),
            "or": self._names[others[0]],
        }

    def groups(self, first: list[int]) -> list[Json]:
        """The next groups to name, most useful first. `first` are the places of one that is to come before them."""
        free, model = self._without(self.given, self.skipped), self.model
        first = [place for place in first if free[place]]
        free[first] = False
        seeds = np.concatenate([model.to_label, np.argsort(model.confidence, kind="stable")])
        groups = [first] * bool(first) + self.target.groups(seeds[free[seeds]], free, model.answers, GROUPS)
        return [self._group(places) for places in groups[:GROUPS]]

    def _group(self, places: list[int]) -> Json:
        images = list(map(self.image, places))
        ((answer, _),) = Counter(image["answer"] for image in images).most_common(1)
        return {"images": images, "suggestion": answer if answer in (*self.labels.classes, NO_CLASS) else None}

    def gallery(self, kind: str, name: str) -> Json:
        """A class's places, least sure first and the labelled last; or the skipped or doubted. And a first page."""
        if kind == "class":
            numbers = [number for number, known in enumerate(self._names) if known == name]
            inside = np.isin(self.model.answers % len(self._names), numbers) & self._without(self.given)
            places = np.flatnonzero(inside)[np.argsort(self.model.confidence[inside], kind="stable")].tolist()
            places += [place for place, label in self.given.items() if label == name]
        elif kind in ("skipped", "doubted"):
            places = list(self.skipped) if kind == "skipped" else self._doubted()
        else:
            raise InputError(f"There is no gallery '{kind}'.")
        return {"places": places, "images": list(map(self.image, places[:PAGE]))}

    def _doubted(self) -> list[int]:
        def still(content: bytes) -> bool:
            same = self.labels.given.get(content) == self.model.lesson.given.get(content)
            return same and content not in self.labels.confirmed

        return [place for place in self.model.doubted if still(self.target.contents[place])]

    def _audited(self) -> dict[int, str]:
        outdated = self.labels.outdated
        return self._by_place(
            {content: label for content, label in self.labels.audit.items() if content not in outdated}
        )

    def audit(self) -> Audit | None:
        """None too while some labels wait to be looked at again, since the rest are no random sample."""
        outdated = self._by_place(dict.fromkeys(self.labels.outdated, ""))
        if outdated.keys() - self.given.keys():
            return None
        return _measure(self.model, tuple(self._names[:REJECTED]), frozenset(self._audited().items()))

    def to_audit(self) -> Json:
        """The next images of the random sample: their places alone, since a path or an answer would sway the person."""
        drawn = self.model.to_audit[self._without(self.given)[self.model.to_audit]]
        waiting = drawn[self._without(self._audited())[drawn]]
        places = waiting[:3].tolist()
        return {
            "places": places,
            "seen": len(drawn) - len(waiting),
            "population": len(drawn),
            "sample": min(SAMPLE, len(drawn)),
            "again": any(self.target.contents[place] in self.labels.outdated for place in places[:1]),
        }


@functools.lru_cache(maxsize=1)
def _measure(model: Model, classes: tuple[str, ...], labels: frozenset[tuple[int, str]]) -> Audit | None:
    """`classes` are the model's by their names of now, where two may have been merged."""
    distinct = list(dict.fromkeys(classes))
    numbers = np.array([*map(distinct.index, classes), REJECTED])
    return measure(model.to_audit, dict(labels), numbers[model.answers], distinct) if labels else None
