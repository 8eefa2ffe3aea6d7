"""The optimiser steps of one round: one trial on a CPU core, or a stack of trials on a GPU."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from ..gradient import Batch, GradientMethod
from ..task import Task

if TYPE_CHECKING:
    from .engine import Trial

Moments = list[list[Tensor]]
"""The optimiser's state: for each kind of moment, one tensor a parameter."""

_GRAPH_WARM_UP = 3


@dataclass(frozen=True)
class Schedule:
    """One trial's round: (steps, ...) batches, and what each step multiplies the rates by."""

    batches: Batch
    pace: list[float]


def new_moments(method: GradientMethod, net: nn.Module) -> Moments:
    kinds = 2 if method.optimiser == "adam" else 1
    return [[torch.zeros_like(parameter) for parameter in net.parameters()] for _ in range(kinds)]


class _Descent:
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


def run_alone(trial: Trial, task: Task, schedule: Schedule) -> dict[str, float]:
    """Take one trial through a round, and return its mean losses.

    If the task's features are bfloat16, the step works on rounded copies of the weight matrices. They and the
    float32 gradients are allocated once: autocast's fresh copies cost as much in page faults as the products do.
    """
    method, bfloat16 = trial.method, task.source_views.dtype == torch.bfloat16
    names, parameters = zip(*trial.net.named_parameters(), strict=True)
    weights = [parameter.data for parameter in parameters]
    gradients = [torch.zeros_like(weight) for weight in weights]
    descents = {}
    for rate in set(map(method.rate, names)):
        at_rate = [method.rate(name) == rate for name in names]
        own, own_gradients, *moments = (list(compress(kind, at_rate)) for kind in (weights, gradients, *trial.moments))
        descents[rate] = partial(_Descent(method.optimiser, own, moments, trial.steps), own_gradients)
    rounded = [(own, weight) for own, weight in zip(parameters, weights, strict=True) if bfloat16 and own.dim() > 1]
    for parameter, weight in rounded:
        parameter.data = weight.bfloat16()
    history = []
    for pace, *columns in zip(schedule.pace, *schedule.batches.values(), strict=True):
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            terms = method.loss(trial.net, task, dict(zip(schedule.batches, columns, strict=True)))
        losses = torch.stack(list(terms.values()))
        torch._foreach_copy_(gradients, _gradients(losses, parameters))
        for rate, descend in descents.items():
            descend(rate * pace)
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


def run_stacked(trials: Sequence[Trial], task: Task, schedules: Sequence[Schedule]) -> list[dict[str, float]]:
    """Take trials of one shape through a round along a trial axis, and return each one's mean losses.

    The step reads its number from the device and waits for nothing, so a GPU replays it as one CUDA graph.
    """
    method, device = trials[0].method, task.device
    loss = _Loss(method, trials[0].net, task)
    parameters, buffers = torch.func.stack_module_state([trial.net for trial in trials])
    state = {f"net.{name}": tensor for name, tensor in (parameters | buffers).items()}
    floats = {
        name: torch.tensor([trial.method.settings[name] for trial in trials], device=device)
        for name, value in method.settings.items()
        if isinstance(value, float)
    }
    batches = {name: torch.stack([own.batches[name] for own in schedules], 1) for name in schedules[0].batches}
    pace = torch.tensor([own.pace for own in schedules], device=device).T
    rates = [torch.tensor([trial.method.rate(name) for trial in trials], device=device) for name in parameters]
    moments = [
        [torch.stack(own) for own in zip(*kind, strict=True)]
        for kind in zip(*(trial.moments for trial in trials), strict=True)
    ]
    # The optimiser has one rate, so it moves zeros at rate 1, and each trial takes its own share of that move.
    moves = [torch.zeros_like(parameter) for parameter in parameters.values()]
    descend = _Descent(method.optimiser, moves, moments, trials[0].steps)
    number = torch.zeros(1, dtype=torch.long, device=device)
    totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(trials), device=device))

    def step() -> None:
        batch = {name: column.index_select(0, number)[0] for name, column in batches.items()}
        terms = torch.vmap(lambda own, *inputs: torch.func.functional_call(loss, own, inputs))(state, floats, batch)
        gradients = _gradients(torch.stack(list(terms.values())), list(parameters.values()))
        descend([gradient.contiguous() for gradient in gradients], 1.0)
        with torch.no_grad():
            now = pace.index_select(0, number)[0]
            for parameter, move, rate in zip(parameters.values(), moves, rates, strict=True):
                parameter.addcmul_(move, (rate * now).view(-1, *[1] * (move.dim() - 1)))
            torch._foreach_zero_(moves)
            for name, term in terms.items():
                totals[name] += term
            number.add_(1)

    _repeat(step, len(pace), device)
    with torch.no_grad():
        for index, trial in enumerate(trials):
            for name, tensor in (*trial.net.named_parameters(), *trial.net.named_buffers()):
                tensor.copy_(state[f"net.{name}"][index])
            for own, kind in zip(trial.moments, moments, strict=True):
                torch._foreach_copy_(own, [moment[index] for moment in kind])
    means = {name: (total / len(pace)).tolist() for name, total in totals.items()}
    return [{name: values[index] for name, values in means.items()} for index in range(len(trials))]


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
        with torch.cuda.graph(graph):  # records the step without running it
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
