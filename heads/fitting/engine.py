"""Trains gradient methods round by round, any number of trials at a time. One run is a sweep of one."""

import math
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from featcache import InputError, Progress, cpu_has, silent

from ..classifier import Classifier
from ..gradient import GradientMethod
from ..method import Method
from ..task import Task
from .optimiser_steps import RoundPlan, run_alone
from .sharing import families
from .stack import Stack, refreshed_together
from .state import TrainingState, new_moments

_GLOBAL_GENERATOR = threading.RLock()
_WEIGHT_COPIES = 12
"""Weights, moments, gradients and moves, alone and stacked."""
_BATCH_COPIES = 2
_ACTIVATION_COPIES = 4
"""Activations and their gradients, once for the steps that warm up and once for the graph."""


def shape_of(method: Method) -> Hashable:
    """What trials must share to run together: the method, and every setting that is not a float."""
    fixed = tuple(value for value in method.settings.values() if not isinstance(value, float))
    return type(method), fixed


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch's global generator for a while, and then give the caller's trial back."""
    with _GLOBAL_GENERATOR, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


class Engine:
    """Trains trials of one shape on one task.

    On a GPU they run as a stack. On a CPU a trial has one core, which is fastest for a sweep, and makes a
    trial's arithmetic the same alone, in a sweep and on a cluster.
    """

    def __init__(
        self, method: GradientMethod, task: Task, stacked: bool | None = None, bfloat16: bool | None = None
    ) -> None:
        self.stacked = task.device.type != "cpu" if stacked is None else stacked
        if bfloat16 is None:
            bfloat16 = method.bfloat16 and not self.stacked and cpu_has("AVX512BF16")
        with threads(1), torch.no_grad():
            task = method.training_task(task)
            layers = method.fronts(task)
            self.preprocessing = layers and [layer.to(task.device) for layer in layers]
            self.task = task.through(*self.preprocessing) if self.preprocessing else task
            self._stepping = self.task.through(Tensor.bfloat16, Tensor.bfloat16) if bfloat16 else self.task
        self.rounds = method.rounds(self.task)

    def start(self, method: GradientMethod, seed: int) -> TrainingState:
        with seeded(seed), threads(1):
            net = method.build(self.task).to(self.task.device)
        return TrainingState(method, seed, net, np.random.default_rng(seed), new_moments(method, net))

    def advance(self, states: Sequence[TrainingState], until: int | None = None, progress: Progress = silent) -> None:
        """Train trials that stand at one round until they have done `until` rounds, or all of them."""
        done = max(len(state.history) for state in states)
        stack = None
        for number in range(done, self.rounds if until is None else until):
            progress("Adapting, round", number, self.rounds)
            if living := [state for state in states if not state.diverged]:
                # A stack would have to be recorded again whenever a family parts.
                alike = [[state] for state in living] if self.stacked else families(living, number)
                with threads(1), torch.enable_grad():
                    stack = self._run_round([family[0] for family in alike], number, stack)
                for trained, *others in alike:
                    for state in others:
                        state.catch_up_with(trained)
            progress("Adapting, round", number + 1, self.rounds)

    def _run_round(self, states: list[TrainingState], number: int, stack: Stack | None) -> Stack | None:
        """Gives the stack that it used, for the next round."""
        self._refresh(states, number)
        plans, logs = zip(*(self._plan(state, number) for state in states), strict=True)
        if self.stacked:
            stack = stack if stack and stack.suits(states, plans) else Stack(states, self.task, plans)
            losses = stack.run(plans)
        else:
            losses = [run_alone(state, self._stepping, plan) for state, plan in zip(states, plans, strict=True)]
        for state, plan, log, means in zip(states, plans, logs, losses, strict=True):
            state.steps += len(plan.lr_factors)
            weights = sum(parameter.detach().sum() for parameter in state.net.parameters())
            state.diverged = not math.isfinite(sum(means.values()) + float(weights))
            if not state.diverged:
                state.history.append({"round": number + 1, "steps": state.steps, "losses": means, **log})
        return stack

    def bytes_in_stack(self, method: GradientMethod) -> int:
        """About how much memory a trial takes in a stack: its tensors, its batches and a step's activations."""
        state = self.start(method, 0)
        batches = self._plan(state, 0)[0].batches
        weights = state.net.state_dict().values()
        activations: dict[int, int] = {}

        def count(tensor: Tensor) -> Tensor:
            activations[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            losses = method.loss(state.net, self.task, {name: column[0] for name, column in batches.items()})
        del losses  # Held until here, so that no address is counted for two tensors.
        for tensor in (*weights, *batches.values(), *self.task.tensors().values()):
            activations.pop(tensor.untyped_storage().data_ptr(), None)
        size = _WEIGHT_COPIES * sum(weight.nbytes for weight in weights)
        size += _BATCH_COPIES * sum(column.nbytes for column in batches.values())
        return size + _ACTIVATION_COPIES * sum(activations.values())

    @torch.no_grad()
    def _refresh(self, states: list[TrainingState], number: int) -> None:
        if type(states[0].method).refreshed_buffers is GradientMethod.refreshed_buffers:
            return
        if self.stacked:
            refreshed = refreshed_together(states, self.task, number)
        else:
            refreshed = [state.method.refreshed_buffers(state.net, self.task, number) for state in states]
        for state, buffers in zip(states, refreshed, strict=True):
            for name, values in buffers.items():
                state.net.get_buffer(name).copy_(values)

    @torch.no_grad()
    def _plan(self, state: TrainingState, number: int) -> tuple[RoundPlan, dict[str, float]]:
        planned = state.method.plan(state.net, self.task, number, state.rng)
        steps = len(next(iter(planned.batches.values())))
        batches = {**planned.batches, "step": torch.arange(state.steps, state.steps + steps)}
        lr_factors = [state.method.pace((number + step / steps) / self.rounds) for step in range(steps)]
        return RoundPlan(
            {name: column.to(self.task.device) for name, column in batches.items()}, lr_factors
        ), planned.log

    @torch.no_grad()
    def classifier(self, state: TrainingState) -> Classifier:
        """The trial's classifier as it stands, on the features that the task came with."""
        with threads(1):
            trained = state.method.classifier(state.net, self.task)
        notes = {**trained.notes, "steps": state.steps, "history": list(state.history)}
        embed, embed_source = trained.embed, trained.embed_source
        if self.preprocessing:
            embed_source = nn.Sequential(self.preprocessing[0], embed_source)
            embed = nn.Sequential(self.preprocessing[1], embed)
        return Classifier(embed, trained.head, embed_source, notes).to(self.task.device)


def train_to_end(method: GradientMethod, task: Task, seed: int, progress: Progress = silent) -> Classifier:
    """Train one trial to its end."""
    engine = Engine(method, task)
    state = engine.start(method, seed)
    engine.advance([state], progress=progress)
    if state.diverged:
        raise InputError(
            f"{method.name} diverged in round {len(state.history) + 1}. Try a lower lr than {method.lr:g}."
        )
    return engine.classifier(state)
