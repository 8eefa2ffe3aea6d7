"""The samples of pictures that Pillow would read wrongly or not at all: scientific TIFFs, 16-bit PNGs and DICOM."""

from __future__ import annotations

import contextlib
import math
import os
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from ..errors import counted

MAX_SAMPLE_BYTES = 4_000_000_000
HEADER = 132
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PNG_MARK = b"\x89PNG\r\n\x1a\n"
_PNG_GREY = 0
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2
_ORIENTATION, _GDAL_NO_DATA = 274, 42113


@dataclass
class Raster:
    """A picture's (height, width, bands) `values` as they are stored, with one band or three.

    Attributes:
        no_data: The value that marks a missing measurement.
        inverted: Whether the lowest value is white.
        opacity: (height, width) uint8.
        orientation: As EXIF numbers it.
    """

    values: np.ndarray
    no_data: float | None = None
    inverted: bool = False
    opacity: np.ndarray | None = None
    orientation: int = 1


@dataclass
class Header:
    """A raster's number of `pixels`, and how to `read` it. `usual` says that Pillow should be tried first."""

    pixels: int
    read: Callable[[], Raster]
    usual: bool = False


def read_header(file: BinaryIO, bands: tuple[int, ...]) -> Header | None:
    """None for a file that is Pillow's alone. No samples are read yet."""
    start = file.read(HEADER)
    file.seek(0)
    if start[128:] == b"DICM":  # First, since its preamble may be a TIFF's.
        return _dicom(file)
    if start.startswith(_TIFF_MARKS):
        return _tiff(file, bands)
    if start.startswith(_PNG_MARK) and start[24:25] == b"\x10" and start[25] != _PNG_GREY:
        return Header(math.prod(struct.unpack(">II", start[16:24])), lambda: _deep_png(file))
    return None


def _deep_png(file: BinaryIO) -> Raster:
    """Pillow keeps only the high byte of 16-bit colour."""
    import imagecodecs

    file.seek(0)
    values = imagecodecs.png_decode(file.read())
    if values.shape[2] == 3:
        return Raster(values)
    return Raster(values[..., :-1], opacity=(values[..., -1] >> 8).astype(np.uint8))


def _tiff(file: BinaryIO, bands: tuple[int, ...]) -> Header | None:
    import tifffile

    try:
        # A microscope's data set may span files, which tifffile would join. Each file is an image by itself.
        tiff = tifffile.TiffFile(file, is_mmstack=False, is_ndtiff=False)
        if len(set(re.findall(r'FileName="([^"]*)"', tiff.ome_metadata or ""))) > 1:
            file.seek(0)
            tiff = tifffile.TiffFile(file, is_mmstack=False, is_ndtiff=False, is_ome=False)
        series: Any = tiff.series[0]
    except (tifffile.TiffFileError, IndexError, struct.error):
        return None  # Pillow may read it, or else names the fault.
    page = series.keyframe
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
        return None
    axes = _with_band_axis(series, bool(bands))
    stacked = "B" in axes and series.axes[axes.index("B")] != "S"
    colours = 3 if page.photometric == _RGB else 1
    has_alpha = not stacked and page.samplesperpixel == colours + 1 and any(page.extrasamples)
    is_plain = not stacked and (page.samplesperpixel == colours or (has_alpha and not bands))
    sizes = dict(zip(axes, series.shape, strict=True))

    def read() -> Raster:
        values = (
            _tiff_samples(series, axes, file) if stacked else _tiff_samples(page, page.axes.replace("S", "B"), file)
        )
        raster = _shown_bands(values, bands, has_alpha)
        raster.inverted = page.photometric == _WHITE_IS_ZERO
        raster.orientation = page.tags.valueof(_ORIENTATION, 1)
        with contextlib.suppress(TypeError, ValueError):
            raster.no_data = float(page.tags.valueof(_GDAL_NO_DATA))
        return raster

    return Header(sizes["Y"] * sizes["X"], read, usual=is_plain and page.dtype in (np.uint8, np.bool_))


def _with_band_axis(series: Any, bands_asked: bool) -> str:
    """tifffile's letters for the axes, with B for the bands, if there are several."""
    axes: str = series.axes
    if axes == "QYX":  # A bare array, as NumPy programs save it: the bands are first or last.
        return "BYX" if series.shape[0] <= series.shape[2] else "YXB"
    for letter in "SC" + (axes[0] if bands_asked and len(axes) == 3 else ""):
        if letter in axes:
            return axes.replace(letter, "B")
    return axes


def _tiff_samples(part: Any, axes: str, file: BinaryIO) -> np.ndarray:
    """(height, width, bands) of a page or a series; of times and depths, the first."""
    if part.nbytes > MAX_SAMPLE_BYTES:
        raise ValueError(f"larger than the limit of {MAX_SAMPLE_BYTES // 10**9} GB of samples")
    page = part.keyframe
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) > os.fstat(file.fileno()).st_size:
        raise ValueError("the file is truncated")
    values = part.asarray(maxworkers=1)[tuple(slice(None) if axis in "YXB" else 0 for axis in axes)]
    kept = [axis for axis in axes if axis in "YXB"]
    return np.moveaxis(values, kept.index("B"), 2) if "B" in kept else values[..., None]


def _shown_bands(values: np.ndarray, bands: tuple[int, ...], has_alpha: bool) -> Raster:
    count = values.shape[2]
    if values.dtype.kind not in "uif":
        values = values.astype(np.uint8) * 255 if values.dtype == bool else np.abs(values)
    if count in (1, 3):
        return Raster(values)
    if bands:
        if max(bands) > count:
            raise ValueError(f"it has {counted(count, 'band')}, and --bands names band {max(bands)}")
        return Raster(values[..., [band - 1 for band in bands]])
    # Writers call any fourth band alpha. A real one is opaque somewhere.
    opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
    if has_alpha and values[..., -1].max() == opaque:
        return Raster(values[..., :-1], opacity=(values[..., -1] * (255 / opaque)).round().astype(np.uint8))
    raise ValueError(f"it has {count} bands; choose red, green and blue with --bands, such as --bands 3,2,1")


def _dicom(file: BinaryIO) -> Header:
    try:
        import pydicom
        from pydicom import pixels
    except ImportError:
        raise ValueError("DICOM needs a library: pip install pydicom") from None
    tags = pydicom.dcmread(file, stop_before_pixels=True)
    if "Rows" not in tags:
        raise ValueError("this DICOM file holds no picture")

    def read() -> Raster:
        file.seek(0)
        values, kind = pixels.pixel_array(file, index=0), tags.PhotometricInterpretation
        if kind == "PALETTE COLOR":
            values = pixels.apply_color_lut(values, tags)[..., :3]
        if values.ndim == 3:
            return Raster(values)
        padding, scaled = tags.get("PixelPaddingValue"), values
        if "ModalityLUTSequence" in tags or (tags.get("RescaleSlope"), tags.get("RescaleIntercept")) != (1, 0):
            scaled = pixels.apply_modality_lut(values, tags)  # To Hounsfield units, in CT.
        if padding is not None and scaled.dtype != np.uint8:
            scaled = np.where(values == padding, np.nan, scaled) if (values == padding).any() else scaled
        return Raster(scaled[..., None], inverted=kind == "MONOCHROME1")

    return Header(tags.Rows * tags.Columns, read)
