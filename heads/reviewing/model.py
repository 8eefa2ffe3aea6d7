"""The page's model: the run's own at first, then one fitted in the background to the latest labels."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from featcache import InputError

from ..evaluation.audit import draw, random_order
from ..runs.audit_files import drawn_places
from ..runs.labelling import worth_labelling
from ..runs.trust import trust_of
from .lessons import Lesson
from .training import Trainer

log = logging.getLogger(__name__)

_SECONDS_FOR_FIRST_SCREEN = 1.5


@dataclass(frozen=True, eq=False)
class Model:
    """What a classifier makes of the target, (n,) each unless said."""

    lesson: Lesson
    classes: list[str]
    answers: np.ndarray
    """Class numbers or REJECTED."""
    confidence: np.ndarray
    likeliest: np.ndarray
    """(n, 2) class numbers."""
    to_label: np.ndarray
    """Some places, most useful first."""
    to_audit: np.ndarray
    """The places that it was not trained on, in random order."""
    doubted: list[int]
    """The places of labels that look wrong."""
    estimate: list[float] | None
    """The range of its accuracy, without an audit."""


class _Stopped(Exception):
    """Ends a fit that nobody waits for."""


class Learner:
    """Keeps `model` up with the lessons that it is given. Those that come during a fit are taken together."""

    def __init__(self, trainer: Trainer, lesson: Lesson, on_change: Callable[[], None]) -> None:
        run, review = trainer.run, trainer.run.review
        trust = run.record["audit"]["estimate"] if run.audit else run.trust
        doubted = set(run.record["notes"].get("doubted_labels", ()))
        self._first = self.model = Model(
            lesson,
            run.classes,
            review.labels,
            review.confidence,
            review.likeliest,
            review.to_label,
            drawn_places(review, run.record),
            [place for place in np.flatnonzero(review.given != -1).tolist() if review.path(place) in doubted],
            trust["accuracy_range"] if trust else None,
        )
        self.error: str | None = None
        """Why the latest lesson could not be fitted."""
        self._trainer, self._on_change = trainer, on_change
        self._wanted = self._tried = lesson
        self._stopping, self._news = False, threading.Condition()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    @property
    def is_behind(self) -> bool:
        return self._wanted != self._tried

    def teach(self, lesson: Lesson) -> None:
        with self._news:
            self._wanted = lesson
            self._news.notify_all()

    def wait(self) -> None:
        """Until the latest lesson has been tried."""
        with self._news:
            self._news.wait_for(lambda: self._stopping or not self.is_behind)

    def stop(self) -> None:
        with self._news:
            self._stopping = True
            self._news.notify_all()
        self._thread.join()

    def _warm_up(self) -> None:
        """`auto` keeps the part of its work that needs no labels, which is done while a person looks at a group."""
        with self._news:
            is_needed = not self._news.wait_for(lambda: self._stopping or self.is_behind, _SECONDS_FOR_FIRST_SCREEN)
        if is_needed and self._trainer.run.record["method"] == "auto":
            with suppress(Exception):  # The first lesson meets the same fault, and shows it.
                self._trainer.solve(self._first.lesson, self._check)

    def _work(self) -> None:
        self._warm_up()
        while True:
            with self._news:
                self._news.wait_for(lambda: self._stopping or self.is_behind)
                lesson = self._wanted
            try:
                self._check()
                self.model, self.error = self._first if lesson == self._first.lesson else self._fit(lesson), None
            except _Stopped:
                return
            except Exception as error:  # Labelling goes on, whatever a method makes of the labels.
                self.error = str(error) or type(error).__name__
                log.error(f"The model could not be updated: {error}", exc_info=not isinstance(error, InputError))
            with self._news:
                self._tried = lesson
                self._news.notify_all()
            self._on_change()

    def _check(self, *_: object) -> None:
        if self._stopping:
            raise _Stopped

    def _fit(self, lesson: Lesson) -> Model:
        result = self._trainer.solve(lesson, self._check)
        classes = result.problem.classes
        return Model(
            lesson,
            classes,
            result.answers.labels.numpy(),
            result.answers.confidence.numpy(),
            result.probabilities[:, : len(classes)].topk(2).indices.numpy(),
            worth_labelling(result),
            draw(random_order(self._trainer.target.contents), result.problem.given != -1),
            result.doubted_labels,
            result.classifier.notes.get("accuracy_range") or trust_of(result)["accuracy_range"],
        )
