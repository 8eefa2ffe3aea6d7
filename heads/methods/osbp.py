"""Open-set domain adaptation by backpropagation (Saito et al., 2018)."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from ..gradient import Batch, reverse_gradient
from ..settings import with_default
from ..task import Task
from .bases.few_shot import FewShotMethod, FewShotNet
from .fosdanet import boundary_loss


@dataclass(frozen=True)
class OSBP(FewShotMethod):
    """OSBP: a classifier holds the target's unknown probability at one half, and the adapter pushes it away."""

    noise: float = with_default(FewShotMethod, "noise", 0.3)
    closed_set_noise: float = with_default(FewShotMethod, "closed_set_noise", 0.6)
    opposition: float = with_default(FewShotMethod, "opposition", 0.1)

    def build(self, task: Task) -> FewShotNet:
        return FewShotNet(task)

    def loss(self, net: FewShotNet, task: Task, batch: Batch) -> dict[str, Tensor]:
        features, (classify,) = self.adapt(net, task, batch), net.classifiers
        losses = {"source": functional.cross_entropy(classify(features["labelled"]), batch["labels"])}
        if task.open_set is not False:
            boundary = boundary_loss(classify(reverse_gradient(features["target"], self.opposition)))
            losses["boundary"] = (batch["progress"] >= self.warm_up) * boundary
        return losses | self.given_loss(net, features, batch)
