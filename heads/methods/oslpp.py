"""Open-set locality preserving projection (Wang, Meng and Breckon, IEEE Transactions on AI, 2024)."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from ..classifier import Classifier
from ..layers import Affine, Concat, Max, Sum, linear
from ..neighbours import nearest
from ..numerics.confidence import most_confident
from ..settings import Between, setting, with_paper
from ..task import Task, class_means
from .bases.class_shares import EvenClasses
from .bases.locality import SHARPNESS, closeness, reduced

EXEMPLARS = 8192
"""The most target rows that the model keeps to tell unknown from known."""


@dataclass(frozen=True)
class OSLPP(EvenClasses):
    """Select and reject pseudo-labels in a supervised projection (Wang, Meng and Breckon, 2024). Open set."""

    open_set: ClassVar[bool | None] = True

    components: int = setting(64, "Principal components kept.", low=1, search=(16, 32, 64, 128, 512), paper=16)
    dimensions: int = setting(
        64, "Width of the learned projection.", low=1, search=Between(16, 128, log=True), paper=16
    )
    rounds: int = setting(10, "Rounds of pseudo-labelling.", low=2, search=Between(5, 15), paper=10)
    first_rejected: float = setting(
        0.15, "Share of the target that is rejected in round two.", low=0, high=0.9, search=Between(0.05, 0.3)
    )
    first_rejected_images: int = setting(0, "The same as a number of images, if not 0.", low=0, paper=140)
    centre_domains: bool = setting(
        True, "Subtract each domain's own mean, not their common one.", search=(False, True), paper=False
    )
    even_classes: bool = with_paper(EvenClasses, "even_classes", False)

    @torch.no_grad()
    def fit(self, task: Task, seed: int = 0) -> Classifier:
        task = self.training_task(task)
        rows = reduced(task, self.components, self.centre_domains and self.may_centre(task))
        selected, history = torch.full_like(task.given, -1), []
        rejected = torch.zeros_like(selected, dtype=torch.bool)
        for number in range(1, self.rounds + 1):
            # The rejected rows are one more class, which the projection pushes away from the others.
            project = rows.project(selected.masked_fill(rejected, task.classes), self.dimensions)
            target = project(rows.target)
            known = closeness(normalize(class_means(project(rows.source), rows.labels, task.classes)))
            confidence, labels = known(target).softmax(1).max(1)
            if number == 2 and task.open_set is not False:
                count = min(self.first_rejected_images or int(self.first_rejected * len(target)), len(target) - 1)
                rejected[confidence.argsort(stable=True)[:count]] = True
            selected = most_confident(confidence, labels.masked_fill(rejected, -1), number / self.rounds)
            rejected = _spread(target, selected >= 0, rejected)
            history.append(
                {"round": number, "pseudo_labels": int((selected >= 0).sum()), "rejected": int(rejected.sum())}
            )
        scores = Concat(known, _unknown_score(known, target[:EXEMPLARS], rejected[:EXEMPLARS]))
        head = nn.Sequential(scores, Affine(SHARPNESS), nn.Softmax(-1))
        embed, embed_source = (nn.Sequential(reduce, project) for reduce in (rows.embed_target, rows.embed_source))
        return Classifier(embed, head, embed_source, {"history": history}).to(task.device)


def _spread(rows: Tensor, selected: Tensor, rejected: Tensor) -> Tensor:
    """(n,) `rejected`, and the undecided rows whose nearest decided row is a rejected one."""
    decided, spread = selected | rejected, rejected.clone()
    spread[~decided] = rejected[decided][nearest(rows[~decided], rows[decided])[1][:, 0]]
    return spread


def _unknown_score(known: nn.Module, rows: Tensor, rejected: Tensor) -> nn.Module:
    """Layers to an (n, 1) score that beats every class just where the nearest of `rows` is a rejected one."""

    def nearest_cosine(exemplars: Tensor) -> nn.Sequential:
        if not len(exemplars):
            return nn.Sequential(linear(torch.zeros_like(rows[:1]), rows.new_full((1,), -1)))
        return nn.Sequential(linear(exemplars), Max())

    kept = nn.Sequential(nearest_cosine(rows[~rejected]), Affine(-1.0))
    return Sum(nn.Sequential(known, Max()), nearest_cosine(rows[rejected]), kept)
