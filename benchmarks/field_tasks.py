"""The tasks of `benchmarks.field`: real shifts, and targets cut from them. Features are extracted once and kept."""

import dataclasses
import functools
import itertools
from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch

import featcache
import heads
from heads.evaluation.metrics import score

from .harness import CACHES, DATA, DOMAINS, OFFICE31, PHOTO_SKETCH

FAMILIES = {
    "remote": ("resisc", "rsscn7"),
    "waste": ("trashnet", "web"),
    "signs": ("belgium", "germany"),
    "blood": ("jtsc", "cellavision"),
    "steel": ("neu", "xsdd"),
}
FIELD = {
    family: list(itertools.permutations(f"{family}-{domain}" for domain in domains))
    for family, domains in FAMILIES.items()
}
SIX = [*FIELD["remote"], *FIELD["waste"], *FIELD["signs"]]
CALTECH = [("amazon", "caltech10"), ("caltech10", "webcam")]
SURF = list(itertools.permutations(["amazon_SURF_L10", "Caltech10_SURF_L10"]))
MOST_A_CLASS = {"photo": 60, "sketch": 60, "caltech10": 40}
FRAMES = 150


@functools.cache
def cache(domain, backbone):
    """A domain's features, with the backbone's default settings."""
    out = CACHES / "field" / backbone / domain
    if "SURF" in domain:
        return featcache.import_features(DATA / "surf" / f"{domain}.mat", CACHES / "field" / "surf" / domain)
    images = DOMAINS.get(domain) or DATA.joinpath("field", *domain.split("-"))
    if domain in MOST_A_CLASS:
        listing, taken, rows = featcache.list_images(images), Counter(), []
        for row, label in enumerate(listing.labels):
            taken[label] += 1
            rows += [row] * (taken[label] <= MOST_A_CLASS[domain])
        images = listing.subset(rows)
    return featcache.extract(images, out, backbone=backbone)


def of_classes(domain, names):
    keys = set(map(featcache.class_key, names))
    return domain.subset([row for row, name in enumerate(domain.labels) if featcache.class_key(name) in keys])


@dataclass(frozen=True)
class Outcome:
    """A fit's scores in percent, and what it said of itself."""

    accuracy: float
    hos: float
    sure_share: float
    sure_accuracy: float
    """Of the answers with a confidence of 0.9 or more; NaN if there are fewer than 20."""
    notes: dict

    @property
    def in_range(self):
        low, high = self.notes["accuracy_range"]
        return low <= self.accuracy <= high


@dataclass(frozen=True, eq=False)
class Case:
    """A task, and the target's class numbers to score it by."""

    kind: str
    source: str
    target: str
    task: heads.Task
    truth: np.ndarray

    @property
    def family(self):
        if "-" in self.source:
            return self.source.partition("-")[0]
        return "surf" if "SURF" in self.source else "sketch" if self.source in ("photo", "sketch") else "office"

    @property
    def name(self):
        return " to ".join(domain.rpartition("-")[2].partition("_")[0] for domain in (self.source, self.target))

    @property
    def is_open(self):
        return bool((self.truth >= self.task.classes).any())

    def with_target(self, kind, rows, features=None):
        views = self.task.target_views[rows] if features is None else features[:, None]
        task = dataclasses.replace(self.task, target_views=views, given=self.task.given[rows])
        return dataclasses.replace(self, kind=kind, task=task, truth=self.truth[rows])

    @torch.no_grad()
    def run(self, open_set, method="auto", seed=0):
        classifier = heads.fit(heads.find_method(method), dataclasses.replace(self.task, open_set=open_set), seed)
        answers = heads.answer(classifier(self.task.target), self.task.classes)
        labels, sure = answers.labels.numpy(), answers.confidence.numpy() >= 0.9
        metrics = score(labels, self.truth, self.task.classes, True)
        right = labels == np.where(self.truth < self.task.classes, self.truth, heads.REJECTED)
        sure_accuracy = 100 * right[sure].mean() if sure.sum() >= 20 else np.nan
        return Outcome(
            metrics["accuracy"], metrics.get("hos", np.nan), 100 * sure.mean(), sure_accuracy, classifier.notes
        )


def case_of(kind, pair, source, target, **protocol):
    problem = heads.load_problem(heads.Inputs(source, target, **protocol), heads.find_method("auto"))
    return Case(kind, *pair, problem.task(), problem.truth)


