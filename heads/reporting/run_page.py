"""The content of a run's page, section by section."""

import collections
import json
from typing import Any

import numpy as np

from featcache import counted

from ..benchmarking.tables import METRICS
from ..classifier import REJECTED
from ..panels import Chart, Panel, Series
from . import spaces
from .evidence import Evidence, Picture

Json = dict[str, Any]

_PICTURES = 20
_IN_A_ROW = 9
_QUERIES = 8
_NEIGHBOURS = 4
_LARGEST_MATRIX = 70
_CHANCE = 3.84
"""McNemar's statistic at the 5% level: below it, a difference from the probe may be chance."""


def run_page(evidence: Evidence) -> Json:
    """Everything that run.html shows."""
    run, review = evidence.run, evidence.review
    answered = (review.labels != REJECTED) & (review.given < 0)
    unsure = np.flatnonzero(answered)[np.argsort(review.confidence[answered], kind="stable")]
    changed = np.flatnonzero(answered & (review.labels != review.probe))

    def doubtful(place: int) -> Picture:
        return evidence.picture(
            place, detail=f"{review.confidence[place]:.2f}, or {run.classes[review.likeliest[place, 1]]}"
        )

    page = {
        "run": run,
        "verdict": _verdict(evidence, len(changed) / len(review)),
        "unsure": list(map(doubtful, unsure[:_PICTURES])),
        "changed": [
            evidence.picture(place, detail=f"was {run.classes[review.probe[place]]}") for place in changed[:_PICTURES]
        ],
        "changed_count": len(changed),
        "to_label": [
            evidence.picture(place, detail=f"row {row}") for row, place in enumerate(review.to_label[:_PICTURES], 2)
        ],
        "groups": _groups(evidence),
        "neighbours": _neighbours(evidence, unsure),
        "classes": _classes(evidence),
        "confusion": _confusion(evidence),
        "training": _training(run.record["history"]),
        "notes": {name.replace("_", " "): _note(value) for name, value in run.record["notes"].items()},
        "origins": _origins(run.record),
        "unreadable": review.unreadable,
        "maps": None,
        "panels": [Panel.from_record(panel) for panel in run.record.get("panels", [])],
    }
    if evidence.gallery:
        sampled = spaces.clouds(evidence)
        page |= {
            "clouds": sampled,
            "maps": spaces.maps(evidence, sampled),
            "panels": spaces.panels(evidence, sampled) or page["panels"],
        }
    evidence.finish()
    return page | {"gaps": evidence.gaps}


def _verdict(evidence: Evidence, changed: float) -> Json:
    """Whether adapting helped: a `tone`, a `headline`, and `figures` as (name, the probe's, the run's)."""
    run, review, metrics = evidence.run, evidence.review, evidence.run.metrics
    probe_right = review.probe == review.truth
    fixed, broken = int((evidence.right & ~probe_right).sum()), int((probe_right & ~evidence.right).sum())
    tone, figures = "plain", list[tuple[str, float | None, float]]()
    if not metrics:
        rejected = float((review.labels == REJECTED).mean())
        title = f"Adapting changed the class of {_share(changed)} of the images"
        if rejected:
            title = f"Adapting rejected {_share(rejected)} of the images, and changed the class of {_share(changed)}"
        if shared := spaces.consistency(evidence):
            figures.append(("Similar images that share a class", *shared))
    else:
        names = ("accuracy", "os_star", "unk", "hos") if "hos" in metrics else ("accuracy", "mean_class_accuracy")
        # The probe rejects nothing, and its UNK and HOS of zero would flatter any method.
        figures = [(METRICS[n], None if n in ("unk", "hos") else metrics["probe"][n], metrics[n]) for n in names]
        gain = metrics["accuracy"] - metrics["probe"]["accuracy"]
        if (fixed - broken) ** 2 <= _CHANCE * (fixed + broken):
            moved = f"moved by {gain:+.1f} points" if round(gain, 1) else "stayed the same"
            title = f"Adapting made no clear difference: accuracy {moved}"
        elif gain > 0:
            tone, title = "good", f"Adapting helped: accuracy rose by {gain:.1f} points"
        else:
            tone, title = "bad", f"Adapting did not help: accuracy fell by {-gain:.1f} points"
    if run.collapsed:
        tone, title = "bad", f"This run has collapsed: {run.collapsed}"
    return {"tone": tone, "headline": title, "figures": figures, "fixed": fixed, "broken": broken}


def _share(share: float) -> str:
    return "none" if not share else "under 1%" if share < 0.01 else f"{share:.0%}"


def _groups(evidence: Evidence) -> list[Json]:
    groups, share = spaces.rejected_groups(evidence)
    described = []
    for group in groups:
        ((resembles, _),) = collections.Counter(evidence.review.likeliest[group, 0].tolist()).most_common(1)
        ((truth, count),) = collections.Counter(map(evidence.true_name, group)).most_common(1)
        described.append(
            {
                "size": "about " * (share < 1) + counted(round(len(group) / share), "image"),
                "resembles": evidence.name(resembles),
                "truth": truth and f"True class: {truth} ({count / len(group):.0%})",
                "pictures": [evidence.picture(place, "") for place in group[:_IN_A_ROW]],
            }
        )
    return described


