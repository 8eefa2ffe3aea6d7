"""What the features show: maps before and after, DFR's histograms, groups of rejected images, and neighbourhoods."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..classifier import REJECTED
from ..methods.dfr import histogram_loss, register
from ..neighbours import nearest
from ..runs.labelling import compact
from .charts import Chart, Series
from .evidence import SAMPLE, Evidence

_MAP = {"width": 520, "height": 380}
_MAPPED = 400
_MOST_GROUPS = 30
_INPUT_BINS = 40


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
    """The source, the target and, for DFR, source features registered to target ones drawn at random."""
    classifier, record = evidence.run.classifier, evidence.run.record
    places = np.arange(min(_MAPPED, len(evidence.review)))
    (source, labels), target = evidence.source_sample(_MAPPED), evidence.features(places)
    embed_source, embed, registered = classifier.embed_source, classifier.embed, []
    if record["method_code"] == "heads.methods.dfr:DFR" and record["settings"]["registration"]:
        # Registration follows the fixed front layers, which the engine puts first.
        (source_front, embed_source), (target_front, embed) = embed_source.children(), embed.children()
        source, target = source_front(source), target_front(target)
        partners = target[torch.arange(len(source)) % len(target)]
        moved = register(source, partners, record["settings"]["alpha"], record["settings"]["distance"])
        registered = [Cloud("registered", 2, moved, embed_source(moved), labels)]
    return [
        Cloud("source", 0, source, embed_source(source), labels),
        *registered,
        Cloud("target", 1, target, embed(target), evidence.review.labels[places]),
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
def histograms(evidence: Evidence, sampled: list[Cloud]) -> dict[str, Any] | None:
    """For DFR: the histograms of the head's inputs and outputs, and the L1 distance (Eq. 6) between the latter."""
    record = evidence.run.record
    if record["method_code"] != "heads.methods.dfr:DFR":
        return None
    logits, bins = evidence.run.classifier.head[0], record["settings"]["bins"]  # type: ignore[index]
    outputs = [logits(cloud.after) for cloud in sampled]

    def chart(title: str, values: list[Tensor], count: int) -> Chart:
        edges = np.histogram_bin_edges(torch.cat(values).numpy(), count)
        series = []
        for cloud, own in zip(sampled, values, strict=True):
            shares = 100 * np.histogram(own.numpy(), edges)[0] / own.numel()
            series.append(Series(cloud.name, edges.repeat(2)[1:-1], shares.repeat(2), colour=cloud.colour))
        return Chart(title, "value", series, from_zero=True)

    pairs = min(map(len, outputs))
    return {
        "charts": [
            chart("The head's inputs (% of values)", [cloud.before for cloud in sampled], _INPUT_BINS),
            chart(f"The head's outputs, in {bins} bins (% of values)", outputs, bins),
        ],
        "distance": float(histogram_loss(torch.stack([own[:pairs] for own in outputs[-2:]]), bins)),
    }


def rejected_groups(evidence: Evidence) -> tuple[list[np.ndarray], float]:
    """Places of rejected images by likely class, largest group and most typical image first, and the share sampled.

    Ward's clustering is cut into the fewest groups whose mean silhouette is within a tenth of the best.
    """
    from scipy.cluster.hierarchy import fcluster, ward
    from scipy.spatial.distance import pdist, squareform
    from sklearn.metrics import silhouette_score

    rejected = np.flatnonzero(evidence.review.labels == REJECTED)
    places = rejected[:SAMPLE]
    if len(places) < 8 or not evidence.has_target:
        return [rejected] if len(rejected) else [], 1.0
    pairs = pdist(compact(evidence.features(places, "pooled")).numpy())
    tree, distances = ward(pairs), squareform(pairs)
    cuts = [fcluster(tree, count, "maxclust") for count in range(2, min(_MOST_GROUPS, len(places) // 4) + 1)]
    scores = np.array([silhouette_score(distances, cut, metric="precomputed") if cut.max() > 1 else 0 for cut in cuts])
    best = cuts[np.argmax(scores >= 0.9 * scores.max())]
    groups = sorted((np.flatnonzero(best == number) for number in np.unique(best)), key=len, reverse=True)
    typical = (group[distances[np.ix_(group, group)].sum(1).argsort()] for group in groups)
    return [places[group] for group in typical], len(places) / len(rejected)


def consistency(evidence: Evidence) -> tuple[float, float] | None:
    """How often, in percent, an image and its five nearest in the target share a class: the probe's, and the run's."""
    review = evidence.review
    places = np.flatnonzero(review.labels != REJECTED)[:SAMPLE]
    if not evidence.has_target or len(places) < 20:
        return None
    points = compact(evidence.features(places, "pooled"))
    others = places[nearest(points, points, 6)[1][:, 1:].numpy()]
    before, after = (100 * float((own[others] == own[places, None]).mean()) for own in (review.probe, review.labels))
    return before, after
