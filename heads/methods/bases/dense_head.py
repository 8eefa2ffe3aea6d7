"""DFR's detailed feature extractor F_D: linear, ReLU and batch norm twice, then a linear classifier."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from featcache import cpu_has

from ...classifier import Classifier
from ...gradient import Masks
from ...layers import Affine, linear
from ...task import Task, class_means, in_blocks

WIDTHS = (512, 256)
_EPSILON = 1e-5
_SOURCE_ROWS = 1024
_SOURCE_ROWS_A_CLASS = 8
_SOURCE_PRIOR = 8
"""The source's statistics count as this many target images, so that a target of a few images still has usable ones."""


class _Block(nn.Module):
    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, width)
        self.scale, self.shift = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.masks = Masks(width, dropout)

    def forward(self, rows: Tensor, masks: Tensor, groups: int) -> Tensor:
        hidden = self.linear(rows).relu()
        # Rows of the groups alternate, so that viewing them side by side gives each group its own statistics.
        side_by_side = hidden.reshape(-1, groups * hidden.shape[1])
        scale, shift = torch.cat([self.scale] * groups), torch.cat([self.shift] * groups)
        normal = functional.batch_norm(side_by_side, None, None, scale, shift, training=True, eps=_EPSILON)
        return self.masks(normal.reshape_as(hidden), masks)

    def frozen(self, mean: Tensor, square: Tensor) -> nn.Module:
        """This block's batch norm and dropout for activations with these first and second moments."""
        scale = self.scale * ((square - mean**2).clamp(min=0) + _EPSILON).rsqrt()
        return Affine(scale * self.masks.keep, (self.shift - mean * scale) * self.masks.keep)


class Frozen(NamedTuple):
    classifier: Classifier
    centres: Tensor
    """(classes, classes) the mean output for each source class."""
    outputs: Tensor
    """(n_target, classes) before the softmax."""


class DenseHead(nn.Module):
    def __init__(self, dim: int, classes: int, dropout: float) -> None:
        super().__init__()
        self.first = _Block(dim, WIDTHS[0], dropout)
        self.second = _Block(*WIDTHS, dropout)
        self.last = nn.Linear(WIDTHS[1], classes)

    def forward(self, domains: list[Tensor], masks: Tensor, own_statistics: bool = True) -> Tensor:
        """(domains, batch, classes) outputs for a (batch, dim) batch of each domain, in one pass."""
        rows, groups = torch.stack(domains, 1).flatten(0, 1), len(domains) if own_statistics else 1
        outputs = self.last(self.second(self.first(rows, masks, groups), masks, groups))
        return outputs.float().unflatten(0, (-1, len(domains))).transpose(0, 1)

    def frozen(self, task: Task, statistics: str) -> Frozen:
        """The head as it predicts, with batch-norm statistics taken over a sample of the source and the whole target.

        `statistics` is "own" (each domain's), "shared" (both domains', in equal parts) or "source".
        """
        own = len(task.target) / (len(task.target) + _SOURCE_PRIOR)
        target_share = {"own": (0.0, own), "shared": (0.5, 0.5), "source": (0.0, 0.0)}[statistics]
        sample = task.labelled_sample(_SOURCE_ROWS, _SOURCE_ROWS_A_CLASS)
        rows, embeds = [task.source[sample], task.target], [nn.Sequential(), nn.Sequential()]
        for block in (self.first, self.second):
            dense = nn.Sequential(linear(block.linear.weight, block.linear.bias), nn.ReLU())
            with torch.autocast("cpu", torch.bfloat16, enabled=cpu_has("AVX512BF16")):
                rows = [in_blocks(dense, domain).float() for domain in rows]
            moments = [torch.stack([domain.mean(0), domain.square().mean(0)]) for domain in rows]
            for side, share in enumerate(target_share):
                norm = block.frozen(*torch.lerp(moments[0], moments[1], share))
                embeds[side].extend([dense, norm])
                rows[side] = norm(rows[side])
        last = linear(self.last.weight, self.last.bias)
        source, target = (in_blocks(last, domain) for domain in rows)
        classifier = Classifier(embeds[1], nn.Sequential(last, nn.Softmax(-1)), embeds[0])
        return Frozen(classifier, class_means(source, task.labels[sample], task.classes), target)
