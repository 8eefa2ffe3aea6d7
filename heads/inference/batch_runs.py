"""`heads predict --as-run`: a batch of new images as an ordinary run's folder, to report on, audit and review."""

import copy
import dataclasses
import logging
import shutil
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import featcache
from featcache import HASH_COLUMN, NO_CLASS, Cache, InputError, Progress, claim, silent, some

from ..classifier import REJECTED, Classifier
from ..evaluation.drift import Drift
from ..method import Method
from ..problems.classes import as_written
from ..problems.earlier_labels import KEPT
from ..problems.inputs import Domain, Inputs
from ..problems.loading import load_problem
from ..problems.problem import Problem
from ..runs.records import difference
from ..runs.result import Result
from ..runs.run import MODEL, RUN, Run, open_run, write_run
from ..task import Task
from .new_images import cache_of_run, recipe_of
from .predicting import predictions
from .run_caches import source_caches

log = logging.getLogger(__name__)

_INHERITED = ("method", "method_code", "settings", "seed", "reject_rate", "names", "teacher")


def batch_run(
    run: str | Path | Run,
    images: Domain,
    out: str | Path,
    *,
    reject_rate: float | None = None,
    root: str | Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    progress: Progress = silent,
) -> Run:
    """Label `images` with a run's model as it is, into a run's folder whose target they are.

    Its record has the batch's `drift`. Class folders, if the images lie in any, score the answers. Unlike `predict`,
    this needs the run's source caches. The other arguments are as in `predict`.
    """
    run = open_run(run)
    if Path(out).expanduser().resolve() == run.path.resolve():
        raise InputError(f"{out} is the run itself. Give --as-run a new folder.")
    with claim(out, RUN, overwrite) as output:
        method = _Stored(run)
        problem = _problem(run, method, _cache(run, images, root, device, progress), device)
        request = (
            problem.record()
            | {name: run.record.get(name) for name in _INHERITED}
            | {
                "rename": run.renames,
                "finetuning": None,
                "batch_of": {"model": run.record["files"][MODEL], "threshold": run.threshold(reject_rate)},
            }
        )
        earlier = Run(output.path, output.earlier or {})
        if output.can_reuse(partial(difference, request)) and earlier.is_whole:
            log.info(f"{out} already holds this batch.")
            return earlier
        drift = predictions(run, problem.caches.target, reject_rate=reject_rate, device=device).drift
        task = problem.task(method.input_layer)
        classifier = method.fit(task)
        classifier.notes = {"warnings": _warnings(drift)}
        result = _Applied(problem, task, method, classifier, 0.0, fixed_threshold=run.threshold(reject_rate))
        return write_run(output.path, request | {"drift": dataclasses.asdict(drift)}, result)


class _Stored(Method):
    """A method that adapts nothing, and gives a run's model."""

    open_set = None

    def __init__(self, run: Run) -> None:
        self.run = run

    @property
    def input_layer(self) -> str:
        return self.run.record["layer"]

    def fit(self, task: Task, seed: int = 0) -> Classifier:
        return copy.deepcopy(self.run.classifier)


@dataclass(frozen=True, eq=False)
class _Applied(Result):
    """A result that rejects by the threshold that was set on another target."""

    fixed_threshold: float | None = None

    @cached_property
    def threshold(self) -> float | None:
        return self.fixed_threshold


def _cache(run: Run, images: Domain, root: str | Path | None, device: str | None, progress: Progress) -> Cache:
    """The images' features, made exactly as the target's were."""
    if isinstance(images, Cache) or featcache.is_cache(Path(images)):
        return cache_of_run(run, featcache.open_cache(images if isinstance(images, Cache) else Path(images)))
    recipe = recipe_of(run)
    like = dataclasses.replace(recipe, range_named=recipe.pixel_range is not None)
    options: dict[str, Any] = {"statistics": run.statistics, "root": root, "device": device, "progress": progress}
    return featcache.cache_for(Path(images), like=like, **options)


def _problem(run: Run, method: Method, batch: Cache, device: str | None) -> Problem:
    """The run's task, with the batch as its target, and with the labels that it was given."""
    record = run.record
    try:
        stored = source_caches(run)
    except InputError as error:
        raise InputError(
            f"A batch's run needs the source of {run.path}: {str(error).partition('. ')[0]}. "
            "Repeat the run's command, or give --out for the predictions alone."
        ) from error
    labelled = len(record["caches"]["source"])
    with TemporaryDirectory() as scratch:
        inputs = Inputs(
            stored[:labelled],
            batch.renamed(run.record.get("rename", {})),
            next(iter(stored[labelled:]), None),
            **{name: record[name] for name in ("open_set", "known", "shots", "split_seed")},
            target_labels=_write_labels(run, Path(scratch)),
        )
        problem = load_problem(inputs, method, device)
    if problem.classes != run.classes:
        changed = some(sorted(set(problem.classes) ^ set(run.classes)))
        raise InputError(
            f"The images that taught {run.path} the classes {changed} have gone or changed. "
            "Train it again, or give --out for the predictions alone."
        )
    return problem


def _write_labels(run: Run, folder: Path) -> Path | None:
    """The labels that trained a run, beside their features. Its to_label.csv may have been filled in since."""
    review = run.review
    rows = [
        [entry[name] for name in ("path", "label", HASH_COLUMN, "location")]
        for entry in run.record.get("earlier_labels", [])
    ]
    for place in np.flatnonzero(review.given != -1).tolist():
        label = NO_CLASS if review.labels[place] == REJECTED else run.classes[review.labels[place]]
        location = review.root / review.path(place) if review.root else ""
        rows.append([review.path(place), label, review.hashes[place].tobytes().hex(), str(location)])
    if not rows:
        return None
    written = ([path, as_written(label, (), run.classes), *rest] for path, label, *rest in rows)
    featcache.write_csv(folder / "labels.csv", ("path", "label", HASH_COLUMN, "location"), written)
    if (run.path / KEPT).is_file():
        shutil.copy(run.path / KEPT, folder / KEPT)
    return folder / "labels.csv"


def _warnings(drift: Drift) -> list[str]:
    reasons = " ".join(drift.reasons)
    return [f"These images are unlike those that the model adapted to. {reasons}"] if drift.alarm else []
