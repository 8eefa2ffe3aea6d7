"""`heads audit`: a run's accuracy, measured on a person's labels for a random sample of its target."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featcache import InputError, Recipe, claim, counted, some

from ..evaluation.audit import SAMPLE, Audit, measure, sample_size
from ..problems.classes import labels_by_row
from .audit_files import (
    TO_AUDIT,
    by_place,
    contents,
    drawn_places,
    store_labels,
    stored_labels,
    with_audit,
    write_sample,
)
from .records import forget_report, write_json
from .run import RECORD, RUN, Run, open_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Audited:
    """A run after `audit`: its `measured` accuracy, if it has one yet, and the file `to_fill` in next, if any."""

    run: Run
    measured: Audit | None
    to_fill: Path | None


@dataclass(frozen=True)
class _Images:
    """A run's own list of its target, so that an audit needs no cache."""

    paths: list[str]
    hashes: np.ndarray
    recipe: Recipe | None


def audit(run: str | Path | Run, labels: str | Path | None = None) -> Audited:
    """Measure a run's accuracy on `labels`, its to_audit.csv filled in, and put that in place of its estimate.

    The labels are kept in the run and add to those of earlier calls. They never train it.
    Without `labels`, this gives the audit so far, and writes the sample if the run has none.
    """
    with _claimed(run) as run:
        drawn, known = drawn_places(run.review, run.record), stored_labels(run.path, run.classes)
        if not len(drawn):
            raise InputError(f"Every image of {run.path} has your own label, so there is no prediction to audit.")
        if labels is not None:
            known |= _sample_labels(run, labels, drawn, known)
            run = _store(run, known, drawn)
        return Audited(run, run.audit, _next_sample(run, drawn, known))


def update_audit(run: Run, labels: Mapping[bytes, str | None]) -> Run:
    """Change a run's audit labels, by content hash: "" skips an image and None takes its label back."""
    with _claimed(run) as run:
        earlier = stored_labels(run.path, run.classes)
        known = {content: label for content, label in {**earlier, **labels}.items() if label is not None}
        return run if known == earlier else _store(run, known, drawn_places(run.review, run.record))


@contextmanager
def _claimed(run: str | Path | Run) -> Iterator[Run]:
    """The run as it is once no other command is writing it."""
    folder = open_run(run).path
    with claim(folder, RUN):
        yield open_run(folder)


def _store(run: Run, labels: dict[bytes, str], drawn: np.ndarray) -> Run:
    store_labels(run.path, run.classes, labels)
    record = with_audit(run.record, measure(drawn, by_place(run.review, labels), run.review.labels, run.classes))
    if record != run.record:
        forget_report(run.path)
        write_json(run.path / RECORD, record)
    return Run(run.path, record)


def _sample_labels(run: Run, file: str | Path, drawn: np.ndarray, known: dict[bytes, str]) -> dict[bytes, str]:
    """A file's labels by content. One that strays from the random sample is refused."""
    review = run.review
    paths = [review.path(place) for place in range(len(review))]
    names = labels_by_row(file, _Images(paths, review.hashes.view("V16").ravel(), run.recipe), run.classes)
    hashes = contents(review)
    given = {content: name for content, name in zip(hashes, names, strict=True) if name}
    order = [hashes[place] for place in drawn.tolist()]
    sample = set(order[: sample_size(np.array([content in given or content in known for content in order]))])
    if strays := [paths[place] for place in drawn.tolist() if names[place] and hashes[place] not in sample]:
        raise InputError(
            f"{file} is not this run's random sample, or leaves over a quarter of it without a label "
            f"(it goes on to {some(strays, 3)}). Only a random sample measures accuracy: fill in "
            f"{_first_sample(run, drawn)} from the top, and give that."
        )
    if not sample.intersection(given):
        raise InputError(
            f"{run.path} was trained on the labels in {file}, so they cannot measure it. "
            f"Fill in {_first_sample(run, drawn)}, and give that."
        )
    if trained := len(given.keys() - sample):
        log.warning(f"{file}: leaving out {counted(trained, 'label')} that this run was trained on.")
    return given


def _first_sample(run: Run, drawn: np.ndarray) -> Path:
    if not (run.path / TO_AUDIT).exists():
        write_sample(run.path / TO_AUDIT, run.review, drawn[:SAMPLE])
    return run.path / TO_AUDIT


def _next_sample(run: Run, drawn: np.ndarray, known: dict[bytes, str]) -> Path | None:
    """The file with the images that would halve the interval. A person may be filling in an earlier one."""
    if run.audit is None:
        return _first_sample(run, drawn)
    start = sample_size(np.isin(drawn, list(by_place(run.review, known))))
    if not len(places := drawn[start : start + run.audit.more_to_halve]):
        return None
    file = (run.path / TO_AUDIT).with_stem(f"to_audit-{start + 1}-{start + len(places)}")
    if not file.exists():
        write_sample(file, run.review, places)
    return file
