"""What a user names for a task, and the caches that those names lead to."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import featcache
from featcache import Cache, InputError, Known, Progress, silent

from .class_texts import Descriptions, Names, class_texts, read_names
from .renaming import Renames, check_renames, read_renames
from .sameness import check_varied

Domain = str | os.PathLike[str] | Cache
"""A cache, or images in any form that `featcache.extract` takes."""

# Caches that differ in the other options still pair.
_RECIPE_OPTIONS = ("backbone", "weights", "size", "crop", "interpolation")


@dataclass(frozen=True)
class Inputs:
    """The data of a task, and the protocol that is applied to it.

    Attributes:
        source: Labelled source images; several sources have their classes matched by name.
        target: The images to label. Their labels, if any, only score the result.
        source_unlabelled: More source images, whose labels are not used.
        open_set: Whether the target holds classes that the source lacks; None leaves that to the method.
        known: Keep only so many of the source's classes, in alphabetical order, or those named. Implies `open_set`.
        shots: Keep the labels of so many source images a class, or of a share such as "3%".
        split_seed: Chooses the shots.
        target_labels: Target labels to train on: a CSV, class folders, or an annotation tool's export.
        select_labels: A CSV of target labels for a sweep to choose by.
        extraction: Options of `featcache.extract`, for the domains that are images.
        rename: Other names for classes, in every domain: a CSV of from,to, or a mapping.
        names: Class names, in place of a source. The backbone needs a text tower.
        describe: Texts that stand for classes better than their names do.
        use_names: Whether names are evidence, where the method and the backbone can use them.
        teacher: A stronger backbone. `auto` labels the target with it, and the method learns those labels.
    """

    source: Domain | Sequence[Domain] | None
    target: Domain
    source_unlabelled: Domain | None = None
    open_set: bool | None = None
    known: Known = None
    shots: int | str | None = None
    split_seed: int = 0
    target_labels: str | Path | None = None
    select_labels: str | Path | None = None
    extraction: Mapping[str, Any] = field(default_factory=dict)
    rename: Renames | None = None
    names: Names | None = None
    describe: Descriptions | None = None
    use_names: bool = True
    teacher: str | None = None

    def __post_init__(self) -> None:
        if self.names is None and not self.sources:
            raise InputError("There is no source. Give --source a cache or a folder of class folders, or give --names.")
        if self.names is not None and (self.sources or self.source_unlabelled or self.shots is not None):
            raise InputError("--names takes the place of a source. Leave it out, or the source's options.")
        if not self.use_names and (self.names is not None or self.describe is not None):
            raise InputError("--no-names cannot go with --names or --describe. Leave one out.")
        if self.teacher is not None and self.names is not None:
            raise InputError("--teacher needs source images, so it cannot go with --names. Leave one out.")
        if self.teacher is not None:
            object.__setattr__(self, "teacher", featcache.full_name(self.teacher))
        if self.known is not None and self.open_set is False:
            raise InputError("--known makes an open-set task, so it cannot go with --closed-set. Leave one out.")
        if self.known is not None:
            object.__setattr__(self, "known", featcache.parse_known(self.known))
            object.__setattr__(self, "open_set", True)

    @property
    def sources(self) -> list[Domain]:
        if self.source is None:
            return []
        return list(self.source) if isinstance(self.source, list | tuple) else [self.source]  # type: ignore[list-item]


@dataclass(frozen=True)
class Caches:
    """The caches of a task, known to hold features of one kind."""

    sources: list[Cache]
    unlabelled: Cache | None
    target: Cache
    renames: dict[str, str] = field(default_factory=dict)
    """What has been applied to their classes."""

    @property
    def all(self) -> list[Cache]:
        """The sources, the unlabelled source if there is one, and the target last."""
        return [*self.sources, *([] if self.unlabelled is None else [self.unlabelled]), self.target]

    def layer(self, wanted: str) -> str:
        return wanted if all(wanted in cache.layers for cache in self.all) else "pooled"

    def record(self) -> dict[str, Any]:
        """Where each cache lies and its fingerprint, as JSON."""

        def of(cache: Cache | None) -> dict[str, str] | None:
            return None if cache is None else {"path": str(cache.path.resolve()), "fingerprint": cache.fingerprint}

        return {
            "source": [of(cache) for cache in self.sources],
            "source_unlabelled": of(self.unlabelled),
            "target": of(self.target),
        }


def open_caches(
    inputs: Inputs, preferred: Mapping[str, Any], device: str | None = None, progress: Progress = silent
) -> Caches:
    """Open the caches among the inputs, and extract the images to match them.

    `preferred` holds the method's own extraction options. They apply where no cache and no choice of
    backbone settles the matter.
    """
    domains = [*inputs.sources, inputs.source_unlabelled, inputs.target]
    for domain in domains:
        if isinstance(domain, str | os.PathLike) and not Path(domain).exists():
            raise InputError(f"{domain} does not exist. Give a cache, a folder of images, a list file or a CSV.")
    renames = read_renames(inputs.rename)
    if inputs.names is not None:
        class_texts(read_names(inputs.names), inputs.describe)  # Faults show before any image is extracted.
    caches = [_opened(domain) for domain in domains]
    options = {name: value for name, value in inputs.extraction.items() if value is not None}
    if (first := next((cache for cache in caches if cache is not None), None)) is not None:
        _check_options(first, options)
        options["like"] = first.recipe
    elif "backbone" not in options and "weights" not in options:
        options = {**preferred, **options}

    # The unlabelled source goes first: its batch-norm statistics then serve the few labelled images too.
    for index in [-2, *range(len(inputs.sources)), -1]:
        if caches[index] is not None or (images := domains[index]) is None:
            continue
        if first is not None and first.recipe is None:
            raise InputError(
                f"{first.path} holds imported features, so the images in {images} cannot be given "
                "features to match. Import their features too."
            )
        shared = {"statistics": caches[-2].statistics} if index >= 0 and caches[-2] is not None else {}
        check = _check_labelled if index == 0 and len(inputs.sources) == 1 else None
        caches[index] = featcache.cache_for(
            Path(images), **options, **shared, check=check, device=device, progress=progress
        )
    if inputs.names is not None:
        assert caches[-1] is not None
        caches.insert(0, _names_as_source(inputs, caches[-1], progress))
    columns = next((cache.columns for cache in caches if cache is not None and cache.columns), None)
    check_renames(renames, featcache.distinct_classes(*(cache.classes for cache in caches if cache is not None)))
    matched = (None if cache is None else cache.with_columns(columns).renamed(renames) for cache in caches)
    *sources, unlabelled, target = matched
    assert target is not None
    opened = Caches([cache for cache in sources if cache is not None], unlabelled, target, renames)
    for cache in opened.all[:-1]:
        featcache.check_pair(cache, target)
    for cache in [*opened.sources, target]:
        check_varied(cache)
    return opened


def unlabelled_source(place: Path) -> InputError:
    return InputError(f"{place} has no labels. A source is a folder of class folders, or a list or CSV with labels.")


def _check_labelled(source: featcache.Listing) -> None:
    if not any(source.labels):
        raise unlabelled_source(source.root)


def check_text_tower(cache: Cache, option: str) -> None:
    if not featcache.has_text_tower(cache.recipe):
        held = f"features of {cache.recipe.backbone}" if cache.recipe else "imported features"
        raise InputError(
            f"{option} needs the published weights of a backbone with a text tower, and {cache.root or cache.path} "
            f"has {held}. Give the images, with --backbone siglip."
        )


def _names_as_source(inputs: Inputs, target: Cache, progress: Progress) -> Cache:
    check_text_tower(target, "--names")
    assert inputs.names is not None and target.recipe
    return featcache.cache_of_texts(target.recipe, class_texts(read_names(inputs.names), inputs.describe), progress)


def _opened(domain: Domain | None) -> Cache | None:
    if domain is None or isinstance(domain, Cache):
        return domain
    return featcache.open_cache(Path(domain)) if featcache.is_cache(Path(domain)) else None


def _check_options(cache: Cache, options: Mapping[str, Any]) -> None:
    asked = {name: options[name] for name in _RECIPE_OPTIONS if name in options}
    if not asked:
        return
    if cache.recipe is None:
        reason: str | None = "it holds imported features"
    else:
        wanted = featcache.make_recipe(**asked, like=cache.recipe)
        reason = cache.recipe.mismatch(dataclasses.replace(wanted, precision=cache.recipe.precision))
    if reason:
        names = ", ".join(f"--{name}" for name in asked)
        raise InputError(f"{cache.path} was not made as asked: {reason}. Leave out {names}, or give the images.")
