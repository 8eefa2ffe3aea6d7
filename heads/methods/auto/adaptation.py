"""Adapting without target labels: from a task to a `Labelling`, with the evidence on how far to trust it."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ...classifier import Classifier
from ...numerics.graph import NeighbourGraph
from ...numerics.pca import projection
from ...numerics.scatter import class_metric, one_hot
from ...task import Task, class_means, in_blocks
from ..probe import baseline_probe
from . import checks, estimate, novelty
from .committee import Vote, label_source, label_target
from .domains import Domains
from .matching import match_classes
from .names import name_scores, name_weights, with_names
from .readout import Labelling
from .sample import Sample, sample_of, through_axes, without_near_copies
from .space import flattening, origins

FLATTENING = 0.3
PROBE_WEIGHT = 0.3
"""The probe's share of the vote. It makes no use of the target, so it cannot go astray with the others."""
NAMED_ROWS = 18
"""Names join a source with fewer rows a class than this."""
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
    preprocess: nn.Module
    class_centres: Tensor
    """(classes, dim) where the source's classes are expected among the target's preprocessed unit features."""
    probe: Classifier | None
    """The probe, if adapting has failed and it answers instead."""
    notes: dict[str, Any]


@dataclass(frozen=True)
class _Aligned:
    """A sample's rows, each domain about its own origin and partly whitened, and how they were brought there."""

    source: Tensor
    target: Tensor
    source_origin: Tensor
    target_origin: Tensor
    flatten: Tensor

    @classmethod
    def of(cls, sample: Sample, classes: int) -> Self:
        source_origin, target_origin = origins(sample.source, sample.labels, sample.target, classes)
        source, target = sample.source - source_origin, sample.target - target_origin
        flatten = flattening(source, target, power=FLATTENING)
        return cls(source @ flatten, target @ flatten, source_origin, target_origin, flatten)

    def moved(self, shift: Tensor) -> Self:
        origin = self.target_origin + torch.linalg.solve(self.flatten, shift)
        return replace(self, target=self.target - shift, target_origin=origin)


def adapt(task: Task, settings: Settings, seed: int) -> Adapted:
    generator, classes = torch.Generator().manual_seed(seed), task.classes
    sample, name_bias, decided_source, name_weight = _prepared(task, settings, generator)
    rows = _Aligned.of(sample, classes)

    has_enough = checks.has_enough(sample, classes)
    match = match_classes(
        rows.source, sample.labels, rows.target, settings.neighbours, name_bias, move_origin=has_enough
    )
    is_to_judge = has_enough and task.open_set is not False
    verdict = novelty.judge(match, sample, rows.source, rows.target) if is_to_judge else novelty.CANNOT_TELL
    unknown = verdict.unknown_logits(match, task.open_set, settings.likeness)

    def self_trained(source: Tensor, target: Tensor, graph: NeighbourGraph | None = None) -> Vote:
        target = normalize(target)
        graph = graph or NeighbourGraph(target, settings.neighbours, classes)
        return label_target(Domains(normalize(source), sample.labels, target, graph, classes), settings.runs, generator)

    known, vote = torch.ones_like(match.labels, dtype=torch.bool), None
    if unknown is not None and verdict.has_new_classes(task.open_set) and (unknown <= 0).any():
        # Rows of new classes would drag the known ones' prototypes their way, so they take no part in the vote.
        moved = rows.moved(match.shift)
        vote = self_trained(moved.source, moved.target[unknown <= 0])
        if task.open_set or vote.agreement >= novelty.LEAST_AGREEMENT:
            known, rows = unknown <= 0, moved
        else:
            vote, verdict = None, verdict.unreliable()
            unknown = verdict.unknown_logits(match, None, settings.likeness)
    vote = vote or self_trained(rows.source, rows.target, match.graph)
    probe = baseline_probe(task)
    probed = in_blocks(lambda block: probe(task.target[block]), sample.target_rows[known])
    probabilities = one_hot(match.labels, classes)
    probabilities[known] = torch.lerp(vote.outcome, probed, PROBE_WEIGHT)

    witnesses = checks.witnesses(task, sample, known, probabilities, vote, match.labels, probed)
    if witnesses.failure and task.open_set is None:
        verdict = verdict.unreliable()
        unknown = verdict.unknown_logits(match, None, settings.likeness)
    elif unknown is not None and not known.all():
        probabilities, unknown = novelty.compete(normalize(rows.target), probabilities, unknown)
    error = estimate.error_of(witnesses, decided_source)
    rejected = 0.0 if unknown is None else (unknown > 0).float().mean().item()
    notes = estimate.without_labels(witnesses, error, rejected, verdict, task.open_set) | {
        "weight_of_names": name_weight,
        "adapted_on": {"source": len(sample.source_rows), "target": len(sample.target)},
    }
    labelling = _labelling(sample, rows, known, probabilities, unknown, 1 - error)
    centres = _class_centres(task, sample, rows)
    answering = probe if witnesses.failure else None
    return Adapted(labelling, sample.source_rows, sample.target_rows, sample.preprocess, centres, answering, notes)


