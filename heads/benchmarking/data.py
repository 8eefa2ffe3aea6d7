"""A user's copy of a benchmark: finding its domains, checking them, and their caches."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import featcache
from featcache import (
    Cache,
    InputError,
    Listing,
    Progress,
    class_key,
    class_number,
    class_order,
    counted,
    distinct_classes,
    some,
)

from ..problems.classes import labels_by_row
from ..problems.renaming import check_renames
from .manifests import BenchDomain, Manifest

log = logging.getLogger(__name__)

_DEPTH = 3


class Copy:
    """The named domains under `data`, each as images or as a cache, checked against the manifest.

    Where it states classes, others are refused, since the known classes would shift. Other image counts
    are only noted, in `notes`: copies in circulation differ by a few.
    """

    def __init__(
        self, manifest: Manifest, data: Path, names: Iterable[str], renames: Mapping[str, str] | None = None
    ) -> None:
        if not data.is_dir():
            raise InputError(f"{data} is not a folder. Give --data the folder that holds {some(manifest.domains)}.")
        self.manifest = manifest
        self.notes: list[str] = []
        places = {name: _find(manifest.domains[name], data) for name in names}
        by_manifest = {name: manifest.rename | manifest.domains[name].rename for name in places}
        self.renames = {name: [by_manifest[name], dict(renames or {})] for name in places}
        """For each domain, the manifest's new names for classes, and then the command's."""
        self.domains = {name: self._chosen(_opened(place).renamed(by_manifest[name])) for name, place in places.items()}
        self._check_classes(places)
        self._check_counts()
        check_renames(renames or {}, distinct_classes(*(domain.labels for domain in self.domains.values())))
        self.domains = {name: domain.renamed(renames or {}) for name, domain in self.domains.items()}
        self.classes = {name: distinct_classes(domain.labels) for name, domain in self.domains.items()}
        self.same_classes = len({frozenset(map(class_key, classes)) for classes in self.classes.values()}) == 1
        for note in self.notes:
            log.warning(note)

    def shared_classes(self, source: str, target: str, fewest: int) -> list[str]:
        lacking = set(_absent(self.classes[source], self.classes[target]))
        shared = [name for name in self.classes[source] if name not in lacking]
        if len(shared) < fewest:
            raise InputError(
                f"{source} ({some(self.classes[source])}) and {target} ({some(self.classes[target])}) share "
                f"{counted(len(shared), 'class')}. Match their names with --rename, "
                "or leave the task out with --tasks."
            )
        return shared

    def class_notes(self, tasks: list[tuple[str, str]]) -> list[str]:
        """Where the domains hold different classes, how many each pair shares."""
        pairs = dict.fromkeys(tuple(sorted(task)) for task in ([] if self.same_classes else tasks))
        return [
            f"{first} has {len(self.classes[first])} classes and {second} {len(self.classes[second])}; "
            f"they share {len(self.shared_classes(first, second, 0))}."
            for first, second in pairs
        ]

    def caches(
        self, asked: Mapping[str, Any], preferred: Mapping[str, Any], progress: Progress, **how: Any
    ) -> dict[str, Cache]:
        """Each domain's cache. Images are extracted like any given cache, else as `preferred`.

        The images of a given cache go through another backbone, if that is `asked` for.
        """
        domains = {name: _for_backbone(domain, asked) for name, domain in self.domains.items()}
        given = [domain for domain in domains.values() if isinstance(domain, Cache)]
        if given and given[0].recipe is None and len(given) < len(domains):
            raise InputError(f"{given[0].path} holds imported features. Import the other domains' too.")
        options = {"like": given[0].recipe} if given else {**preferred, "crop": "center"}
        options = {**options, **asked, **how, "progress": progress}
        return {name: featcache.cache_for(domain, **options) for name, domain in domains.items()}

    def _chosen(self, domain: Cache | Listing) -> Cache | Listing:
        """The domain, cut down to the benchmark's share of a larger collection."""
        manifest, labels = self.manifest, domain.labels
        wanted = set(map(class_key, manifest.classes))
        kept = {name for name in set(labels) if not manifest.subset or _is_number(name) or class_key(name) in wanted}
        taken: Counter[str] = Counter()
        rows = []
        for row, label in enumerate(labels):
            taken[label] += 1
            if label and label in kept and taken[label] <= (manifest.images_per_class or len(labels)):
                rows.append(row)
        return domain if len(rows) == len(labels) else domain.subset(rows)

    def _check_classes(self, places: dict[str, Path]) -> None:
        manifest = self.manifest
        first = next(iter(self.domains))
        for name, domain in self.domains.items():
            stated = manifest.domains[name].classes or manifest.classes
            if not stated and not manifest.class_count:
                continue
            expected, found = stated or class_order(self.domains[first].labels), class_order(domain.labels)
            count = len(stated) or manifest.class_count
            if stated and len(found) == count and all(map(_is_number, found)):
                self.notes.append(f"The classes of {name} are numbers, so their names and order are unchecked.")
                continue
            faults = [
                f"{verb} {some(odd)}"
                for verb, ours, theirs in (("lacks", expected, found), ("also has", found, expected))
                if (odd := _absent(ours, theirs))
            ]
            if faults or len(found) != count:
                against = "" if stated else f" beside {first}"
                detail = f":{against} it {' and '.join(faults)}" if faults else ""
                raise InputError(
                    f"{places[name]} has {counted(len(found), 'class')}, and {manifest.title} has {count}{detail}. "
                    "Correct the copy, or describe it in a manifest of your own."
                )

    def _check_counts(self) -> None:
        manifest = self.manifest
        counts = {name: (len(domain), manifest.domains[name].images) for name, domain in self.domains.items()}
        if len(counts) == len(manifest.domains):
            counts["This copy"] = (sum(map(len, self.domains.values())), manifest.images)
        self.notes += [
            f"{name} has {counted(found, 'image')} where {manifest.title} has {expected:,}, so results may not compare."
            for name, (found, expected) in counts.items()
            if expected not in (None, found)
        ]


