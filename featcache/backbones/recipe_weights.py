"""The weights that a recipe names: finding their file, and keeping it with a run."""

from pathlib import Path

from ..errors import InputError
from .hub import cached_file
from .names import model_of
from .recipe import Recipe
from .weights import adopt, as_safetensors, link_weights, published_weights, sha256, stored_path

RUN_FILE = "backbone.safetensors"


def weights_file(recipe: Recipe) -> Path:
    """The safetensors file with the recipe's hash: from this user's store, or else from the hub."""
    path = stored_path(recipe.weights_hash)
    if not path.exists():
        if not recipe.published:
            raise InputError(
                f"These features need {recipe.backbone} weights from a file (SHA-256 "
                f"{recipe.weights_hash[:12]}), which this machine has not seen. Give it with --weights."
            )
        path = _published_file(recipe)
    if sha256(path) != recipe.weights_hash:
        raise InputError(
            f"{path} is damaged, or is not the version that made these features (SHA-256 "
            f"{recipe.weights_hash[:12]}). Delete it and try again, or give the right file with --weights."
        )
    return path


def _published_file(recipe: Recipe) -> Path:
    """The same weights downloaded at another revision spare the network."""
    model = model_of(recipe.backbone)
    latest = cached_file(model.repository, model.files) if model.repository else None
    if latest and sha256(as_safetensors(latest)) == recipe.weights_hash:
        return as_safetensors(latest)
    return published_weights(recipe.backbone, recipe.revision)[0]


def store_weights(recipe: Recipe, folder: Path) -> None:
    """Put weights that cannot be downloaded in a run's folder, so that it works on any machine."""
    if not recipe.published:
        link_weights(weights_file(recipe), folder / RUN_FILE)


def restore_weights(recipe: Recipe, folder: Path) -> None:
    """Make the weights that `store_weights` put in a folder findable by `weights_file`."""
    if recipe.published or stored_path(recipe.weights_hash).exists():
        return
    if not (folder / RUN_FILE).is_file() or adopt(folder / RUN_FILE)[0] != recipe.weights_hash:
        raise InputError(f"{folder / RUN_FILE} is missing or changed. Copy the whole run folder again.")