def natural(pair, backbone):
    return case_of("natural", pair, *(cache(domain, backbone) for domain in pair))


def closed(pair, backbone, kind="closed", **protocol):
    source, target = (cache(domain, backbone) for domain in pair)
    return case_of(kind, pair, of_classes(source, target.classes), of_classes(target, source.classes), **protocol)


def from_names(pair, backbone):
    """The target alone, with the names of the classes that it shares with the source."""
    source, target = (cache(domain, backbone) for domain in pair)
    target = of_classes(target, source.classes)
    return case_of("names alone", pair, None, target, names=target.classes)


def _generator(case, seed):
    return np.random.default_rng([seed, len(case.truth), len(case.task.labels)])


def one_image(case):
    """The source of a case with one label a class loses its unlabelled images."""
    kept = case.task.labels >= 0
    task = dataclasses.replace(case.task, source_views=case.task.source_views[kept], labels=case.task.labels[kept])
    return dataclasses.replace(case, kind="one image a class", task=task)


def cut(case, seed):
    """The target keeps a third of its classes, and at least three."""
    kept = _generator(case, seed).permutation(case.task.classes)[: max(3, case.task.classes // 3)]
    return case.with_target("cut", np.flatnonzero(np.isin(case.truth, kept)))


def long_tailed(case, seed):
    """The target's classes keep from all to a twentieth of their images."""
    rng = _generator(case, seed)
    shares = rng.permutation(np.geomspace(1, 0.05, case.task.classes))
    return case.with_target("long tail", np.flatnonzero(rng.random(len(case.truth)) < shares[case.truth]))


def one_class(case, seed):
    """One of the larger classes is 90% of the target."""
    rng, sizes = _generator(case, seed), np.bincount(case.truth)
    label = rng.choice(np.flatnonzero(sizes >= np.median(sizes)))
    others = rng.permutation(np.flatnonzero(case.truth != label))[: round(sizes[label] / 9)]
    return case.with_target("one class", np.sort(np.append(np.flatnonzero(case.truth == label), others)))


def with_frames(case, seed):
    """The target also holds near-copies of one image, made by moving its features a little towards other images."""
    rng, rows = _generator(case, seed), case.task.target
    picture = rng.integers(len(rows))
    moves = torch.from_numpy(rng.normal(size=(FRAMES, len(rows))).astype("f4")) @ (rows - rows.mean(0))
    frames = rows[picture] + 0.15 * moves / len(rows) ** 0.5
    return case.with_target("frames", np.append(np.arange(len(rows)), [picture] * FRAMES), torch.cat([rows, frames]))


def with_new_classes(pair, backbone, seed):
    """The source keeps some of the shared classes, and each of the others is new or is left out."""
    source, target = (cache(domain, backbone) for domain in pair)
    rng = np.random.default_rng([seed, len(source), len(target)])
    shared = rng.permutation(of_classes(source, target.classes).classes).tolist()
    known = max(3, int(len(shared) * rng.uniform(0.4, 0.8)))
    new = [name for name in target.classes if name not in shared[:known] and rng.random() < 0.6] or shared[-1:]
    return case_of("new classes", pair, of_classes(source, shared[:known]), of_classes(target, shared[:known] + new))


def suite(backbone, seed=0):
    """Every case. The seed draws the shots and the cuts."""
    office = OFFICE31[::2] if backbone != "siglip" else OFFICE31
    whole = [closed(pair, backbone) for pair in (*SIX, *PHOTO_SKETCH, *CALTECH, *office)]
    varied = [
        case for case in whole if case.family != "office" or (case.target == "webcam" and case.source == "amazon")
    ]
    yield from whole
    yield from (closed(pair, backbone) for pair in (*FIELD["blood"], *FIELD["steel"], *SURF))
    yield from (natural(pair, backbone) for pair in (*SIX, *FIELD["steel"]))
    yield from (with_new_classes(pair, backbone, seed) for pair in (*SIX, *PHOTO_SKETCH, *OFFICE31[1::2]))
    shots = [closed(pair, backbone, "one label a class", shots=1, split_seed=seed) for pair in SIX]
    yield from (*shots, *map(one_image, shots))
    yield from (change(case, seed) for change in (cut, long_tailed, one_class, with_frames) for case in varied)
    if backbone == "siglip":
        yield from (from_names(pair, backbone) for pair in (*SIX, *(OFFICE31[number] for number in (0, 1, 2))))
