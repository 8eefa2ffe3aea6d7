"""Where weights come from and where they are kept. They are known by the SHA-256 of a safetensors file."""

from __future__ import annotations

import contextlib
import hashlib
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import safetensors

from ..atomic import atomic_file
from ..errors import InputError
from ..home_folder import home

log = logging.getLogger(__name__)

# timm's own default for these two names is another training recipe than the papers used.
TIMM_NAMES = {"resnet50": "resnet50.tv_in1k", "resnet101": "resnet101.tv_in1k"}
HUB_FILE = "model.safetensors"
NOTES_KEY = "featcache"
NOTES_VERSION = 1


def timm_name(backbone: str) -> str:
    """The name by which timm knows a backbone."""
    return TIMM_NAMES.get(backbone, backbone)


def full_name(backbone: str) -> str:
    """One spelling for each backbone, with timm's default tag written out since that default can change."""
    name = timm_name(backbone.strip().removeprefix("hf-hub:").removeprefix("timm/"))
    if name not in TIMM_NAMES.values() and not _downloaded(name):
        name = _timm_config(name)[0]
    return next((short for short, long in TIMM_NAMES.items() if long == name), name)


def _timm_config(name: str) -> tuple[str, str | None]:
    """A model's name with its tag, and its place on the hub."""
    import difflib

    import timm

    known = timm.list_models(include_tags=True) + timm.list_models()
    if name not in known:
        close = " or ".join(difflib.get_close_matches(name, known)) or "resnet50"
        raise InputError(f"timm has no backbone '{name}'. Try {close}; give a file with --weights.")
    config = timm.get_pretrained_cfg(name)
    if config is None or not config.tag:
        return name, None
    return f"{config.architecture}.{config.tag}", config.hf_hub_id


def _downloaded(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(f"timm/{name}", HUB_FILE)
    except ValueError:  # Not a name that a repository could have.
        return None
    return Path(found) if isinstance(found, str) else None


def download(backbone: str) -> Path:
    """The file of a backbone's published weights. The network is used only the first time."""
    name = timm_name(full_name(backbone))
    if found := _downloaded(name):
        return found
    from huggingface_hub import hf_hub_download

    repository = _timm_config(name)[1]
    if not repository:
        raise InputError(f"{backbone} has no weights on Hugging Face. Give a file with --weights.")
    log.info("Downloading the weights of %s from Hugging Face.", name)
    try:
        # A fixed user agent: the default one reports what is installed.
        return Path(hf_hub_download(repository, HUB_FILE, headers={"user-agent": "featcache"}))
    except Exception as error:  # The hub's errors share no base class with its HTTP client's.
        raise InputError(
            f"Could not download {repository}: {str(error).strip().splitlines()[0]}\n"
            f"Run `featcache download {backbone}` when online, or give a file with --weights."
        ) from error


def sha256(path: Path) -> str:
    """A file's SHA-256, which is also the name that the hub gives to its content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stored_path(weights_hash: str) -> Path:
    return home() / "weights" / f"{weights_hash}.safetensors"


def copy_weights(source: Path, destination: Path) -> None:
    if source.parent == destination.parent:  # Nothing in the store changes, so its files can share their bytes.
        with contextlib.suppress(OSError):
            return destination.hardlink_to(source)
    with atomic_file(destination) as partial:
        shutil.copyfile(source, partial)


def adopt(path: Path) -> tuple[str, dict[str, Any]]:
    """Keep a copy of a user's weights, which may later move or change. Returns their hash and notes."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give --weights a .safetensors, .pth or .pt file.")
    with path.open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    if not is_safetensors:
        path = _converted(path)
    notes, weights_hash = read_notes(path), sha256(path)
    if not stored_path(weights_hash).exists():
        copy_weights(path, stored_path(weights_hash))
    return weights_hash, notes


def _converted(path: Path) -> Path:
    """A torch checkpoint as safetensors. The restricted loader builds tensors and runs nothing."""
    converted = stored_path(f"from-{sha256(path)}")
    if converted.exists():
        return converted
    from safetensors.torch import save_file
    from timm.models import load_state_dict

    try:
        state = load_state_dict(str(path), weights_only=True)
        tensors = {name: tensor.contiguous().clone() for name, tensor in state.items()}
    except Exception as error:  # A damaged pickle can raise anything.
        raise InputError(
            f"{path} is not a file of plain tensors: it is damaged, or holds Python objects, which are "
            "never loaded. Save the model's state_dict() with torch.save or as safetensors."
        ) from error
    with atomic_file(converted) as partial:
        save_file(tensors, partial)
    return converted


def read_notes(path: Path) -> dict[str, Any]:
    """What fine-tuning recorded in a weights file; empty for weights from elsewhere."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes = json.loads((file.metadata() or {}).get(NOTES_KEY, "{}"))
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path} is not a whole safetensors file ({error}). Copy it again.") from error
    if notes.get("version", 0) > NOTES_VERSION:
        raise InputError(f"{path} was written by a newer featcache. Upgrade to read it.")
    return notes
