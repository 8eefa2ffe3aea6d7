"""The training loop of fine-tuning, and its checkpoints."""

from __future__ import annotations

import itertools
import json
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from ..atomic import atomic_file
from ..errors import InputError
from ..progress import Progress
from .objective import Example, Objective
from .schedule import Schedule
from .stages import CutBackbone

CHECKPOINT_SECONDS = 60.0
WARM_UP = 0.1


class Trainer:
    """The trained stages, the objective on top of them, and their optimiser."""

    def __init__(self, network: CutBackbone, schedule: Schedule, objective: Objective) -> None:
        self.network, self.schedule, self.objective = network, schedule, objective.to(network.device)
        self.steps, self.step = objective.steps, 0
        self.measured: dict[str, Any] = {"losses": []}
        rates = {each: schedule.lr * objective.backbone_factor(name) for name, each in network.trained.items()}
        rates |= {each: objective.rate(name) for name, each in objective.named_parameters()}
        groups: list[dict[str, Any]] = [{"params": [parameter], "peak": rate} for parameter, rate in rates.items()]
        self.optimizer = torch.optim.AdamW(groups, fused=True)

    def run(self, checkpoint: Path, progress: Progress) -> dict[str, Any]:
        """Train to the end, from `checkpoint` if it exists. Returns what was measured on the way."""
        if checkpoint.exists():
            self._restore(checkpoint)
        to_come = (zip(*self._draw(step)[:2], strict=True) for step in range(self.step, self.steps))
        self.network.keep_outputs(itertools.chain.from_iterable(to_come), progress)
        progress("Fine-tuning", 0, self.steps)
        if not self.step:
            self.measured |= self.objective.start(self._features)
        saved = time.monotonic()
        while self.step < self.steps:
            self._take_step()
            if time.monotonic() - saved >= CHECKPOINT_SECONDS:
                self._save(checkpoint)
                saved = time.monotonic()
            progress("Fine-tuning", self.step, self.steps)
        losses = [
            round(float(np.mean(part)), 4) for part in np.array_split(self.measured["losses"], min(10, self.steps))
        ]
        return {**self.measured, "losses": losses, "steps": self.steps, **self.objective.finish(self._features)}

    def _draw(self, step: int) -> tuple[Sequence[Example], list[int], np.random.Generator]:
        """A step's images, a view of each, and the generator for its crops."""
        rng, batch = np.random.default_rng([self.schedule.seed, step, 1]), self.objective.images(step)
        return batch, rng.integers(self.network.recipe.views, size=len(batch)).tolist(), rng

    def _take_step(self) -> None:
        network, done = self.network, (self.step + 0.5) / self.steps
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * min(done / WARM_UP, (1 + math.cos(math.pi * done)) / 2)
        batch, views, rng = self._draw(self.step)
        frozen = network.frozen_output(batch, views)
        loss = self.objective(network.run_trained(network.augment(frozen, rng)), self.step)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        if not math.isfinite(value := loss.item()):
            raise InputError(f"Fine-tuning diverged at step {self.step + 1}. Give a lower --lr.")
        self.measured["losses"].append(value)
        self.step += 1

    @torch.no_grad()
    def _features(self, examples: Sequence[Example]) -> Tensor:
        size = self.schedule.batch_size
        batches = (examples[start : start + size] for start in range(0, len(examples), size))
        frozen = (self.network.frozen_output(batch, [0] * len(batch)) for batch in batches)
        return torch.cat([self.network.run_trained(output) for output in frozen])

    def weights(self) -> dict[str, Tensor]:
        """The whole backbone under timm's names, and any classifier."""
        return self.network.backbone.model.state_dict() | self.objective.kept_tensors()

    def _changing(self) -> dict[str, Tensor]:
        return {**self.network.trained, **self.objective.state_dict(prefix="objective.")}

    def _save(self, checkpoint: Path) -> None:
        state = self.optimizer.state_dict()["state"]
        moments = {f"{number}/{name}": tensor for number in state for name, tensor in state[number].items()}
        write_tensors(checkpoint, self._changing() | moments, {"measured": json.dumps(self.measured)})

    def _restore(self, checkpoint: Path) -> None:
        state: dict[int, dict[str, Tensor]] = {}
        changing = self._changing()
        with safe_open(checkpoint, "pt") as file:
            self.measured = json.loads(file.metadata()["measured"])
            for name, tensor in file.get_tensors().items():
                if name in changing:
                    changing[name].data.copy_(tensor)
                else:
                    number, moment = name.split("/")
                    state.setdefault(int(number), {})[moment] = tensor
        # The fused optimiser reads moments in their parameter's memory layout.
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        for number, moments in state.items():
            for moment in ("exp_avg", "exp_avg_sq"):
                moments[moment] = torch.empty_like(parameters[number]).copy_(moments[moment])
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": state})
        self.step = len(self.measured["losses"])


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    plain = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with atomic_file(path) as partial:
        partial.write_bytes(save(plain, metadata))
