"""One range of values for all of a domain's deep pictures, so that their brightness can be compared."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..backbones.recipe import Recipe
from ..devices import usable_cores
from ..errors import InputError
from ..images.decoding import deep_extent
from ..images.decoding_options import DECODER, Range
from ..images.pixel_ranges import Extent, range_for, suits
from ..streaming import map_ahead

log = logging.getLogger(__name__)

SAMPLE = 256
# Pictures whose range is this many times narrower than their domain's would be nearly flat.
FLAT = 16
_EIGHT_BIT_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".webp", ".bmp", ".gif", ".avif", ".heic", ".heif")

File = str | Path


def may_be_deep(file: File) -> bool:
    return not str(file).lower().endswith(_EIGHT_BIT_SUFFIXES)


def has_deep(files: Iterable[File], recipe: Recipe) -> bool:
    """Whether any picture has samples other than unsigned bytes."""
    return any(_extents(files, recipe))


def with_range(recipe: Recipe, pixel_range: Range | None) -> Recipe:
    """The recipe with another measured range. One that the user named stays."""
    return recipe if recipe.range_named else dataclasses.replace(recipe, pixel_range=pixel_range)


def with_domain_range(recipe: Recipe, files: Sequence[File]) -> Recipe:
    """The recipe with a range for these files, from the first 256 deep ones; its present one stands if it suits.

    Give the files in an order that mixes the classes, such as by content hash.
    """
    if recipe.range_named or recipe.decoder < DECODER:
        return recipe
    sample = dict(itertools.islice(_extents(files, recipe), SAMPLE))
    if not sample:
        return with_range(recipe, None)
    needed = range_for(list(sample.values()))
    _refuse_two_scales(sample, needed)
    if recipe.pixel_range and suits(recipe.pixel_range, needed):
        return recipe
    log.info("Pixel values are scaled from %g (black) to %g (white). --pixel-range sets another range.", *needed)
    return with_range(recipe, needed)


def _extents(files: Iterable[File], recipe: Recipe) -> Iterator[tuple[File, Extent]]:
    candidates, cores = filter(may_be_deep, files), usable_cores()
    found = map_ahead(lambda file: (file, deep_extent(file, recipe.bands)), candidates, cores, ahead=cores)
    return ((file, extent) for file, extent in found if extent)


def _refuse_two_scales(sample: dict[File, Extent], needed: Range) -> None:
    """Reflectance from 0 to 1 beside 16-bit counts, say: no one range shows both."""
    floats = {file: extent for file, extent in sample.items() if extent.floating}
    integers = {file: extent for file, extent in sample.items() if not extent.floating}
    if not floats or not integers:
        return
    for kind in (floats, integers):
        low, high = range_for(list(kind.values()))
        if FLAT * (high - low) < needed[1] - needed[0]:
            raise InputError(
                f"{next(iter(floats))} holds floats and {next(iter(integers))} integers, on scales so different that "
                "one range cannot show both. Save them on one scale, or extract them apart."
            )
