"""A recipe's network as a torch module from pixels to features."""

from __future__ import annotations

from typing import Any

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..errors import InputError
from .names import timm_name
from .recipe import LAYERS, Arrays, Recipe
from .recipe_weights import weights_file

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# Fine-tuned weights keep their classifier under this prefix; features do not use it.
CLASSIFIER = "finetuned_classifier."


class Backbone(nn.Module):
    """Maps (batch, size, size, 3) uint8 RGB pixels to a (batch, dim) tensor for each of `layers`."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model: Any = model
        config = timm.data.resolve_model_data_config(model)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(config[name]).view(1, 3, 1, 1), persistent=False)
        has_logits = isinstance(model, timm.models.ResNet) and isinstance(model.fc, nn.Linear)
        self.layers = LAYERS if has_logits else LAYERS[:1]

    def place(self, device: torch.device) -> Backbone:
        """Move to a device, in the memory layout that convolutions run fastest in."""
        nn.utils.convert_conv2d_weight_memory_format(self, torch.channels_last)
        return self.to(device)

    def normalize(self, pixels: Tensor) -> Tensor:
        """(batch, size, size, 3) from 0 to 255, to the (batch, 3, size, size) input of the model."""
        return (pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        maps = self.model.forward_features(self.normalize(pixels))
        pooled = self.model.forward_head(maps, pre_logits=True)
        return (pooled, self.model.fc(pooled)) if "logits" in self.layers else (pooled,)


def load_backbone(recipe: Recipe, statistics: Arrays | None = None) -> Backbone:
    """The recipe's network in fp32 on the CPU, frozen, with a domain's batch-norm statistics if given."""
    path = weights_file(recipe)
    state = {name: value for name, value in load_file(path).items() if not name.startswith(CLASSIFIER)}
    state |= {name: torch.tensor(value) for name, value in (statistics or {}).items()}
    try:
        with torch.random.fork_rng(devices=[]):
            backbone = Backbone(_create(recipe, state)).eval().requires_grad_(False)
        backbone(torch.zeros(1, recipe.size, recipe.size, 3))
    except (RuntimeError, AssertionError, ValueError, KeyError, TypeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(
            f"{recipe.backbone} cannot run at --size {recipe.size} with the weights given: {cause}\n"
            "Name the network that the weights belong to with --backbone, and a --size that it takes."
        ) from error
    return backbone


def _create(recipe: Recipe, state: dict[str, Tensor]) -> nn.Module:
    name = timm_name(recipe.backbone)
    config = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    options: dict[str, Any] = {"img_size": recipe.size} if config.fixed_input_size else {}
    overlay = {"state_dict": state, "custom_load": False}
    if not recipe.published and isinstance(config.classifier, str):
        # A user's checkpoint may have a classifier of any width, or none. Unless told, timm would then stop
        # checking the other names too, and leave missing layers at random values.
        weight = state.get(f"{config.classifier}.weight")
        options["num_classes"] = 0 if weight is None else len(weight)
        overlay["num_classes"] = options["num_classes"]
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """A context in which a backbone runs at a floating-point precision."""
    return torch.autocast(device.type, DTYPES.get(precision), enabled=precision in DTYPES)