def _prepared(task: Task, settings: Settings, generator: torch.Generator) -> tuple[Sample, Tensor, float, float | None]:
    """A sample whose source is all labelled and whose target has no near-copies; the names' (n_target, classes) nats
    for that target; the share of the source whose labels are not in doubt; and the names' mean weight."""
    sample = sample_of(task, settings.rows, settings.dimensions, generator)
    source_names, target_names, weights = _names(task, sample)
    decided = 1.0
    if (sample.labels < 0).any():
        bias = NAMES_IN_SOURCE * source_names
        spread = label_source(sample.source, sample.labels, bias, settings.neighbours, settings.runs, generator)
        sample, decided = replace(sample, labels=spread.argmax(1)), checks.decided_share(spread)
    if task.names is not None and weights.any() and len(sample.source) < NAMED_ROWS * task.classes:
        sample = with_names(sample, task.names, weights)
    distinct = without_near_copies(sample.target, sample.source, sample.labels, task.classes)
    sample = replace(sample, target=sample.target[distinct], target_rows=sample.target_rows[distinct])
    weight = None if task.names is None else weights.mean().item()
    return sample, NAMES_IN_TARGET * target_names[distinct], decided, weight


def _labelling(
    sample: Sample, rows: _Aligned, known: Tensor, probabilities: Tensor, unknown: Tensor | None, accuracy: float
) -> Labelling:
    """What was found, in the space that best separates the classes of both domains."""
    source, target = normalize(rows.source), normalize(rows.target)
    labels = torch.cat([sample.labels, probabilities[known].argmax(1)])
    metric = class_metric(torch.cat([source, target[known]]), labels, probabilities.shape[1], shrinkage=1.0)
    axes = sample.axes @ rows.flatten @ metric
    return Labelling(
        embed=nn.Sequential(sample.preprocess, projection(sample.axes @ rows.target_origin, axes)),
        embed_source=nn.Sequential(sample.preprocess, projection(sample.axes @ rows.source_origin, axes)),
        source=normalize(source @ metric),
        labels=sample.labels,
        target=normalize(target @ metric),
        probabilities=probabilities,
        unknown=unknown,
        accuracy=accuracy,
    )


def _class_centres(task: Task, sample: Sample, rows: _Aligned) -> Tensor:
    first = slice(1024)
    middle = normalize(sample.preprocess(task.target[sample.target_rows[first]])).mean(0)
    outside_axes = middle - sample.axes @ sample.target[first].mean(0)
    means = class_means(sample.source, sample.labels, task.classes)
    return outside_axes + (means - rows.source_origin + rows.target_origin) @ sample.axes.T


def _names(task: Task, sample: Sample) -> tuple[Tensor, Tensor, Tensor]:
    """The names' weighted (n, classes) scores for the sample's source and target, and their (classes,) weights."""
    if task.names is None:
        nothing = sample.axes.new_zeros(1, task.classes)
        return nothing.expand(len(sample.source), -1), nothing.expand(len(sample.target), -1), nothing[0]
    source = name_scores(through_axes(task.source, sample.source_rows, sample.preprocess, task.names.T))
    target = name_scores(through_axes(task.target, sample.target_rows, sample.preprocess, task.names.T))
    weights = name_weights(source, sample.labels)
    return source * weights, target * weights, weights
