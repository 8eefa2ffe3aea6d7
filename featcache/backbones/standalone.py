"""A recipe as one tensor-only module, from resized pictures to the features that a head receives."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from ..images.decoding import view_boxes
from ..images.resampling import resampling, resize
from .network import load_backbone
from .recipe import Arrays, Recipe


class StandaloneBackbone(nn.Module):
    """Maps (batch, input_size, input_size, 3) uint8 RGB to a layer's (batch, dim) mean over views, in fp32.

    Its input is the whole frame, large enough that no view is enlarged: it crops and mirrors by itself.
    """

    def __init__(self, recipe: Recipe, layer: str = "pooled", statistics: Arrays | None = None) -> None:
        super().__init__()
        self.backbone = load_backbone(recipe, statistics)
        self.layer, boxes = self.backbone.layers.index(layer), view_boxes(recipe)
        self.input_size = round(recipe.size / min(right - left for (left, _, right, _), _ in boxes))
        rows, columns = [], []
        for (left, top, right, bottom), mirrored in boxes:
            rows.append(resampling(self.input_size, top, bottom, recipe.size, recipe.interpolation))
            across = resampling(self.input_size, left, right, recipe.size, recipe.interpolation)
            columns.append((across[::-1] if mirrored else across).T)
        self.rows = nn.Buffer(torch.from_numpy(np.stack(rows))[:, None])
        self.columns = nn.Buffer(torch.from_numpy(np.stack(columns))[:, None])
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        views = resize(images.permute(0, 3, 1, 2).float()[:, None], self.rows, self.columns)
        features = self.backbone(views.flatten(0, 1).permute(0, 2, 3, 1))[self.layer]
        return features.unflatten(0, (-1, len(self.rows))).mean(1)
