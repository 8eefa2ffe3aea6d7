"""How far a run can be trusted without labels: a range for its accuracy, what that assumes, and its warnings."""

import math
from typing import Any

import torch

from featcache import counted, some

from ..classifier import answer
from ..fitting.fit import fit
from ..methods.auto import Auto
from ..task import in_blocks
from .result import Result

_REFERENCE = Auto(rows=2000, runs=2)
_COMPARED_ROWS = 4096


def trust_of(result: Result) -> dict[str, Any]:
    """The `trust` of run.json."""
    return {"accuracy_range": _accuracy_range(result), "basis": "estimate", "warnings": _warnings(result)}


def _accuracy_range(result: Result) -> list[float]:
    """The range of the teacher, the method or else `auto`, widened by the share of answers that differ from its."""
    reference = result.teacher or result
    model, task = reference.classifier, reference.task
    if "accuracy_range" not in model.notes:
        task = result.problem.task().to(task.device)
        model = fit(_REFERENCE, result.problem.for_fitting(task, _REFERENCE.input_layer))
    places = torch.from_numpy(result.problem.given[:_COMPARED_ROWS] < 0).nonzero()[:, 0]
    expected = answer(in_blocks(model, task.target[places.to(task.device)]).cpu(), task.classes).labels
    differing = 100 * (result.answers.labels[places] != expected).sum().item() / max(1, len(places))
    low, high = model.notes["accuracy_range"]
    return [round(max(0, low - differing), 1), round(min(100, high + differing), 1)]


def _warnings(result: Result) -> list[str]:
    problem, warnings = result.problem, list((result.teacher or result).classifier.notes.get("warnings", []))
    if result.collapsed:
        warnings.append(
            f"This run has collapsed: {result.collapsed}. Its files are kept, but do not trust them. "
            "Try other settings or another method, and check that the target holds the source's classes."
        )
    if (others := result.scores.get("images_of_other_classes")) and "os" not in result.scores:
        warnings.append(
            f"The target has {counted(others, 'image')} whose class the source lacks. Such images count as wrong; "
            "to have them rejected, train with --open-set."
        )
    if result.doubted_labels:
        paths = some(problem.caches.target.paths[problem.target_rows[place]] for place in result.doubted_labels)
        labels = counted(len(result.doubted_labels), "label disagrees", "labels disagree")
        warnings.append(f"{labels} with your other labels. Look again at {paths}.")
    return warnings


def range_text(record: dict[str, Any]) -> str:
    """The range in a run's record, rounded outwards as the review page rounds it."""
    low, high = (round(bound, 6) for bound in record["trust"]["accuracy_range"])
    return f"{math.floor(low)} to {math.ceil(high)}%"


def assumption(record: dict[str, Any]) -> str:
    """In a sentence, what the range in a run's record rests on, and how to measure instead."""
    if record["trust"]["basis"] == "audit":
        return "This is a 95% interval, measured on your labels for a random sample of the target."
    closed = ", and that the target holds no new class" if record["open_set"] is False else ""
    return (
        "This is an estimate. It assumes that each class in the target looks more like the same class in the source "
        f"than like any other{closed}. To measure the accuracy, audit the run with `heads review` or `heads audit`."
    )
