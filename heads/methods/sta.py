"""Separate to Adapt (Liu et al., 2019), in the stages and with the weights of its authors' code."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ..gradient import Batch, reverse_gradient
from ..settings import Between, setting
from ..task import Task
from .bases.adapter import two_layers
from .bases.few_shot import FewShotMethod, FewShotNet
from .dann import domain_loss
from .fosdanet import outlier_loss


def separation_loss(unknown: Tensor, similarity: Tensor, count: int) -> Tensor:
    """Teaches (batch,) `unknown` logits that the `count` least similar rows are unknown and the most similar known."""
    ranked = unknown.gather(0, similarity.argsort())
    return (functional.softplus(-ranked[:count]) + functional.softplus(ranked[-count:])).mean()


class Network(FewShotNet):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.one_against_rest = two_layers(task.dim, task.classes)
        self.separator = two_layers(task.dim, 1)
        self.discriminator = two_layers(task.dim, 1)


@dataclass(frozen=True)
class STA(FewShotMethod):
    """Separate to Adapt: binary classifiers set unknown images apart, and only the rest is aligned."""

    extremes: int = setting(16, "Images at each end of a batch's ranking that count as known and unknown.", low=1)
    entropy_weight: float = setting(0.1, "Weight of the known images' entropy.", low=0, search=Between(0, 0.3))
    unknown_weight: float = setting(
        0.3, "Weight of the unknown images' cross-entropy.", low=0, search=Between(0.1, 1, log=True)
    )

    def build(self, task: Task) -> Network:
        return Network(task)

    def loss(self, net: Network, task: Task, batch: Batch) -> dict[str, Tensor]:
        features, (classify,) = self.adapt(net, task, batch), net.classifiers
        source, target = features["labelled"], features["target"]
        logits, known = classify(target), torch.ones_like(target[:, 0])
        losses = {"source": functional.cross_entropy(classify(source), batch["labels"])}
        done = (batch["progress"] - self.warm_up) / (1 - self.warm_up)
        adapting = done >= 0.25
        if task.open_set is not False:
            count = min(self.extremes, self.batch_size // 2)
            is_class = batch["labels"][:, None] == torch.arange(task.classes, device=task.device)
            binary = net.one_against_rest(source.detach())
            losses["one_against_rest"] = functional.softplus(torch.where(is_class, -binary, binary)).sum(1).mean()
            similarity = net.one_against_rest(target).detach().sigmoid().sum(1)
            unknown = net.separator(target.detach())[:, 0]
            losses["separation"] = (done >= 0) * separation_loss(unknown, similarity, count)
            most_unknown = logits.index_select(0, unknown.topk(count).indices)
            losses["unknown"] = adapting * self.unknown_weight * outlier_loss(most_unknown)
            known = (-unknown.detach()).sigmoid()
        shares = known / known.sum().clamp(min=1e-6)
        entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
        losses["entropy"] = adapting * self.entropy_weight * (shares * entropy).sum()
        on_source, on_target = (net.discriminator(reverse_gradient(rows, self.opposition)) for rows in (source, target))
        losses["domain"] = adapting * domain_loss(on_source, on_target, shares)
        return losses | self.given_loss(net, features, batch)
