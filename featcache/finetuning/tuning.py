"""Fine-tuning a backbone on labelled images, into a weights file that records whose labels it saw."""

from __future__ import annotations

import dataclasses
import itertools
import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..backbones.recipe import Recipe, make_recipe
from ..backbones.weights import NOTES_KEY, NOTES_VERSION, read_notes
from ..content import HASH_DTYPE, content_hash, file_hash
from ..devices import choose_device, usable_cores
from ..errors import InputError, counted, some
from ..extraction.domain_range import with_domain_range
from ..home_folder import home
from ..images.class_names import class_key, class_order
from ..images.decoding import UnreadableImage, load_image
from ..images.decoding_options import Decoding
from ..images.listing import list_images
from ..images.protocol import Known, keeps_label
from ..outputs import OutputKind, claim
from ..progress import Progress, silent
from ..streaming import map_ahead
from .schedule import Schedule

if TYPE_CHECKING:
    from .objective import Example, Objective

log = logging.getLogger(__name__)

MOST_HELD_BACK = 1000
INT8_SAMPLE = 8


@dataclass(frozen=True)
class Labelled:
    """Image files and their class names.

    For pseudo-labels, `seen` holds the content hashes, in hex, of the images whose true labels made them.
    `decodings` holds each file's `Recipe.decoding` from its cache; without it, the files are taken for one domain.
    """

    files: Sequence[Path]
    labels: Sequence[str]
    seen: Sequence[str] = ()
    decodings: Sequence[Decoding] = ()


class Finetuned(NamedTuple):
    """A weights file, and the notes kept in it: settings, images, losses, held-back accuracy and `seen`."""

    path: Path
    notes: dict[str, Any]


def finetune(
    images: str | Path,
    out: str | Path,
    *,
    backbone: str | None = None,
    weights: str | Path | None = None,
    size: int | None = None,
    crop: str | None = None,
    interpolation: str | None = None,
    pixel_range: str | Sequence[float] | None = None,
    bands: str | Sequence[int] | None = None,
    root: str | Path | None = None,
    classes: str | Path | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    known: Known = None,
    shots: int | str | None = None,
    split_seed: int = 0,
    pseudo_labels: Labelled | None = None,
    overwrite: bool = False,
    device: str | None = None,
    progress: Progress = silent,
    **schedule: Any,
) -> Finetuned:
    """Fine-tune on the labelled `images`, and write the weights to `out`.

    `known`, `shots` and `split_seed` choose the same images as they do in `heads.train`. `pseudo_labels`
    adds target images: see `heads.confident_labels`. `schedule` takes the fields of `Schedule`.
    The same call again resumes, or finds its work done.
    """
    settings = Schedule(**schedule)
    listing = list_images(images, root=root, classes=classes, path_column=path_column, label_column=label_column)
    recipe = make_recipe(
        backbone=backbone,
        weights=weights,
        size=size,
        crop=crop,
        interpolation=interpolation,
        pixel_range=pixel_range,
        bands=bands,
        device=device,
    )
    source = _readable(listing.files, listing.labels, recipe.decoding, progress)
    names = class_order(source.labels)
    if len(names) < 2:
        raise InputError(
            f"{images} holds {counted(len(names), 'class')}. Fine-tuning needs a folder for each of two or more."
        )
    hashes = np.frombuffer(b"".join(_hashes(source.files)), HASH_DTYPE)
    rows = np.flatnonzero(keeps_label(source.labels, hashes, known, shots, split_seed)).tolist()
    decodings = [_domain_decoding(recipe, source.files, hashes.tolist())] * len(rows)
    source = Labelled([source.files[row] for row in rows], [source.labels[row] for row in rows], (), decodings)
    running: dict[str, Any] = {"overwrite": overwrite, "device": device, "progress": progress}
    return finetune_files(recipe, source, pseudo_labels, Path(out).expanduser(), schedule=settings, **running)


def _readable(files: Sequence[Path], labels: Sequence[str], decoding: Decoding, progress: Progress) -> Labelled:
    """The labelled images that decode. The others are named."""

    def fault(row: int) -> str | None:
        try:
            load_image(files[row], 1, decoding)
        except UnreadableImage as error:
            return f"{files[row]} ({error.reason})"
        return None

    rows, faults = [row for row, label in enumerate(labels) if label], {}
    for done, found in enumerate(map_ahead(fault, rows, usable_cores(), ahead=256)):
        if found:
            faults[rows[done]] = found
        progress("Checking images", done + 1, len(rows))
    if faults:
        log.warning("Left out %s that cannot be read: %s.", counted(len(faults), "image"), some(faults.values(), 10))
    rows = [row for row in rows if row not in faults]
    return Labelled([files[row] for row in rows], [labels[row] for row in rows])


def _hashes(files: Sequence[Path]) -> list[bytes]:
    return [file_hash(file) for file in files]


def _domain_decoding(recipe: Recipe, files: Sequence[Path], hashes: Sequence[bytes]) -> Decoding:
    return with_domain_range(recipe, [file for _, file in sorted(zip(hashes, files, strict=True))]).decoding


