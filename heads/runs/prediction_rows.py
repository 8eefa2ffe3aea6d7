"""The columns of a file of predictions, and its rows."""

from collections.abc import Iterator, Sequence

import numpy as np
from torch import Tensor

from ..classifier import REJECTED, Answers
from ..evaluation.groups import Groups
from ..task import BLOCK

COLUMNS = ("path", "label", "confidence", "status", "unknown_score")
REJECTION_COLUMNS = ("best_guess", "group")
"""The last columns of every file of predictions."""

Cells = tuple[object, ...]


def rejection_cells(
    features: Tensor, probabilities: Tensor, answers: Answers, classes: Sequence[str], groups: Groups | None
) -> list[Cells]:
    """The `REJECTION_COLUMNS` of each of n images: for a rejected one, its likeliest class and any group."""
    cells: list[Cells] = [("", "")] * len(features)
    for places in (answers.labels == REJECTED).nonzero()[:, 0].split(BLOCK):
        guesses = probabilities[places, : len(classes)].argmax(1).tolist()
        numbers = groups.numbers(features[places]).tolist() if groups else [0] * len(places)
        for place, guess, number in zip(places.tolist(), guesses, numbers, strict=True):
            cells[place] = classes[guess], number or ""
    return cells


def prediction_rows(
    paths: Sequence[str],
    rows: np.ndarray,
    answers: Answers,
    classes: Sequence[str],
    last_cells: Sequence[Cells],
    width: int,
) -> Iterator[Cells]:
    """A row of `width` cells for each of `paths`. `answers` and `last_cells` are those of the readable `rows`."""
    places = np.full(len(paths), -1)
    places[rows] = np.arange(len(rows))
    labels, confidence, scores = (column.tolist() for column in vars(answers).values())
    for path, place in zip(paths, places.tolist(), strict=True):
        if place < 0:
            yield path, "", "", "unreadable", "", *[""] * (width - len(COLUMNS))
            continue
        label, status = ("", "rejected") if labels[place] == REJECTED else (classes[labels[place]], "known")
        yield path, label, round(confidence[place], 6), status, round(scores[place], 6), *last_cells[place]
