"""Batches through torch: exact fp32 on a CPU, and everything on a GPU."""

from __future__ import annotations

import contextlib
import functools
import itertools
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..images.decoding import load_views
from ..images.device_decoding import Jpeg, decode_on_device, read_for_device
from ..streaming import map_ahead
from .network import autocast, load_backbone
from .recipe import Arrays, Recipe, arithmetic

CPU_BATCH = 4
GPU_BATCH_PIXELS = 128 * 224 * 224
# On a GPU one batch is decoded while another is in the model, and the caller writes a third.
GPU_BATCHES_IN_FLIGHT = 3

_tf32_setting = threading.Lock()


@contextlib.contextmanager
def without_tf32() -> Iterator[None]:
    """Kernels launched inside do not round to TF32's ten bits. The setting is the process's, so it is put back."""
    backends: list[Any] = [torch.backends.cudnn.conv, torch.backends.cuda.matmul]  # type: ignore[attr-defined]
    with _tf32_setting:
        before = [backend.fp32_precision for backend in backends]
        try:
            for backend in backends:
                backend.fp32_precision = "ieee"
            yield
        finally:
            for backend, precision in zip(backends, before, strict=True):
                backend.fp32_precision = precision


class TorchRunner:
    """Pads every batch to one size, since kernels, and so the last digits, depend on it."""

    def __init__(self, recipe: Recipe, statistics: Arrays, threads: int, device: torch.device) -> None:
        self.recipe, self.threads, self.device = recipe, threads, device
        self.precision = arithmetic(recipe.precision, device.type)
        self.backbone = load_backbone(recipe, statistics).place(device)
        self.batch = CPU_BATCH if device.type == "cpu" else max(1, GPU_BATCH_PIXELS // recipe.size**2)
        self.decodes_on_device = device.type == "cuda" and recipe.precision != "fp32"
        self.local = threading.local()
        if device.type == "cuda":
            torch.cuda.synchronize(device)  # The weights must be there before other streams read them.
            # cuDNN and cuBLAS are loaded now, and not by three threads at once.
            self._encode_batch([np.zeros((recipe.views, recipe.size, recipe.size, 3), np.uint8)])

    def encode(self, files: Iterable[Path]) -> Iterator[Arrays | str]:
        images = max(1, self.batch // (self.recipe.views * self.recipe.turns))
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
            views = [item.rot90(turn, (1, 2)) if turn else item for item in views for turn in range(self.recipe.turns)]
            rows = iter(self._features(torch.cat(views)) if views else [])
        return [item if isinstance(item, str) else next(rows) for item in ready]

    def _features(self, pixels: Tensor) -> list[Arrays]:
        """(images * turns * views, size, size, 3) pixels to each image's features."""
        padding = pixels.new_zeros(-len(pixels) % self.batch, *pixels.shape[1:])
        exact = self.device.type == "cuda" and self.precision == "fp32"
        with autocast(self.device, self.precision), without_tf32() if exact else contextlib.nullcontext():
            outputs = [self.backbone(batch) for batch in torch.cat([pixels, padding]).split(self.batch)]
        layers = [
            torch.cat(parts)[: len(pixels)]
            .unflatten(0, (-1, self.recipe.turns * self.recipe.views))
            .float()
            .cpu()
            .numpy()
            for parts in zip(*outputs, strict=True)
        ]
        return [dict(zip(self.backbone.layers, image, strict=True)) for image in zip(*layers, strict=True)]
