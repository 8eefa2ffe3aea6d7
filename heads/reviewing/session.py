"""A review in progress: what each action of the page does. The page's every tab shares one."""

import threading
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import featcache
from featcache import NO_CLASS, InputError, class_key

from ..classifier import REJECTED
from ..evaluation.audit import sample_size
from ..runs.audit_files import by_place, drawn_places, stored_labels
from ..runs.auditing import update_audit
from ..runs.run import Run
from .journal import Action, Journal
from .labels import SKIP, Labels
from .lessons import Lesson
from .model import Learner
from .training import Trainer

LONGEST_NAME = 100
_FEWEST_AUDITED = 30


class Session:
    """`labels` is replaced, never changed, so a reader needs no lock. `version` grows with every change."""

    def __init__(self, trainer: Trainer, journal: Journal, out: Path) -> None:
        self.run, self.target, self.trainer = trainer.run, trainer.target, trainer
        self.journal, self.out = journal, out
        self.finished: Run | None = None
        self.version, self._lock, self._finishing = 0, threading.RLock(), threading.Lock()
        self._start = self._labels_of_run()
        self.labels = self._start.after(journal.done)
        self.learner = Learner(trainer, Lesson.of(self._start), self._changed)
        self.learner.teach(Lesson.of(self.labels))

    def _labels_of_run(self) -> Labels:
        review, classes = self.run.review, self.run.classes
        given = {
            self.target.contents[place]: NO_CLASS if review.labels[place] == REJECTED else classes[review.labels[place]]
            for place in np.flatnonzero(review.given != -1).tolist()
        }
        given |= self.trainer.files.earlier_labels
        audit = stored_labels(self.run.path, classes)
        from_files = {content: label for content, label in audit.items() if content not in self.journal.audited}
        return Labels(list(classes), given, from_files, {name: name for name in classes})

    def _changed(self) -> None:
        with self._lock:
            self.version += 1

    def _do(self, action: Action) -> None:
        self.journal.add(action)
        replay = action["do"] in ("undo", "redo")
        self.labels = self._start.after(self.journal.done) if replay else self.labels.after([action])
        self.learner.teach(Lesson.of(self.labels))
        self._changed()

    def label(self, places: list[int], label: str, *, new: bool = False, audit: bool = False) -> None:
        """Give images a class, `NO_CLASS` or `SKIP`. A class is added only if it is meant to be `new`."""
        if not places or not all(type(place) is int and 0 <= place < len(self.target) for place in places):
            raise InputError("These are not images of this run. Reload the page.")
        with self._lock:
            if label not in (NO_CLASS, SKIP):
                label = self.labels.find(label) or (_class_name(label) if new else self._existing(label))
            images = [self.target.contents[place].hex() for place in places]
            self._do({"do": "audit" if audit else "label", "label": label, "images": images})

    def add(self, name: str) -> None:
        with self._lock:
            if known := self.labels.find(name):
                raise InputError(f"There is a class '{known}' already.")
            self._do({"do": "add", "label": _class_name(name)})

    def rename(self, old: str, new: str) -> None:
        """Rename a class; to another's name, this merges the two."""
        with self._lock:
            action = {"do": "rename", "class": self._existing(old), "label": _class_name(new)}
            after = self.labels.after([action])
            if len({*after.renamed.values(), *after.given.values()} - {NO_CLASS}) < 2:
                raise InputError("That would leave one class, and a classifier needs two or more.")
            self._do(action)

    def _existing(self, name: str) -> str:
        if name not in self.labels.classes:
            raise InputError(f"There is no class '{name}' now. Another tab may have renamed it.")
        return name

    def take_back(self, what: str, number: int) -> None:
        """`what` is undo or redo. `number` is the action that the person was shown, lest another tab's go unseen."""
        with self._lock:
            actions = self.journal.done if what == "undo" else self.journal.undone
            if not actions or actions[-1]["number"] != number:
                raise InputError(f"Another tab has done something since. Look at what {what} says now.")
            self._do({"do": what})

    def finish(self) -> tuple[Run, str | None]:
        """The run with all that was done here, and the command that trains it if it is a new one."""
        with self._finishing:
            labels, lesson = self.labels, Lesson.of(self.labels)
            run, command = self.keep_audit(), None
            if lesson != Lesson.of(self._start):
                self.learner.wait()
                run, command = self.trainer.train(lesson, self.out)
                audit = {**dict.fromkeys(self._audited()), **labels.audit, **dict.fromkeys(labels.outdated)}
                run = update_audit(run, audit)
            self.finished = run
            return run, command

    def keep_audit(self) -> Run:
        """Let the audit measure the run under review too, unless its classes or its sample are no longer that run's."""
        labels = self.labels
        if Lesson.of(labels).renamed or not self.journal.audited or self._is_cut_short(labels):
            return self.run
        return update_audit(self.run, {content: labels.audit.get(content) for content in self._audited()})

    def _is_cut_short(self, labels: Labels) -> bool:
        """The page audits no image that it trains on. Such gaps can end the earlier run's sample after a few images."""
        review = self.run.review
        seen = np.isin(drawn_places(review, self.run.record), list(by_place(review, labels.audit)))
        return bool(sample_size(seen) < min(seen.sum(), _FEWEST_AUDITED))

    def _audited(self) -> list[bytes]:
        """The images that were audited on the page, even if that was undone."""
        with self._lock:
            return list(self.journal.audited)


def _class_name(typed: str) -> str:
    """A name that a file of labels can hold, and give back as the same class."""
    name = " ".join(typed.split())
    if not name or len(name) > LONGEST_NAME or not name.isprintable():
        raise InputError(f"Give a name of 1 to {LONGEST_NAME} printable characters.")
    if class_key(name) == NO_CLASS or class_key(name).endswith("(new)") or not _reads_back(name):
        raise InputError(f"'{name}' has another meaning in a file of labels. Give the class another name.")
    return name


def _reads_back(name: str) -> bool:
    with TemporaryDirectory() as scratch:
        featcache.write_csv(file := Path(scratch) / "labels.csv", ("path", "label"), [("image.jpg", name)])
        try:
            return featcache.label_entries(file)[0].label == name
        except InputError:
            return False
