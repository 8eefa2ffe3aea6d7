"""Domain-adversarial training (Ganin and Lempitsky, 2015)."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from ..gradient import reverse_gradient
from ..task import Task
from .bases.adapter import AdapterNet, two_layers
from .bases.alignment import AlignmentMethod


def domain_loss(source: Tensor, target: Tensor, shares: Tensor | None = None) -> Tensor:
    """The cross-entropy of (batch, 1) logits for "from the source". (batch,) `shares` weigh the target's rows."""
    on_target = functional.softplus(target[:, 0])
    return functional.softplus(-source).mean() + (on_target.mean() if shares is None else (shares * on_target).sum())


class Network(AdapterNet):
    def __init__(self, task: Task) -> None:
        super().__init__(task.dim, task.classes)
        self.discriminator = two_layers(task.dim, 1)


@dataclass(frozen=True)
class DANN(AlignmentMethod):
    """DANN: the adapter learns to defeat a discriminator that tells the domains apart."""

    def build(self, task: Task) -> Network:
        return Network(task)

    def alignment(self, net: Network, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        return domain_loss(*(net.discriminator(reverse_gradient(rows, weight)) for rows in (source, target)))
