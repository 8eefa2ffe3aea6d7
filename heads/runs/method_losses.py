"""A method's own losses as the objective of fine-tuning, for the methods whose papers train the backbone."""

import dataclasses
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from featcache import Cache, Example, Objective, Schedule, class_numbers, content_hash

from ..fitting.engine import Engine
from ..methods import method_record
from ..methods.bases.few_shot import FewShotMethod
from ..problems.problem import Problem
from ..task import Task
from .code_version import code_version

HEAD_RATE = 0.3
"""The rates of the method's network, which has already been trained, as a share of its usual ones."""
BACKBONE_RATE = 0.2
"""The backbone's, as a share of the schedule's. Adversarial gradients of small batches are noisy."""


class MethodLosses(Objective):
    """The method trains on the cached features first. Then its steps go on, with the backbone's live features."""

    def __init__(self, method: FewShotMethod, problem: Problem, task: Task, schedule: Schedule) -> None:
        super().__init__()
        # Evening out the classes would renumber the target's rows.
        method = dataclasses.replace(method, even_classes=False)
        mean_views = dataclasses.replace(task, source_views=task.source[:, None], target_views=task.target[:, None])
        engine = Engine(method, mean_views)
        state = engine.start(method, schedule.seed)
        engine.advance([state])
        self.net, self.task = state.net, engine.task
        self.preprocessing = nn.ModuleList(engine.preprocessing).requires_grad_(False)
        self.source, self.target = source, target = _examples(problem)
        self.steps = schedule.steps_for(len(source) + len(target))
        # A step of FosDANet takes nearly four of its batches: labelled, target, instance and triplet images.
        batch_size = max(2, schedule.batch_size // 4)
        self.method = dataclasses.replace(method, batch_size=batch_size, steps=self.steps, repeats=1, warm_up=0.0)
        with torch.no_grad():
            planned = self.method.plan(self.net, self.task, 0, np.random.default_rng(schedule.seed))
        self.batches = planned.batches | {"step": torch.arange(self.steps)}
        rows = [example[:3] for example in (*source, *target)]
        self.identity = content_hash(
            ascii((method_record(method), code_version(), task.open_set, task.given.tolist(), rows)).encode()
        ).hex()

    def _rows(self, step: int) -> tuple[Tensor, Tensor]:
        """The numbers of a step's source and target rows, each once."""
        names = [name for name in self.method.row_names(self.batches) if name != "target"]
        source = torch.cat([self.batches[name][step].cpu() for name in names])
        return source.unique(), self.batches["target"][step].cpu().unique()

    def images(self, step: int) -> list[Example]:
        source, target = (rows.tolist() for rows in self._rows(step))
        return [*(self.source[row] for row in source), *(self.target[row] for row in target)]

    def forward(self, features: Tensor, step: int) -> Tensor:
        source, target = (rows.to(features.device) for rows in self._rows(step))
        live = features[:, None].split([len(source), len(target)])
        task = dataclasses.replace(
            self.task,
            source_views=self.task.source_views.index_copy(0, source, self.preprocessing[0](live[0])),
            target_views=self.task.target_views.index_copy(0, target, self.preprocessing[1](live[1])),
        )
        batch = {name: column[step].to(features.device) for name, column in self.batches.items()}
        return torch.stack(list(self.method.loss(self.net, task, batch).values())).sum()

    def backbone_factor(self, parameter: str) -> float:
        return BACKBONE_RATE

    def rate(self, parameter: str) -> float:
        return HEAD_RATE * self.method.rate(parameter.removeprefix("net."))


def _examples(problem: Problem) -> tuple[list[Example], list[Example]]:
    """The images of the source's and the target's rows in the problem's task."""

    def example(cache: Cache, row: int, label: int) -> Example:
        assert cache.root and cache.recipe
        return Example(cache.hashes.item(row), label, label < 0, cache.root / cache.paths[row], cache.recipe.decoding)

    caches, earlier = problem.caches.all, problem.earlier.found
    rows = zip(problem.source_caches, problem.source_rows.tolist(), problem.labels.tolist(), strict=True)
    source = [example(caches[number], row, label) for number, row, label in rows]
    target = [example(caches[-1], row, -1) for row in problem.target_rows.tolist()]
    labels = class_numbers([entry.label for entry in earlier], problem.classes).tolist()
    source += [
        Example(entry.content_hash or b"", label, False, Path(entry.location), target[0].decoding)
        for entry, label in zip(earlier, labels, strict=True)
        if label < len(problem.classes)
    ]
    return source, target
