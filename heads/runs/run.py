"""A run's folder: writing one, and opening it again."""

import copy
import importlib.metadata
import platform
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch

import featcache
from featcache import InputError, Recipe

from ..classifier import REJECTED, Classifier
from ..evaluation import drift
from ..evaluation.audit import Audit
from ..evaluation.groups import SAMPLE, Groups, find_groups
from ..methods import built_in_method
from ..problems.earlier_labels import keep_features
from .audit_files import TO_AUDIT, audit_of, write_audit
from .prediction_rows import COLUMNS, REJECTION_COLUMNS, prediction_rows, rejection_cells
from .records import folder_kind, is_whole, publishing, read_record, write_json
from .result import Result, threshold_for
from .review import REVIEW, TO_LABEL, Review, write_review
from .trust import assumption, range_text, trust_of

RECORD = "run.json"
MODEL = "model.safetensors"
TARGET = "target.safetensors"
PREDICTIONS = "predictions.csv"
METRICS = "metrics.json"
SWEEP_RECORD = "sweep.json"
BEST = "best"
"""The folder of a sweep's chosen run."""

PANEL_ROWS = 400
"""Rows of each domain that a method's panels and the report's maps see."""
RUN = folder_kind("a run", RECORD)

_STATISTICS, _SAMPLE, _GROUPS = "statistics.", "sample.", "groups."


@dataclass(frozen=True)
class Run:
    """A finished run. `record` is its run.json."""

    path: Path
    record: dict[str, Any]

    @property
    def classes(self) -> list[str]:
        return self.record["classes"]

    @property
    def metrics(self) -> dict[str, Any]:
        """Scores in percent; empty if the target had no labels."""
        return self.record["metrics"]

    @property
    def renames(self) -> dict[str, str]:
        """What `--rename` does to the classes of its caches. Those of fine-tuning rounds hold the new names already."""
        return {} if self.record["finetuning"] else self.record.get("rename", {})

    @property
    def collapsed(self) -> str | None:
        """How the run collapsed, if it did."""
        return self.record["collapsed"]

    @property
    def trust(self) -> dict[str, Any] | None:
        """Its `accuracy_range` in percent, that range's `basis`, and its `warnings`; None if it was stored without."""
        return self.record.get("trust")

    @property
    def trust_range(self) -> str:
        """The range of a run that has one, as text: "78 to 90%"."""
        return range_text(self.record)

    @property
    def trust_note(self) -> str:
        """In a sentence, what the range of a run that has one rests on."""
        return assumption(self.record)

    @property
    def recipe(self) -> Recipe | None:
        """How the target's features were made; None if they were imported."""
        return self.record["recipe"] and Recipe.from_record(self.record["recipe"])

    @property
    def is_whole(self) -> bool:
        """Whether its files are as they were written. Those that a person is asked to fill in may have changed."""
        to_fill = self.record["files"].keys() & {TO_LABEL, TO_AUDIT}
        fixed = {name: content for name, content in self.record["files"].items() if name not in to_fill}
        return is_whole(self.path, {"files": fixed}) and all((self.path / name).is_file() for name in to_fill)

    @property
    def audit(self) -> Audit | None:
        """Its accuracy as measured by `heads audit`, if it has been."""
        return audit_of(self.record)

    @cached_property
    def classifier(self) -> Classifier:
        return Classifier.load(self._checked(MODEL))

    @cached_property
    def review(self) -> Review:
        return Review.load(self._checked(REVIEW))

    @cached_property
    def _target(self) -> dict[str, np.ndarray]:
        return safetensors.numpy.load_file(self._checked(TARGET))

    @property
    def statistics(self) -> dict[str, np.ndarray] | None:
        """The backbone's batch-norm statistics on the target, if they were estimated."""
        return self._arrays(_STATISTICS) or None

    @property
    def sample(self) -> drift.Sample | None:
        """What a batch is compared with, to tell drift, if the run holds that."""
        return drift.Sample(**arrays) if (arrays := self._arrays(_SAMPLE)) else None

    @property
    def groups(self) -> Groups | None:
        """The groups of its rejected images, if it holds any."""
        return Groups(**arrays) if (arrays := self._arrays(_GROUPS)) else None

    def _arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {name.removeprefix(prefix): values for name, values in self._target.items() if name.startswith(prefix)}

    def threshold(self, reject_rate: float | None = None) -> float | None:
        """For `answer`: the run's own threshold, or one that rejects a share of the target that it adapted to."""
        if reject_rate is None:
            return self.record["threshold"]
        return threshold_for(self._target["unknown_scores"], reject_rate)

    def _checked(self, name: str) -> Path:
        path = self.path / name
        if not path.is_file() or featcache.file_hash(path).hex() != self.record["files"][name]:
            raise InputError(f"{path} is missing or damaged. Copy the run again, or train it again with --overwrite.")
        return path


