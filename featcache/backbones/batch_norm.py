"""Batch-norm statistics of one domain, to take the place of ImageNet's."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ..devices import choose_device, training_precision, usable_cores
from ..errors import InputError
from ..images.decoding import load_views
from ..streaming import map_ahead
from .recipe import Arrays, Recipe

IMAGES = 256
FEWEST_IMAGES = 8
BATCH = 32


def estimate_statistics(recipe: Recipe, files: Iterable[Path], device: str | None = None) -> Arrays:
    """Each batch-norm layer's running mean and variance, on the first 256 readable files.

    Give the files in an order that mixes the classes, such as by content hash.
    """
    import torch

    from .network import autocast, load_backbone

    where = choose_device(device)
    backbone = load_backbone(recipe).place(where)
    norms = {n: m for n, m in backbone.model.named_modules() if isinstance(m, torch.nn.BatchNorm2d)}
    if not norms:
        raise InputError(f"{recipe.backbone} has no batch norm. Leave out --own-statistics.")
    read = functools.partial(load_views, recipe=dataclasses.replace(recipe, views=1))
    views = map_ahead(read, files, usable_cores(), ahead=BATCH)
    pixels = list(itertools.islice((view for view in views if not isinstance(view, str)), IMAGES))
    if len(pixels) < FEWEST_IMAGES:
        raise InputError(f"--own-statistics needs {FEWEST_IMAGES} readable images, not {len(pixels)}. Leave it out.")
    for norm in norms.values():  # Only these train: dropout would add to the variances.
        norm.reset_running_stats()
        norm.train().momentum = None
    with (
        torch.no_grad(),
        autocast(where, "fp32" if recipe.precision == "fp32" else training_precision(where)),
    ):
        for batch in np.array_split(np.concatenate(pixels), math.ceil(len(pixels) / BATCH)):
            backbone(torch.from_numpy(batch).to(where))
    return {
        f"{name}.{moment}": getattr(norm, moment).cpu().numpy()
        for name, norm in norms.items()
        for moment in ("running_mean", "running_var")
    }
