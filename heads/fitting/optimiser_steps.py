"""The optimiser steps of one round, for one trial on a CPU core."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from ..gradient import Batch
from ..task import Task
from .state import Moments, TrainingState


@dataclass(frozen=True)
class RoundPlan:
    """One trial's round: (steps, ...) batches, and what each step multiplies the rates by."""

    batches: Batch
    lr_factors: list[float]


class Optimiser:
    """A fused optimiser over fixed tensors. The functional form spares every run the import of torch's compiler."""

    def __init__(self, kind: str, weights: list[Tensor], moments: Moments, steps: int) -> None:
        self.kind, self.weights, self.moments = kind, weights, moments
        self.counts = [torch.tensor(float(steps), device=weight.device) for weight in weights]

    @torch.no_grad()
    def __call__(self, gradients: list[Tensor], lr: float) -> None:
        if self.kind == "adam":
            first, second = self.moments
            adam(
                self.weights,
                gradients,
                first,
                second,
                [],
                self.counts,
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=lr,
                weight_decay=0.0,
                eps=1e-8,
                maximize=False,
            )
        else:
            sgd(
                self.weights,
                gradients,
                list(self.moments[0]),
                fused=True,
                weight_decay=0.0,
                momentum=0.9,
                lr=lr,
                dampening=0.0,
                nesterov=False,
                maximize=False,
            )


def gradients_of(losses: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Contiguous ones, since a fused optimiser walks memory and pays no heed to strides."""
    gradients = torch.autograd.grad(losses.sum(), parameters, materialize_grads=True)
    return [gradient.contiguous() for gradient in gradients]


def run_alone(state: TrainingState, task: Task, plan: RoundPlan) -> dict[str, float]:
    """Take one trial through a round, and return its mean losses.

    If the task's features are bfloat16, the step works on rounded copies of the weight matrices. They and the
    float32 gradients are allocated once: autocast's fresh copies cost as much in page faults as the products do.
    """
    method, bfloat16 = state.method, task.source_views.dtype == torch.bfloat16
    names, parameters = zip(*state.net.named_parameters(), strict=True)
    weights = [parameter.data for parameter in parameters]
    widened = [torch.zeros_like(weight) for weight in weights if bfloat16]
    optimisers = {}
    for rate in set(map(method.rate, names)):
        at_rate = [method.rate(name) == rate for name in names]
        moments = [list(compress(kind, at_rate)) for kind in state.moments]
        optimisers[rate] = at_rate, Optimiser(method.optimiser, list(compress(weights, at_rate)), moments, state.steps)
    rounded = [(parameter, parameter.data) for parameter in parameters if bfloat16 and parameter.dim() > 1]
    for parameter, weight in rounded:
        parameter.data = weight.bfloat16()
    history = []
    for lr_factor, *columns in zip(plan.lr_factors, *plan.batches.values(), strict=True):
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            terms = method.loss(state.net, task, dict(zip(plan.batches, columns, strict=True)))
        losses = torch.stack(list(terms.values()))
        gradients = gradients_of(losses, parameters)
        if bfloat16:
            torch._foreach_copy_(widened, gradients)
            gradients = widened
        for rate, (at_rate, optimise) in optimisers.items():
            optimise(list(compress(gradients, at_rate)), rate * lr_factor)
        for parameter, weight in rounded:
            parameter.data.copy_(weight)
        history.append(losses.detach())
    for parameter, weight in rounded:
        parameter.data = weight
    return dict(zip(terms, torch.stack(history).float().mean(0).tolist(), strict=True))
