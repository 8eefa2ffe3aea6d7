"""Rotation-based open-set adaptation (Bucci, Loghmani and Tommasi, 2020), in the two stages of its authors' code."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from featcache import InputError

from ..gradient import Batch, Round, masked_cross_entropy
from ..settings import Between, setting, with_default, with_paper
from ..task import TURNS, Task, in_blocks
from .bases.adapter import NOISE_ROWS, two_layers
from .bases.few_shot import FewShotMethod, FewShotNet

UNDECIDED, KNOWN, UNKNOWN = 0, 1, 2
_HIDDEN = 192


def normality(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """From (n, turn shown, classes, turn answered) probabilities, two (n,) means over the turns shown.

    The first is the probability of the right turn, in the best class. The second is the entropy.
    """
    right = probabilities.diagonal(dim1=1, dim2=3).mean(2).amax(1)
    return right, torch.special.entr(probabilities).sum((2, 3)).mean(1)


def separate(right: Tensor, entropy: Tensor) -> Tensor:
    """(n,) KNOWN for the rows that score above the mean, and UNKNOWN for at most as many of the lowest."""
    certainty = (entropy.max() - entropy) / (entropy.max() - entropy.min()).clamp(min=1e-12)
    scores = torch.maximum(right, certainty)
    known = scores >= scores.mean()
    lowest = scores.argsort(stable=True).argsort() < known.sum()
    return torch.where(known, KNOWN, torch.where(lowest, UNKNOWN, UNDECIDED))


class Network(FewShotNet):
    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.class_and_turn = two_layers(2 * task.dim, task.classes * TURNS, _HIDDEN)
        self.turn = two_layers(2 * task.dim, TURNS)
        self.centres = nn.Parameter(torch.zeros(task.classes * TURNS, _HIDDEN))
        self.status = nn.Buffer(torch.full_like(task.given, UNDECIDED))  # (n_target,)


@dataclass(frozen=True)
class ROT(FewShotMethod):
    """ROT: an image whose rotation cannot be told is unknown, and telling rotations aligns the rest."""

    lr: float = with_paper(FewShotMethod, "lr", 0.003)
    sgd: bool = with_paper(FewShotMethod, "sgd", True)
    adapter_rate: float = with_paper(FewShotMethod, "adapter_rate", 0.1)
    batch_size: int = with_paper(FewShotMethod, "batch_size", 32)
    epochs: int = with_paper(FewShotMethod, "epochs", 160)
    noise: float = with_paper(FewShotMethod, "noise", 0.0)
    closed_set_noise: float = with_paper(FewShotMethod, "closed_set_noise", 0.0)
    centre: bool = with_paper(FewShotMethod, "centre", False)
    even_classes: bool = with_paper(FewShotMethod, "even_classes", False)
    dims: int = with_default(FewShotMethod, "dims", 96)
    warm_up: float = with_default(FewShotMethod, "warm_up", 0.5, paper=0.5)
    opposition: ClassVar[float] = 0.0  # type: ignore[misc]  # It has no adversary.
    source_rotation_weight: float = setting(1.0, "Weight of the source's rotations, in stage 1.", low=0, paper=1.0)
    centre_weight: float = setting(0.1, "Weight of the centre loss, in stage 1.", low=0, paper=0.1)
    target_rotation_weight: float = setting(
        3.0, "Weight of the known target images' rotations, in stage 2.", low=0, search=Between(0.3, 3), paper=3.0
    )
    entropy_weight: float = setting(
        0.1, "Weight of the known target images' entropy, in stage 2.", low=0, search=Between(0, 0.3), paper=0.1
    )
    unknown_weight: float = setting(
        2.0, "Weight of the unknown class, where a known class has 1.", low=0, search=Between(1, 8, log=True), paper=2.0
    )

    uses_rotations: ClassVar[bool] = True

    def build(self, task: Task) -> Network:
        if task.source_rotations is None or task.target_rotations is None:
            raise InputError("rot needs features of rotated images. Give it images, or caches made with --rotations.")
        return Network(task)

    def plan(self, net: Network, task: Task, number: int, rng: np.random.Generator) -> Round:
        second_stage = number >= min(round(self.warm_up * self.repeats), self.repeats - 1)
        if second_stage and not net.status.any():
            net.status[:] = KNOWN if task.open_set is False else self.separated(net, task)
        planned = super().plan(net, task, number, rng)
        steps = self.steps_a_round(task)
        batches = {
            "second_stage": torch.full((steps,), second_stage),
            "turns": torch.from_numpy(rng.integers(TURNS, size=(steps, self.batch_size))),
            "turned_noise": torch.from_numpy(rng.integers(NOISE_ROWS, size=(steps, 2, self.batch_size))),
        }
        counts = {"known": int((net.status == KNOWN).sum()), "unknown": int((net.status == UNKNOWN).sum())}
        return Round(planned.batches | batches, planned.log | counts)

    def separated(self, net: Network, task: Task) -> Tensor:
        """(n_target,) each row's status, by how well stage 1 tells its class and its turns."""

        def signs(rotations: Tensor) -> Tensor:
            turned = net.adapter(rotations)
            logits = net.class_and_turn(torch.cat([turned[:, :1].expand_as(turned), turned], 2))
            return torch.stack(normality(logits.softmax(2).unflatten(2, (task.classes, TURNS))), 1)

        assert task.target_rotations is not None
        return separate(*in_blocks(signs, task.target_rotations).T).masked_fill(task.given >= 0, KNOWN)

    def loss(self, net: Network, task: Task, batch: Batch) -> dict[str, Tensor]:
        features, (classify,) = self.adapt(net, task, batch), net.classifiers
        turns, first_stage = batch["turns"], ~batch["second_stage"]

        def with_turned(name: str, rotations: Any, noise: Tensor) -> Tensor:
            turned = rotations.flatten(0, 1).index_select(0, batch[name] * TURNS + turns)
            turned = net.adapter(turned + self.noise_length(task) * net.noise.index_select(0, noise))
            return torch.cat([features[name], turned], 1)

        hidden = net.class_and_turn[:-1](with_turned("labelled", task.source_rotations, batch["turned_noise"][0]))
        answers = batch["labels"] * TURNS + turns
        source_rotation = functional.cross_entropy(net.class_and_turn[-1](hidden), answers)
        centre = (hidden - net.centres.index_select(0, answers)).square().sum(1).mean()

        status, logits = net.status.gather(0, batch["target"]), classify(features["target"])
        known = status == KNOWN
        turn_logits = net.turn(with_turned("target", task.target_rotations, batch["turned_noise"][1]))
        entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
        unknown = masked_cross_entropy(logits, torch.where(status == UNKNOWN, task.classes, -1))
        return {
            "source": functional.cross_entropy(classify(features["labelled"]), batch["labels"]),
            "source_rotation": first_stage * self.source_rotation_weight * source_rotation,
            "centre": first_stage * self.centre_weight * centre,
            "target_rotation": self.target_rotation_weight * masked_cross_entropy(turn_logits, turns.where(known, -1)),
            "entropy": self.entropy_weight * (known * entropy).sum() / known.sum().clamp(min=1),
            "unknown": self.unknown_weight / task.classes * unknown,
            **self.given_loss(net, features, batch),
        }
