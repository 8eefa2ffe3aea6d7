"""What a benchmark command asks for: its protocol, backbones, tasks and seeds, as a list of runs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from featcache import Cache, InputError, Known, class_numbers, content_hash, parse_known

from ..methods import method_record
from ..problems.inputs import Inputs
from ..runs.code_version import code_version
from .data import Copy, fixed_shots
from .variants import Variant

OWN = "own"
"""In place of a backbone's name: each method's own choice."""


@dataclass(frozen=True)
class Protocol:
    """What is hidden from the methods. `split_seed` None draws each seed's own shots."""

    open_set: bool
    known: int | list[str] | None
    """None in an open-set protocol takes the domains as they are."""
    shots: str | None
    split_seed: int | None
    lists: Path | None
    use_names: bool = True
    teacher: str | None = None


def protocol_for(
    copy: Copy,
    variants: list[Variant],
    open_set: bool | None,
    known: Known,
    shots: int | str | None,
    split_seed: int | None,
    lists: str | Path | None,
) -> Protocol:
    """One protocol for all methods: open-set if asked for, or if that is some method's own setting."""
    manifest = copy.manifest
    if known is not None and open_set is False:
        raise InputError("--known makes an open-set task, so it cannot go with --closed-set. Leave one out.")
    if open_set is None and (known is not None or any(variant.method.open_set for variant in variants)):
        open_set = True
    open_set = bool(open_set)  # A table is of one protocol, so no method is left to decide.
    known = parse_known(manifest.known if open_set and known is None else known)
    if open_set and known is None and copy.same_classes:
        raise InputError(f"{manifest.title} has no standard open-set split. Give --known, or --closed-set.")
    if isinstance(known, int) and not copy.same_classes:
        raise InputError(
            f"The domains of {manifest.title} hold different classes, so their first {known} differ too. "
            "Give --known the classes' names."
        )
    if lists is not None and (shots is None or split_seed is not None):
        raise InputError("--lists fixes the shots. Give it with --shots, and without --split-seed.")
    shots = None if shots is None else "".join(str(shots).split())
    return Protocol(open_set, known, shots, split_seed, None if lists is None else Path(lists))


def extractions_for(
    copy: Copy, variants: list[Variant], backbones: Sequence[str], asked: Mapping[str, Any]
) -> list[tuple[Variant, dict[str, Any], dict[str, Any]]]:
    """Each row's variant, the options of `featcache.extract` that were asked for it, and those that it prefers.

    Unless asked otherwise, all rows share a backbone: the one that all the methods prefer, or else the benchmark's.
    """

    def own_choice(variant: Variant) -> dict[str, Any]:
        backbone = variant.method.extraction.get("backbone", "resnet50")
        # The papers' methods use the papers' network.
        return {**variant.method.extraction, "backbone": copy.manifest.backbone if backbone == "resnet50" else backbone}

    if len(backbones) > 1 and "weights" in asked:
        raise InputError("--weights are those of one backbone. Give one --backbone with them.")
    choices = {own_choice(variant)["backbone"] for variant in variants}
    shared = choices.pop() if len(choices) == 1 else copy.manifest.backbone
    rows: list[tuple[Variant, dict[str, Any], dict[str, Any]]] = []
    for backbone in backbones or [""]:
        for variant in variants:
            if backbone not in ("", OWN) or "weights" in asked:
                rows.append((variant, {**asked, **({} if backbone in ("", OWN) else {"backbone": backbone})}, {}))
            elif backbone == OWN or own_choice(variant)["backbone"] == shared:
                rows.append((variant, dict(asked), own_choice(variant)))
            else:
                rows.append((variant, dict(asked), {"backbone": shared}))
    for variant, options, _ in rows:
        if variant.method.uses_rotations:
            options["rotations"] = True
    return rows


@dataclass(frozen=True)
class Job:
    """One run, for the table's `row`. `key` is the hash of all that decides its result."""

    row: int
    variant: Variant
    task: str
    seed: int
    inputs: Inputs
    key: str
    feature_bytes: int


def jobs_for(
    copy: Copy,
    protocol: Protocol,
    row: int,
    variant: Variant,
    caches: dict[str, Cache],
    tasks: list[tuple[str, str]],
    seeds: Sequence[int],
    extraction: Mapping[str, Any],
    rounds: int,
) -> list[Job]:
    jobs = []
    for source, target in tasks:
        labelled, unlabelled, scored, shots = caches[source], None, caches[target], protocol.shots
        if protocol.lists and shots:
            labelled, unlabelled = fixed_shots(protocol.lists, copy.manifest.domains[source], shots, labelled)
            shots = None
        if not copy.same_classes:
            shared = copy.shared_classes(source, target, fewest=1 if protocol.open_set else 2)
            if not protocol.open_set:
                labelled, scored = _of_classes(labelled, shared), _of_classes(scored, shared)
                unlabelled = unlabelled and _of_classes(unlabelled, shared)
        size = sum(4 * len(cache) * cache.views * cache.layers["pooled"] for cache in (caches[source], scored))
        contents = [cache.fingerprint for cache in (labelled, caches[source], scored)]
        what = [method_record(variant.method), variant.reject_below, copy.renames[source], copy.renames[target]]
        for seed in seeds:
            split_seed = 0 if shots is None else seed if protocol.split_seed is None else protocol.split_seed
            split = {"open_set": protocol.open_set, "known": protocol.known, "shots": shots, "split_seed": split_seed}
            split |= {"use_names": protocol.use_names, "teacher": protocol.teacher}
            inputs = Inputs(labelled, scored, unlabelled, extraction=extraction, **split)  # type: ignore[arg-type]
            identity = json.dumps([what, source, target, contents, split, seed, rounds, code_version()])
            jobs.append(
                Job(row, variant, f"{source}:{target}", seed, inputs, content_hash(identity.encode()).hex(), size)
            )
    return jobs


def _of_classes(cache: Cache, classes: list[str]) -> Cache:
    return cache.subset(np.flatnonzero(class_numbers(cache.labels, classes) < len(classes)))


def row_entry(variant: Variant, caches: dict[str, Cache], rounds: int, teacher: str | None) -> dict[str, Any]:
    """A row's line of the plan: its label, its settings, and the features that it runs on."""
    recipe = next(iter(caches.values())).recipe
    tuned = rounds or any(cache.recipe and cache.recipe.seen for cache in caches.values())
    training = "fine-tuned" if tuned else "frozen" if recipe and recipe.published else "as given"
    return {
        **method_record(variant.method),
        "method": variant.label,
        "backbone": recipe.backbone if recipe else "imported",
        "training": f"{training}, taught by {teacher}" if teacher else training,
        "recipe": recipe and {name: value for name, value in recipe.to_record().items() if name != "seen"},
        "caches": {name: cache.fingerprint for name, cache in caches.items()},
    }