def finetune_files(
    recipe: Recipe,
    source: Labelled,
    pseudo_labels: Labelled | None = None,
    out: Path | None = None,
    *,
    schedule: Schedule = Schedule(),  # noqa: B008 (it is frozen)
    objective: Objective | None = None,
    frozen_outputs: Path | None = None,
    overwrite: bool = False,
    device: str | None = None,
    progress: Progress = silent,
) -> Finetuned:
    """`finetune` on readable files, starting from a recipe's weights. Their order and names have no effect.

    Without `out` the weights go under `home()`, where the same call finds them.
    An `objective` takes the place of the classifier; `source` then says whose true labels it uses.
    `frozen_outputs` is a folder, the caller's to delete, in which several calls share the frozen stages' work.
    """
    from ..backbones.network import load_backbone
    from .classifying import Classifying
    from .stages import CutBackbone
    from .trainer import Trainer, write_tensors

    where, classes = choose_device(device), class_order(source.labels)
    examples = _examples(recipe, source, pseudo_labels, classes)
    seen = {example.content.hex() for example in examples if not example.pseudo}
    seen.update(recipe.seen, pseudo_labels.seen if pseudo_labels else ())
    notes = {
        "version": NOTES_VERSION,
        "backbone": recipe.backbone,
        **{name: value for name, value in recipe.to_record().items() if name == "interpolation"},
        "size": recipe.size,
        "base_hash": recipe.base_hash or recipe.weights_hash,
        "classes": classes,
        "schedule": dataclasses.asdict(schedule),
        "seen": sorted(seen),
    }
    identity = ascii((notes, recipe.weights_hash, recipe.crop, [example[:3] for example in examples]))
    identity += "".join(ascii(example.decoding) for example in examples if any(example.decoding[:2]))
    identity += objective.identity if objective else ""
    request = content_hash(identity.encode()).hex()
    out = out or home() / "weights" / f"finetuned-{request}.safetensors"
    with claim(out, WEIGHTS, overwrite) as output:
        other = "weights that were fine-tuned on other images or settings"
        if output.can_reuse(lambda earlier: None if earlier["request"] == request else other):
            return Finetuned(out, read_notes(out))
        training, held_back = _hold_back(examples, schedule)
        work = home() / "finetuning" / request
        layer = (objective or Classifying).layer
        network = CutBackbone(load_backbone(recipe), recipe, schedule, where, frozen_outputs or work, layer)
        objective = objective or Classifying(schedule, training, held_back, len(classes), network.width)
        trainer = Trainer(network, schedule, objective)
        notes |= trainer.run(work / "checkpoint.safetensors", progress)
        pseudo = sum(example.pseudo for example in training)
        notes["images"] = {"labelled": len(training) - pseudo, "pseudo_labelled": pseudo, "held_back": len(held_back)}
        if recipe.int8_is_faithful:
            notes["int8_cosine"] = network.int8_cosine(examples[:INT8_SAMPLE])
        notes["request"] = request
        write_tensors(out, trainer.weights(), {NOTES_KEY: json.dumps(notes, sort_keys=True)})
    shutil.rmtree(work, ignore_errors=True)
    return Finetuned(out, notes)


def _examples(
    recipe: Recipe, source: Labelled, pseudo_labels: Labelled | None, classes: Sequence[str]
) -> list[Example]:
    """In order of content, with copies of an image counted once; a true label wins over a guess."""
    from .objective import Example

    numbers = {class_key(name): number for number, name in enumerate(classes)}
    guessed = pseudo_labels or Labelled([], [])
    if others := {name for name in guessed.labels if class_key(name) not in numbers}:
        raise InputError(
            f"The pseudo-labels name classes that the labelled images lack: {some(sorted(others))}. "
            "Give the source and the --known of the run that made them."
        )
    found: dict[bytes, Example] = {}
    for images, pseudo in ((guessed, True), (source, False)):
        hashes = _hashes(images.files)
        decodings = images.decodings or [_domain_decoding(recipe, images.files, hashes)] * len(hashes)
        rows = zip(hashes, images.labels, images.files, decodings, strict=True)
        for content, name, file, decoding in sorted(rows, key=lambda row: row[:3]):
            found[content] = Example(content, numbers[class_key(name)], pseudo, file, decoding)
    return sorted(found.values())


def _hold_back(examples: Sequence[Example], schedule: Schedule) -> tuple[list[Example], list[Example]]:
    """Those to train on and those to measure on. The share rounds down, so small classes lose nothing."""
    labels = np.array([-1 if example.pseudo else example.label for example in examples])
    share = min(schedule.held_back, MOST_HELD_BACK / (labels >= 0).sum())
    rng, held = np.random.default_rng([schedule.seed, 2]), np.zeros(len(labels), bool)
    for label in np.unique(labels[labels >= 0]):
        rows = np.flatnonzero(labels == label)
        held[rng.permutation(rows)[: int(share * len(rows))]] = True
    return list(itertools.compress(examples, ~held)), list(itertools.compress(examples, held))


def _notes_of(file: Path) -> dict[str, Any] | None:
    try:
        notes = read_notes(file)
    except InputError:
        return None
    return notes if "request" in notes else None


WEIGHTS = OutputKind("a file of fine-tuned weights", _notes_of)
