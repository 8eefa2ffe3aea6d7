"""The optimiser steps of one round: one trial on a CPU core, or a stack of trials on a GPU."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from ..gradient import Batch, GradientMethod
from ..task import Task
from .state import Moments, TrainingState

_GRAPH_WARM_UP = 3


@dataclass(frozen=True)
class RoundPlan:
    """One trial's round: (steps, ...) batches, and what each step multiplies the rates by."""

    batches: Batch
    lr_factors: list[float]


class _Optimiser:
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


def _gradients(losses: Tensor, parameters: Sequence[Tensor]) -> list[Tensor]:
    return list(torch.autograd.grad(losses.sum(), parameters, materialize_grads=True))


def run_alone(state: TrainingState, task: Task, plan: RoundPlan) -> dict[str, float]:
    """Take one trial through a round, and return its mean losses.

    If the task's features are bfloat16, the step works on rounded copies of the weight matrices. They and the
    float32 gradients are allocated once: autocast's fresh copies cost as much in page faults as the products do.
    """
    method, bfloat16 = state.method, task.source_views.dtype == torch.bfloat16
    names, parameters = zip(*state.net.named_parameters(), strict=True)
    weights = [parameter.data for parameter in parameters]
    gradients = [torch.zeros_like(weight) for weight in weights]
    optimisers = {}
    for rate in set(map(method.rate, names)):
        at_rate = [method.rate(name) == rate for name in names]
        moments = [list(compress(kind, at_rate)) for kind in state.moments]
        optimiser = _Optimiser(method.optimiser, list(compress(weights, at_rate)), moments, state.steps)
        optimisers[rate] = partial(optimiser, list(compress(gradients, at_rate)))
    rounded = [(parameter, parameter.data) for parameter in parameters if bfloat16 and parameter.dim() > 1]
    for parameter, weight in rounded:
        parameter.data = weight.bfloat16()
    history = []
    for lr_factor, *columns in zip(plan.lr_factors, *plan.batches.values(), strict=True):
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            terms = method.loss(state.net, task, dict(zip(plan.batches, columns, strict=True)))
        losses = torch.stack(list(terms.values()))
        torch._foreach_copy_(gradients, _gradients(losses, parameters))
        for rate, optimise in optimisers.items():
            optimise(rate * lr_factor)
        for parameter, weight in rounded:
            parameter.data.copy_(weight)
        history.append(losses.detach())
    for parameter, weight in rounded:
        parameter.data = weight
    return dict(zip(terms, torch.stack(history).float().mean(0).tolist(), strict=True))


class _Loss(nn.Module):
    """A method's loss as a module, so that `functional_call` can swap the network's tensors."""

    def __init__(self, method: GradientMethod, net: nn.Module, task: Task) -> None:
        super().__init__()
        self.method, self.net, self.task = method, net, task

    def forward(self, floats: dict[str, Tensor], batch: Batch) -> dict[str, Tensor]:
        method = copy.copy(self.method)
        vars(method).update(floats)
        return method.loss(self.net, self.task, batch)


def run_stacked(states: Sequence[TrainingState], task: Task, plans: Sequence[RoundPlan]) -> list[dict[str, float]]:
    """Take trials of one shape through a round along a trial axis, and return each one's mean losses.

    The step reads its number from the device and waits for nothing, so a GPU replays it as one CUDA graph.
    """
    method, device = states[0].method, task.device
    loss = _Loss(method, states[0].net, task)
    parameters, buffers = torch.func.stack_module_state([state.net for state in states])
    tensors = {f"net.{name}": tensor for name, tensor in (parameters | buffers).items()}
    floats = {
        name: torch.tensor([state.method.settings[name] for state in states], device=device)
        for name, value in method.settings.items()
        if isinstance(value, float)
    }
    batches = {name: torch.stack([plan.batches[name] for plan in plans], 1) for name in plans[0].batches}
    lr_factors = torch.tensor([plan.lr_factors for plan in plans], device=device).T
    rates = [torch.tensor([state.method.rate(name) for state in states], device=device) for name in parameters]
    moments = [
        [torch.stack(of_parameter) for of_parameter in zip(*kind, strict=True)]
        for kind in zip(*(state.moments for state in states), strict=True)
    ]
    # The optimiser has one rate, so it moves zeros at rate 1, and each trial takes its own share of that move.
    moves = [torch.zeros_like(parameter) for parameter in parameters.values()]
    optimise = _Optimiser(method.optimiser, moves, moments, states[0].steps)
    number = torch.zeros(1, dtype=torch.long, device=device)
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(states), device=device))

    def step() -> None:
        batch = {name: column.index_select(0, number)[0] for name, column in batches.items()}
        terms = torch.vmap(lambda one, *inputs: torch.func.functional_call(loss, one, inputs))(tensors, floats, batch)
        gradients = _gradients(torch.stack(list(terms.values())), list(parameters.values()))
        optimise([gradient.contiguous() for gradient in gradients], 1.0)
        with torch.no_grad():
            now = lr_factors.index_select(0, number)[0]
            for parameter, move, rate in zip(parameters.values(), moves, rates, strict=True):
                parameter.addcmul_(move, (rate * now).view(-1, *[1] * (move.dim() - 1)))
            torch._foreach_zero_(moves)
            for name, term in terms.items():
                totals[name] += term
            number.add_(1)

    _repeat(step, len(lr_factors), device)
    with torch.no_grad():
        for index, state in enumerate(states):
            for name, tensor in (*state.net.named_parameters(), *state.net.named_buffers()):
                tensor.copy_(tensors[f"net.{name}"][index])
            for alone, stacked in zip(state.moments, moments, strict=True):
                torch._foreach_copy_(alone, [moment[index] for moment in stacked])
    means = {name: (total / len(lr_factors)).tolist() for name, total in totals.items()}
    return [{name: values[index] for name, values in means.items()} for index in range(len(states))]


def _repeat(step: Callable[[], None], times: int, device: torch.device) -> None:
    if device.type != "cuda" or times <= _GRAPH_WARM_UP:
        for _ in range(times):
            step()
        return
    with torch.cuda.device(device), _tensor_cores():
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(_GRAPH_WARM_UP):
                step()
        torch.cuda.current_stream().wait_stream(side)
        graph = torch.cuda.CUDAGraph()
        # This records the step without running it. torch's default stream for that stays on the first GPU to use it.
        with torch.cuda.graph(graph, stream=side):
            step()
        for _ in range(times - _GRAPH_WARM_UP):
            graph.replay()


@contextmanager
def _tensor_cores() -> Iterator[None]:
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
