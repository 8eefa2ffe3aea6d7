"""The default objective of fine-tuning: a cosine classifier on labels and pseudo-labels."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..backbones.network import CLASSIFIER
from .objective import Example, Features, Objective
from .schedule import Schedule

COSINE_SCALE = 16.0
# Cross-entropy stops once classes are apart, and leaves the domains apart within each. This pulls them together.
PULL = 5.0
# Rates, as multiples of the stages'. A ResNet's last layer has to turn from ImageNet's classes to the user's.
LAST_LAYER_RATE = 30
CLASSIFIER_RATE = 10
IMAGES_A_MEAN = 8


class CosineClassifier(nn.Module):
    """Maps (batch, dim) features, whatever their scale, to their (batch, classes) cosines with each class."""

    def __init__(self, classes: int, dim: int) -> None:
        super().__init__()
        self.centre, self.weight = nn.Buffer(torch.zeros(dim)), nn.Parameter(torch.zeros(classes, dim))

    def start_at_class_means(self, features: Tensor, labels: Tensor) -> None:
        """A random classifier's first gradients would undo features that are already good."""
        self.centre.copy_(features.mean(0))
        members = functional.one_hot(labels, len(self.weight)).T.float()
        self.weight.data.copy_(functional.normalize(members @ functional.normalize(features - self.centre)))

    def forward(self, features: Tensor) -> Tensor:
        return functional.normalize(features - self.centre) @ functional.normalize(self.weight).T


def draw_order(examples: Sequence[Example], count: int, rng: np.random.Generator, pseudo_share: float) -> np.ndarray:
    """(count,) places in `examples`: a share with pseudo-labels if there are any, the rest alike from each class.

    Pseudo-labels are not drawn by class: a class that the target lacks would have its few wrong ones multiplied.
    Within a group, no image comes twice before all have come once.
    """
    groups: dict[tuple[bool, int], list[int]] = {}
    for place, example in enumerate(examples):
        groups.setdefault((example.pseudo, 0 if example.pseudo else example.label), []).append(place)
    classes = Counter(pseudo for pseudo, _ in groups)
    shares = {True: pseudo_share, False: 1 - pseudo_share if classes[True] else 1}
    drawn = [
        np.resize(rng.permutation(places), math.ceil(count * shares[pseudo] / classes[pseudo]))
        for (pseudo, _), places in sorted(groups.items())
    ]
    return rng.permutation(np.concatenate(drawn))[:count]


class Classifying(Objective):
    """Cross-entropy on the `examples`. Accuracy is measured on those `held_back`."""

    layer = "logits"

    def __init__(
        self, schedule: Schedule, examples: Sequence[Example], held_back: Sequence[Example], classes: int, dim: int
    ) -> None:
        super().__init__()
        self.examples, self.held_back, self.lr = examples, held_back, schedule.lr
        self.steps = schedule.steps_for(len(examples))
        rng = np.random.default_rng(schedule.seed)
        order = draw_order(examples, self.steps * schedule.batch_size, rng, schedule.pseudo_share)
        self.order = order.reshape(self.steps, -1)
        self.classifier = CosineClassifier(classes, dim)
        # Without the target's images, pulling would fit the features to the source at the target's cost.
        self.aligns = any(example.pseudo for example in examples)

    def images(self, step: int) -> list[Example]:
        return [self.examples[place] for place in self.order[step]]

    def forward(self, features: Tensor, step: int) -> Tensor:
        cosines, labels = self.classifier(features), self._labels(self.images(step))
        loss = functional.cross_entropy(COSINE_SCALE * cosines, labels)
        return loss + PULL * self.aligns * (1 - cosines.gather(1, labels[:, None])).mean()

    def rate(self, parameter: str) -> float:
        return CLASSIFIER_RATE * self.lr

    def backbone_factor(self, parameter: str) -> float:
        return LAST_LAYER_RATE if self.aligns and parameter.startswith("fc.") else 1

    def start(self, features: Features) -> dict[str, Any]:
        drawn = [self.examples[place] for place in dict.fromkeys(self.order.ravel().tolist())]
        first = _at_most_a_class(drawn, IMAGES_A_MEAN)
        self.classifier.start_at_class_means(features(first), self._labels(first))
        return {"accuracy_before": self._accuracy(features)}

    def finish(self, features: Features) -> dict[str, Any]:
        return {"accuracy": self._accuracy(features)}

    def kept_tensors(self) -> dict[str, Tensor]:
        return self.classifier.state_dict(prefix=CLASSIFIER)

    def _labels(self, examples: Sequence[Example]) -> Tensor:
        return torch.tensor([example.label for example in examples], device=self.classifier.weight.device)

    def _accuracy(self, features: Features) -> float | None:
        if not self.held_back:
            return None
        right = self.classifier(features(self.held_back)).argmax(1) == self._labels(self.held_back)
        return round(100 * right.float().mean().item(), 2)


def _at_most_a_class(examples: Sequence[Example], most: int) -> list[Example]:
    counts: Counter[int] = Counter()
    kept = []
    for example in examples:
        counts[example.label] += 1
        if counts[example.label] <= most:
            kept.append(example)
    return kept
