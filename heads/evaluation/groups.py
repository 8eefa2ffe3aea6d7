"""Groups of like images among those that a run rejects: its guess at the classes that the source lacks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..numerics.pca import principal_components
from ..numerics.sketch import sketch

SAMPLE = 1000
"""The most rejected images that groups are found from."""

_MOST_GROUPS = 30
_SMALLEST_MEAN_SIZE = 4
_AXES = 64
_MARGIN = 1.25


@dataclass(frozen=True, eq=False)
class Groups:
    """(groups, width) `centres` of sketches, largest group first, and the (1,) `radius` within which they reach."""

    centres: np.ndarray
    radius: np.ndarray

    def distances(self, features: Tensor) -> np.ndarray:
        """(n, groups), for (n, dim) features."""
        sketches, centres = (torch.tensor(rows).double() for rows in (sketch(features), self.centres))
        return torch.cdist(sketches, centres, compute_mode="donot_use_mm_for_euclid_dist").numpy()

    def numbers(self, features: Tensor) -> np.ndarray:
        """(n,) each image's group, from 1, or 0 if it is near none. It does not depend on the other images."""
        if not len(features):
            return np.zeros(len(features), np.int64)
        distances = self.distances(features)
        return np.where(distances.min(1) <= self.radius, distances.argmin(1) + 1, 0)


def find_groups(features: Tensor) -> Groups | None:
    """The groups among (n, dim) features, whose first rows are a random sample; None if there are no rows."""
    features = features[:SAMPLE].cpu()
    if not len(features):
        return None
    sketches, clusters = sketch(features).astype(np.float32), _clusters(features)
    centres = np.stack([sketches[clusters == number].mean(0) for number in np.unique(clusters)])
    distances = Groups(centres, np.zeros(1)).distances(features)
    sizes = np.bincount(distances.argmin(1), minlength=len(centres))
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    # The same image may be rounded another way in another batch.
    return Groups(centres[order], np.array([_MARGIN * distances.min(1).max() + 1e-3]))


def _clusters(features: Tensor) -> np.ndarray:
    """(n,) Ward's clustering, cut into the fewest groups whose mean silhouette is within a tenth of the best."""
    counts = range(2, min(_MOST_GROUPS, len(features) // _SMALLEST_MEAN_SIZE) + 1)
    if not counts:
        return np.zeros(len(features), np.int64)
    from scipy.cluster.hierarchy import fcluster, ward
    from scipy.spatial.distance import pdist, squareform

    with torch.no_grad():
        pairs = pdist(principal_components(features, _AXES).numpy())
    tree, distances = ward(pairs), squareform(pairs)
    cuts = [fcluster(tree, count, "maxclust") for count in counts]
    scores = np.array([mean_silhouette(distances, cut - 1) if cut.max() > 1 else 0 for cut in cuts])
    return cuts[np.argmax(scores >= 0.9 * scores.max())]


def mean_silhouette(distances: np.ndarray, clusters: np.ndarray) -> float:
    """scikit-learn's `silhouette_score` without its second of import, for (n, n) distances and clusters from 0."""
    members = clusters[:, None] == np.arange(clusters.max() + 1)
    sums, sizes = distances @ members, members.sum(0)
    mates = sizes[clusters] - 1
    within = sums[members] / mates.clip(min=1)
    to_nearest = np.where(members, np.inf, sums / sizes).min(1)
    silhouettes = (to_nearest - within) / np.maximum(within, to_nearest).clip(min=1e-30)
    return float(np.mean(silhouettes * (mates > 0)))
