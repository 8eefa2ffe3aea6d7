"""Where weights come from and where they are kept. They are known by the SHA-256 of a safetensors file."""

from __future__ import annotations

import functools
import hashlib
import json
import shutil
from pathlib import Path
from typing import Any

import safetensors

from ..atomic import atomic_file
from ..errors import InputError
from ..home_folder import home
from .hub import hub_file, revision_of
from .names import full_name, model_of

NOTES_KEY = "featcache"
NOTES_VERSION = 1


def download(backbone: str) -> Path:
    """Fetch all that a backbone needs to work without a network, and return the file of its weights."""
    backbone = full_name(backbone)
    path, revision = published_weights(backbone)
    tokenizer_file(backbone, revision)
    return path


def published_weights(backbone: str, revision: str = "") -> tuple[Path, str]:
    """A backbone's published weights as a safetensors file, and the hub's commit that they come from."""
    model = model_of(backbone)
    if not model.repository:
        raise InputError(f"{backbone} has no weights on Hugging Face. Give a file with --weights.")
    file = hub_file(model.repository, model.files, revision, backbone=backbone)
    return as_safetensors(file), revision_of(file)


def tokenizer_file(backbone: str, revision: str = "") -> Path | None:
    """The tokenizer of a backbone's text tower, at a recipe's revision; None if it has no text tower."""
    model = model_of(backbone)
    if not model.repository or not model.tokenizer:
        return None
    return hub_file(model.repository, [model.tokenizer], revision, backbone=backbone)


def sha256(path: Path) -> str:
    """A file's SHA-256, which is also the name that the hub gives to its content."""
    status = path.stat()
    return _sha256(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(maxsize=16)
def _sha256(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stored_path(weights_hash: str) -> Path:
    return home() / "weights" / f"{weights_hash}.safetensors"


def link_weights(stored: Path, destination: Path) -> None:
    """Give a file of the store, which never changes, a second name; copy it if the file system cannot."""
    with atomic_file(destination) as partial:
        try:
            partial.hardlink_to(stored)
        except OSError:
            shutil.copyfile(stored, partial)


def adopt(path: Path) -> tuple[str, dict[str, Any]]:
    """Keep a copy of a user's weights, which may later move or change. Returns their hash and notes."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give --weights a .safetensors, .pth or .pt file.")
    path = as_safetensors(path)
    notes, weights_hash = read_notes(path), sha256(path)
    stored = stored_path(weights_hash)
    if not stored.exists():
        if path.parent == stored.parent:
            link_weights(path, stored)
        else:
            with atomic_file(stored) as partial:
                shutil.copyfile(path, partial)
    return weights_hash, notes


def as_safetensors(path: Path) -> Path:
    """The file itself, or a torch checkpoint's conversion. The restricted loader builds tensors and runs nothing."""
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":
            return path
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
