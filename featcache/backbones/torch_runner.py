"""Batches through torch: exact fp32 on a CPU, and everything on a GPU."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..images.decoding import load_views
from ..images.device_decoding import Jpeg, decode_on_device, read_for_device
from ..streaming import map_ahead
from .network import autocast, load_backbone
from .recipe import Arrays, Recipe

CPU_BATCH = 4
GPU_BATCH_PIXELS = 128 * 224 * 224
# On a GPU one batch is decoded while another is in the model, and the caller writes a third.
GPU_BATCHES_IN_FLIGHT = 3


class TorchRunner:
    """Pads every batch to one size, since kernels, and so the last digits, depend on it."""

    def __init__(self, recipe: Recipe, statistics: Arrays, threads: int, device: torch.device) -> None:
        self.recipe, self.threads, self.device = recipe, threads, device
        self.backbone = load_backbone(recipe, statistics).place(device)
        self.batch = CPU_BATCH if device.type == "cpu" else max(1, GPU_BATCH_PIXELS // recipe.size**2)
        self.decodes_on_device = device.type == "cuda" and recipe.precision != "fp32"
        self.local = threading.local()
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # The weights must be there before other streams read them.
            if recipe.precision == "fp32":  # cuDNN would otherwise round to TF32's ten bits.
                torch.backends.cudnn.allow_tf32 = False

    def encode(self, files: Iterable[Path]) -> Iterator[Arrays | str]:
        images = max(1, self.batch // self.recipe.views)
        read = functools.partial(read_for_device if self.decodes_on_device else load_views, recipe=self.recipe)
        items = map_ahead(read, files, self.threads, ahead=images + self.threads)
        batches = iter(lambda: list(itertools.islice(items, images)), [])
        workers = GPU_BATCHES_IN_FLIGHT if self.device.type == "cuda" else 1
        for results in map_ahead(self._encode_batch, batches, workers, ahead=workers):
            yield from results

    def _stream(self) -> contextlib.AbstractContextManager[object]:
        """This thread's own CUDA stream, or its share of the CPU."""
        if self.device.type != "cuda":
            torch.set_num_threads(min(self.threads, torch.get_num_threads()))
            return contextlib.nullcontext()
        if not hasattr(self.local, "stream"):
            self.local.stream = torch.cuda.Stream(self.device)
        return torch.cuda.stream(self.local.stream)

    def _encode_batch(self, items: list[Jpeg | np.ndarray | str]) -> list[Arrays | str]:
        with self._stream(), torch.inference_mode():
            jpegs = [item for item in items if isinstance(item, Jpeg)]
            decoded = iter(decode_on_device(jpegs, self.recipe, self.device) if jpegs else [])
            ready = [next(decoded) if isinstance(item, Jpeg) else item for item in items]
            views = [torch.as_tensor(item, device=self.device) for item in ready if not isinstance(item, str)]
            rows = iter(self._features(torch.cat(views)) if views else [])
        return [item if isinstance(item, str) else next(rows) for item in ready]

    def _features(self, pixels: Tensor) -> list[Arrays]:
        """(images * views, size, size, 3) pixels to each image's features."""
        padding = pixels.new_zeros(-len(pixels) % self.batch, *pixels.shape[1:])
        with autocast(self.device, self.recipe.precision):
            outputs = [self.backbone(batch) for batch in torch.cat([pixels, padding]).split(self.batch)]
        layers = [
            torch.cat(parts)[: len(pixels)].unflatten(0, (-1, self.recipe.views)).float().cpu().numpy()
            for parts in zip(*outputs, strict=True)
        ]
        return [dict(zip(self.backbone.layers, image, strict=True)) for image in zip(*layers, strict=True)]
