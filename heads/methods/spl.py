"""Selective pseudo-labelling (Wang and Breckon, AAAI 2020)."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn.functional import normalize

from ..classifier import Classifier
from ..layers import Affine, Largest, Log
from ..numerics.confidence import most_confident
from ..numerics.kmeans import k_means
from ..settings import Between, setting, with_paper
from ..task import Task, class_means, in_blocks
from .bases.class_shares import EvenClasses
from .bases.locality import SHARPNESS, closeness, reduced


@dataclass(frozen=True)
class SPL(EvenClasses):
    """Selective pseudo-labelling in a supervised projection (Wang and Breckon, 2020). Closed set."""

    components: int = setting(512, "Principal components kept.", low=1, search=(128, 256, 512, 1024), paper=512)
    dimensions: int = setting(
        128, "Width of the learned projection.", low=1, search=Between(32, 256, log=True), paper=128
    )
    rounds: int = setting(10, "Rounds of pseudo-labelling.", low=1, search=Between(5, 15), paper=10)
    centre_domains: bool = setting(
        True, "Subtract each domain's own mean, not their common one.", search=(False, True), paper=False
    )
    even_classes: bool = with_paper(EvenClasses, "even_classes", False)

    @torch.no_grad()
    def fit(self, task: Task, seed: int = 0) -> Classifier:
        task = self.training_task(task)
        rows = reduced(task, self.components, self.centre_domains)
        selected, history = torch.full_like(task.given, -1), []
        for number in range(self.rounds + 1):
            project = rows.project(selected, self.dimensions)
            target = project(rows.target)
            # Nearest class prototype, and structured prediction: the target's clusters, grown from the prototypes.
            prototypes = normalize(class_means(project(rows.source), rows.labels, task.classes))
            _, cluster_centres = k_means(target, prototypes)
            by_prototype = nn.Sequential(closeness(prototypes), nn.Softmax(-1))
            by_cluster = nn.Sequential(closeness(cluster_centres), nn.Softmax(-1))
            better = Largest(by_prototype, by_cluster)
            confidence, labels = in_blocks(better, target).max(1)
            history.append({"round": number, "pseudo_labels": int((selected >= 0).sum())})
            selected = most_confident(confidence, labels, (number + 1) / self.rounds)
        head = nn.Sequential(better, Log(), Affine(SHARPNESS), nn.Softmax(-1))
        embed, embed_source = (nn.Sequential(reduce, project) for reduce in (rows.embed_target, rows.embed_source))
        return Classifier(embed, head, embed_source, {"history": history}).to(task.device)
