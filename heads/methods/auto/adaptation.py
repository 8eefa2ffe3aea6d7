"""Adapting without target labels: from a task to a `Labelling`, with the evidence on how far to trust it."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...classifier import Classifier
from ...numerics.graph import NeighbourGraph
from ...numerics.pca import projection
from ...numerics.scatter import class_metric, one_hot
from ...task import Task, class_means, in_blocks
from ..probe import baseline_probe
from . import checks, estimate, novelty
from .committee import label_source, label_target
from .domains import Domains
from .matching import match_classes
from .names import name_scores, name_weights, with_names
from .readout import Labelling
from .sample import Sample, sample_of, through_axes, without_near_copies
from .space import flattening, origins

FLATTENING = 0.3
FEWEST_ROWS = 5
NAMES_IN_SOURCE = 1.0
NAMES_IN_TARGET = 1.5
"""Nats for a deviation of the names' scores."""


class Settings(Protocol):
    @property
    def rows(self) -> int: ...
    @property
    def dimensions(self) -> int: ...
    @property
    def neighbours(self) -> int: ...
    @property
    def runs(self) -> int: ...
    @property
    def likeness(self) -> float: ...


@dataclass(frozen=True)
class Adapted:
    labelling: Labelling
    source_rows: Tensor
    target_rows: Tensor
    """The task's rows that `labelling` holds."""
    class_centres: Tensor
    """(classes, dim) where the source's classes are expected among the target's unit features."""
    probe: Classifier | None
    """The probe, if adapting has failed and it answers instead."""
    notes: dict[str, Any]


def adapt(task: Task, settings: Settings, seed: int) -> Adapted:
    generator, classes = torch.Generator().manual_seed(seed), task.classes
    neighbours, runs = settings.neighbours, settings.runs
    sample = sample_of(task, settings.rows, settings.dimensions, generator)
    source_names, target_names, weights = _names(task, sample)

    labels, decided = sample.labels, 1.0
    if (labels < 0).any():
        spread = label_source(sample.source, labels, NAMES_IN_SOURCE * source_names, neighbours, runs, generator)
        labels, decided = spread.argmax(1), checks.decided_share(spread)

    source_size = len(labels)
    if task.names is not None and weights.any():
        sample, labels = with_names(sample, labels, task.names, weights)

    distinct = without_near_copies(sample.target, sample.source, labels, classes)
    source_origin, target_origin = origins(sample.source, labels, sample.target[distinct], classes)
    source, target = sample.source - source_origin, sample.target[distinct] - target_origin
    flatten = flattening(source, target, power=FLATTENING)
    source, target = source @ flatten, target @ flatten
    graph = NeighbourGraph(normalize(target), neighbours, classes)

    # An image or two a class say too little of where a class lies to move the origin, or to tell if classes are new.
    has_enough = source_size >= FEWEST_ROWS * classes
    name_bias = NAMES_IN_TARGET * graph.propagate(target_names[distinct], 0.8)
    match = match_classes(source, labels, target, graph, name_bias, move_origin=has_enough)
    new_classes = novelty.evidence_of_new_classes(match) if has_enough else 0.5
    has_new_classes = task.open_set is True or (task.open_set is None and new_classes > 0.5)
    unknown = None if task.open_set is False else novelty.unknown_logits(match, has_new_classes, settings.likeness)

    # Rows of new classes would drag the known ones' prototypes their way, so they take no part in the vote.
    probabilities, known = one_hot(match.labels, classes), torch.ones_like(match.labels, dtype=torch.bool)
    if has_new_classes and unknown is not None and (unknown <= 0).any():
        known, target = unknown <= 0, target - match.shift
        target_origin = target_origin + torch.linalg.solve(flatten, match.shift)
        graph = NeighbourGraph(normalize(target[known]), neighbours, classes)
    source, target = normalize(source), normalize(target)
    vote = label_target(Domains(source, labels, target[known], graph, classes), runs, generator)
    probabilities[known] = vote.outcome

    probe = baseline_probe(task)
    target_rows = sample.target_rows[distinct]
    answers, reduced = vote.outcome.argmax(1), sample.target[distinct]
    witnesses = checks.Witnesses(
        adapted=answers,
        kernel=vote.kernel.argmax(1),
        prototype=vote.prototype.argmax(1),
        unadapted=vote.unadapted.argmax(1),
        matched=match.labels[known],
        probe=in_blocks(lambda block: probe(task.target[block]).argmax(1), target_rows[known]),
        classes=classes,
        cluster_agreement=checks.cluster_agreement(reduced[known], answers),
        class_spread=checks.class_spread(sample.source, labels, reduced[known], classes),
        reverse_accuracy=checks.reverse_accuracy(sample.source, labels, reduced[known], answers),
    )
    error = estimate.error_of(witnesses, decided)
    rejected = 0.0 if unknown is None else (unknown > 0).float().mean().item()
    notes = estimate.without_labels(witnesses, error, rejected, new_classes, task.open_set) | {
        "weight_of_names": None if task.names is None else weights.mean().item(),
        "signs": novelty.signs_of_new_classes(match),
        "adapted_on": {"source": source_size, "target": len(target)},
    }
    metric = class_metric(torch.cat([source, target[known]]), torch.cat([labels, answers]), classes, 1.0)
    axes = sample.axes @ flatten @ metric
    labelling = Labelling(
        embed=projection(sample.axes @ target_origin, axes),
        embed_source=projection(sample.axes @ source_origin, axes),
        source=normalize(source @ metric),
        labels=labels,
        target=normalize(target @ metric),
        probabilities=probabilities,
        unknown=unknown,
        accuracy=1 - error,
    )
    common = normalize(task.target[target_rows[:1024]]).mean(0) - sample.axes @ sample.target[distinct[:1024]].mean(0)
    centres = common + (class_means(sample.source, labels, classes) - source_origin + target_origin) @ sample.axes.T
    return Adapted(labelling, sample.source_rows, target_rows, centres, probe if witnesses.failure else None, notes)


def _names(task: Task, sample: Sample) -> tuple[Tensor, Tensor, Tensor]:
    """The names' weighted (n, classes) scores for the sample's source and target, and their (classes,) weights."""
    if task.names is None:
        nothing = sample.axes.new_zeros(1, task.classes)
        return nothing.expand(len(sample.source), -1), nothing.expand(len(sample.target), -1), nothing[0]
    source = name_scores(through_axes(task.source, sample.source_rows, task.names.T))
    target = name_scores(through_axes(task.target, sample.target_rows, task.names.T))
    weights = name_weights(source, sample.labels)
    return source * weights, target * weights, weights
