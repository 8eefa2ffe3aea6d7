"""From a label-free classifier and a person's labels to a new `Labelling`."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...neighbours import nearest
from ...numerics.pca import neighbourhood_axes, projection
from ...task import Task, in_blocks
from .labels import Learned, learn_from_labels
from .novelty import CERTAIN
from .readout import Labelling
from .sample import drawn

ROWS = 4096
"""The most unlabelled rows of the target that take part."""
MOST_LABELS = 4096
DIMENSIONS = 128
SUSPICION = 0.4
"""The label-free probability of being new at which a row's class no longer counts."""
SURE_MARGIN = 0.25
"""The scale of margins: an answer that leads by this much is right about three times in four."""
_COPY_AXES = 16


def given_columns(task: Task) -> Tensor:
    """(n_target,) the given labels, with "none of the classes" as the number after the last class, else -1."""
    return task.given if task.of_no_class is None else task.given.masked_fill(task.of_no_class, task.classes)


def copies_in_source(task: Task) -> Tensor:
    """(n_source,) whether a source row is a copy of a target row that the user labelled."""
    given = task.target[task.given >= 0]
    if not len(given):
        return torch.zeros_like(task.labels, dtype=torch.bool)

    # A copy is nearest along any axes. A few keep the search quick where a teacher has labelled every row.
    axes = torch.randn(task.dim, _COPY_AXES, generator=torch.Generator().manual_seed(0)).to(task.device)
    middle = given.mean(0)
    points = in_blocks(lambda rows: (rows - middle) @ axes, given)

    def is_copy(rows: Tensor) -> Tensor:
        closest = given[nearest((rows - middle) @ axes, points, 1, "l2")[1][:, 0]]
        return (rows - closest).norm(dim=1) <= 1e-4 * rows.norm(dim=1)

    return in_blocks(is_copy, task.source)


def chosen_rows(task: Task, others: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """The target's rows that take part, the labelled ones and then some of `others`; and the former's labels."""
    given = given_columns(task)
    labelled = drawn((given >= 0).nonzero()[:, 0], MOST_LABELS, generator)
    return torch.cat([labelled, others[given[others] < 0][:ROWS]]), given[labelled]


def prior_of(first_answers: Tensor, source_classes: Tensor, classes: int) -> Tensor:
    """(n, classes + 1) from the label-free probabilities of the `source_classes`, and of unknown if there is one.

    A row that was suspected of being new says little of its class, even where it was not rejected.
    """
    known, unknown = first_answers[:, : len(source_classes)], first_answers[:, len(source_classes) :].sum(1)
    prior = first_answers.new_zeros(len(known), classes + 1)
    prior[:, source_classes] = normalize(known, p=1) * (1 - unknown / SUSPICION).clamp(min=0)[:, None]
    prior[:, -1] = unknown * (unknown > known.amax(1))
    return prior


def correct(
    task: Task, rows: Tensor, labels: Tensor, prior: Tensor, source: Tensor, source_labels: Tensor, neighbours: int
) -> tuple[Labelling, Learned]:
    """`rows` and `labels` are from `chosen_rows`, and `prior` is those rows' label-free (n, classes + 1) answers."""
    features, source = normalize(task.target[rows]), normalize(source)
    origin, source_origin = features.mean(0), source.mean(0)
    axes = neighbourhood_axes(features, DIMENSIONS)
    learned = learn_from_labels(normalize((features - origin) @ axes), labels, prior, neighbours)

    scores, believed = learned.scores.clone(), (learned.doubted < 0).nonzero()[:, 0]
    scores[believed] = torch.eye(scores.shape[1], device=scores.device)[labels[believed]]
    best, second = scores.topk(2).values.T
    unknown = None
    if task.open_set is not False:
        unknown = ((scores[:, -1] - scores[:, :-1].amax(1)) * CERTAIN).clamp(-CERTAIN, CERTAIN)
    sure = ((best - second)[len(labels) :] / SURE_MARGIN).sigmoid()
    # This decides only where nearly every row has a label.
    borne_out = ((learned.scores[: len(labels)].argmax(1) == labels).sum().item() + 1) / (len(labels) + 2)
    embed, embed_source = (projection(centre, axes @ learned.metric) for centre in (origin, source_origin))
    labelling = Labelling(
        embed=embed,
        embed_source=embed_source,
        source=embed_source(source),
        labels=source_labels,
        target=embed(features),
        probabilities=scores[:, :-1],
        unknown=unknown,
        accuracy=(sure.sum().item() + 2 * borne_out) / (len(sure) + 2),
    )
    return labelling, learned
