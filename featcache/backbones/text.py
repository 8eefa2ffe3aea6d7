"""Text in the space of a backbone's image features, through SigLIP's text tower."""

from __future__ import annotations

import io
import re
import string
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..atomic import write_bytes
from ..content import content_hash
from ..home_folder import home
from ..progress import Progress, silent
from .names import SHORT_NAMES, short_name
from .recipe import Recipe
from .recipe_weights import weights_file
from .weights import tokenizer_file

if TYPE_CHECKING:
    from torch import Tensor

CONTEXT = 64
END = 1
"""The token that ends a text, and pads it to `CONTEXT` tokens."""
_HEADS = 12
_PUNCTUATION = str.maketrans(dict.fromkeys("_-/", " ") | dict.fromkeys(set(string.punctuation) - set("_-/")))


def has_text_tower(features: Recipe | str | None) -> bool:
    """Whether texts can be embedded beside the features of a recipe, or of a backbone's published weights.

    Weights from a file have left the text tower's space.
    """
    backbone = features if isinstance(features, str) else features and features.published and features.backbone
    model = backbone and SHORT_NAMES.get(short_name(backbone))
    return bool(model and model.tokenizer)


def caption_of(name: str) -> str:
    """The text that stands for a class name: `TrafficLight` and `traffic_light` are "a photo of a traffic light"."""
    return "a photo of a " + canonical(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))


def canonical(text: str) -> str:
    """Text as the tower was trained on it: in lower case, without punctuation."""
    return " ".join(text.translate(_PUNCTUATION).lower().split())


def embed_texts(recipe: Recipe, texts: Sequence[str], progress: Progress = silent) -> np.ndarray:
    """(len(texts), width) unit rows, for a recipe that `has_text_tower`. Each is computed once, and kept."""
    folder = home() / "texts"
    files = {
        text: folder / f"{content_hash(ascii([recipe.weights_hash, canonical(text)]).encode()).hex()}.npy"
        for text in texts
    }
    found = {text: np.load(file) for text, file in files.items() if file.exists()}
    if missing := [text for text in files if text not in found]:
        tower = _text_tower(recipe)
        for done, text in enumerate(missing, 1):
            found[text] = tower(canonical(text))
            np.save(buffer := io.BytesIO(), found[text])
            with suppress(OSError):  # Only time is at stake.
                write_bytes(files[text], buffer.getvalue())
            progress("Embedding texts", done, len(missing))
    return np.stack([found[text] for text in texts])


def tokenizer_of(recipe: Recipe) -> Path:
    file = tokenizer_file(recipe.backbone, recipe.revision)
    assert file, "the backbone has no text tower"
    return file


def _text_tower(recipe: Recipe) -> Callable[[str], np.ndarray]:
    import safetensors
    import torch
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(tokenizer_of(recipe))).compile()
    with safetensors.safe_open(weights_file(recipe), "pt") as file:
        names = [name for name in file.keys() if name.startswith("text.")]  # noqa: SIM118 (it is no dict)
        weights = {name.removeprefix("text."): file.get_tensor(name) for name in names}

    def embed(text: str) -> np.ndarray:
        tokens = list(tokenizer.encode(text).ids)[: CONTEXT - 1]
        return _transformer(weights, torch.tensor(tokens + [END] * (CONTEXT - len(tokens)))).numpy()

    return embed


def _transformer(weights: dict[str, Tensor], tokens: Tensor) -> Tensor:
    """(CONTEXT,) tokens to a (width,) unit vector: pre-norm blocks without a mask, pooled at the last position."""
    from torch.nn import functional

    def dense(rows: Tensor, name: str) -> Tensor:
        return functional.linear(rows, weights[f"{name}weight"], weights[f"{name}bias"])

    def norm(rows: Tensor, name: str) -> Tensor:
        return functional.layer_norm(rows, rows.shape[-1:], weights[f"{name}weight"], weights[f"{name}bias"], 1e-6)

    rows = weights["token_embedding.weight"][tokens] + weights["positional_embedding"]
    for number in range(sum(name.endswith("ln_1.weight") for name in weights)):
        block = f"transformer.resblocks.{number}."
        projected = dense(norm(rows, f"{block}ln_1."), f"{block}attn.in_proj_")
        queries, keys, values = projected.unflatten(1, (3, _HEADS, -1)).permute(1, 2, 0, 3)
        attended = functional.scaled_dot_product_attention(queries, keys, values)
        rows = rows + dense(attended.transpose(0, 1).flatten(1), f"{block}attn.out_proj.")
        hidden = functional.gelu(dense(norm(rows, f"{block}ln_2."), f"{block}mlp.c_fc."))
        rows = rows + dense(hidden, f"{block}mlp.c_proj.")
    return functional.normalize(dense(norm(rows[-1], "ln_final."), "text_projection."), dim=0)
