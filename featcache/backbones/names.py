"""What a backbone's name stands for: a timm model, a place on the hub, and the input that it expects."""

from __future__ import annotations

from typing import NamedTuple

from ..errors import InputError

SAFETENSORS = "model.safetensors"
OPEN_CLIP = "open_clip_model.safetensors"
# The safetensors twins of the torch checkpoints that timm's configurations name.
_TWINS = {"pytorch_model.bin": SAFETENSORS, "open_clip_pytorch_model.bin": OPEN_CLIP}


class Model(NamedTuple):
    """A backbone's configuration. `files` are the names that its weights may have, the best first."""

    timm_name: str
    repository: str | None
    files: tuple[str, ...] = (SAFETENSORS,)
    size: int = 224
    interpolation: str = "bicubic"
    tokenizer: str | None = None


def _of_timm(name: str, interpolation: str = "bicubic") -> Model:
    return Model(name, f"timm/{name}", interpolation=interpolation)


# These need no import of timm. Its own default for the ResNets is another training recipe than the papers used.
SHORT_NAMES = {
    "resnet50": _of_timm("resnet50.tv_in1k", "bilinear"),
    "resnet101": _of_timm("resnet101.tv_in1k", "bilinear"),
    "dinov2-small": _of_timm("vit_small_patch14_dinov2.lvd142m"),
    "dinov2-base": _of_timm("vit_base_patch14_dinov2.lvd142m"),
    "siglip": Model(
        "vit_base_patch16_siglip_224.webli", "timm/ViT-B-16-SigLIP", (OPEN_CLIP,), tokenizer="tokenizer.json"
    ),
}
TRANSFORMERS = ("siglip", "dinov2-small", "dinov2-base")
"""Those whose OpenVINO graphs are built from their weights, at any precision."""


def timm_name(backbone: str) -> str:
    """The name by which timm knows a backbone."""
    return SHORT_NAMES[backbone].timm_name if backbone in SHORT_NAMES else backbone


def short_name(backbone: str) -> str:
    """The short name for the same published weights, if they have one."""
    return next((name for name, model in SHORT_NAMES.items() if model.repository == f"timm/{backbone}"), backbone)


def full_name(backbone: str) -> str:
    """One spelling for each backbone, with timm's default tag written out since that default can change."""
    name = short_name(backbone.strip().removeprefix("hf-hub:").removeprefix("timm/"))
    return name if name in SHORT_NAMES else short_name(model_of(name).timm_name)


def model_of(backbone: str) -> Model:
    """A backbone's configuration, by a short name or timm's."""
    if model := SHORT_NAMES.get(short_name(backbone)):
        return model
    import difflib

    import timm

    known = [*SHORT_NAMES, *timm.list_models(include_tags=True), *timm.list_models()]
    if backbone not in known:
        close = " or ".join(dict.fromkeys(difflib.get_close_matches(backbone, known))) or "resnet50"
        raise InputError(f"There is no backbone '{backbone}'. Try {close}; give a file with --weights.")
    config = timm.get_pretrained_cfg(backbone) or timm.models.PretrainedCfg()
    file = config.hf_hub_filename or "pytorch_model.bin"
    return Model(
        f"{config.architecture}.{config.tag}" if config.tag else backbone,
        config.hf_hub_id,
        tuple(dict.fromkeys([_TWINS.get(file, SAFETENSORS), file])),
        max(config.input_size[1:]),
        config.interpolation,
    )
