"""FosDANet (Rakshit et al., 2022). Equation numbers, and the letters F, H, R, G1 and G2, are the paper's."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..classifier import Classifier
from ..gradient import Batch, Round, draw, reverse_gradient
from ..layers import UnitLength, linear
from ..numerics.triplets import hard_triplets
from ..settings import Between, setting, with_paper
from ..task import Task, in_blocks
from .bases.adapter import draw_distinct, mean_of_classifiers, noise_table, residual_adapter, two_layers
from .bases.few_shot import FewShotMethod, pseudo_label_count, pseudo_label_source

_MOST_CANDIDATES = 2048


def instance_log_score(f: Tensor, rows: Tensor, bank: Tensor, others: Tensor, tau: Tensor | float) -> Tensor:
    """Eq. 1: (batch,) log P_ii for the (batch, dim) unit features `f` of the source's `rows`.

    The sum over the (n, dim) `bank` is estimated from its rows `others`, and is exact if they are all of it.
    """
    f = f / tau
    positive = (f * bank.index_select(0, rows)).sum(1)
    is_positive = rows[:, None] == others
    rest = (f @ bank.index_select(0, others).T).masked_fill(is_positive, torch.finfo(f.dtype).min).logsumexp(1)
    stands_for = (len(bank) - 1) / (len(others) - is_positive.sum(1)).clamp(min=1)
    return functional.logsigmoid(positive - rest - stands_for.log())


def similarity_loss(relation: nn.Module, triplets: Tensor) -> Tensor:
    """Eq. 3, for the (batch, 3, dim) features of anchors, positives and negatives."""
    anchor, positive, negative = triplets.unbind(1)
    same, different = relation(torch.stack([torch.cat([anchor, other], 1) for other in (positive, negative)]))
    return ((same - 1).square() + different.square()).mean()


def boundary_loss(logits: Tensor) -> Tensor:
    """Eq. 4, for (batch, C + 1) target logits: least where the unknown class has probability one half."""
    log_p = logits.log_softmax(1)
    return -(0.5 * log_p[:, -1] + 0.5 * log_p[:, :-1].logsumexp(1)).mean()


def outlier_loss(logits: Tensor) -> Tensor:
    """Eq. 5, for (batch, C + 1) target logits: least where the unknown class has probability one."""
    return -logits.log_softmax(1)[:, -1].mean()


class Network(nn.Module):
    def __init__(self, task: Task) -> None:
        super().__init__()
        dim, outputs = task.dim, task.classes + 1
        self.adapter = residual_adapter(dim)  # F
        self.classifiers = nn.ModuleList([two_layers(dim, outputs), two_layers(dim, outputs)])  # G1 and G2
        self.noise = noise_table(dim)
        self.instance = nn.Sequential(linear(torch.eye(dim)), UnitLength())  # H
        self.relation = two_layers(2 * dim, 1, hidden=max(64, dim)).append(nn.Sigmoid())  # R
        self.bank = nn.Buffer(task.source.clone())  # V, (n_source, dim): F and H start as the identity
        self.labels = nn.Buffer(task.labels.clone())  # (n_source,) labels and pseudo-labels, else -1


@dataclass(frozen=True)
class FosDANet(FewShotMethod):
    """FosDANet: a few source labels spread by agreement, and two adversaries that reject unknown classes."""

    lr: float = with_paper(FewShotMethod, "lr", 0.1)
    sgd: bool = with_paper(FewShotMethod, "sgd", True)
    adapter_rate: float = with_paper(FewShotMethod, "adapter_rate", 0.01)
    batch_size: int = with_paper(FewShotMethod, "batch_size", 32)
    repeats: int = with_paper(FewShotMethod, "repeats", 5)
    epochs: int = with_paper(FewShotMethod, "epochs", 250)
    alpha: float = with_paper(FewShotMethod, "alpha", 0.95)
    opposition: float = with_paper(FewShotMethod, "opposition", 1.0)
    warm_up: float = with_paper(FewShotMethod, "warm_up", 0.0)
    noise: float = with_paper(FewShotMethod, "noise", 0.0)
    closed_set_noise: float = with_paper(FewShotMethod, "closed_set_noise", 0.0)
    centre: bool = with_paper(FewShotMethod, "centre", False)
    even_classes: bool = with_paper(FewShotMethod, "even_classes", False)
    instance: bool = setting(True, "Instance discrimination on the source (Eq. 1-2).")
    relation: bool = setting(True, "The relation network, on hard triplets (Eq. 3).")
    boundary: bool = setting(True, "Adversarial loss that pulls G1's probability of unknown to 0.5 (Eq. 4).")
    outlier: bool = setting(True, "Adversarial loss that pulls G2's probability of unknown to 1 (Eq. 5).")
    random_classifier: bool = setting(False, "Pseudo-label by one classifier drawn each round, not by both.")
    unknown_in_softmax: bool = setting(
        True, "The source's cross-entropy normalises over all C + 1 outputs.", paper=False
    )
    gamma: float = setting(0.6, "Weight of Eq. 5.", low=0, search=Between(0.2, 2, log=True), paper=0.6)
    instance_weight: float = setting(0.1, "Weight of Eq. 2.", low=0, search=Between(0.02, 1, log=True), paper=1.0)
    relation_weight: float = setting(0.3, "Weight of Eq. 3.", low=0, search=Between(0.05, 1, log=True), paper=1.0)
    tau: float = setting(0.2, "Temperature of Eq. 1.", above=0, search=Between(0.05, 0.5, log=True), paper=0.005)
    momentum: float = setting(0.5, "Share of a memory-bank entry that an update keeps.", low=0, high=1)
    negatives: int = setting(1024, "Memory-bank entries that Eq. 1 samples; 0 means all.", low=0, paper=0)
    backbone_losses: bool = setting(
        True, "With --finetune-rounds, train the backbone by these losses, not on pseudo-labels.", paper=True
    )

    def build(self, task: Task) -> Network:
        return Network(task)

    def late_settings(self) -> dict[str, int]:
        games = int(self.warm_up * self.repeats)
        return {"alpha": 1, "gamma": games, "opposition": games}

    def refreshed_buffers(self, net: Network, task: Task, number: int) -> dict[str, Tensor]:
        """Sec. 5.2. A random classifier needs a draw, which only `plan` may make."""
        return {} if self.random_classifier else super().refreshed_buffers(net, task, number)

    def plan(self, net: Network, task: Task, number: int, rng: np.random.Generator) -> Round:
        if self.random_classifier and self.pseudo_labels and number:
            net.labels[:] = pseudo_label_source(net, task, [net.classifiers[int(rng.integers(2))]], self.alpha)
        steps, half = self.steps_a_round(task), self.batch_size // 2
        source_rows, others = {}, {"progress": self.progress(task, number)}
        if self.instance:
            source_rows["instances"] = draw_distinct(rng, len(task.source), steps, half)
            if self.negatives:
                others["negatives"] = draw_distinct(rng, len(task.source), steps, self.negatives)
        if self.relation:
            triplets = self.mine(net, task, rng)
            drawn = draw(rng, len(triplets), steps, max(1, half // 2)).to(task.device)
            source_rows["triplets"] = triplets[drawn].flatten(1)
        batches = self.batches(task, net.labels, rng, self.batch_size + half, **source_rows)
        return Round(batches | others, pseudo_label_count(net, task))

    def mine(self, net: Network, task: Task, rng: np.random.Generator) -> Tensor:
        """Sec. 5.3: (anchors, 3) triplets in H's space, for the half of the labelled images with the higher P_ii."""
        f = in_blocks(nn.Sequential(net.adapter, net.instance), task.source)
        labelled = torch.nonzero(net.labels >= 0).squeeze(1)
        candidates = labelled[draw_distinct(rng, len(labelled), 1, _MOST_CANDIDATES)[0].to(task.device)]
        others = draw_distinct(rng, len(f), 1, self.negatives or len(f))[0].to(task.device)
        scores = instance_log_score(f[candidates], candidates, net.bank if self.instance else f, others, self.tau)
        return hard_triplets(f, net.labels, candidates[scores >= scores.median()])

    def loss(self, net: Network, task: Task, batch: Batch) -> dict[str, Tensor]:
        """Eq. 6. The reversed gradient on the target makes F's share of the same step Eq. 7."""
        features, size = self.adapt(net, task, batch), self.batch_size
        target = reverse_gradient(features["target"], self.opposition)
        losses, on_target = self.given_loss(net, features, batch), []
        # The classifiers have half of their source batches in common.
        for number, (g, share) in enumerate(zip(net.classifiers, (slice(size), slice(-size, None)), strict=True), 1):
            source_logits, target_logits = g(torch.cat([features["labelled"][share], target])).split(size)
            source_logits = source_logits if self.unknown_in_softmax else source_logits[:, :-1]
            losses[f"source_{number}"] = functional.cross_entropy(source_logits, batch["labels"][share])
            on_target.append(target_logits)
        if self.instance:  # Eq. 2
            f, rows = net.instance(features["instances"]), batch["instances"]
            negatives = batch["negatives"] if self.negatives else torch.arange(len(net.bank), device=task.device)
            scores = instance_log_score(f, rows, net.bank, negatives, self.tau)
            losses["instance"] = -self.instance_weight * scores.mean()
            net.bank[rows] = functional.normalize(self.momentum * net.bank[rows] + (1 - self.momentum) * f.detach())
        if self.relation:
            triplets = features["triplets"].unflatten(0, (-1, 3))
            losses["similarity"] = self.relation_weight * similarity_loss(net.relation, triplets)
        if task.open_set is False:  # Both games would teach the classifiers that known images are unknown.
            return losses
        playing = batch["progress"] >= self.warm_up
        if self.boundary:
            losses["boundary"] = playing * boundary_loss(on_target[0])
        if self.outlier:
            losses["outlier"] = playing * self.gamma * outlier_loss(on_target[1])
        return losses

    def classifier(self, net: Network, task: Task) -> Classifier:
        """The mean of G1 and G2; or, where only one has played its game and so learned to reject, that one."""
        g1, g2 = net.classifiers
        voters = [g1, g2] if self.boundary == self.outlier or task.open_set is False else [g1 if self.boundary else g2]
        return mean_of_classifiers(net.adapter, voters)
