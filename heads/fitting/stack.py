"""Trials of one shape along a trial axis, which is how a GPU trains them."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..task import Task
from .optimiser_steps import Optimiser, RoundPlan, gradients_of
from .state import TrainingState

_GRAPH_WARM_UP = 3
_ROWS_AT_ONCE = 2**18
"""Trials times images that are relabelled in one pass: half a gigabyte for each layer of 512 units."""


class _Call(nn.Module):
    """One of a method's calls as a module, so that `functional_call` can swap the network's tensors."""

    def __init__(self, name: str, state: TrainingState, task: Task) -> None:
        super().__init__()
        self.name, self.method, self.net, self.task = name, state.method, state.net, task

    def forward(self, floats: dict[str, Tensor], argument: Any) -> dict[str, Tensor]:
        method = copy.copy(self.method)
        vars(method).update(floats)
        return getattr(method, self.name)(self.net, self.task, argument)

    def for_trial(self, tensors: dict[str, Tensor], floats: dict[str, Tensor], argument: Any) -> dict[str, Tensor]:
        named = {f"net.{name}": tensor for name, tensor in tensors.items()}
        return torch.func.functional_call(self, named, (floats, argument))


def _stacked_floats(states: Sequence[TrainingState], device: torch.device) -> dict[str, Tensor]:
    return {
        name: torch.tensor([getattr(state.method, name) for state in states], device=device)
        for name, value in states[0].method.settings.items()
        if isinstance(value, float)
    }


def refreshed_together(states: Sequence[TrainingState], task: Task, number: int) -> list[dict[str, Tensor]]:
    """Each trial's `refreshed_buffers`, from one pass over as many trials as `_ROWS_AT_ONCE` allows."""
    parameters, buffers = torch.func.stack_module_state([state.net for state in states])
    call = _Call("refreshed_buffers", states[0], task)
    at_once = max(1, _ROWS_AT_ONCE // (len(task.labels) + len(task.given)))
    refresh = torch.vmap(call.for_trial, (0, 0, None), chunk_size=at_once)
    found = refresh(parameters | buffers, _stacked_floats(states, task.device), number)
    return [{name: values[index] for name, values in found.items()} for index in range(len(states))]


class Stack:
    """Every tensor that a step touches keeps its address from round to round, so one CUDA graph serves them all.

    The step reads its number from the device and waits for nothing.
    """

    def __init__(self, states: Sequence[TrainingState], task: Task, plans: Sequence[RoundPlan]) -> None:
        method, device = states[0].method, task.device
        self.states, self._layout = list(states), _layout(states, plans)
        self._loss = _Call("loss", states[0], task)
        parameters, buffers = torch.func.stack_module_state([state.net for state in states])
        self._parameters = list(parameters.values())
        self._tensors = parameters | buffers
        self._floats = _stacked_floats(states, device)
        self._batches = {name: torch.stack([plan.batches[name] for plan in plans], 1) for name in plans[0].batches}
        self._lr_factors = torch.empty(len(plans[0].lr_factors), len(states), device=device)
        self._rates = [
            torch.tensor([state.method.rate(name) for state in states], device=device) for name in parameters
        ]
        self._moments = [
            [torch.stack(of_parameter) for of_parameter in zip(*kind, strict=True)]
            for kind in zip(*(state.moments for state in states), strict=True)
        ]
        # The optimiser has one rate, so it moves zeros at rate 1, and each trial takes its own share of that move.
        self._moves = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._optimise = Optimiser(method.optimiser, self._moves, self._moments, states[0].steps)
        self._number = torch.zeros(1, dtype=torch.long, device=device)
        self._totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(states), device=device))
        self._graph = _Graph(device) if device.type == "cuda" else None

    def suits(self, states: Sequence[TrainingState], plans: Sequence[RoundPlan]) -> bool:
        """Whether a round has these trials, and tensors of these shapes."""
        return _layout(states, plans) == self._layout

    def run(self, plans: Sequence[RoundPlan]) -> list[dict[str, float]]:
        """Take the trials through a round, and return each one's mean losses."""
        steps = len(self._lr_factors)
        self._load(plans)
        if self._graph:
            self._graph.repeat(self._step, steps)
        else:
            for _ in range(steps):
                self._step()
        self._unload()
        means = {name: (total / steps).tolist() for name, total in self._totals.items()}
        return [{name: values[index] for name, values in means.items()} for index in range(len(self.states))]

    def _pairs(self, index: int) -> tuple[list[Tensor], list[Tensor]]:
        """A trial's parameters and buffers: in its network, and in the stack."""
        alone = _named_tensors(self.states[index].net)
        return list(alone.values()), [self._tensors[name][index] for name in alone]

    @torch.no_grad()
    def _load(self, plans: Sequence[RoundPlan]) -> None:
        """A method's `plan` may have changed its network."""
        for index in range(len(self.states)):
            alone, stacked = self._pairs(index)
            torch._foreach_copy_(stacked, alone)
        for name, column in self._batches.items():
            torch.stack([plan.batches[name] for plan in plans], 1, out=column)
        self._lr_factors.copy_(torch.tensor([plan.lr_factors for plan in plans]).T)
        for counter in (self._number, *self._totals.values()):
            counter.zero_()

    @torch.no_grad()
    def _unload(self) -> None:
        for index, state in enumerate(self.states):
            torch._foreach_copy_(*self._pairs(index))
            for alone, stacked in zip(state.moments, self._moments, strict=True):
                torch._foreach_copy_(alone, [moment[index] for moment in stacked])

    def _step(self) -> None:
        batch = {name: column.index_select(0, self._number)[0] for name, column in self._batches.items()}
        terms = torch.vmap(self._loss.for_trial)(self._tensors, self._floats, batch)
        gradients = gradients_of(torch.stack(list(terms.values())), self._parameters)
        self._optimise(gradients, 1.0)
        with torch.no_grad():
            lr_factors = self._lr_factors.index_select(0, self._number)[0]
            for parameter, move, rate in zip(self._parameters, self._moves, self._rates, strict=True):
                parameter.addcmul_(move, (rate * lr_factors).view(-1, *[1] * (move.dim() - 1)))
            torch._foreach_zero_(self._moves)
            for name, term in terms.items():
                self._totals[name] += term
            self._number.add_(1)


