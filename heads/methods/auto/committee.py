"""Closed-set labels by a vote of unlike self-training runs."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...numerics.graph import NeighbourGraph
from .domains import Domains
from .kernel import kernel_training
from .prototypes import PrototypeTraining
from .space import flattening

UNEVEN = 0.3
"""The unevenness at which the predicted class shares are left as they are. Errors alone give up to half of it."""
EVENING = 0.6
"""How far the classes' totals are drawn together for a target that looks wholly even."""
PRIOR_SLOPE = 4.0
"""The power of the predicted shares in the prior, for a unit of unevenness beyond `UNEVEN`."""
CAUTION = 0.25
"""The kernel run's weight where it agrees with the prototype ones throughout."""
FEW_ROWS = 512
"""A domain with a half, a third or a quarter of these rows gets two, three or four times the runs."""


@dataclass(frozen=True)
class Vote:
    """(n_target, classes) probabilities: from each kind of run."""

    kernel: Tensor
    prototype: Tensor

    @property
    def agreement(self) -> float:
        return (self.kernel.argmax(1) == self.prototype.argmax(1)).float().mean().item()

    @property
    def outcome(self) -> Tensor:
        """Prototype runs that end far from the kernel one have more often gone astray than found something."""
        return torch.lerp(self.prototype, self.kernel, min(1.0, CAUTION + 1 - self.agreement))


def unevenness(answers: Tensor, classes: int) -> float:
    """The share of the classes that is in effect missing from (n,) answers: 0 if all are equally frequent."""
    return 1 - torch.special.entr(torch.bincount(answers) / len(answers)).sum().exp().item() / classes


def spread_settings(runs: int, generator: torch.Generator) -> list[list[float]]:
    """(runs, 3) numbers between 0 and 1, each column spread evenly over that range: a Latin hypercube."""
    return ((torch.rand(runs, 3, generator=generator).argsort(0) + 0.5) / runs).tolist()


def runs_for(rows: Tensor, runs: int) -> int:
    """On few rows runs are cheap and differ most, so that the seed would else decide the answers."""
    return runs * min(4, max(1, FEW_ROWS // len(rows)))


def label_target(domains: Domains, runs: int, generator: torch.Generator) -> Vote:
    """Set `runs` prototype runs against a kernel one, whose class shares keep them from filling absent classes."""
    kernel = kernel_training(domains, generator)
    uneven = unevenness(kernel.argmax(1), domains.classes)
    prior = PRIOR_SLOPE * max(0.0, uneven - UNEVEN) * (kernel.sum(0) + 0.1).log()
    evening = EVENING * max(0.0, 1 - uneven / UNEVEN)
    prototype, runs = torch.zeros_like(kernel), runs_for(domains.target, runs)
    for power, shrinkage, smoothing in spread_settings(runs, generator):
        whitened = domains.through(flattening(domains.source, domains.target, power=power - 0.3))
        training = PrototypeTraining(0.03 * 25**shrinkage, anchor=2.0, smoothing=0.3 * smoothing, evening=evening)
        prototype += training.run(whitened, prior) / runs
    return Vote(kernel, prototype)


def label_source(
    rows: Tensor, labels: Tensor, bias: Tensor, neighbours: int, runs: int, generator: torch.Generator
) -> Tensor:
    """(n, classes) probabilities for the source's (n, dim) `rows`, of which some have (n,) `labels` and the rest -1.

    `bias` is (n, classes) nats from other evidence.
    """
    rows, labelled, classes = rows - rows.mean(0), labels >= 0, bias.shape[1]
    total, runs = rows.new_zeros(len(rows), classes), runs_for(rows, runs)
    for power, shrinkage, smoothing in spread_settings(runs, generator):
        whitened = normalize(rows @ flattening(rows, power=power))
        graph = NeighbourGraph(whitened, neighbours, classes)
        domain = Domains(whitened[labelled], labels[labelled], whitened, graph, classes, given=labels)
        training = PrototypeTraining(0.3 * 10**shrinkage, anchor=0.1, smoothing=0.6 * smoothing, evening=0.6, rounds=12)
        total += training.run(domain, bias)
    return total / runs
