"""The loop: adapt, fine-tune the backbone on the source and confident pseudo-labels, extract again, adapt."""

import dataclasses
import logging
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import featcache
from featcache import Cache, InputError, Labelled, Progress, Schedule, class_numbers, silent, some

from ..method import Method
from ..methods.fosdanet import FosDANet
from ..problems.earlier_labels import encoded_again, is_on_disk
from ..problems.inputs import Caches
from ..problems.loading import content_order
from ..problems.problem import Problem
from ..problems.teachers import check_has_images
from ..task import in_blocks
from .method_losses import MethodLosses
from .pseudo_labels import pseudo_labels
from .result import Result, solve
from .run import Run, open_run

log = logging.getLogger(__name__)

MOST_ROUNDS = 100
TAUGHT_SHARE = 0.875
TAUGHT_RATE = 2
"""With a teacher's labels: their share of a batch, and the learning rate as a multiple of the schedule's."""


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
        check_has_images(cache, "Fine-tuning")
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
    if problem.teacher is not None:  # Its labels never change, so there is nothing to extract between rounds.
        longer: dict[str, Any] = {"steps": rounds * schedule.steps, "epochs": rounds * schedule.epochs}
        schedule = dataclasses.replace(schedule, **longer, lr=TAUGHT_RATE * schedule.lr, pseudo_share=TAUGHT_SHARE)
        rounds = 1
    history: list[dict[str, Any]] = []
    (featcache.home() / "finetuning").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=featcache.home() / "finetuning") as scratch:
        how: dict[str, Any] = {
            "frozen_outputs": frozen_outputs or Path(scratch),
            "device": device,
            "progress": progress,
        }
        for number in range(1, rounds + 1):
            log.info(f"Fine-tuning, round {number} of {rounds}.")
            weights = _finetuned(result, dataclasses.replace(schedule, seed=(seed * MOST_ROUNDS + number) % 2**32), how)
            history.append({"before": result.scores, **{key: weights.notes[key] for key in ("images", "steps")}})
            caches = _extracted_again(result.problem.caches, weights.path, device, progress)
            earlier = encoded_again(problem.earlier, caches.target, device)
            tuned = dataclasses.replace(problem, caches=caches, earlier=earlier)
            result = solve(tuned, method, seed, reject_rate=reject_rate, device=device, progress=progress)
    result.classifier.notes["finetuning"] = history
    return dataclasses.replace(result, seconds=time.perf_counter() - start)


def _finetuned(result: Result, schedule: Schedule, how: dict[str, Any]) -> featcache.Finetuned:
    """One round's weights, trained on the teacher's answers, by the method's own losses, or on pseudo-labels."""
    problem, method, target = result.problem, result.method, result.problem.caches.target
    assert target.recipe
    finetune = partial(featcache.finetune_files, target.recipe, _source_images(problem), schedule=schedule, **how)
    if result.teacher is not None:
        taught = result.teacher.answers.labels.numpy()
        return finetune(pseudo_labels=_target_images(target, problem.target_rows, taught, problem.classes))
    if isinstance(method, FosDANet) and method.backbone_losses:
        return finetune(objective=MethodLosses(method, problem, result.task, schedule))
    guessed = _guessed(
        target, problem.target_rows, result.probabilities, problem.classes, result.threshold, method.name
    )
    return finetune(pseudo_labels=guessed)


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
    target: Cache, rows: np.ndarray, probabilities: Tensor, classes: list[str], threshold: float | None, method: str
) -> Labelled:
    features = torch.from_numpy(target.rows(rows))
    labels = pseudo_labels(probabilities, features, len(classes), threshold, vote=method != "auto")
    return _target_images(target, rows, labels, classes)


def _target_images(target: Cache, rows: np.ndarray, labels: np.ndarray, classes: list[str]) -> Labelled:
    """The rows that have one of the classes as their label."""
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
    check_has_images(target, "Fine-tuning")
    rows = np.flatnonzero(target.readable)
    rows = rows[content_order(target.hashes[rows], np.zeros(len(rows)))]
    probabilities = in_blocks(run.classifier, torch.from_numpy(target.rows(rows, record["layer"])))
    guessed = _guessed(target, rows, probabilities, run.classes, run.threshold(), record["method"])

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
