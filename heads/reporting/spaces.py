"""What the features show: maps before and after, the method's panels, groups of rejected images, and neighbourhoods."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..classifier import REJECTED
from ..evaluation.groups import find_groups
from ..methods import built_in_method
from ..neighbours import nearest
from ..numerics.pca import principal_components
from ..panels import Panel
from ..runs.run import PANEL_ROWS
from .evidence import SAMPLE, Evidence

_MAP = {"width": 520, "height": 380}
_AXES = 64


@dataclass(frozen=True)
class Cloud:
    """A sample of a domain: (n, width) features before and after the learned embedding, and (n,) class numbers."""

    name: str
    colour: int
    before: Tensor
    after: Tensor
    labels: np.ndarray


@torch.no_grad()
def clouds(evidence: Evidence) -> list[Cloud]:
    """A sample of the source, of any features that the method derives from it, and last of the target."""
    classifier, method = evidence.run.classifier, built_in_method(evidence.run.record)
    places = np.arange(min(PANEL_ROWS, len(evidence.review)))
    source, labels = evidence.source_sample(PANEL_ROWS)
    target = evidence.features(places)
    derived = method.derived_features(classifier, source, target) if method else {}
    return [
        Cloud("source", 0, source, classifier.embed_source(source), labels),
        *(Cloud(name, 2, rows, classifier.embed_source(rows), labels) for name, rows in derived.items()),
        Cloud("target", 1, target, classifier.embed(target), evidence.review.labels[places]),
    ]


def maps(evidence: Evidence, sampled: list[Cloud]) -> list[dict[str, Any]]:
    """Two maps, each with a dot a row: its place, its domain's colour, its class number, and what it is."""
    dots = [
        (cloud.colour, label, f"{cloud.name}: {evidence.name(label) if label >= 0 or cloud.name == 'target' else '?'}")
        for cloud in sampled
        for label in cloud.labels.tolist()
    ]
    order = np.random.default_rng(0).permutation(len(dots)).tolist()  # so that no domain hides another
    drawn = []
    for title, side in (("Before: the backbone's features", "before"), ("After: the learned space", "after")):
        places = _plane(torch.cat([getattr(cloud, side) for cloud in sampled])).tolist()
        drawn.append({"title": title, **_MAP, "dots": [(*places[row], *dots[row]) for row in order]})
    return drawn


def _plane(features: Tensor) -> np.ndarray:
    """(n, 2) pixels, by t-SNE on cosines."""
    from sklearn.manifold import TSNE

    points = functional.normalize(features, dim=1)
    distances = (1 - points @ points.T).clamp(min=0).sqrt().numpy()
    perplexity = min(25, max(1, (len(points) - 1) / 4))
    plane = TSNE(perplexity=perplexity, metric="precomputed", init="random", max_iter=450, angle=0.8, random_state=0)
    places = plane.fit_transform(distances).astype(float)
    places -= places.min(0)
    return (list(_MAP.values()) * (0.03 + 0.94 * places / places.max(0).clip(1e-12))).round()


@torch.no_grad()
def panels(evidence: Evidence, sampled: list[Cloud]) -> list[Panel]:
    """A built-in method's panels. Those of a user's labels are stored in the run."""
    method = built_in_method(evidence.run.record)
    return method.panels(evidence.run.classifier, sampled[0].before, sampled[-1].before) if method else []


def rejected_groups(evidence: Evidence) -> tuple[list[np.ndarray], float]:
    """Places of rejected images by their group in predictions.csv, most typical first, and the share sampled."""
    rejected = np.flatnonzero(evidence.review.labels == REJECTED)
    places = rejected[:SAMPLE]
    if not len(places) or not evidence.has_target:
        return [rejected] if len(rejected) else [], 1.0
    features = evidence.features(places)
    groups = evidence.run.groups or find_groups(features)
    assert groups
    typical_first = groups.distances(features).min(1).argsort(kind="stable")
    numbers = groups.numbers(features)[typical_first]
    members = [places[typical_first[numbers == number]] for number in np.unique(numbers[numbers > 0])]
    return members, len(places) / len(rejected)


def consistency(evidence: Evidence) -> tuple[float, float] | None:
    """How often, in percent, an image and its five nearest in the target share a class: the probe's, and the run's."""
    review = evidence.review
    places = np.flatnonzero(review.labels != REJECTED)[:SAMPLE]
    if not evidence.has_target or len(places) < 20:
        return None
    points = principal_components(evidence.features(places, "pooled"), _AXES)
    others = places[nearest(points, points, 6)[1][:, 1:].numpy()]
    before, after = (
        100 * float((labels[others] == labels[places, None]).mean()) for labels in (review.probe, review.labels)
    )
    return before, after
