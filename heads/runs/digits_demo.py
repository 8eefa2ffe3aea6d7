"""`heads demo`: both stages on a small real task that needs no data set to be downloaded.

The handwritten digits are E. Alpaydin and C. Kaynak's, and the two photographs are from the Flickr pages of
danielbuechele and vultilion (CC BY 2.0), all as scikit-learn ships them.
"""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

import featcache
from featcache import Progress, silent

from .records import FORMAT, folder_kind, write_json
from .run import Run
from .training import train

IMAGES_A_CLASS = 80
_RECORD = "demo.json"
_SIDE = 64
_PATCH = 96


def demo(out: str | Path = "featcache-demo", *, device: str | None = None, progress: Progress = silent) -> Run:
    """Adapt the default method from digits on white to other digits on photographs, in the folder `out`.

    It leaves the images in source/ and target/, their caches in cache/, and the run in run/.
    """
    featcache.choose_device(device)
    running: dict[str, Any] = {"device": device, "progress": progress}
    with featcache.claim(out, folder_kind("a demo", _RECORD)) as output:
        write_json(output.path / _RECORD, {"featcache_format": FORMAT})
        source, target = (
            featcache.extract(images, output.path / "cache" / images.name, backbone="resnet50", size=96, **running)
            for images in write_digits(output.path)
        )
        return train(source, target, output.path / "run", open_set=False, overwrite=True, **running)


def write_digits(folder: Path) -> tuple[Path, Path]:
    """Write the class folders source/ and target/ under `folder`. No digit is in both."""
    from sklearn.datasets import load_digits, load_sample_images

    digits, photographs, rng = load_digits(), load_sample_images().images, np.random.default_rng(0)
    source, target = folder / "source", folder / "target"
    for digit in range(10):
        chosen = rng.permutation(np.flatnonzero(digits.target == digit))[: 2 * IMAGES_A_CLASS]
        for domain, rows in zip((source, target), np.split(chosen, 2), strict=True):
            (domain / str(digit)).mkdir(parents=True, exist_ok=True)
            for row in rows:
                paper = np.full(3, 255) if domain == source else _patch(photographs[rng.integers(2)], rng)
                pixels = paper * (1 - _ink(digits.images[row]))
                Image.fromarray(pixels.astype(np.uint8)).save(domain / str(digit) / f"{row:04}.png", compress_level=1)
    return source, target


def _ink(counts: np.ndarray) -> np.ndarray:
    """(side, side, 1) coverage from 0 to 1, from (8, 8) counts of inked pixels out of 16."""
    smooth = Image.fromarray(np.pad(counts, 1).astype(np.float32)).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    return ((np.asarray(smooth) - 4) / 6).clip(0, 1)[..., None]


def _patch(photograph: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(side, side, 3): a random part of a photograph, out of focus and lightened so that ink shows on it."""
    top, left = (int(rng.integers(side - _PATCH)) for side in photograph.shape[:2])
    part = Image.fromarray(photograph[top : top + _PATCH, left : left + _PATCH]).resize((_SIDE, _SIDE))
    return 96 + 0.62 * np.asarray(part.filter(ImageFilter.GaussianBlur(3)))
