"""The default method. docs/methods/auto.md gives the reason for each step."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...classifier import Classifier
from ...method import Method
from ...numerics.graph import NeighbourGraph
from ...numerics.pca import projection
from ...numerics.scatter import class_metric
from ...settings import Between, setting
from ...task import Task
from .committee import Vote, label_source, label_target, unevenness
from .domains import Domains
from .novelty import familiarity, label_open_set
from .readout import read_out
from .sample import sample_of
from .space import flattening, origins

log = logging.getLogger(__name__)

FLATTENING = 0.3


@dataclass(frozen=True)
class Auto(Method):
    """The default: self-training runs that vote, and work out the target's class shares and new classes."""

    open_set: ClassVar[bool | None] = None
    extraction: ClassVar[Mapping[str, Any]] = {"backbone": "vit_small_patch14_dinov2.lvd142m"}

    dimensions: int = setting(256, "Principal components kept.", low=2, search=(128, 256, 384))
    neighbours: int = setting(10, "Neighbours of an image in its domain's graph.", low=1, search=Between(5, 20))
    runs: int = setting(6, "Self-training runs in each vote.", low=1)
    likeness: float = setting(
        0.56, "Likeness to a class below which an image starts as unknown.", low=0, high=1, search=Between(0.4, 0.65)
    )
    rows: int = setting(20_000, "Most images of each domain to adapt on. All are predicted.", low=100)

    @torch.no_grad()
    def fit(self, task: Task, seed: int = 0) -> Classifier:
        generator, classes = torch.Generator().manual_seed(seed), task.classes
        sample = sample_of(task, self.rows, self.dimensions, generator)
        labels, settled = sample.labels, 1.0
        if (labels < 0).any():
            confidence, labels = label_source(
                sample.source, labels, classes, self.neighbours, self.runs, generator
            ).max(1)
            settled = (confidence > 0.5).float().mean().item()

        copies = sample.from_target
        source_origin, target_origin, trust = origins(sample.source, labels, copies, sample.target, classes)
        source = sample.source - torch.where(copies[:, None], target_origin, source_origin)
        target = sample.target - target_origin
        flatten = flattening(source, target, power=FLATTENING)
        source, target = normalize(source @ flatten), normalize(target @ flatten)
        domains = Domains(
            source, labels, target, sample.given, NeighbourGraph(target, self.neighbours, classes), classes
        )

        vote = label_target(domains, self.runs, generator)
        probabilities, sure, evidence = vote.outcome, vote.sure, None
        if task.open_set is not False:
            probabilities, evidence = self._with_unknown(domains, vote, task.open_set, generator)
            confidence, found = probabilities.max(1)
            sure = torch.where(found == classes, confidence, sure)
        # Laplace's rule keeps a few rows from giving certainty.
        accuracy = (sure.sum().item() * (1 + settled) / 2 + 1) / (len(sure) + 2)

        metric = class_metric(
            torch.cat([source, target]), torch.cat([labels, probabilities.argmax(1)]), classes + 1, 1.0
        )
        head = read_out(domains.through(metric), probabilities, accuracy, generator)
        embed_source, embed = (
            projection(sample.axes @ origin, sample.axes @ flatten @ metric)
            for origin in (source_origin, target_origin)
        )
        notes = {
            "estimated_accuracy": 100 * accuracy,
            "agreement_of_runs": 100 * vote.agreement,
            "unevenness_of_classes": unevenness(vote.kernel),
            "shift_put_down_to_class_shares": trust,
            "evidence_of_new_classes": evidence,
            "adapted_on": {"source": len(source), "target": len(target)},
        }
        return Classifier(embed, head, embed_source, notes).to(task.device)

    def _with_unknown(
        self, domains: Domains, vote: Vote, open_set: bool | None, generator: torch.Generator
    ) -> tuple[Tensor, float]:
        """(n_target, classes + 1) probabilities, and the evidence (0 to 1) that the target holds new classes."""
        seen = familiarity(domains)
        probabilities, weight = seen.reject_strangest(vote.outcome), 1.0 if open_set else seen.evidence
        if weight:
            opened = label_open_set(domains, seen, self.likeness, self.runs, generator)
            probabilities = torch.lerp(probabilities, opened, weight)
        if open_set is None and seen.reliability <= 0.5:
            log.warning(
                "The domains differ too much to tell new classes from known ones, so the target is taken to hold "
                "none. If it does, give --open-set."
            )
        elif open_set is None and seen.evidence > 0.5:
            log.warning("The target seems to hold classes that the source lacks. If it does not, give --closed-set.")
        return probabilities, seen.evidence
