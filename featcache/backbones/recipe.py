"""Everything that defines an image's features, and when two sets of features may be used together."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..devices import cpu_has, device_name
from ..errors import InputError
from ..images.decoding_options import DECODER, Decoding, Range, parse_bands, parse_range
from .names import TRANSFORMERS, full_name, model_of, short_name
from .weights import adopt, published_weights, read_notes, sha256, stored_path

if TYPE_CHECKING:
    import numpy as np

DEFAULT_BACKBONE = "resnet50"
CROPS = ("none", "center")
INTERPOLATIONS = ("bilinear", "bicubic")
PRECISIONS = ("fp32", "bf16", "fp16", "int8")
SIZES = range(32, 2049)
VIEWS = range(1, 33)
RECIPE_OPTIONS = (
    "backbone",
    "weights",
    "size",
    "crop",
    "interpolation",
    "precision",
    "views",
    "rotations",
    "own_statistics",
    "pixel_range",
    "bands",
)
LAYERS = ("pooled", "logits")
PLAIN_RESNET = re.compile(r"resnet(18|34|50|101|152)(\.(tv|tv2|a1|a2|a3)_in1k)?")
# The published weights whose int8 features were measured to stand in for fp32's, by reaching this mean cosine.
INT8_COSINE = 0.995
INT8_MEASURED = {
    "resnet50": "5d061a3c593d795bfe682d9b152bafbcf550579873492def3515b46db1189888",
    "siglip": "81942ea8c09b9e41963357cca5d2682118bf7eb7491c2ae51a28bc4f4f95b194",
    "dinov2-small": "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
    "dinov2-base": "55cbb5d887b336d430e649c277b85a1429e724871f9d02ac16203235886d8c7b",
}

_CHOICES: dict[str, range | tuple[str, ...]] = {
    "size": SIZES,
    "views": VIEWS,
    "crop": CROPS,
    "precision": PRECISIONS,
    "interpolation": INTERPOLATIONS,
}
# What a record means by leaving a field out. These stay out, so that the keys and fingerprints of stored features hold.
_UNSTATED: dict[str, Any] = {
    "interpolation": "bilinear",
    "revision": "",
    "decoder": 1,
    "pixel_range": None,
    "range_named": False,
    "bands": (),
    "rotations": False,
}
# The ranges at which both decoders give the same pixels.
_TYPE_RANGES = (None, (0, 1), (0, 65535))

Arrays = dict[str, "np.ndarray"]


@dataclass(frozen=True)
class Recipe:
    """How features are made. Build one with `make_recipe`.

    Attributes:
        backbone: A short name, such as resnet50 or siglip, or a timm name.
        weights_hash: SHA-256 of the weights' safetensors file.
        size: Side of the square that the backbone sees, in pixels.
        crop: "none" keeps the whole frame; "center" keeps the central seven eighths of each side.
        precision: The arithmetic of the backbone. Features are float32 whatever it is.
        views: Views an image: the plain one, its mirror image, then fixed crops.
        own_statistics: Whether batch-norm statistics are estimated on the domain being extracted.
        published: Whether the weights can be downloaded by the backbone's name.
        base_hash: For weights that featcache fine-tuned, the hash of those it first started from.
        seen: Content hashes of the images whose true labels any fine-tuning saw.
        interpolation: The filter that resizes pictures.
        revision: The commit on the hub from which published weights came, if known.
        decoder: The version of the rules by which files become pixels.
        pixel_range: The values of deep pictures that become black and white; None if the domain has none.
        range_named: Whether the user gave that range. If not, each domain's is measured when it is extracted.
        bands: The bands shown of pictures that have many, counted from 1.
        rotations: Whether each view is also turned by 90, 180 and 270 degrees, for the layer "rotated".
    """

    backbone: str
    weights_hash: str
    size: int = 224
    crop: str = "none"
    precision: str = "fp32"
    views: int = 1
    own_statistics: bool = False
    published: bool = True
    base_hash: str = ""
    seen: tuple[str, ...] = field(default=(), repr=False)
    interpolation: str = "bilinear"
    revision: str = field(default="", compare=False, repr=False)
    decoder: int = DECODER
    pixel_range: Range | None = None
    range_named: bool = False
    bands: tuple[int, ...] = ()
    rotations: bool = False

    def __post_init__(self) -> None:
        for name, allowed in _CHOICES.items():
            if (value := getattr(self, name)) not in allowed:
                choice = f"{allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else " or ".join(allowed)
                raise InputError(f"--{name} cannot be {value!r}. Give {choice}.")
        # These come from stored files and go into paths and timm, which also takes URLs and folders.
        if not re.fullmatch(r"[\w.-]+", self.backbone) or not re.fullmatch(r"\w+", self.weights_hash + self.revision):
            raise InputError(f"{self.backbone!r} with hash {self.weights_hash!r} does not name a backbone.")
        if self.decoder > DECODER:
            raise InputError("These features were made by a newer featcache. Upgrade featcache to use them.")
        if self.precision == "int8" and not (self.is_transformer or PLAIN_RESNET.fullmatch(self.backbone)):
            raise InputError(
                f"int8 is for plain ResNets, {', '.join(TRANSFORMERS)}, not {self.backbone}. Leave out --precision."
            )

    @property
    def is_transformer(self) -> bool:
        """Whether the backbone is one of `TRANSFORMERS`."""
        return short_name(self.backbone) in TRANSFORMERS

    @property
    def turns(self) -> int:
        """How many times the backbone sees each view, a quarter turn apart."""
        return 4 if self.rotations else 1

    @property
    def decoding(self) -> Decoding:
        """What `load_image` needs to show a picture as the backbone saw it."""
        return Decoding(self.pixel_range, self.bands, self.decoder)

    @property
    def int8_is_faithful(self) -> bool:
        """Whether this network's int8 features may be paired with its floating-point ones."""
        return (self.base_hash or self.weights_hash) in INT8_MEASURED.values()

    def to_record(self) -> dict[str, Any]:
        """The recipe as plain JSON values."""
        stated = {name: value for name, value in vars(self).items() if (name, value) not in _UNSTATED.items()}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in stated.items()}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Recipe:
        """The inverse of `to_record`."""
        stated: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in record.items()
        }
        return cls(**(_UNSTATED | stated))

    def mismatch(self, other: Recipe) -> str | None:
        """Why features made by the two recipes cannot be used together; None if they can."""
        if short_name(self.backbone) != short_name(other.backbone):
            return f"--backbone differs ({self.backbone} and {other.backbone})"
        for name in ("size", "crop", "interpolation"):
            if getattr(self, name) != getattr(other, name):
                return f"--{name} differs ({getattr(self, name)} and {getattr(other, name)})"
        if self.weights_hash != other.weights_hash:
            return f"the weights differ (SHA-256 {self.weights_hash[:12]} and {other.weights_hash[:12]})"
        if self.decoder != other.decoder and (self.pixel_range or other.pixel_range) not in _TYPE_RANGES:
            return "featcache 0.1.0 scaled deep pixel values differently, so what it made needs --overwrite"
        if (self.precision == "int8") != (other.precision == "int8") and not self.int8_is_faithful:
            return f"--precision differs ({self.precision} and {other.precision})"
        return None