def _named_tensors(net: nn.Module) -> dict[str, Tensor]:
    return {**dict(net.named_parameters()), **dict(net.named_buffers())}


def _layout(states: Sequence[TrainingState], plans: Sequence[RoundPlan]) -> Hashable:
    tensors = (*plans[0].batches.items(), *_named_tensors(states[0].net).items())
    return tuple(map(id, states)), tuple((name, tensor.shape, tensor.dtype) for name, tensor in tensors)


class _Graph:
    """Runs a step a few times as it is, records it once, and from then on replays the record."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._warm_ups = _GRAPH_WARM_UP
        self._record: torch.cuda.CUDAGraph | None = None

    def repeat(self, step: Callable[[], None], times: int) -> None:
        warm_ups = min(times, self._warm_ups)
        self._warm_ups -= warm_ups
        with torch.cuda.device(self._device), _tensor_cores():
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                for _ in range(warm_ups):
                    step()
            torch.cuda.current_stream().wait_stream(self._stream)
            for _ in range(times - warm_ups):
                self._record = self._record or self._capture(step)
                self._record.replay()

    def _capture(self, step: Callable[[], None]) -> torch.cuda.CUDAGraph:
        """This runs nothing. torch's default stream for it would stay on the first GPU that used it."""
        record = torch.cuda.CUDAGraph()
        with torch.cuda.graph(record, stream=self._stream):
            step()
        return record


@contextmanager
def _tensor_cores() -> Iterator[None]:
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
