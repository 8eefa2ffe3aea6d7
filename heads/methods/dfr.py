"""Deep Feature Registration (Zhang and Davison). Equation numbers are the paper's."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from featcache import cpu_has

from ..classifier import Classifier
from ..gradient import Batch, DomainBatchNorm, Masks, Round, draw, masked_cross_entropy, pick
from ..layers import Affine, linear
from ..neighbours import nearest
from ..numerics.scatter import one_hot
from ..panels import Panel, histogram_chart
from ..settings import Between, setting, with_paper
from ..task import BLOCK, Task, in_blocks
from .bases.class_shares import EvenClasses
from .bases.head import HeadMethod

_SOURCE_ROWS = 1024
_SOURCE_ROWS_A_CLASS = 8
_SOURCE_PRIOR = 8
"""The source's statistics count as this many target images, so that a target of a few images still has usable ones."""


class FrozenHead(NamedTuple):
    norms: list[list[tuple[Tensor, Tensor]]]
    """For the source and the target: the scale and shift that each block's batch norm and dropout amount to."""
    centres: Tensor
    """(classes, classes) the mean output for each source class."""
    outputs: Tensor
    """(n_target, classes) before the softmax."""


class Block(nn.Module):
    """Linear, ReLU, batch norm and dropout, on (batch, domains, inputs) rows."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.linear, self.norm, self.dropout = nn.Linear(inputs, width), DomainBatchNorm(width), Masks(width, dropout)

    def forward(self, rows: Tensor, masks: Tensor, own_statistics: bool) -> Tensor:
        return self.dropout(self.norm(self.linear(rows).relu(), own_statistics), masks)


class DenseHead(nn.Module):
    """The detailed feature extractor F_D: blocks of 512 and 256 units, then a linear classifier."""

    def __init__(self, dim: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.first = Block(dim, 512, dropout)
        self.second = Block(512, 256, dropout)
        self.last = nn.Linear(256, classes)

    def forward(self, domains: list[Tensor], masks: Tensor, own_statistics: bool = True) -> Tensor:
        """(domains, batch, classes) outputs for a (batch, dim) batch of each domain, in one pass."""
        hidden = self.first(torch.stack(domains, 1), masks, own_statistics)
        hidden = self.second(hidden, masks, own_statistics)
        return self.last(hidden).float().transpose(0, 1)

    def freeze(self, task: Task, statistics: str) -> FrozenHead:
        """The head as it predicts, with batch-norm statistics taken over a sample of the source and the whole target.

        `statistics` is "own" (each domain's), "shared" (both domains', in equal parts) or "source".
        """
        trust_in_target = len(task.target) / (len(task.target) + _SOURCE_PRIOR)
        target_shares = {"own": (0.0, trust_in_target), "shared": (0.5, 0.5), "source": (0.0, 0.0)}[statistics]
        sample = task.labelled_sample(_SOURCE_ROWS, _SOURCE_ROWS_A_CLASS)
        rows = [task.source[sample], task.target]
        norms: list[list[tuple[Tensor, Tensor]]] = [[], []]
        for block in (self.first, self.second):
            with torch.autocast("cpu", torch.bfloat16, enabled=cpu_has("AVX512BF16")):
                rows = [in_blocks(block.linear, domain).float().relu_() for domain in rows]
            moments = [torch.stack([domain.mean(0), domain.square().mean(0)]) for domain in rows]
            for side, share in enumerate(target_shares):
                scale, shift = block.norm.at(*torch.lerp(moments[0], moments[1], share))
                scale, shift = scale * block.dropout.keep, shift * block.dropout.keep
                norms[side].append((scale, shift))
                rows[side] = rows[side] * scale + shift
        source, target = (in_blocks(self.last, domain) for domain in rows)
        # A product, since `class_means` cannot take a stack of trials at once.
        shares = functional.normalize(one_hot(task.labels[sample], task.classes), p=1, dim=0)
        return FrozenHead(norms, shares.T @ source, target)

    def classifier(self, task: Task, statistics: str) -> Classifier:
        """A copy of the frozen head."""
        first, second, last = (linear(x.weight, x.bias) for x in (self.first.linear, self.second.linear, self.last))
        source, target = (
            nn.Sequential(first, nn.ReLU(), Affine(*norms[0]), second, nn.ReLU(), Affine(*norms[1]))
            for norms in self.freeze(task, statistics).norms
        )
        return Classifier(target, nn.Sequential(last, nn.Softmax(-1)), source)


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


def histogram_loss(outputs: Tensor, bins: int, cumulative: bool = False, counts: bool = False) -> Tensor:
    """Eq. 6: the L1 distance between the frequencies, or the `counts`, in soft bins of (2, batch, classes) outputs.

    Bin centres span the two domains' common range, and a value is shared between its two nearest centres.
    Between frequencies the distance is at most 2. Counts are batch * classes times as large.
    """
    values = outputs.flatten(1)
    low, high = values.detach().amin(), values.detach().amax()
    position = (values - low) * ((bins - 1) / (high - low).clamp(min=1e-6))
    edges = torch.arange(1, bins, device=values.device)[:, None, None]
    at_or_below = functional.hardtanh(edges - position, 0, 1).mean(2)
    gaps = (at_or_below[:, 0] - at_or_below[:, 1]) * (values.shape[1] if counts else 1)
    return (gaps if cumulative else functional.pad(gaps, (1, 1)).diff()).abs().sum()


def pseudo_label(outputs: Tensor, centres: Tensor | None, threshold: float) -> Tensor:
    """Eq. 7: (n,) classes of the (n, classes) outputs that are confident and nearest their centre, else -1."""
    confidence, labels = outputs.softmax(1).max(1)
    keep = confidence > threshold
    if centres is not None:
        keep &= nearest(outputs, centres, metric="l1")[1][:, 0] == labels
    return labels.masked_fill(~keep, -1)


@dataclass(frozen=True)
class DenseHeadMethod(HeadMethod):
    """The training that the paper states for its head. It has no dropout, and one learning rate throughout."""

    lr: float = with_paper(HeadMethod, "lr", 1e-3)
    epochs: int = with_paper(HeadMethod, "epochs", 210)
    batch_size: int = with_paper(HeadMethod, "batch_size", 64)
    dropout: float = with_paper(HeadMethod, "dropout", 0.0)
    decay: bool = with_paper(HeadMethod, "decay", False)
    layer: str = with_paper(HeadMethod, "layer", "logits")


@dataclass(frozen=True)
class DFR(EvenClasses, DenseHeadMethod):
    """Deep Feature Registration: registered features, histogram matching and refined pseudo-labels."""

    registration: bool = setting(True, "Replace each source batch by registered features (Eq. 4).")
    histogram: bool = setting(True, "Match the histograms of the head's outputs (Eq. 6).")
    pseudo_labels: bool = setting(True, "Train on pseudo-labelled target images (Eq. 8).")
    confidence_check: bool = setting(True, "A pseudo-label has to pass the round's threshold.")
    centre_check: bool = setting(True, "A pseudo-label has to be the class of the L1-nearest source centre.")
    alpha: float = setting(0.6, "Weight of the target in registration.", low=0, search=Between(0.1, 0.9), paper=0.6)
    distance: float = setting(
        8.0,
        "Registration's rate times steps, in standard deviations of the features.",
        low=0,
        search=Between(5, 30, log=True),
    )
    beta: float = setting(0.01, "Weight of the histogram loss.", low=0, search=Between(1e-3, 0.3, log=True), paper=0.01)
    bins: int = setting(10, "Bins of a histogram.", low=2, high=1000, paper=10)
    counts: bool = setting(False, "Match counts, not frequencies. This multiplies Eq. 6 by batch size x classes.")
    cumulative: bool = setting(False, "Match cumulative histograms, as the paper's prose does.")
    threshold_1: float = setting(
        0.9, "Confidence for the first refinement.", low=0, high=1, search=Between(0.5, 0.99), paper=0.9
    )
    threshold_2: float = setting(0.6, "Confidence for the second.", low=0, high=1, search=Between(0.3, 0.9), paper=0.6)
    threshold_3: float = setting(0.3, "Confidence for the third.", low=0, high=1, search=Between(0, 0.6), paper=0.3)
    target_weight: float = setting(
        1.0, "Weight of the pseudo-label loss.", low=0, search=Between(0.2, 3, log=True), paper=1.0
    )
    relabellings: int = setting(3, "Rounds at each threshold, after one on the source.", low=1, high=1000)
    cycle: bool = setting(
        False, "Cycle through the thresholds, with source and target updates in turn (Algorithm 1).", paper=True
    )
    statistics: str = setting(
        "own", "Batch-norm statistics: each domain's own, or shared by both.", choices=("own", "shared"), paper="shared"
    )
    even_classes: bool = with_paper(EvenClasses, "even_classes", False)

    def fronts(self, task: Task) -> tuple[nn.Module, nn.Module]:
        scale = Affine(1 / task.source[:BLOCK].std().clamp(min=1e-12))
        return scale, scale

    def rounds(self, task: Task) -> int:
        return 1 + 3 * self.relabellings

    def build(self, task: Task) -> DenseHead:
        net = DenseHead(task.dim, task.classes, self.dropout)
        net.target_labels = nn.Buffer(torch.full_like(task.given, -1))
        return net

    def late_settings(self) -> dict[str, int]:
        rounds = 1 if self.cycle else self.relabellings
        return {"target_weight": 1, "threshold_1": 1, "threshold_2": 1 + rounds, "threshold_3": 1 + 2 * rounds}

    def refreshed_buffers(self, net: DenseHead, task: Task, number: int) -> dict[str, Tensor]:
        if not self.pseudo_labels or not number:
            return {}
        stage = (number - 1) % 3 if self.cycle else (number - 1) // self.relabellings
        threshold = (self.threshold_1, self.threshold_2, self.threshold_3)[stage] if self.confidence_check else 0.0
        frozen = net.freeze(task, self.statistics)
        labels = pseudo_label(frozen.outputs, frozen.centres if self.centre_check else None, threshold)
        return {"target_labels": torch.where(task.given >= 0, task.given, labels)}

    def plan(self, net: DenseHead, task: Task, number: int, rng: np.random.Generator) -> Round:
        steps = self.steps_a_round(task)
        source = draw(rng, task.labelled, steps, self.batch_size)
        target = draw(rng, len(task.target), steps, self.batch_size).to(task.device)
        labels = net.get_buffer("target_labels")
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

    def loss(self, net: DenseHead, task: Task, batch: Batch) -> dict[str, Tensor]:
        source = pick(task.source_views, batch["source"], batch["step"])
        target = pick(task.target_views, batch["target"], batch["step"])
        if self.registration:
            source = register(source, target, self.alpha, self.distance)
        outputs = net([source, target], batch["masks"], own_statistics=self.statistics == "own")
        losses = {"source": masked_cross_entropy(outputs[0], batch["source_labels"])}  # Eq. 5
        if self.histogram:
            losses["histogram"] = self.beta * histogram_loss(outputs, self.bins, self.cumulative, self.counts)
        if self.pseudo_labels:  # Eq. 8
            losses["target"] = self.target_weight * masked_cross_entropy(outputs[1], batch["target_labels"])
        return losses

    def classifier(self, net: DenseHead, task: Task) -> Classifier:
        return net.classifier(task, self.statistics)

    def derived_features(self, classifier: Classifier, source: Tensor, target: Tensor) -> dict[str, Tensor]:
        if not self.registration:
            return {}
        scale = classifier.get_buffer("embed.0.scale").item()  # of `fronts`, in whose units `distance` is
        partners = target[torch.arange(len(source)) % len(target)]
        return {"registered": register(source, partners, self.alpha, self.distance / scale)}

    def panels(self, classifier: Classifier, source: Tensor, target: Tensor) -> list[Panel]:
        inputs = {"source": source, "target": target, **self.derived_features(classifier, source, target)}
        logits = classifier.head.get_submodule("0")
        outputs = {name: logits(classifier.embed_source(rows)) for name, rows in inputs.items()}
        outputs["target"] = logits(classifier.embed(target))
        matched, pairs = "registered" if self.registration else "source", min(len(source), len(target))
        distance = histogram_loss(torch.stack([outputs[matched][:pairs], outputs["target"][:pairs]]), self.bins)
        text = (
            f"The histogram loss pulls the outputs for {matched} and target features together. "
            f"Their L1 distance, from 0 to 2, is now {distance:.3f}."
        )
        charts = [
            histogram_chart("The head's inputs (% of values)", inputs, 40),
            histogram_chart(f"The head's outputs, in {self.bins} bins (% of values)", outputs, self.bins),
        ]
        return [Panel("histograms", "DFR's histograms", text, charts)]
