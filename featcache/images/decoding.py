"""From an image file to the picture that a viewer shows, and from that to the squares a backbone sees."""

from __future__ import annotations

import contextlib
import threading
from pathlib import Path
from typing import IO, Protocol

import numpy as np
import pi_heif
from PIL import Image, ImageOps, UnidentifiedImageError

from ..errors import InputError

MAX_PIXELS = 300_000_000
# Pictures larger than this are decoded one at a time, so that memory does not grow with the cores.
LARGE_PIXELS = 30_000_000
# Pillow's other plugins are not for photographs, and one of them starts Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM")
CENTER = 7 / 8  # The papers resize to 256 and keep 224.
# Shrinking while decoding stops this far above the size needed, so that the last resize sets the sharpness.
HEADROOM = 1.5

Box = tuple[float, float, float, float]

pi_heif.register_heif_opener()
if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit would refuse 200-megapixel photographs.
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
_one_large_picture = threading.Lock()


class Preprocessing(Protocol):
    """What decides the pixels that a backbone sees. A `Recipe` is one."""

    @property
    def size(self) -> int: ...
    @property
    def crop(self) -> str: ...
    @property
    def interpolation(self) -> str: ...
    @property
    def views(self) -> int: ...
    @property
    def precision(self) -> str: ...


class UnreadableImage(InputError):
    """A file that holds no whole picture. `reason` is the cause without the path."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(path, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]} cannot be read: {self.reason}."


def load_image(path: str | Path, at_least: int | None = None) -> Image.Image:
    """An upright RGB picture, with transparency over white. Raises `UnreadableImage`, an `InputError`.

    With `at_least`, a large picture is shrunk by a whole factor that leaves both sides that long or more.
    """
    try:
        with Path(path).open("rb") as file:
            if not file.peek(1):
                raise ValueError("the file is empty")
            return _decode(file, at_least)
    except UnidentifiedImageError:
        reason = "not an image in a known format"
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        reason = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        reason = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    raise UnreadableImage(path, reason)


def _decode(file: IO[bytes], at_least: int | None) -> Image.Image:
    image: Image.Image = Image.open(file, formats=FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    if at_least and image.format in ("JPEG", "MPO"):
        image.draft(None, (at_least, at_least))
    with _one_large_picture if image.width * image.height > LARGE_PIXELS else contextlib.nullcontext():
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        image = _opaque(_eight_bit(image))
        if at_least and (factor := min(image.size) // at_least) > 1:
            image = image.reduce(factor)
        return image if image.mode == "RGB" else image.convert("RGB")


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep greyscale, which Pillow's own conversion would clip at 255."""
    if image.mode[0] not in "IF":
        return image
    values = np.nan_to_num(np.array(image, np.float32), copy=False, posinf=0, neginf=0)
    clear = values == image.info["transparency"] if "transparency" in image.info else None
    # Floats and 32-bit integers have no fixed range: widen the usual one to hold every value.
    low, high = min(values.min(), 0), max(values.max(), 1 if image.mode == "F" else 65535)
    values -= low
    values *= 255 / (high - low)
    if clear is not None:
        values[clear] = 255
    return Image.fromarray(values.round(out=values).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image if image.mode in ("RGB", "L") else image.convert("RGB")
    image = image if image.mode == "RGBA" else image.convert("RGBA")
    ground = Image.new("RGB", image.size, "white")
    ground.paste(image, mask=image)
    return ground


def view_boxes(recipe: Preprocessing) -> list[tuple[Box, bool]]:
    """Each view's (left, top, right, bottom) as fractions of the frame, and whether it is mirrored.

    The first is the plain view and the second its mirror image. The rest follow a low-discrepancy
    sequence, so that any number of them covers places and scales evenly, the same for every image.
    """
    boxes = []
    for view in range(recipe.views):
        side, x, y = CENTER if recipe.crop == "center" else 1.0, 0.5, 0.5
        if view > 1:
            scale, x, y = (view * np.array([0.8192, 0.6710, 0.5497]) % 1).tolist()
            side = 0.7 + 0.2 * scale
        left, top = x * (1 - side), y * (1 - side)
        boxes.append(((left, top, left + side, top + side), view % 2 == 1))
    return boxes


def load_views(path: Path, recipe: Preprocessing, boxes: list[tuple[Box, bool]] | None = None) -> np.ndarray | str:
    """The (views, size, size, 3) uint8 pixels of a file, or the reason why it is unreadable."""
    try:
        image = load_image(path, None if recipe.precision == "fp32" else round(HEADROOM * recipe.size))
    except UnreadableImage as error:
        return error.reason
    (width, height), views = image.size, []
    for (left, top, right, bottom), mirrored in boxes or view_boxes(recipe):
        box = (left * width, top * height, right * width, bottom * height)
        pixels = np.asarray(
            image.resize((recipe.size, recipe.size), Image.Resampling[recipe.interpolation.upper()], box)
        )
        views.append(pixels[:, ::-1] if mirrored else pixels)
    return np.stack(views)
