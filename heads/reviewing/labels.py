"""A person's classes and labels, as a run's own and then the journal's actions leave them."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from featcache import NO_CLASS, class_key

from .journal import Action

SKIP = "?"


@dataclass
class Labels:
    """Images are known by their content hashes."""

    classes: list[str]
    """In the order of their coming, so that a class keeps its key."""
    given: dict[bytes, str]
    """To train on: a class or `NO_CLASS`."""
    audit: dict[bytes, str]
    """To measure by: likewise, or "" for a skipped image."""
    renamed: dict[str, str]
    """What each class of the run is called now."""
    skipped: set[bytes] = field(default_factory=set)
    confirmed: set[bytes] = field(default_factory=set)
    """Images that were given the same label twice, which is then no longer doubted."""
    outdated: set[bytes] = field(default_factory=set)
    """Images audited as `NO_CLASS` before the model had a class that it has now."""

    def find(self, name: str) -> str | None:
        """The class that a name spells, if any."""
        return next((known for known in self.classes if class_key(known) == class_key(name)), None)

    def current(self, name: str) -> str:
        """What a class of an earlier model, or of the source, is called now."""
        return name if name in self.classes else self.renamed.get(name, name)

    def after(self, actions: Iterable[Action]) -> "Labels":
        """These labels with more actions taken."""
        labels = Labels(**{name: copy.copy(value) for name, value in vars(self).items()})
        for action in actions:
            images = [bytes.fromhex(content) for content in action.get("images", ())]
            if action["do"] == "add":
                labels._class(action["label"])
            elif action["do"] == "rename":
                labels._rename(action["class"], action["label"])
            elif action["do"] == "audit":
                labels._audit(images, action["label"])
            else:
                labels._label(images, action["label"])
        return labels

    def _class(self, name: str) -> str:
        if name != NO_CLASS and name not in self.classes and not self.find(name):
            self.classes.append(name)
        return name if name == NO_CLASS or name in self.classes else self.find(name) or name

    def _label(self, images: list[bytes], label: str) -> None:
        if label == SKIP:
            self.skipped.update(images)
            for content in images:
                self.given.pop(content, None)
            return
        name = self._class(label)
        if name != NO_CLASS and name not in self.renamed.values() and name not in self.given.values():
            self.outdated.update(content for content, answer in self.audit.items() if answer == NO_CLASS)
        self.skipped.difference_update(images)
        self.confirmed.difference_update(images)
        self.confirmed.update(content for content in images if self.given.get(content) == name)
        self.given.update(dict.fromkeys(images, name))

    def _audit(self, images: list[bytes], label: str) -> None:
        self.audit.update(dict.fromkeys(images, "" if label == SKIP else self._class(label)))
        self.outdated.difference_update(images)

    def _rename(self, old: str, typed: str) -> None:
        """Renaming a class to another merges the two."""
        if old not in self.classes:  # The run has since been trained again, on other classes.
            return
        if (new := self.find(typed)) in (None, old):
            new = self.classes[self.classes.index(old)] = typed
        else:
            self.classes.remove(old)
        tables: list[dict[Any, str]] = [self.given, self.audit, self.renamed]
        for names in tables:
            names.update({key: new for key, name in names.items() if name == old})
