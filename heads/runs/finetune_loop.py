"""The loop: adapt, fine-tune the backbone on the source and confident pseudo-labels, extract again, adapt."""

import dataclasses
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import featcache
from featcache import Cache, InputError, Labelled, Progress, Schedule, class_numbers, silent, some

from ..method import Method
from ..problems.earlier_labels import encoded_again, is_on_disk
from ..problems.inputs import Caches
from ..problems.loading import content_order
from ..problems.problem import Problem
from ..task import in_blocks
from .pseudo_labels import pseudo_labels
from .result import Result, solve
from .run import Run, open_run

log = logging.getLogger(__name__)

MOST_ROUNDS = 100


def solve_with_finetuning(
    problem: Problem,
    method: Method,
    seed: int = 0,
    rounds: int = 0,
    *,
    schedule: Schedule | None = None,
    frozen_outputs: Path | None = None,
    reject_rate: float | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Result:
    """`solve`, and then `rounds` times: fine-tune the last round's weights, extract again and solve again.

    The result's problem holds the last round's caches. Weights and caches are kept under `featcache.home()`,
    so the same call again repeats only the adapting. `frozen_outputs` is as in `featcache.finetune_files`.
    """
    if not 0 <= rounds <= MOST_ROUNDS:
        raise InputError(f"--finetune-rounds {rounds}: give a whole number from 0 to {MOST_ROUNDS}.")
    for cache in problem.caches.all if rounds else ():
        _check_has_images(cache)
    if rounds and (gone := [entry.path for entry in problem.earlier.found if not is_on_disk(entry)]):
        raise InputError(
            f"Fine-tuning needs the files of all labelled images, and {some(gone, 3)} have gone. "
            f"Put them back, or remove their rows from {problem.inputs.target_labels}."
        )
    start = time.perf_counter()
    result = solve(problem, method, seed, reject_rate=reject_rate, device=device, progress=progress)
    if not rounds:
        return result
    schedule = dataclasses.replace(schedule or Schedule(), held_back=0)
    history: list[dict[str, Any]] = []
    (featcache.home() / "finetuning").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=featcache.home() / "finetuning") as scratch:
        for number in range(1, rounds + 1):
            log.info(f"Fine-tuning, round {number} of {rounds}.")
            caches = result.problem.caches
            assert caches.target.recipe
            guessed = _guessed(
                caches.target, problem.target_rows, result.probabilities, problem.classes, result.threshold
            )
            weights = featcache.finetune_files(
                caches.target.recipe,
                _source_images(problem),
                guessed,
                schedule=dataclasses.replace(schedule, seed=(seed * MOST_ROUNDS + number) % 2**32),
                frozen_outputs=frozen_outputs or Path(scratch),
                device=device,
                progress=progress,
            )
            history.append({"before": result.scores, **{key: weights.notes[key] for key in ("images", "steps")}})
            caches = _extracted_again(caches, weights.path, device, progress)
            earlier = encoded_again(problem.earlier, caches.target, device)
            tuned = dataclasses.replace(problem, caches=caches, earlier=earlier)
            result = solve(tuned, method, seed, reject_rate=reject_rate, device=device, progress=progress)
    result.classifier.notes["finetuning"] = history
    return dataclasses.replace(result, seconds=time.perf_counter() - start)


def _check_has_images(cache: Cache) -> None:
    if not (root := cache.listing().root).is_dir():
        raise InputError(f"Fine-tuning needs the images of {cache.path}, which are no longer in {root}.")


def _labelled(images: list[tuple[Cache, int]], labels: list[str]) -> Labelled:
    """Rows of caches, each to be read as its cache read it."""
    files, decodings = [], []
    for cache, row in images:
        assert cache.root and cache.recipe
        files.append(cache.root / cache.paths[row])
        decodings.append(cache.recipe.decoding)
    return Labelled(files, labels, decodings=decodings)


def _source_images(problem: Problem) -> Labelled:
    """The images whose labels the method gets, and no others."""
    places, caches = np.flatnonzero(problem.labels >= 0), problem.caches.all
    images = [(caches[problem.source_caches[place]], problem.source_rows[place]) for place in places]
    return _labelled(images, [problem.classes[label] for label in problem.labels[places]])


def _guessed(
    target: Cache, rows: np.ndarray, probabilities: Tensor, classes: list[str], threshold: float | None
) -> Labelled:
    labels = pseudo_labels(probabilities, torch.from_numpy(target.rows(rows)), len(classes), threshold)
    return _labelled([(target, row) for row in rows[labels >= 0]], [classes[label] for label in labels[labels >= 0]])


def _extracted_again(caches: Caches, weights: Path, device: str | None, progress: Progress) -> Caches:
    def again(cache: Cache, statistics: Any = None) -> Cache:
        return featcache.extract_again(cache, weights, statistics=statistics, device=device, progress=progress)

    unlabelled = None if caches.unlabelled is None else again(caches.unlabelled)
    shared = None if unlabelled is None else unlabelled.statistics
    return Caches([again(cache, shared) for cache in caches.sources], unlabelled, again(caches.target), caches.renames)


def confident_labels(run: str | Path | Run) -> Labelled:
    """A run's confident predictions, for `featcache.finetune`. Its caches and images must still be in place."""
    run = open_run(run)
    record, caches = run.record, run.record["caches"]
    *sources, target = (_unchanged(cache, run) for cache in [*caches["source"], caches["target"]])
    _check_has_images(target)
    rows = np.flatnonzero(target.readable)
    rows = rows[content_order(target.hashes[rows], np.zeros(len(rows)))]
    probabilities = in_blocks(run.classifier, torch.from_numpy(target.rows(rows, record["layer"])))
    guessed = _guessed(target, rows, probabilities, run.classes, run.threshold())

    # Pseudo-labels carry what the run learned, so the weights have seen every label that the run saw.
    seen = set(run.recipe.seen if run.recipe else ())
    shots, handed = set(record["shot_images"]), record["target_labels"] | record["select_labels"]
    for cache in sources:
        known = class_numbers(cache.labels, run.classes)
        used = np.flatnonzero((known >= 0) & (known < len(run.classes)))
        seen.update(cache.hashes.item(row).hex() for row in used if not shots or cache.paths[row] in shots)
    seen.update(target.hashes.item(row).hex() for row, path in enumerate(target.paths) if path in handed)
    seen.update(entry["content_hash"] for entry in record.get("earlier_labels", []) if entry["teaches"])
    return dataclasses.replace(guessed, seen=sorted(seen))


def _unchanged(recorded: dict[str, str], run: Run) -> Cache:
    cache = featcache.open_cache(recorded["path"])
    if cache.fingerprint != recorded["fingerprint"]:
        raise InputError(f"{cache.path} has changed since {run.path} was trained. Train it again.")
    return cache.renamed(run.renames)