def _neighbours(evidence: Evidence, unsure: np.ndarray) -> list[tuple[Picture, list[Picture]]]:
    """Images from the least sure to the surest, each with its nearest source images."""
    if evidence.gallery is None or not len(unsure):
        return []
    places = unsure[np.unique((np.linspace(0, 1, _QUERIES) ** 2 * (len(unsure) - 1)).astype(int))]
    return [
        (
            evidence.picture(place, detail=f"confidence {evidence.review.confidence[place]:.2f}"),
            [
                Picture(near.path, evidence.source_thumbnail(near.file), near.label, f"cosine {near.similarity:.2f}")
                for near in found
            ],
        )
        for place, found in zip(places, evidence.gallery.search(evidence.features(places), _NEIGHBOURS), strict=True)
    ]


def _classes(evidence: Evidence) -> list[Json]:
    """A row a class, and one for rejection: counts, and where there are labels, scores in percent."""
    review, count = evidence.review, len(evidence.run.classes)
    labels, truth = np.where(review.labels == REJECTED, count, review.labels), review.truth.clip(max=count)
    scored = truth >= 0

    def tally(numbers: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(numbers, weights, count + 1)

    def percent(part: np.ndarray, whole: np.ndarray) -> list[float | None]:
        return [
            100 * float(count) / total if total else None for count, total in zip(part, whole.tolist(), strict=True)
        ]

    predicted, actual, right = tally(labels), tally(truth[scored]), tally(labels[evidence.right])
    columns = {
        "name": [*evidence.run.classes, "(rejected, or of another class)" if actual[count] else "(rejected)"],
        "predicted": predicted.tolist(),
        "probe": tally(review.probe).tolist(),
        "confidence": percent(tally(labels, review.confidence), predicted),
        "actual": actual.tolist(),
        "recall": percent(right, actual),
        "probe_recall": percent(tally(review.probe[review.probe == review.truth]), actual),
        "precision": percent(right, tally(labels[scored])),
    }
    rows = [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return rows if predicted[count] or actual[count] else rows[:count]


def _confusion(evidence: Evidence) -> Json | None:
    """The matrix's filled cells as (row, column, count, share of the row), and the commonest mistakes.

    Among very many classes it keeps those of the commonest mistakes.
    """
    review, count = evidence.review, len(evidence.run.classes)
    scored = review.truth >= 0
    if not scored.any():
        return None
    truth, labels = (
        review.truth[scored].clip(max=count),
        np.where(review.labels == REJECTED, count, review.labels)[scored],
    )
    pairs, totals = collections.Counter(zip(truth.tolist(), labels.tolist(), strict=True)), np.bincount(truth)
    mistakes = [(pair, images) for pair, images in pairs.most_common() if pair[0] != pair[1]]
    involved = dict.fromkeys(number for pair in [*dict(mistakes), *sorted(pairs)] for number in pair)
    place = {number: place for place, number in enumerate(sorted(list(involved)[:_LARGEST_MATRIX]))}
    rows, columns = [*evidence.run.classes, "(another class)"], [*evidence.run.classes, "(rejected)"]
    return {
        "rows": [rows[number] for number in place],
        "columns": [columns[number] for number in place],
        "cells": [
            (place[a], place[b], images, images / totals[a])
            for (a, b), images in pairs.items()
            if a in place and b in place
        ],
        "left_out": len(involved) - len(place),
        "mistakes": [(rows[a], columns[b], images) for (a, b), images in mistakes[:10]],
    }


def _note(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def _origins(record: Json) -> list[tuple[str, object]]:
    caches, recipe = record["caches"], record["recipe"] or {}
    named = [
        *(("source", cache) for cache in caches["source"]),
        *((role, caches[role]) for role in ("source_unlabelled", "target")),
    ]
    facts = [(role, cache["path"]) for role, cache in named if cache]
    facts += [(name, recipe[name]) for name in ("backbone", "size", "crop", "precision", "views") if recipe]
    facts += [(name, record[name]) for name in ("layer", "seed", "open_set", "known", "shots", "reject_rate")]
    facts.append(("target_labels", len(record["target_labels"]) or None))
    return [(name.replace("_", " "), value) for name, value in facts if value is not None]


def _training(history: list[Json]) -> list[Chart]:
    """A chart for each loss and each count that the method logged by round."""
    curves: dict[str, dict[int, float]] = collections.defaultdict(dict)
    for number, entry in enumerate(history, 1):
        losses = {f"{name} loss": value for name, value in entry.get("losses", {}).items()}
        for name, value in (losses | entry).items():
            if name not in ("round", "steps") and isinstance(value, int | float) and np.isfinite(value):
                curves[name.replace("pseudo_", "pseudo-").replace("_", " ").capitalize()][number] = value
    return [
        Chart(
            name,
            "round",
            [Series("", list(curve), list(curve.values()), colour=int(not name.endswith("loss")))],
            from_zero=True,
        )
        for name, curve in curves.items()
    ]
