"""From caches and a protocol to a `Problem`: which rows take part, their classes, and the guard against leaks."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

import featcache
from featcache import InputError, Progress, class_numbers, counted, distinct_classes, silent, some

from ..method import Method
from ..methods import METHODS, find_method
from .class_texts import are_only_numbers, class_texts
from .classes import check_class_count, check_numbering, labels_by_row, match_labels, no_image_matches
from .earlier_labels import EarlierLabels, find_earlier
from .inputs import Caches, Inputs, check_text_tower, open_caches, unlabelled_source
from .problem import ROTATED, Problem
from .teachers import teacher_inputs

log = logging.getLogger(__name__)


def open_set_for(method: Method, asked: bool | None) -> bool | None:
    """The setting that a method works in, given what the user asked for."""
    if asked and method.open_set is False:
        fitting = [name for name in METHODS if find_method(name).open_set is not False]
        raise InputError(
            f"{method.name} is a closed-set method: it cannot reject images of unknown classes. With --open-set "
            f"or --known, give --method one of {', '.join(fitting)}."
        )
    return method.open_set if asked is None else asked


def load_problem(
    inputs: Inputs,
    method: Method,
    device: str | None = None,
    progress: Progress = silent,
    *,
    by_threshold: bool = False,
) -> Problem:
    """Open or extract the caches, match their classes, and apply the protocol.

    A closed-set method may have an open-set task if the caller rejects `by_threshold`.
    """
    open_set = inputs.open_set if by_threshold else open_set_for(method, inputs.open_set)
    if method.uses_rotations:
        inputs = replace(inputs, extraction={**inputs.extraction, "rotations": True})
    caches = open_caches(inputs, method.extraction, device, progress)
    target = caches.target
    for cache in caches.all:
        if not cache.readable.any():
            raise InputError(f"{cache.path} holds no readable image. See `featcache info {cache.path}`.")
        if method.uses_rotations and ROTATED not in cache.layers:
            raise InputError(
                f"{method.name} needs features of rotated images, and {cache.path} has none. "
                "Give the images, or extract them with --rotations."
            )
    for cache in [*caches.sources[1:], target]:
        check_numbering(caches.sources[0], cache)
    source_classes = _source_classes(caches)
    given_names, earlier = _given_labels(inputs.target_labels, target, source_classes, device)
    selecting_file = inputs.select_labels
    selecting_names = labels_by_row(selecting_file, target, source_classes) if selecting_file else [""] * len(target)
    known = featcache.known_classes(source_classes, inputs.known)
    classes = distinct_classes(known, _of_readable(given_names, target), (entry.label for entry in earlier.found))
    if len(classes) < 2:
        raise InputError(
            f"{caches.sources[0].path} holds one class, '{classes[0]}', and a classifier needs two or more. "
            "Give a folder with a folder for each class."
        )
    if added := [name for name in classes if name not in known]:
        log.warning(f"{inputs.target_labels} adds classes that the source lacks: {some(added, 10)}.")
    given, selecting = class_numbers(given_names, classes), class_numbers(selecting_names, classes)
    truth = _truth(caches, classes, source_classes)
    truth[(given >= 0) | (selecting >= 0) | ~target.readable] = -1
    selecting[given >= 0] = -1

    source, hidden = _source_rows(inputs, caches, classes, known, source_classes)
    source = source.with_target_labels(caches, np.where(given < len(classes), given, -1))
    _check_leaks(caches, hidden, target.hashes[truth >= 0])
    if copies := np.isin(target.hashes[truth >= 0], source.hashes[source.labels >= 0]).sum():
        images = counted(copies, "scored target image is", "scored target images are")
        log.warning(f"{images} also in the labelled source, which flatters the scores.")
    order = content_order(source.hashes, source.labels)
    readable = np.flatnonzero(target.readable)
    target_rows = readable[content_order(target.hashes[readable], given[readable])]
    teacher, texts = None, None
    if inputs.teacher is None:
        texts = _texts(inputs, method, caches, known, source_classes)
    else:
        taught = teacher_inputs(replace(inputs, open_set=open_set), caches, device, progress)
        teacher = load_problem(taught, find_method("auto"), device, progress)
    return Problem(
        inputs=inputs,
        caches=caches,
        classes=classes,
        open_set=open_set,
        source_caches=source.caches[order],
        source_rows=source.rows[order],
        labels=source.labels[order],
        target_rows=target_rows,
        given=given[target_rows],
        selecting=selecting[target_rows],
        truth=truth[target_rows],
        earlier=earlier,
        with_rotations=method.uses_rotations,
        texts=texts,
        names=_embedded(texts, classes, target, progress),
        teacher=teacher,
    )


def _texts(
    inputs: Inputs, method: Method, caches: Caches, known: list[str], offered: list[str]
) -> dict[str, str] | None:
    """The text of each known class, if names are to be evidence. `offered` are the source's classes before --known."""
    source = caches.sources[0]
    if source.recipe and source.root is None:  # The source is itself made of texts.
        if not method.uses_names:
            raise InputError(f"{method.name} needs source images, and cannot work from --names. Leave out --method.")
        return {name: text for name, text in zip(source.labels, source.paths, strict=True) if name in known}
    if inputs.describe is not None:
        check_text_tower(caches.target, "--describe")
        if not method.uses_names:
            raise InputError(f"{method.name} does not use class names. Leave out --describe.")
    elif not (
        inputs.use_names and method.uses_names and featcache.has_text_tower(caches.target.recipe)
    ) or are_only_numbers(known):
        return None
    texts = class_texts(offered, inputs.describe)
    return {name: texts[name] for name in known}