def _opened(place: Path) -> Cache | Listing:
    return featcache.open_cache(place) if featcache.is_cache(place) else featcache.list_images(place)


def _for_backbone(domain: Cache | Listing, asked: Mapping[str, Any]) -> Cache | Listing:
    if isinstance(domain, Listing) or "backbone" not in asked:
        return domain
    if domain.recipe is None:
        raise InputError(f"{domain.path} holds imported features. Leave out --backbone, or give the images.")
    wanted = featcache.make_recipe(backbone=asked["backbone"], weights=asked.get("weights"), like=domain.recipe)
    return domain if wanted.weights_hash == domain.recipe.weights_hash else domain.listing()


def _is_number(name: str) -> bool:
    return class_number(name) is not None


def _absent(names: list[str], among: list[str]) -> list[str]:
    keys = set(map(class_key, among))
    return [name for name in names if class_key(name) not in keys]


def _find(domain: BenchDomain, data: Path) -> Path:
    """The nearest folder below `data` that bears one of the domain's names."""
    level, keys = [data], domain.keys
    for _ in range(_DEPTH):
        level = sorted(below for folder in level for below in _folders(folder))
        found = {folder.resolve(): folder for folder in level if class_key(folder.name) in keys}
        if len(found) > 1:
            raise InputError(f"The domain {domain.name} could be {some(found.values())}. Give a narrower --data.")
        if found:
            return found.popitem()[1]
    raise InputError(
        f"{data} holds no folder called {' or '.join([domain.name, *domain.spellings])}. "
        "Correct --data, or leave this domain out with --tasks."
    )


def _folders(folder: Path) -> list[Path]:
    if not os.access(folder, os.R_OK):
        return []
    with os.scandir(folder) as entries:
        return [Path(entry) for entry in entries if entry.is_dir() and not entry.name.startswith((".", "__"))]


def fixed_shots(lists: Path, domain: BenchDomain, shots: str, cache: Cache) -> tuple[Cache, Cache | None]:
    """The rows that a list such as `amazon_labeled_3.txt` or `Art_labeled_p03.txt` labels, and the others."""
    share = re.fullmatch(r"(\d*\.?\d+)%", shots)
    size = f"{float(share[1]) / 100:g}".replace("0.", "p") if share else shots
    names = {class_key(f"{key}_labeled_{size}") for key in domain.keys}
    file = next((file for file in sorted(lists.glob("*.txt")) if class_key(file.stem) in names), None)
    if file is None:
        raise InputError(f"{lists} holds no {domain.name}_labeled_{size}.txt. Correct --lists or --shots.")
    listed = np.array([bool(label) for label in labels_by_row(file, cache, cache.classes)])
    # Copies of a listed image count as the one shot, and must not come back as unlabelled.
    rows = np.flatnonzero(listed)
    rows = np.sort(rows[np.unique(cache.hashes[rows], return_index=True)[1]])
    return cache.subset(rows), None if listed.all() else cache.subset(np.flatnonzero(~listed))
