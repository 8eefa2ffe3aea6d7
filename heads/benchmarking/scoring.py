"""One run of a benchmark: solving it, and what is kept of the result."""

import dataclasses
import importlib.metadata
from contextlib import nullcontext
from typing import Any

import numpy as np

import featcache

from ..classifier import REJECTED, Answers, answer
from ..evaluation.metrics import score
from ..fitting.engine import threads
from ..problems.loading import load_problem
from ..problems.problem import Problem
from ..runs.finetune_loop import solve_with_finetuning
from ..runs.prediction_rows import COLUMNS, Cells, prediction_rows
from ..runs.records import FORMAT, Record
from .plan import Job

PREDICTION_COLUMNS = (*COLUMNS, "truth")


def problem_of(job: Job, device: str | None) -> Problem:
    """A method that rejects by a threshold gets the open-set task's images, and is told nothing of the unknown."""
    if job.variant.reject_below is None:
        return load_problem(job.inputs, job.variant.method, device)
    problem = load_problem(job.inputs, job.variant.method, device, by_threshold=True)
    return dataclasses.replace(problem, open_set=False)


def solve_job(job: Job, on_cluster: bool, details: bool, how: dict[str, Any]) -> tuple[str, Record, list[Cells]]:
    """The job's key and record. With `details`, that has each class's scores, and the predictions follow."""
    with threads(featcache.worker_threads()) if on_cluster else nullcontext():
        result = solve_with_finetuning(problem_of(job, how["device"]), job.variant.method, job.seed, **how)
        problem, answers, metrics = result.problem, result.answers, result.scores
        if job.variant.reject_below is not None:
            answers = answer(result.probabilities, len(problem.classes), 1 - job.variant.reject_below)
            metrics = score(answers.labels.numpy(), problem.truth, len(problem.classes), open_set=True)
    record = {
        "featcache_format": FORMAT,
        "task": job.task,
        "seed": job.seed,
        "metrics": metrics,
        "steps": result.classifier.notes.get("steps", 0),
        "seconds": round(result.seconds, 2),
        "device": str(result.task.device),
        "version": importlib.metadata.version("featcache"),
    }
    if not details:
        return job.key, record, []
    target = problem.caches.target
    truth = [(target.labels[row],) for row in problem.target_rows.tolist()]
    rows = prediction_rows(target.paths, problem.target_rows, answers, problem.classes, truth, len(PREDICTION_COLUMNS))
    return job.key, record | {"per_class": _per_class(problem, answers)}, list(rows)


def _per_class(problem: Problem, answers: Answers) -> list[Record]:
    """The recall of each of the target's classes; for one that is not known, the share of it that is rejected."""
    names, labels = np.array(problem.caches.target.labels)[problem.target_rows], answers.labels.numpy()
    known = problem.truth < len(problem.classes)
    right = labels == np.where(known, problem.truth, REJECTED)
    scores = []
    for number in np.unique(problem.truth[problem.truth >= 0]):
        rows = np.flatnonzero(problem.truth == number)
        about = {"class": str(names[rows[0]]), "known": bool(known[rows[0]]), "images": len(rows)}
        scores.append(about | {"recall": 100 * float(right[rows].mean())})
    return scores
