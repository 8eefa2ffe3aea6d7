"""A recipe's network as a torch module from pixels to features."""

from __future__ import annotations

from typing import Any

import timm
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..errors import InputError, some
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
    if recipe.published:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    # A user's checkpoint may have a classifier of any width, or none; a distilled network has two.
    classifiers = [config.classifier] if isinstance(config.classifier, str) else config.classifier or []
    if classifiers:
        weight = state.get(f"{classifiers[0]}.weight")
        options["num_classes"] = 0 if weight is None else len(weight)
        overlay |= {"num_classes": options["num_classes"], "label_offset": 0}
    names = set(state)
    with _Copies() as copies:
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    _check_loaded(model, names, copies.filled)
    return model


class _Copies(TorchFunctionMode):
    """Notes which tensors are copied into, as `load_state_dict` does after timm has renamed what it needs to."""

    def __init__(self) -> None:
        super().__init__()
        self.filled: set[int] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.copy_:
            self.filled.add(args[0].data_ptr())
        return func(*args, **(kwargs or {}))


def _check_loaded(model: nn.Module, given: set[str], filled: set[int]) -> None:
    """timm loads some families loosely, and would leave their missing layers at random values."""
    tensors = {name: tensor for name, tensor in model.state_dict().items() if tensor.is_floating_point()}
    if missing := [name for name, tensor in tensors.items() if tensor.data_ptr() not in filled]:
        raise ValueError(f"they lack {some(missing)}")
    if tensors.keys() <= given:  # Otherwise the file has another library's names.
        parts = tuple(f"{name}." for name, _ in model.named_children())
        surplus = [name for name in given - tensors.keys() if name.startswith(parts) and name.endswith(".weight")]
        if surplus:
            raise ValueError(f"it has no place for {some(sorted(surplus))}")


def autocast(device: torch.device, precision: str) -> torch.autocast:
    """A context in which a backbone runs at a floating-point precision."""
    return torch.autocast(device.type, DTYPES.get(precision), enabled=precision in DTYPES)
