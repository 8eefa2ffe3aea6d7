"""How far a run can be trusted without labels: a range for its accuracy, what that assumes, and its warnings."""

from typing import Any

import torch

from featcache import some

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
    """The method's own range, or else `auto`'s, widened by the share of answers that differ from that model's."""
    model, task = result.classifier, result.task
    if "accuracy_range" not in model.notes:
        task = result.problem.task().to(task.device)
        model = fit(_REFERENCE, result.problem.for_fitting(task, _REFERENCE.input_layer))
    places = torch.from_numpy(result.problem.given[:_COMPARED_ROWS] < 0).nonzero()[:, 0]
    expected = answer(in_blocks(model, task.target[places.to(task.device)]).cpu(), task.classes).labels
    differing = 100 * (result.answers.labels[places] != expected).sum().item() / max(1, len(places))
    low, high = model.notes["accuracy_range"]
    return [round(max(0, low - differing), 1), round(min(100, high + differing), 1)]


def _warnings(result: Result) -> list[str]:
    problem, warnings = result.problem, list(result.classifier.notes.get("warnings", []))
    if result.collapsed:
        warnings.append(
            f"This run has collapsed: {result.collapsed}. Its files are kept, but do not trust them. "
            "Try other settings or another method, and check that the target holds the source's classes."
        )
    if (others := result.scores.get("images_of_other_classes")) and "os" not in result.scores:
        warnings.append(
            f"{others:,} target images belong to classes that the source lacks, and count as wrong. "
            "To have such images rejected, train with --open-set."
        )
    if result.doubted_labels:
        paths = some(problem.caches.target.paths[problem.target_rows[place]] for place in result.doubted_labels)
        warnings.append(f"Your labels for these images disagree with your others, so look at them again: {paths}.")
    return warnings


def assumption(record: dict[str, Any]) -> str:
    """In a sentence, what the range in a run's record rests on, and how to measure instead."""
    if record["trust"]["basis"] == "audit":
        return "This is a 95% interval, measured on a random sample of your labels."
    closed = ", and that the target holds no other class" if record["open_set"] is False else ""
    return (
        f"This range is an estimate, which assumes that each class looks more like itself than like another in both "
        f"domains{closed}; to measure instead, label to_audit.csv and run `heads audit`."
    )
