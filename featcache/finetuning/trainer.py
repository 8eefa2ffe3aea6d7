"""The training loop of fine-tuning, and its checkpoints."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn import functional

from ..atomic import atomic_file
from ..backbones.network import CLASSIFIER
from ..errors import InputError
from ..progress import Progress
from .schedule import Schedule
from .stages import CutBackbone, Example

CHECKPOINT_SECONDS = 60.0
COSINE_SCALE = 16.0
# Cross-entropy stops once classes are apart, and leaves the domains apart within each. This pulls them together.
PULL = 5.0
# Rates, as multiples of the stages'. A ResNet's last layer has to turn from ImageNet's classes to the user's.
LAST_LAYER_RATE = 30
CLASSIFIER_RATE = 10
WARM_UP = 0.1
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


def draw_order(examples: Sequence[Example], count: int, rng: np.random.Generator) -> np.ndarray:
    """(count,) places in `examples`: half with pseudo-labels if there are any, the rest alike from each class.

    Pseudo-labels are not drawn by class: a class that the target lacks would have its few wrong ones multiplied.
    Within a group, no image comes twice before all have come once.
    """
    groups: dict[tuple[bool, int], list[int]] = {}
    for place, example in enumerate(examples):
        groups.setdefault((example.pseudo, 0 if example.pseudo else example.label), []).append(place)
    classes = Counter(pseudo for pseudo, _ in groups)
    drawn = [
        np.resize(rng.permutation(places), math.ceil(count / len(classes) / classes[pseudo]))
        for (pseudo, _), places in sorted(groups.items())
    ]
    return rng.permutation(np.concatenate(drawn))[:count]


class Trainer:
    """The trained stages, a new classifier on top of them, and their optimiser."""

    def __init__(self, network: CutBackbone, schedule: Schedule, examples: Sequence[Example], classes: int) -> None:
        self.network, self.schedule, self.examples = network, schedule, examples
        self.steps, self.step = schedule.steps_for(len(examples)), 0
        self.measured: dict[str, Any] = {"losses": []}
        self.classifier = CosineClassifier(classes, self._features(examples[:1]).shape[1]).to(network.device)
        # Without the target's images, pulling would fit the features to the source at the target's cost.
        aligns = any(example.pseudo for example in examples)
        self.pull: float = PULL if aligns else 0
        last_layer = LAST_LAYER_RATE if aligns else 1
        rates: dict[Tensor, int] = {
            parameter: last_layer if name.startswith("fc.") else 1 for name, parameter in network.trained.items()
        }
        rates[self.classifier.weight] = CLASSIFIER_RATE
        groups: list[dict[str, Any]] = [{"params": [parameter], "multiple": rate} for parameter, rate in rates.items()]
        self.optimizer = torch.optim.AdamW(groups, fused=True)

    def run(self, held_back: Sequence[Example], checkpoint: Path, progress: Progress) -> dict[str, Any]:
        """Train to the end, from `checkpoint` if it exists. Returns what was measured on the way."""
        schedule = self.schedule
        order = draw_order(self.examples, self.steps * schedule.batch_size, np.random.default_rng(schedule.seed))
        progress("Fine-tuning", 0, self.steps)
        if checkpoint.exists():
            self._restore(checkpoint)
        else:
            first = [self.examples[place] for place in dict.fromkeys(order.tolist())]
            first = _at_most_a_class(first, IMAGES_A_MEAN)
            self.classifier.start_at_class_means(self._features(first), self._labels(first))
            self.measured["accuracy_before"] = self._accuracy(held_back)
        saved = time.monotonic()
        for places in order.reshape(self.steps, -1)[self.step :]:
            self._take_step([self.examples[place] for place in places])
            if time.monotonic() - saved >= CHECKPOINT_SECONDS:
                self._save(checkpoint)
                saved = time.monotonic()
            progress("Fine-tuning", self.step, self.steps)
        losses = [
            round(float(np.mean(part)), 4) for part in np.array_split(self.measured["losses"], min(10, self.steps))
        ]
        return {**self.measured, "losses": losses, "steps": self.steps, "accuracy": self._accuracy(held_back)}

    def _take_step(self, batch: Sequence[Example]) -> None:
        network, done = self.network, (self.step + 0.5) / self.steps
        rate = self.schedule.lr * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        for group in self.optimizer.param_groups:
            group["lr"] = group["multiple"] * rate
        rng = np.random.default_rng([self.schedule.seed, self.step, 1])
        frozen = network.frozen_output(batch, rng.integers(network.recipe.views, size=len(batch)).tolist())
        cosines, labels = self.classifier(network.run_trained(network.augment(frozen, rng))), self._labels(batch)
        loss = functional.cross_entropy(COSINE_SCALE * cosines, labels)
        loss = loss + self.pull * (1 - cosines.gather(1, labels[:, None])).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        if not math.isfinite(value := loss.item()):
            raise InputError(f"Fine-tuning diverged at step {self.step + 1}. Give a lower --lr.")
        self.measured["losses"].append(value)
        self.step += 1

    def _labels(self, examples: Sequence[Example]) -> Tensor:
        return torch.tensor([example.label for example in examples], device=self.network.device)

    @torch.no_grad()
    def _features(self, examples: Sequence[Example]) -> Tensor:
        size = self.schedule.batch_size
        batches = (examples[start : start + size] for start in range(0, len(examples), size))
        frozen = (self.network.frozen_output(batch, [0] * len(batch)) for batch in batches)
        return torch.cat([self.network.run_trained(output) for output in frozen])

    def _accuracy(self, examples: Sequence[Example]) -> float | None:
        if not examples:
            return None
        right = self.classifier(self._features(examples)).argmax(1) == self._labels(examples)
        return round(100 * right.float().mean().item(), 2)

    def weights(self) -> dict[str, Tensor]:
        """The whole backbone under timm's names, and the classifier."""
        return self.network.backbone.model.state_dict() | self.classifier.state_dict(prefix=CLASSIFIER)

    def _changing(self) -> dict[str, Tensor]:
        return {**self.network.trained, **self.classifier.state_dict(prefix=CLASSIFIER)}

    def _save(self, checkpoint: Path) -> None:
        state = self.optimizer.state_dict()["state"]
        moments = {f"{number}/{name}": tensor for number in state for name, tensor in state[number].items()}
        write_tensors(checkpoint, self._changing() | moments, {"measured": json.dumps(self.measured)})

    def _restore(self, checkpoint: Path) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        changing = self._changing()
        with safe_open(checkpoint, "pt") as file:
            self.measured = json.loads(file.metadata()["measured"])
            for name, tensor in file.get_tensors().items():
                if name in changing:
                    changing[name].data.copy_(tensor)
                else:
                    number, moment = name.split("/")
                    state.setdefault(int(number), {})[moment] = tensor
        # The fused optimiser reads moments in their parameter's memory layout.
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        for number, moments in state.items():
            for moment in ("exp_avg", "exp_avg_sq"):
                moments[moment] = torch.empty_like(parameters[number]).copy_(moments[moment])
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
        self.step = len(self.measured["losses"])


def _at_most_a_class(examples: Sequence[Example], most: int) -> list[Example]:
    counts: Counter[int] = Counter()
    kept = []
    for example in examples:
        counts[example.label] += 1
        if counts[example.label] <= most:
            kept.append(example)
    return kept


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with atomic_file(path) as partial:
        partial.write_bytes(save(plain, metadata))