def open_run(path: str | Path | Run) -> Run:
    """Open a run's folder, or the chosen run of a sweep's."""
    if isinstance(path, Run):
        return path
    for folder in (Path(path).expanduser(), Path(path).expanduser() / BEST):
        sweep = read_record(folder.parent / SWEEP_RECORD) if folder.name == BEST else None
        if sweep and "chosen" not in sweep:
            raise InputError(f"{folder.parent} is not a finished sweep. Run its command again, and it will go on.")
        if record := read_record(folder / RECORD):
            return Run(folder, record)
    raise InputError(f"{path} is not a run: it has no readable {RECORD}. Give the --out folder of `heads train`.")


@torch.no_grad()
def _panels(result: Result) -> list[dict[str, Any]]:
    """A user's method draws its panels now, since the report never runs its file."""
    source, target = (rows[:PANEL_ROWS].cpu() for rows in (result.task.source, result.task.target))
    classifier = copy.deepcopy(result.classifier).cpu()
    return [panel.to_record() for panel in result.method.panels(classifier, source, target)]


def _write_predictions(file: Path, result: Result, groups: Groups | None) -> None:
    problem, header = result.problem, (*COLUMNS, *REJECTION_COLUMNS)
    last_cells = rejection_cells(result.task.target, result.probabilities, result.answers, problem.classes, groups)
    paths = problem.caches.target.paths
    rows = prediction_rows(paths, problem.target_rows, result.answers, problem.classes, last_cells, len(header))
    featcache.write_csv(file, header, rows)


def write_run(out: Path, request: dict[str, Any], result: Result) -> Run:
    """Store a result in the claimed folder `out`, as the answer to `request`."""
    problem, target = result.problem, result.problem.caches.target
    notes = {name: note for name, note in result.classifier.notes.items() if name not in ("accuracy_range", "warnings")}
    if "doubted_labels" in notes:
        notes["doubted_labels"] = [target.paths[problem.target_rows[place]] for place in result.doubted_labels]
    shots = np.flatnonzero(problem.labels >= 0).tolist() if problem.inputs.shots is not None else []
    rejected = int((result.answers.labels == REJECTED).sum())
    record = {
        **request,
        "steps": notes.pop("steps", 0),
        "seconds": round(result.seconds, 2),
        "device": str(result.task.device),
        "recipe": target.recipe and target.recipe.to_record(),
        "layer": problem.caches.layer(result.method.input_layer),
        "width": result.task.dim,
        "columns": next((cache.columns for cache in problem.caches.all if cache.columns), None),
        "threshold": result.threshold,
        "images": {
            "source_labelled": len(result.task.labelled),
            "source_unlabelled": len(result.task.labels) - len(result.task.labelled),
            "known": len(problem.target_rows) - rejected,
            "rejected": rejected,
            "unreadable": len(target) - len(problem.target_rows),
        },
        "collapsed": result.collapsed,
        "trust": trust_of(result),
        "agreement_with_probe": result.agreement_with_probe,
        "metrics": result.metrics,
        "history": notes.pop("history", []),
        "notes": notes,
        "panels": [] if built_in_method(request) else _panels(result),
        "shot_images": sorted(map(problem.source_path, shots)),
        "versions": {"python": platform.python_version()}
        | {name: importlib.metadata.version(name) for name in ("featcache", "torch", "numpy", "scikit-learn")},
    }
    groups = find_groups(result.task.target[(result.answers.labels == REJECTED).nonzero()[:SAMPLE, 0]])
    sample = drift.Sample.of(
        result.task.target[: drift.SAMPLE], result.probabilities[: drift.SAMPLE], result.task.classes
    )
    parts = {_STATISTICS: target.statistics or {}, _SAMPLE: vars(sample), _GROUPS: vars(groups) if groups else {}}
    arrays = {
        prefix + name: np.ascontiguousarray(values) for prefix, part in parts.items() for name, values in part.items()
    }
    arrays["unknown_scores"] = np.sort(result.answers.unknown_score.numpy())
    with publishing(out, RECORD, record) as folder:
        result.classifier.save(folder / MODEL)
        (folder / TARGET).write_bytes(safetensors.numpy.save(arrays))
        _write_predictions(folder / PREDICTIONS, result, groups)
        review = write_review(folder, result)
        record.update(write_audit(folder, out, review, record))
        asked_or_given = problem.target_rows[np.append(review.to_label, np.flatnonzero(review.given != -1)).astype(int)]
        keep_features(folder, out, target, asked_or_given, problem.earlier)
        if result.metrics:
            write_json(folder / METRICS, result.metrics)
        if target.recipe:
            featcache.store_weights(target.recipe, folder)
    return Run(out, read_record(out / RECORD) or {})