def _embedded(
    texts: dict[str, str] | None, classes: list[str], target: featcache.Cache, progress: Progress
) -> np.ndarray | None:
    if texts is None or target.recipe is None:
        return None
    names = np.zeros((len(classes), target.layers["pooled"]), np.float32)
    try:
        names[class_numbers(list(texts), classes)] = featcache.embed_texts(
            target.recipe, list(texts.values()), progress
        )
    except InputError as error:
        raise InputError(f"{error}\nThe class names need that text tower; --no-names does without it.") from error
    return names


def _given_labels(
    file: str | Path | None, target: featcache.Cache, classes: list[str], device: str | None
) -> tuple[list[str], EarlierLabels]:
    """A person's label for each of the target's rows, and their labels for images that have left it."""
    if file is None:
        return [""] * len(target), EarlierLabels()
    labels = match_labels(file, target, classes)
    earlier = find_earlier(labels.absent, file, target, device)
    if not any(labels.by_row) and not earlier.found:
        raise no_image_matches(file)
    return labels.by_row, earlier


def content_order(hashes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The order of a task's rows. Folder order would give the class away, and would change with a file's name."""
    words = np.ascontiguousarray(hashes).view(">u8").reshape(-1, 2)
    return np.lexsort((labels, words[:, 1], words[:, 0]))


def _of_readable(labels: list[str], cache: featcache.Cache) -> set[str]:
    return {labels[row] for row in np.flatnonzero(cache.readable)}


def _source_classes(caches: Caches) -> list[str]:
    classes = distinct_classes(*(_of_readable(cache.labels, cache) for cache in caches.sources))
    if not classes:
        raise unlabelled_source(caches.sources[0].root or caches.sources[0].path)
    check_class_count(classes, caches.sources[0])
    return classes


def _truth(caches: Caches, classes: list[str], source_classes: list[str]) -> np.ndarray:
    target = caches.target
    names = distinct_classes(target.labels)
    if names and (class_numbers(names, source_classes) >= len(source_classes)).all():
        log.warning(
            f"The target's folders or labels ({some(names, 3)}) share no class name with the source "
            f"({some(source_classes, 3)}), so it is treated as unlabelled."
        )
        return np.full(len(target), -1)
    return class_numbers(target.labels, classes)


class _SourceRows(NamedTuple):
    """(n,) each: a row's cache among `Caches.all`, its row there, its class number or -1, and its content hash."""

    caches: np.ndarray
    rows: np.ndarray
    labels: np.ndarray
    hashes: np.ndarray

    def with_target_labels(self, caches: Caches, given: np.ndarray) -> "_SourceRows":
        """These rows, followed by the target's rows that the user labelled."""
        rows = np.flatnonzero((given >= 0) & caches.target.readable)
        added = _SourceRows(np.full(len(rows), len(caches.all) - 1), rows, given[rows], caches.target.hashes[rows])
        return _SourceRows(*map(np.concatenate, zip(self, added, strict=True)))


def _source_rows(
    inputs: Inputs, caches: Caches, classes: list[str], known: list[str], source_classes: list[str]
) -> tuple[_SourceRows, np.ndarray]:
    """The source's rows under the protocol, and the hashes of the images whose labels it hides."""
    domains = caches.all[:-1]
    origins = np.repeat(np.arange(len(domains)), [len(cache) for cache in domains])
    rows = np.concatenate([np.arange(len(cache)) for cache in domains])
    hashes = np.concatenate([cache.hashes for cache in domains])
    readable = np.concatenate([cache.readable for cache in domains])
    names = [name for cache in domains for name in cache.labels]

    may_be_labelled = readable & (origins < len(caches.sources))
    offered = [name if allowed else "" for name, allowed in zip(names, may_be_labelled.tolist(), strict=True)]
    labelled = featcache.keeps_label(offered, hashes, inputs.known, inputs.shots, inputs.split_seed)
    labels = np.where(labelled, class_numbers(names, classes), -1)

    source_numbers = class_numbers(names, source_classes)
    of_source_class = (source_numbers >= 0) & (source_numbers < len(source_classes))
    beyond_known = of_source_class & (class_numbers(names, known) >= len(known))
    kept = readable & ~beyond_known
    hidden = np.setdiff1d(hashes[(source_numbers >= 0) & ~labelled], hashes[labelled])
    return _SourceRows(origins[kept], rows[kept], labels[kept], hashes[kept]), hidden


def _check_leaks(caches: Caches, hidden: np.ndarray, scored: np.ndarray) -> None:
    seen = {bytes.fromhex(content) for cache in caches.all if cache.recipe for content in cache.recipe.seen}
    if not seen:
        return
    for hashes, role, remedy in (
        (
            scored,
            "that this task scores on",
            "Fine-tune on the source alone, or extract the target with --labels none.",
        ),
        (
            hidden,
            "whose labels this task hides",
            "Fine-tune with the same --known, --shots and --split-seed.",
        ),
    ):
        if leaked := len(seen.intersection(hashes.tolist())):
            raise InputError(
                f"The backbone of {caches.target.path} was fine-tuned on the labels of "
                f"{counted(leaked, 'image')} {role}. "
                f"{remedy}"
            )