def make_recipe(
    *,
    backbone: str | None = None,
    weights: str | Path | None = None,
    size: int | None = None,
    crop: str | None = None,
    interpolation: str | None = None,
    precision: str | None = None,
    views: int | None = None,
    rotations: bool | None = None,
    own_statistics: bool | None = None,
    pixel_range: str | Sequence[float] | None = None,
    bands: str | Sequence[int] | None = None,
    like: Recipe | None = None,
    device: str | None = None,
) -> Recipe:
    """A recipe from a user's options. What is None comes from `like`, or else is the default.

    Naming `like`'s own backbone keeps its weights. Another backbone brings its own size and interpolation.
    Fine-tuned weights name their backbone themselves.
    """
    network = _network(backbone, weights, like)
    options = {
        "size": size,
        "crop": crop,
        "interpolation": interpolation,
        "precision": precision,
        "views": views,
        "rotations": rotations,
        "own_statistics": own_statistics,
    }
    given: dict[str, Any] = network | {name: value for name, value in options.items() if value is not None}
    if pixel_range is not None:
        given |= {"pixel_range": parse_range(pixel_range), "range_named": True, "decoder": DECODER}
    if bands is not None:
        given |= {"bands": parse_bands(bands), "decoder": DECODER}
    if network:
        given.setdefault("precision", "fp32")
    recipe = dataclasses.replace(like, **given) if like else Recipe(**given)
    if precision is None and network:
        return dataclasses.replace(recipe, precision=_fastest_precision(recipe, device))
    return recipe


def _network(backbone: str | None, weights: str | Path | None, like: Recipe | None) -> dict[str, Any]:
    """The fields of a recipe that a choice of backbone and weights changes; none if they are `like`'s."""
    if backbone is not None and not (like and backbone == like.backbone):
        backbone = full_name(backbone)
    weights_hash, notes = adopt(Path(weights)) if weights is not None else ("", {})
    if backbone and short_name(backbone) != short_name(notes.get("backbone", backbone)):
        raise InputError(f"{weights} holds {notes['backbone']}, not {backbone}. Leave out --backbone.")
    backbone = notes.get("backbone") or backbone or (like.backbone if like else DEFAULT_BACKBONE)
    if like and short_name(like.backbone) == short_name(backbone):
        if weights_hash in ("", like.weights_hash):
            return {}
        network = {}
    elif "size" in notes:
        interpolation = notes.get("interpolation", Recipe.interpolation)
        network = {"backbone": backbone, "size": notes["size"], "interpolation": interpolation}
    else:
        model = model_of(backbone)
        network = {"backbone": backbone, "size": model.size, "interpolation": model.interpolation}
    revision = ""
    if weights is None:
        path, revision = published_weights(backbone)
        weights_hash = sha256(path)
    return network | {
        "weights_hash": weights_hash,
        "published": weights is None,
        "revision": revision,
        "base_hash": notes.get("base_hash", ""),
        "seen": tuple(notes.get("seen", ())),
    }


def arithmetic(precision: str, device: str) -> str:
    """What a recipe's precision is computed in. A CPU would only emulate fp16, and bf16 without the instructions."""
    if device == "cpu" and precision in ("fp16", "bf16"):
        return "bf16" if precision == "bf16" and cpu_has("AVX512BF16") else "fp32"
    return precision


def _fastest_precision(recipe: Recipe, device: str | None) -> str:
    """The fastest precision on a device whose features stand in for fp32's."""
    if device_name(device) != "cpu":
        return "fp16"
    return "int8" if cpu_has("AVX2") and _int8_was_measured(recipe) else arithmetic("bf16", "cpu")


def _int8_was_measured(recipe: Recipe) -> bool:
    """Fine-tuning measures its own weights."""
    if recipe.base_hash:
        return read_notes(stored_path(recipe.weights_hash)).get("int8_cosine", 0) >= INT8_COSINE
    return recipe.int8_is_faithful
