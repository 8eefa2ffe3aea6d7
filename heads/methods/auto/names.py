"""Class names as a second witness, trusted as far as they agree with the labelled source."""

import dataclasses

import torch
from torch import Tensor

from ...task import class_means
from .sample import Sample
from .space import ramp

NAME_ROWS = 3
AGREEMENT = (0.6, 0.85)
"""Between these mean AUROCs on the labelled source, the names go from being ignored to counting in full."""


def name_scores(cosines: Tensor) -> Tensor:
    """One domain's (n, classes) cosines to the names, less each name's and each image's mean, at unit deviation."""
    scores = cosines - cosines.mean(0)
    scores = scores - scores.mean(1, keepdim=True)
    return scores / scores.square().mean().sqrt().clamp(min=1e-9)


def name_weights(scores: Tensor, labels: Tensor) -> Tensor:
    """(classes,) from 0 to 1, from the source's (n, classes) `name_scores` and its (n,) labels, -1 for none.

    A name counts if it ranks its own class's images above the others, and if the names on the whole do: with one
    label a class, some names that mean nothing would else pass by chance.
    """
    classes, labelled = scores.shape[1], labels >= 0
    ordered = scores.T.sort(1).values.contiguous()
    ranks = torch.searchsorted(ordered, scores[labelled].T.contiguous()).T.gather(1, labels[labelled, None])[:, 0]
    counts = torch.bincount(labels[labelled], minlength=classes)
    mean_rank = torch.bincount(labels[labelled], (ranks + 0.5) / len(scores), minlength=classes) / counts
    share = counts / counts.sum()  # A class's own images take up this much of the ranking.
    auroc = ((mean_rank - share / 2) / (1 - share)).clamp(0, 1).float()
    return ramp(auroc.mean().item(), *AGREEMENT) * ((auroc - 0.5) / (AGREEMENT[1] - 0.5)).clamp(0, 1)


def with_names(sample: Sample, names: Tensor, weights: Tensor) -> Sample:
    """The sample, with `NAME_ROWS` more source rows a class that lean towards its name.

    They are for a source with few images a class, since among many they blur its scatter. Texts lie apart from all
    images, so only their differences from one another are kept, at the scale of those between the classes' images.
    """
    classes, labels = len(names), sample.labels
    means, texts = class_means(sample.source, labels, classes), (names - names.mean(0)) @ sample.axes
    texts = means.mean(0) + texts * ((means - means.mean(0)).norm() / texts.norm().clamp(min=1e-9))
    rows = torch.lerp(means, texts, weights[:, None]).repeat(NAME_ROWS, 1)
    numbers = torch.arange(classes, device=labels.device).repeat(NAME_ROWS)
    return dataclasses.replace(sample, source=torch.cat([sample.source, rows]), labels=torch.cat([labels, numbers]))
