"""From an image file to the picture that a viewer shows, and from that to the squares a backbone sees."""

from __future__ import annotations

import contextlib
import io
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NoReturn, Protocol

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from ..errors import InputError
from .decoding_options import DECODER, Decoding
from .pixel_ranges import Extent, extent_of, range_for, to_bytes
from .rasters import Raster, read_header

MAX_PIXELS = 300_000_000
# Pictures larger than this are decoded one at a time, so that memory does not grow with the cores.
LARGE_PIXELS = 30_000_000
# Pillow's other plugins are not for photographs, and one of them starts Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF", "JPEG2000", "PPM")
CENTER = 7 / 8  # The papers resize to 256 and keep 224.
# Shrinking while decoding stops this far above the size needed, so that the last resize sets the sharpness.
HEADROOM = 1.5

Box = tuple[float, float, float, float]

_JPEG_START = b"\xff\xd8"
_JFIF_72_DPI = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x01\x00\x48\x00\x48\x00\x00"
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def _is_heif(start: bytes) -> bool:
    return start[4:8] == b"ftyp" and start[8:12] in (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1")


def _open_heif(*_: object) -> NoReturn:
    raise ValueError("HEIC needs a library: pip install pillow-heif")


Image.init()  # Pillow would otherwise load its plugins from several threads at once.
try:
    import pillow_heif

    pillow_heif.register_heif_opener()
except ImportError:
    if "HEIF" not in Image.OPEN:
        Image.register_open("HEIF", _open_heif, _is_heif)
# Editors store megabytes of history in a PNG's text. Pillow's limit on all chunks together stays.
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY)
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
    @property
    def decoding(self) -> Decoding: ...


class UnreadableImage(InputError):
    """A file that holds no whole picture. `reason` is the cause without the path."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(path, reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.args[0]} cannot be read: {self.reason}."


def load_image(path: str | Path, at_least: int | None = None, decoding: Decoding | None = None) -> Image.Image:
    """An upright RGB picture, with transparency over white. Raises `UnreadableImage`, an `InputError`.

    With `at_least`, a large picture is shrunk by a whole factor that leaves both sides that long or more.
    `decoding` is a recipe's; without it, a deep picture is scaled by a range of its own.
    """
    decoding = decoding or Decoding()
    with _opened(path) as file, contextlib.ExitStack() as memory:
        picture = _read(file, at_least, decoding, memory)
        if isinstance(picture, Raster):
            image, orientation = _shown(picture, decoding), picture.orientation
        else:
            image, orientation = _eight_bit(picture), _orientation(picture)
        image = _opaque(image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image)
        if at_least and (factor := min(image.size) // at_least) > 1:
            image = image.reduce(factor)
        return image if image.mode == "RGB" else image.convert("RGB")


def deep_extent(path: str | Path, bands: tuple[int, ...] = ()) -> Extent | None:
    """Where a deep picture's values lie. None for an 8-bit one, which is not decoded, or an unreadable one."""
    with contextlib.suppress(UnreadableImage), _opened(path) as file, contextlib.ExitStack() as memory:
        header = read_header(file, bands)
        if header.usual if header else not _is_deep(Image.open(file, formats=FORMATS)):
            return None
        file.seek(0)
        raster = _read(file, None, Decoding(bands=bands), memory)
        if isinstance(raster, Raster) and raster.values.dtype != np.uint8:
            return extent_of(raster.values, raster.no_data)
    return None


@contextlib.contextmanager
def _opened(path: str | Path) -> Iterator[io.BufferedReader]:
    """The file, with whatever goes wrong in reading it as an `UnreadableImage`."""
    try:
        with Path(path).open("rb") as file:
            if not file.peek(1):
                raise ValueError("the file is empty")
            yield file
            return
    except UnidentifiedImageError:
        reason = "not an image in a known format"
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        reason = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    except MemoryError:
        reason = "there was not enough memory"
    except Exception as error:  # Decoders raise many kinds of error on damaged files.
        reason = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
    raise UnreadableImage(path, reason)


def _read(
    file: BinaryIO, at_least: int | None, decoding: Decoding, memory: contextlib.ExitStack
) -> Image.Image | Raster:
    """The stored picture. A large one holds its turn until `memory` is closed."""
    header = read_header(file, decoding.bands) if decoding.version == DECODER else None
    if header:
        _check_size(header.pixels)
        _wait_if_large(header.pixels, memory)
        if header.usual:
            with contextlib.suppress(OSError, ValueError):  # Pillow lacks some of TIFF's compressions.
                image: Image.Image = Image.open(file, formats=FORMATS)
                image.load()
                return image
        return header.read()
    image = _open(file)
    _check_size(image.width * image.height)
    if at_least and image.format in ("JPEG", "MPO"):
        image.draft(None, (at_least, at_least))
    _wait_if_large(image.width * image.height, memory)
    image.load()
    if decoding.version < DECODER or not _is_deep(image):
        return image
    values, clear = np.asarray(image), image.info.get("transparency")
    opacity = None if clear is None else np.where(values == clear, np.uint8(0), np.uint8(255))
    return Raster(values[..., None], opacity=opacity, orientation=_orientation(image))


def _open(file: BinaryIO) -> Image.Image:
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(2) != _JPEG_START:
            raise
    # A JPEG that states no resolution has it sought in its EXIF, where a mistyped tag makes Pillow give up.
    return Image.open(io.BytesIO(_JPEG_START + _JFIF_72_DPI + file.read()), formats=["JPEG"])


def _check_size(pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise Image.DecompressionBombError


def _wait_if_large(pixels: int, memory: contextlib.ExitStack) -> None:
    if pixels > LARGE_PIXELS:
        memory.enter_context(_one_large_picture)


def _is_deep(image: Image.Image) -> bool:
    return image.mode[0] in "IF"


def _orientation(image: Image.Image) -> int:
    """Only this tag is read, so that a fault in the others costs nothing."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Junk fails in many ways, and says nothing about the pixels.
        return 1


def _shown(raster: Raster, decoding: Decoding) -> Image.Image:
    values = raster.values
    if values.dtype != np.uint8:
        pixel_range = decoding.pixel_range
        if pixel_range is None:
            extent = extent_of(values, raster.no_data)
            pixel_range = range_for([extent]) if extent else (0, 1)
        values = to_bytes(values, pixel_range, raster.no_data)
    if raster.inverted:
        values = 255 - values
    image = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    if raster.opacity is not None:
        image.putalpha(Image.fromarray(raster.opacity))
    return image


def _eight_bit(image: Image.Image) -> Image.Image:
    """Deep greyscale as version 1 of the decoder scales it, for the caches and runs that it made."""
    if not _is_deep(image):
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


def load_views(
    path: Path, recipe: Preprocessing, boxes: list[tuple[Box, bool]] | None = None, decoding: Decoding | None = None
) -> np.ndarray | str:
    """The (views, size, size, 3) uint8 pixels of a file, or the reason why it is unreadable."""
    at_least = None if recipe.precision == "fp32" else round(HEADROOM * recipe.size)
    try:
        image = load_image(path, at_least, decoding or recipe.decoding)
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
