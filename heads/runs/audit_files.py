"""An audit in a run's folder: the sample to fill in, the labels that came back, and the figure in its record."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from featcache import InputError, write_csv

from ..evaluation.audit import SAMPLE, Audit, draw, measure, random_order
from .records import FORMAT, Record, read_record, write_json
from .review import Review

TO_AUDIT = "to_audit.csv"
AUDIT = "audit.json"
"""A person's labels. The record does not list this file, so it outlives `--overwrite`."""


def contents(review: Review) -> list[bytes]:
    return review.hashes.view("V16").ravel().tolist()


def drawn_places(review: Review, record: Record) -> np.ndarray:
    """The run's places in the order of its audit, less those whose labels trained it or chose it in a sweep."""
    handed = record["target_labels"] | record["select_labels"]
    trained = review.given != -1
    if handed:
        trained |= np.array([review.path(place) in handed for place in range(len(review))])
    return draw(random_order(contents(review)), trained)


def write_sample(file: Path, review: Review, places: np.ndarray) -> None:
    """A file to fill in. It does not hold the model's answers, which would sway the person."""
    write_csv(file, ("path", "label"), ((review.path(place), "") for place in places.tolist()), byte_order_mark=True)


def _sheets(folder: Path) -> list[Record]:
    """A sheet of labels for each list of classes that the folder's runs have had, since `(none)` depends on it."""
    if (stored := read_record(folder / AUDIT)) is None and (folder / AUDIT).exists():
        raise InputError(f"{folder / AUDIT} is damaged, or is not an audit's labels. Restore it, or move it away.")
    return stored["sheets"] if stored else []


def stored_labels(folder: Path, classes: Sequence[str]) -> dict[bytes, str]:
    """The audit's label for each content hash; "" for an image that was skipped."""
    sheets = [sheet["labels"] for sheet in _sheets(folder) if sheet["classes"] == list(classes)]
    return {bytes.fromhex(content): label for sheet in sheets for content, label in sheet.items()}


def store_labels(folder: Path, classes: Sequence[str], labels: Mapping[bytes, str]) -> None:
    others = [sheet for sheet in _sheets(folder) if sheet["classes"] != list(classes)]
    sheet = {"classes": list(classes), "labels": {content.hex(): label for content, label in labels.items()}}
    write_json(folder / AUDIT, {"featcache_format": FORMAT, "sheets": [*others, sheet]})


def by_place(review: Review, labels: Mapping[bytes, str]) -> dict[int, str]:
    return {place: labels[content] for place, content in enumerate(contents(review)) if content in labels}


def audit_of(record: Record) -> Audit | None:
    """The audit in a run's record, if it has had one."""
    if not (stored := record.get("audit")):
        return None
    return Audit(**{field.name: stored[field.name] for field in dataclasses.fields(Audit)})


def with_audit(record: Record, audit: Audit | None) -> Record:
    """The record with a measured accuracy in place of the estimate, or with the estimate again."""
    estimate = record["audit"]["estimate"] if record.get("audit") else record.get("trust")
    if audit is None:
        return record | {"trust": estimate, "audit": None} if record.get("audit") else record
    warnings = [*(estimate["warnings"] if estimate else ()), *audit.warnings]
    trust = {"accuracy_range": [audit.low, audit.high], "basis": "audit", "warnings": warnings}
    return record | {"trust": trust, "audit": dataclasses.asdict(audit) | {"estimate": estimate}}


def write_audit(staging: Path, out: Path, review: Review, record: Record) -> Record:
    """Write a new run's sample, and give its record, scored by any audit of the run that it replaces in `out`."""
    drawn = drawn_places(review, record)
    write_sample(staging / TO_AUDIT, review, drawn[:SAMPLE])
    if not (labels := stored_labels(out, record["classes"])):
        return record
    return with_audit(record, measure(drawn, by_place(review, labels), review.labels, record["classes"]))
