"""Decoding and resizing JPEG files on a GPU, to the pixels that `decoding` gives on the CPU."""

from __future__ import annotations

import io
import threading
import warnings
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torchvision
from PIL import ExifTags, Image
from torch import Tensor

from .decoding import LARGE_PIXELS, Preprocessing, load_views, view_boxes
from .resampling import resampling, resize

# Decoded together at most: 600 MB of device memory.
PIXELS_AT_ONCE = 200_000_000
MAX_JPEG_BYTES = 16_000_000
END_OF_IMAGE = b"\xff\xd9"
# Resize matrices kept on the device, for each thread.
MATRIX_BYTES = 64_000_000

_thread = threading.local()

warnings.filterwarnings("ignore", "The image decoding and encoding capabilities of TorchVision")


@dataclass
class Jpeg:
    """A file that is still to be decoded."""

    path: Path
    data: bytearray
    pixels: int


def read_for_device(path: Path, recipe: Preprocessing) -> Jpeg | np.ndarray | str:
    """A plain JPEG's bytes. Other files get `load_views`: nvJPEG neither rotates nor notices truncation."""
    if not hasattr(torchvision.io, "decode_jpeg"):  # Deprecated in torchvision 0.29.
        return load_views(path, recipe)
    try:
        if path.stat().st_size <= MAX_JPEG_BYTES and (data := path.read_bytes()).endswith(END_OF_IMAGE):
            image = Image.open(io.BytesIO(data), formats=["JPEG"])
            upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            if upright and image.mode in ("RGB", "L") and image.width * image.height <= LARGE_PIXELS:
                return Jpeg(path, bytearray(data), image.width * image.height)
    except Exception:  # `load_views` meets the same fault, and names it.
        pass
    return load_views(path, recipe)


def decode_on_device(jpegs: list[Jpeg], recipe: Preprocessing, device: torch.device) -> list[Tensor | np.ndarray | str]:
    """Each file's (views, size, size, 3) uint8 pixels, or why it is unreadable."""
    if len(jpegs) == 1 or sum(jpeg.pixels for jpeg in jpegs) <= PIXELS_AT_ONCE:
        try:
            data = [torch.frombuffer(jpeg.data, dtype=torch.uint8) for jpeg in jpegs]
            images = torchvision.io.decode_jpeg(data, torchvision.io.ImageReadMode.RGB, device)
        except RuntimeError:
            if len(jpegs) == 1:
                return [load_views(jpegs[0].path, recipe)]
        else:
            views: list[Tensor | np.ndarray | str] = [resize_views(image, recipe) for image in images]
            if device.type == "cuda":  # The images belong to the decoder's stream, which may reuse them.
                torch.cuda.current_stream(device).synchronize()
            return views
    half = len(jpegs) // 2
    return decode_on_device(jpegs[:half], recipe, device) + decode_on_device(jpegs[half:], recipe, device)


def resize_views(image: Tensor, recipe: Preprocessing) -> Tensor:
    """(3, height, width) to (views, size, size, 3), both uint8."""
    values, views = image.float(), []
    for (left, top, right, bottom), mirrored in view_boxes(recipe):
        rows = _matrix(image.shape[1], top, bottom, recipe, image.device)
        columns = _matrix(image.shape[2], left, right, recipe, image.device)
        views.append(resize(values, rows, (columns.flip(0) if mirrored else columns).T))
    return torch.stack(views).round_().to(torch.uint8).permute(0, 2, 3, 1)


def _matrix(length: int, start: float, stop: float, recipe: Preprocessing, device: torch.device) -> Tensor:
    """`resampling` on the device. The latest are kept for each thread, since each has its own stream."""
    kept: OrderedDict[object, Tensor] = vars(_thread).setdefault("matrices", OrderedDict())
    arguments = (length, start, stop, recipe.size, recipe.interpolation)
    key = (arguments, device)
    if key in kept:
        kept.move_to_end(key)
        return kept[key]
    matrix = kept[key] = torch.from_numpy(resampling(*arguments)).to(device)
    excess = sum(each.nbytes for each in kept.values()) - MATRIX_BYTES
    while excess > 0:
        excess -= kept.popitem(last=False)[1].nbytes
    return matrix
