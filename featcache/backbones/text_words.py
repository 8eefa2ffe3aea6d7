"""Words that describe a group of images, for a person who has to name it."""

import functools
import json

import numpy as np

from .recipe import Recipe
from .text import caption_of, embed_texts, has_text_tower, tokenizer_of

_WORD_START = "\u2581"


def suggest_words(
    recipe: Recipe | None, group_means: np.ndarray, domain_mean: np.ndarray, count: int
) -> list[list[str]]:
    """For each of (groups, width) mean features, the `count` nouns that best tell it from the (width,) domain's mean.

    The lists are empty without a text tower. The first call on a machine embeds the nouns, which takes minutes.
    """
    if recipe is None or not has_text_tower(recipe):
        return [[] for _ in group_means]
    words, embeddings = _vocabulary(recipe)
    groups, domain = (np.asarray(means, np.float32) for means in (group_means, domain_mean))
    contrast = groups / np.linalg.norm(groups, axis=1, keepdims=True) - domain / np.linalg.norm(domain) / 2
    return [[words[place] for place in best] for best in np.argsort(-contrast @ embeddings.T, axis=1)[:, :count]]


@functools.lru_cache(maxsize=1)
def _vocabulary(recipe: Recipe) -> tuple[list[str], np.ndarray]:
    """The tokenizer's whole words that name a class of ImageNet-22k, which are nouns for things that can be seen."""
    from timm.data import ImageNetInfo

    nouns = {names.split(",")[0].strip() for names in ImageNetInfo("imagenet-22k").label_descriptions()}
    pieces = (piece for piece, _ in json.loads(tokenizer_of(recipe).read_bytes())["model"]["vocab"])
    whole = (piece[1:] for piece in pieces if piece.startswith(_WORD_START))
    words = [word for word in whole if word in nouns and word.isalpha() and word.islower() and len(word) > 2]
    return words, embed_texts(recipe, [caption_of(word) for word in words])
