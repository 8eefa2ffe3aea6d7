"""A backbone cut in two: frozen stages whose output is kept on disk, and the stages that train."""

from __future__ import annotations

import dataclasses
import math
import secrets
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from ..backbones.network import Backbone, autocast
from ..backbones.recipe import VIEWS, Recipe
from ..backbones.torch_runner import CPU_BATCH
from ..content import content_hash
from ..devices import training_precision, usable_cores
from ..errors import InputError
from ..images.decoding import load_views, view_boxes
from ..progress import Progress
from ..streaming import map_ahead
from .objective import Example
from .schedule import ALL_STAGES, Schedule

# Frozen output stops being kept when the disk has less than this free; it is then computed again.
SPARE_DISK = 5 << 30
_AHEAD = 4 * CPU_BATCH


class _ReachedCut(Exception):
    """Carries the input of the first trained stage out of a forward pass."""


def _file_name(example: Example, view: int) -> str:
    return f"{example.content.hex()}-{view}"


def _first_trained(model: Any, stages: int) -> nn.Module | None:
    """The module at which training starts; a transformer's stage is a quarter of its blocks."""
    if stages == ALL_STAGES:
        return None
    if isinstance(model, timm.models.ResNet):
        return getattr(model, f"layer{ALL_STAGES - stages}")
    for name in ("stages", "blocks", "layers"):
        if isinstance(blocks := getattr(model, name, None), nn.Sequential | nn.ModuleList):
            return blocks[len(blocks) * (4 - stages) // 4]
    raise InputError(f"{type(model).__name__} has no stages that can be frozen. Give --stages {ALL_STAGES}.")


class CutBackbone:
    """Runs the two parts of any timm model apart, by a hook on the first module that trains.

    Batch norm keeps its statistics throughout: batches are small, and int8 takes its ranges from them.
    """

    def __init__(
        self,
        backbone: Backbone,
        recipe: Recipe,
        schedule: Schedule,
        device: torch.device,
        kept: Path,
        layer: str = "logits",
    ) -> None:
        self.output = -1 if layer == "logits" else 0
        self.backbone, self.device, self.keep = backbone.place(device), device, schedule.keep
        self.precision = "fp32" if recipe.precision == "fp32" else training_precision(device)
        self.cut = _first_trained(backbone.model, schedule.stages)
        self.recipe = dataclasses.replace(recipe, views=VIEWS[-1] if self.cut is None else schedule.views)
        self.blank = torch.zeros(1, recipe.size, recipe.size, 3, dtype=torch.uint8, device=device)
        self.trained = self._parameters_after_cut()
        frozen = [tensor for name, tensor in backbone.model.state_dict().items() if name not in self.trained]
        identity = repr((recipe.size, recipe.crop, recipe.interpolation, self.precision, device.type)).encode()
        identity += b"".join(content_hash(tensor.cpu().contiguous().numpy()) for tensor in frozen)
        # A GPU computes the frozen stages about as fast as a disk returns them.
        self.kept = kept / content_hash(identity).hex() if self.cut is not None and device.type == "cpu" else None

    def _parameters_after_cut(self) -> dict[str, nn.Parameter]:
        """Those that a gradient reaches, for two images, which also shows whether the model can be cut."""
        sample = self._run_frozen(self.blank.expand(2, -1, -1, -1))
        named = dict(self.backbone.model.requires_grad_(True).named_parameters())
        try:
            gradients = torch.autograd.grad(self.run_trained(sample).sum(), list(named.values()), allow_unused=True)
        except RuntimeError as error:
            raise InputError(f"{self.recipe.backbone} cannot be cut in two. Give --stages {ALL_STAGES}.") from error
        for parameter, gradient in zip(named.values(), gradients, strict=True):
            parameter.requires_grad_(gradient is not None)
        try:
            self.run_trained(self.augment(sample, np.random.default_rng(0)))
        except (RuntimeError, AssertionError):  # Windows and position tables fix some models' size.
            self.keep = 1
        return {name: parameter for name, parameter in named.items() if parameter.requires_grad}

    @property
    def width(self) -> int:
        """Of `run_trained`'s output."""
        return self.run_trained(self._run_frozen(self.blank)).shape[1]

    def _run_frozen(self, pixels: Tensor) -> Tensor:
        if self.cut is None:
            return pixels

        def stop(module: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            raise _ReachedCut(inputs[0])

        try:
            with self.cut.register_forward_pre_hook(stop), torch.no_grad(), autocast(self.device, self.precision):
                self.backbone(pixels)
        except _ReachedCut as reached:
            return reached.args[0]
        raise AssertionError("The forward pass never came to the stage that trains.")

    def run_trained(self, frozen: Tensor) -> Tensor:
        """The frozen stages' output to the layer that was asked for: (batch, dim), float32."""
        with autocast(self.device, self.precision):
            if self.cut is None:
                return self.backbone(frozen)[self.output].float()
            # One blank image goes through the frozen stages, and the batch takes its place at the cut.
            with self.cut.register_forward_pre_hook(lambda module, inputs: (frozen, *inputs[1:])):
                return self.backbone(self.blank)[self.output].float()

    def frozen_output(self, examples: Sequence[Example], views: Sequence[int]) -> Tensor:
        """What the trained stages receive for one view of each example: read back, or computed and kept."""
        names = [_file_name(example, view) for example, view in zip(examples, views, strict=True)]
        wanted = dict(zip(names, zip(examples, views, strict=True), strict=True))
        found = {name: self._read(name) for name in wanted if self.kept and (self.kept / name).exists()}
        missing = [name for name in wanted if name not in found]
        if missing:
            decoded = map_ahead(lambda name: self._pixels(*wanted[name]), missing, usable_cores(), len(missing))
            pixels = torch.from_numpy(np.concatenate(list(decoded))).to(self.device)
            # With one batch size, a resumed run computes the same digits as an undisturbed one.
            batch = CPU_BATCH if self.kept else len(pixels)
            padded = torch.cat([pixels, self.blank.expand(-len(pixels) % batch, -1, -1, -1)])
            outputs = torch.cat([self._run_frozen(part) for part in padded.split(batch)])
            for name, output in zip(missing, outputs, strict=False):
                found[name] = output
                self._write(name, output)
        stacked = torch.stack([found[name] for name in names])
        return stacked.contiguous(memory_format=torch.channels_last) if self._are_maps(stacked) else stacked

    def keep_outputs(self, wanted: Iterable[tuple[Example, int]], progress: Progress) -> None:
        """Compute ahead the outputs for these views of images, in full batches, while the disk has room for them."""
        if self.kept is None:
            return
        missing = [pair for pair in dict.fromkeys(wanted) if not (self.kept / _file_name(*pair)).exists()]
        for start in range(0, len(missing), _AHEAD):
            examples, views = zip(*missing[start : start + _AHEAD], strict=True)
            self.frozen_output(examples, views)
            progress("Running the frozen stages", start + len(examples), len(missing))
            if not (self.kept / _file_name(examples[-1], views[-1])).exists():
                break

    def int8_cosine(self, examples: Sequence[Example]) -> float:
        """The mean cosine between these images' int8 and fp32 features, with the weights as they now are."""
        from ..backbones.openvino_runner import int8_cosine

        pixels = np.concatenate([self._pixels(example, 0) for example in examples])
        with torch.no_grad():
            exact = self.backbone(torch.from_numpy(pixels).to(self.device))[0].cpu().numpy()
        state = {name: tensor.cpu().numpy() for name, tensor in self.backbone.model.state_dict().items()}
        return round(int8_cosine(self.recipe, state, pixels, exact), 4)

    def _pixels(self, example: Example, view: int) -> np.ndarray:
        pixels = load_views(example.file, self.recipe, view_boxes(self.recipe)[view : view + 1], example.decoding)
        if isinstance(pixels, str):
            raise InputError(f"{example.file} can no longer be read: {pixels}. Restore it, or extract again.")
        return pixels

    def _read(self, name: str) -> Tensor:
        assert self.kept
        return load((self.kept / name).read_bytes())["output"]

    def _write(self, name: str, output: Tensor) -> None:
        if self.kept:
            self.kept.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(self.kept).free > SPARE_DISK:
                partial = self.kept / secrets.token_hex(8)  # `atomic_file` would wait for the disk each time.
                partial.write_bytes(save({"output": output.contiguous()}))
                partial.replace(self.kept / name)

    def _are_maps(self, frozen: Tensor) -> bool:
        return self.cut is not None and frozen.dim() == 4 and frozen.shape[2] == frozen.shape[3]

    def augment(self, frozen: Tensor, rng: np.random.Generator) -> Tensor:
        """A random part of each image's output: a square of its maps, or some of its tokens.

        This varies a kept output anew at every step, and halves the work of the stages that train.
        """
        if self._are_maps(frozen):
            side = math.ceil(frozen.shape[2] * math.sqrt(self.keep))
            corners = rng.integers(frozen.shape[2] - side + 1, size=(len(frozen), 2))
            crops = [maps[:, y : y + side, x : x + side] for maps, (y, x) in zip(frozen, corners, strict=True)]
            return torch.stack(crops).contiguous(memory_format=torch.channels_last)
        if frozen.dim() == 3 and isinstance(model := self.backbone.model, timm.models.VisionTransformer):
            chance = rng.random(frozen.shape[:2])
            chance[:, : model.num_prefix_tokens] = -1
            count = model.num_prefix_tokens + math.ceil(self.keep * (frozen.shape[1] - model.num_prefix_tokens))
            tokens = torch.from_numpy(chance.argsort(1, kind="stable")[:, :count]).to(self.device)
            return frozen.take_along_dim(tokens[..., None], 1)
        return frozen
