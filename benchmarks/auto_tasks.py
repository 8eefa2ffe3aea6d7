"""The tasks that `auto` is measured on: the public benchmarks, their label shifts, and shifts made here."""

import dataclasses
import functools
import io
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

import featcache
import heads
from heads.benchmarking.data import fixed_shots
from heads.evaluation.metrics import score
from heads.fitting.fit import fit

from .harness import BACKBONES, CACHES, DATA, DOMAINS, OFFICE31, PHOTO_SKETCH, cache_of

CALTECH = [pair for other in ("amazon", "dslr", "webcam") for pair in ((other, "caltech10"), ("caltech10", other))]
HELD_OUT = [
    ("amazon", "dslr-noise"),
    ("dslr", "webcam-jpeg"),
    ("webcam", "caltech10-edges"),
    ("photo-blur", "sketch"),
    ("sketch", "photo-blur"),
    ("printed", "written"),
    ("written", "printed"),
]


def noise(image, rng):
    pixels = np.asarray(image.convert("L"))
    return Image.fromarray((pixels + rng.normal(0, 30, pixels.shape)).clip(0, 255).astype(np.uint8))


def jpeg(image, rng):
    image.resize((96, 96)).save(file := io.BytesIO(), "JPEG", quality=12)
    return Image.open(file)


def edges(image, rng):
    return ImageOps.invert(ImageOps.autocontrast(image.convert("L").filter(ImageFilter.FIND_EDGES), cutoff=2))


def blur(image, rng):
    return image.convert("L").filter(ImageFilter.GaussianBlur(3))


def images_of(domain):
    """The (class, image) pairs of a domain that is made here: about 400 of them."""
    rng = np.random.default_rng(0)
    if domain == "written":
        from sklearn.datasets import load_digits

        digits = load_digits()
        for label, pixels in zip(digits.target[-400:], digits.images[-400:], strict=True):
            yield label, Image.fromarray((np.pad(pixels, 1) * 255 / 16).astype(np.uint8))
    elif domain == "printed":
        for number in range(400):
            image, font = Image.new("L", (48, 48)), ImageFont.load_default(int(rng.integers(30, 44)))
            place, bold = tuple(24 + rng.integers(-3, 4, 2)), int(rng.integers(3))
            ImageDraw.Draw(image).text(place, str(number % 10), 255, font, "mm", stroke_width=bold)
            yield number % 10, image.rotate(rng.uniform(-20, 20), Image.BILINEAR)
    else:
        original, change = domain.split("-")
        listing = featcache.list_images(DOMAINS[original])
        for label, file in list(zip(listing.labels, listing.files, strict=True))[:: round(len(listing.paths) / 400)]:
            yield label, CHANGES[change](featcache.load_image(file).resize((256, 256)), rng)


CHANGES = {change.__name__: change for change in (noise, jpeg, edges, blur)}


@functools.cache
def cache(domain, backbone):
    if domain in DOMAINS:
        return featcache.open_cache(cache_of(domain, backbone))
    folder = CACHES / "images" / domain
    if not folder.exists():
        for number, (label, image) in enumerate(list(images_of(domain))):
            (folder / str(label)).mkdir(parents=True, exist_ok=True)
            image.save(folder / str(label) / f"{number}.png", compress_level=1)
    return featcache.extract(folder, CACHES / backbone / domain, backbone=BACKBONES[backbone], crop="center")


@dataclass(frozen=True)
class Case:
    """A task, and the target's class numbers to score it by."""

    task: heads.Task
    truth: np.ndarray

    def with_target(self, rows):
        task = dataclasses.replace(self.task, target_views=self.task.target_views[rows], given=self.task.given[rows])
        return Case(task, self.truth[rows])

    def fit(self, seed=0, method="auto", **changes):
        return fit(heads.find_method(method), dataclasses.replace(self.task, **changes), seed)

    @torch.no_grad()
    def answers(self, classifier):
        return heads.answer(classifier(self.task.target), self.task.classes)

    def score(self, classifier):
        """HOS on an open-set task, and else accuracy."""
        metrics = score(self.answers(classifier).labels.numpy(), self.truth, self.task.classes, self.task.open_set)
        return metrics[heads.headline(metrics)]


def case_of(source, target, backbone, open_set=False, **protocol):
    """A closed-set case leaves out the target's images of classes that the source lacks."""
    domains = (cache(own, backbone) if isinstance(own, str) else own for own in (source, target))
    problem = heads.load_problem(heads.Inputs(*domains, open_set=open_set, **protocol), heads.find_method("auto"))
    case = Case(problem.task(), problem.truth)
    return case if open_set else case.with_target(np.flatnonzero(case.truth < case.task.classes))


def whole(source, target, backbone, seed):
    if source == "caltech10":
        own = cache(source, backbone)
        shared = set(map(featcache.class_key, own.classes))
        other = cache(target, backbone)
        target = other.subset([row for row, name in enumerate(other.labels) if featcache.class_key(name) in shared])
    return case_of(source, target, backbone)


def with_counts(counts):
    """Cut the target to `counts(classes, median class size)` images of its classes, taken in a random order."""

    def make(source, target, backbone, seed):
        case = whole(source, target, backbone, seed)
        rng, sizes = np.random.default_rng([seed, len(case.task.labels), len(case.truth)]), np.bincount(case.truth)
        wanted = zip(rng.permutation(len(sizes)), counts(len(sizes), np.median(sizes)), strict=False)
        rows = [rng.permutation(np.flatnonzero(case.truth == label))[:count] for label, count in wanted]
        return case.with_target(np.sort(np.concatenate(rows)))

    return make


def long_tail(classes, size):
    return np.geomspace(size, size / 20, classes).round().clip(min=1).astype(int)


def open_shots(shots):
    def make(source, target, backbone, seed):
        return case_of(source, target, backbone, open_set=True, known=20, shots=shots, split_seed=seed)

    return make


def listed_shots(shots):
    def make(source, target, backbone, seed):
        domain = heads.load_manifest("office31").domains[source]
        labelled, others = fixed_shots(DATA / "lists/pcs", domain, str(shots), cache(source, backbone))
        return case_of(labelled, target, backbone, source_unlabelled=others)

    return make


ROWS = {
    "office31": ("Office-31", OFFICE31, whole),
    "open1": ("Office-31, 20 known, 1-shot (HOS)", OFFICE31, open_shots(1)),
    "open3": ("Office-31, 20 known, 3-shot (HOS)", OFFICE31, open_shots(3)),
    "pcs1": ("Office-31, PCS 1-shot lists", OFFICE31, listed_shots(1)),
    "pcs3": ("Office-31, PCS 3-shot lists", OFFICE31, listed_shots(3)),
    "cut": ("Office-31, target cut to 10 classes", OFFICE31, with_counts(lambda classes, size: [None] * 10)),
    "tail": ("Office-31, target long-tailed 20 to 1", OFFICE31, with_counts(long_tail)),
    "photo_sketch": ("Photos and sketches", PHOTO_SKETCH, whole),
    "caltech10": ("To and from Caltech-10", CALTECH, whole),
    "held_out": ("Held-out shifts", HELD_OUT, whole),
}
"""By name: the title, the (source, target) pairs, and the function that makes a case of a pair."""
