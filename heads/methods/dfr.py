"""Deep Feature Registration (Zhang and Davison). Equation numbers are the paper's."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..classifier import Classifier
from ..gradient import Batch, Masks, Round, draw, masked_cross_entropy, pick
from ..layers import Affine
from ..neighbours import nearest
from ..settings import Between, setting
from ..task import BLOCK, Task
from .bases.dense_head import DenseHead
from .source_only import SourceOnly


def register(source: Tensor, target: Tensor, alpha: float, distance: float) -> Tensor:
    """Eq. 1-4: where descent on |G - S| + alpha |G - T| stands, from T - S, after rate * steps = `distance`.

    Each element heads for the interval between S and T at speed 1 + alpha, and then along it at speed
    |1 - alpha|: to S if alpha is below 1, else to T.
    """
    start, outside = target - source, (1 + alpha) * distance
    entry = start.clamp(torch.minimum(source, target), torch.maximum(source, target))
    covered = (start - entry).clamp(-outside, outside)
    reach = (outside - covered.abs()) * (abs(1 - alpha) / (1 + alpha))
    goal = torch.lerp(source, target, (alpha > 1) * 1.0)
    return start - covered + (goal - entry).clamp(-reach, reach)


def histogram_loss(outputs: Tensor, bins: int, cumulative: bool = False) -> Tensor:
    """Eq. 6: the L1 distance between the frequencies in soft bins of (2, batch, classes) outputs.

    Bin centres span the two domains' common range, and a value is shared between its two nearest centres.
    """
    values = outputs.flatten(1)
    low, high = values.detach().amin(), values.detach().amax()
    position = (values - low) * ((bins - 1) / (high - low).clamp(min=1e-6))
    edges = torch.arange(1, bins, device=values.device)[:, None, None]
    at_or_below = functional.hardtanh(edges - position, 0, 1).mean(2)
    gaps = at_or_below[:, 0] - at_or_below[:, 1]
    return (gaps if cumulative else functional.pad(gaps, (1, 1)).diff()).abs().sum()


def pseudo_label(outputs: Tensor, centres: Tensor | None, threshold: float) -> Tensor:
    """Eq. 7: (n,) classes of the (n, classes) outputs that are confident and nearest their centre, else -1."""
    confidence, labels = outputs.softmax(1).max(1)
    keep = confidence > threshold
    if centres is not None:
        keep &= nearest(outputs, centres, metric="l1")[1][:, 0] == labels
    return labels.masked_fill(~keep, -1)


@dataclass(frozen=True)
class DFR(SourceOnly):
    """Deep Feature Registration: registered features, histogram matching and refined pseudo-labels."""

    registration: bool = setting(True, "Replace each source batch by registered features (Eq. 4).")
    histogram: bool = setting(True, "Match the histograms of the head's outputs (Eq. 6).")
    pseudo_labels: bool = setting(True, "Train on pseudo-labelled target images (Eq. 8).")
    confidence_check: bool = setting(True, "A pseudo-label has to pass the round's threshold.")
    centre_check: bool = setting(True, "A pseudo-label has to be the class of the L1-nearest source centre.")
    alpha: float = setting(0.6, "Weight of the target in registration.", low=0, search=Between(0.1, 0.9))
    distance: float = setting(
        8.0,
        "Registration's rate times steps, in standard deviations of the features.",
        low=0,
        search=Between(5, 30, log=True),
    )
    beta: float = setting(0.01, "Weight of the histogram loss.", low=0, search=Between(1e-3, 0.3, log=True))
    bins: int = setting(10, "Bins of a histogram.", low=2, high=1000)
    cumulative: bool = setting(False, "Match cumulative histograms, as the paper's prose does.")
    threshold_1: float = setting(0.9, "Confidence for the first refinement.", low=0, high=1, search=Between(0.5, 0.99))
    threshold_2: float = setting(0.6, "Confidence for the second.", low=0, high=1, search=Between(0.3, 0.9))
    threshold_3: float = setting(0.3, "Confidence for the third.", low=0, high=1, search=Between(0, 0.6))
    target_weight: float = setting(1.0, "Weight of the pseudo-label loss.", low=0, search=Between(0.2, 3, log=True))
    relabellings: int = setting(3, "Rounds at each threshold, after one on the source.", low=1, high=1000)
    cycle: bool = setting(False, "Cycle through the thresholds, with source and target updates in turn (Algorithm 1).")
    statistics: str = setting(
        "own", "Batch-norm statistics: each domain's own, or shared by both.", choices=("own", "shared")
    )

    def fronts(self, task: Task) -> tuple[nn.Module, nn.Module]:
        scale = Affine(1 / task.source[:BLOCK].std().clamp(min=1e-12))
        return scale, scale

    def rounds(self, task: Task) -> int:
        return 1 + 3 * self.relabellings

    def plan(self, net: DenseHead, task: Task, number: int, rng: np.random.Generator) -> Round:
        steps = self.steps_a_round(task)
        source = draw(rng, task.labelled, steps, self.batch_size)
        target = draw(rng, len(task.target), steps, self.batch_size).to(task.device)
        labels = torch.full_like(task.given, -1)
        if self.pseudo_labels and number:
            labels = torch.where(task.given >= 0, task.given, self.relabel(net, task, number))
        batches = {
            "source": source,
            "source_labels": task.labels[source],
            "target": target,
            "target_labels": labels[target],
            "masks": Masks.draw(rng, steps, 2 * self.batch_size),
        }
        if self.cycle and (labels >= 0).any():
            batches["source_labels"][1::2] = batches["target_labels"][::2] = -1
        return Round(batches, {"pseudo_labels": int((labels >= 0).sum())})

    def relabel(self, net: DenseHead, task: Task, number: int) -> Tensor:
        stage = (number - 1) % 3 if self.cycle else (number - 1) // self.relabellings
        threshold = (self.threshold_1, self.threshold_2, self.threshold_3)[stage] if self.confidence_check else 0.0
        frozen = net.frozen(task, self.statistics)
        return pseudo_label(frozen.outputs, frozen.centres if self.centre_check else None, threshold)

    def loss(self, net: DenseHead, task: Task, batch: Batch) -> dict[str, Tensor]:
        source = pick(task.source_views, batch["source"], batch["step"])
        target = pick(task.target_views, batch["target"], batch["step"])
        if self.registration:
            source = register(source, target, self.alpha, self.distance)
        outputs = net([source, target], batch["masks"], own_statistics=self.statistics == "own")
        losses = {"source": masked_cross_entropy(outputs[0], batch["source_labels"])}  # Eq. 5
        if self.histogram:
            losses["histogram"] = self.beta * histogram_loss(outputs, self.bins, self.cumulative)
        if self.pseudo_labels:  # Eq. 8
            losses["target"] = self.target_weight * masked_cross_entropy(outputs[1], batch["target_labels"])
        return losses

    def classifier(self, net: DenseHead, task: Task) -> Classifier:
        return net.frozen(task, self.statistics).classifier
