"""Which target images are most worth labelling: those that stand for many others whose answers are in doubt."""

import numpy as np
import torch

from ..neighbours import nearest
from ..numerics.pca import principal_components
from .result import Result

COUNT = 100
_CANDIDATES = 4096
_AXES = 64
_NEIGHBOURS = 64


def worth_labelling(result: Result, count: int = COUNT) -> np.ndarray:
    """Places in the task's target, most useful first, so that labelling only the first few is a good choice too.

    A large target is represented by its first rows, which are a random sample. No image is listed with its copy.
    """
    problem = result.problem
    _, distinct = np.unique(problem.caches.target.hashes[problem.target_rows[:_CANDIDATES]], return_index=True)
    places = torch.from_numpy(np.sort(distinct))
    points = principal_components(result.task.target[places].cpu(), _AXES)
    cosines, neighbours = nearest(points, points, _NEIGHBOURS)
    # Ranks, since the methods' confidences have no common scale.
    unsure = (-result.answers.confidence[places]).argsort(stable=True).argsort() / len(places)
    doubt = unsure**2 + (result.answers.labels != problem.baseline.probe)[places]
    worth = cosines.clamp(min=0) ** 2 * doubt[neighbours]
    return places.numpy()[cover(neighbours.numpy(), worth.numpy(), problem.given[places.numpy()] >= 0, count)]


def cover(neighbours: np.ndarray, worth: np.ndarray, given: np.ndarray, count: int) -> list[int]:
    """Greedy facility location: `count` rows beyond the `given` ones.

    A label on a row has the (n, k) `worth` for its (n, k) `neighbours`, and each row gains only from its best label.
    """
    gained, taken, chosen = np.zeros(len(given), worth.dtype), given.copy(), []
    np.maximum.at(gained, neighbours[given], worth[given])
    for _ in range(min(count, int((~given).sum()))):
        best = int(np.where(taken, -1, (worth - gained[neighbours]).clip(0).sum(1)).argmax())
        np.maximum.at(gained, neighbours[best], worth[best])
        taken[best] = True
        chosen.append(best)
    return chosen
