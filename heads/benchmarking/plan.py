"""What a benchmark command asks for: its methods, protocol, tasks and seeds, as a list of runs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featcache import Cache, InputError, check_names, class_key, content_hash

from ..method import Method
from ..methods import find_method, method_record
from ..problems.inputs import Inputs
from ..problems.problem import open_set_for
from ..runs.code_version import code_version
from .data import fixed_shots
from .manifests import Manifest


@dataclass(frozen=True)
class Protocol:
    """What is hidden from the methods. `split_seed` None draws each seed's own shots."""

    open_set: bool
    known: int | None
    shots: str | None
    split_seed: int | None
    lists: Path | None


def protocol_for(
    manifest: Manifest,
    methods: list[Method],
    open_set: bool | None,
    known: int | None,
    shots: int | str | None,
    split_seed: int | None,
    lists: str | Path | None,
) -> Protocol:
    """One protocol for all methods: open-set if asked for, or if that is some method's own setting."""
    if known is not None and open_set is False:
        raise InputError("--known makes an open-set task, so it cannot go with --closed-set. Leave one out.")
    if open_set is None and (known is not None or any(method.open_set for method in methods)):
        open_set = True
    open_set = bool(open_set)  # A table is of one protocol, so no method is left to decide.
    if open_set and known is None and (known := manifest.known) is None:
        raise InputError(f"{manifest.title} has no standard open-set split. Give --known, or --closed-set.")
    if lists is not None and (shots is None or split_seed is not None):
        raise InputError("--lists fixes the shots. Give it with --shots, and without --split-seed.")
    for method in methods:
        open_set_for(method, open_set)
    shots = None if shots is None else "".join(str(shots).split())
    return Protocol(open_set, known, shots, split_seed, None if lists is None else Path(lists))


def methods_for(named: Sequence[str | Method | type[Method]], settings: Mapping[str, Any]) -> list[Method]:
    """The methods, each with the settings that it has; `dfr.lr` sets one method's alone."""
    methods = [find_method(method) for method in named]
    names = [method.name for method in methods]
    if not names or len(set(names)) < len(names):
        raise InputError(f"Give --method once for each method, with different names; got {names}.")
    given: dict[str, dict[str, Any]] = {name: {} for name in names}
    for typed, value in sorted(settings.items(), key=lambda item: "." in item[0]):
        owner, _, name = typed.rpartition(".")
        owners = [method for method in methods if class_key(owner) in ("", class_key(method.name))]
        if not owners:
            check_names([owner], names, "one of this command's methods")
        valid = dict.fromkeys(key for method in owners for key in method.settings)
        check_names([name], valid, f"a setting of {' or '.join(method.name for method in owners)}")
        for method in owners:
            given[method.name] |= {name: value} if name in method.settings else {}
    return [method.with_settings(given[method.name]) for method in methods]


@dataclass(frozen=True)
class Job:
    """One run. `key` is the hash of all that decides its result."""

    method: Method
    task: str
    seed: int
    inputs: Inputs
    key: str
    feature_bytes: int


def jobs_for(
    manifest: Manifest,
    protocol: Protocol,
    method: Method,
    caches: dict[str, Cache],
    tasks: list[tuple[str, str]],
    seeds: Sequence[int],
    extraction: Mapping[str, Any],
    rounds: int,
) -> list[Job]:
    jobs = []
    for source, target in tasks:
        labelled, unlabelled, shots = caches[source], None, protocol.shots
        if protocol.lists and shots:
            labelled, unlabelled = fixed_shots(protocol.lists, manifest.domains[source], shots, labelled)
            shots = None
        size = sum(4 * len(cache) * cache.views * cache.layers["pooled"] for cache in (caches[source], caches[target]))
        for seed in seeds:
            split_seed = 0 if shots is None else seed if protocol.split_seed is None else protocol.split_seed
            split = {"open_set": protocol.open_set, "known": protocol.known, "shots": shots, "split_seed": split_seed}
            inputs = Inputs(labelled, caches[target], unlabelled, extraction=extraction, **split)  # type: ignore[arg-type]
            contents = [cache.fingerprint for cache in (labelled, caches[source], caches[target])]
            identity = json.dumps(
                [method_record(method), source, target, contents, split, seed, rounds, code_version()]
            )
            jobs.append(Job(method, f"{source}:{target}", seed, inputs, content_hash(identity.encode()).hex(), size))
    return jobs


def method_entry(method: Method, caches: dict[str, Cache], rounds: int) -> dict[str, Any]:
    """A method's line of the plan: its settings, and the features that it ran on."""
    recipe = next(iter(caches.values())).recipe
    tuned = rounds or any(cache.recipe and cache.recipe.seen for cache in caches.values())
    return {
        **method_record(method),
        "backbone": recipe.backbone if recipe else "imported",
        "training": "fine-tuned" if tuned else "frozen" if recipe and recipe.published else "as given",
        "recipe": recipe and {name: value for name, value in recipe.to_record().items() if name != "seen"},
        "caches": {name: cache.fingerprint for name, cache in caches.items()},
    }
