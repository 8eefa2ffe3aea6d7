"""`--known` and `--shots`: which source images keep their label.

Fine-tuning and adapting both ask here, since the guard against leaked labels needs them to agree.
"""

import csv
import math
import re
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from ..errors import InputError, counted, some
from .class_names import class_key, class_number, class_numbers, class_order, distinct_classes

Known = int | str | Sequence[str] | None
"""How many of the source's first classes are known, or their names. As typed, "20" or "mug,pen"."""


def parse_known(known: Known) -> int | list[str] | None:
    """`known` as a number or a list of names. One class is too few, so a lone number is always a count."""
    if known is None or isinstance(known, int | np.integer):
        return None if known is None else int(known)
    if isinstance(known, str) and (count := class_number(known)) is not None and "," not in known:
        return count
    names = next(csv.reader([known], skipinitialspace=True)) if isinstance(known, str) else known
    return class_order(str(name).strip() for name in names if str(name).strip())


def known_classes(classes: list[str], known: Known) -> list[str]:
    """The source's classes that `--known` keeps: the first so many, or those that it names."""
    known = parse_known(known)
    if isinstance(known, list):
        wanted, held = set(map(class_key, known)), set(map(class_key, classes))
        if absent := [name for name in known if class_key(name) not in held]:
            raise InputError(f"--known names {some(absent)}, which the source lacks. Choose from {some(classes, 40)}.")
        if len(wanted) < 2:
            raise InputError(f"--known {','.join(known)}: name two or more classes, such as {','.join(classes[:2])}.")
        return [name for name in classes if class_key(name) in wanted]
    if known is not None and not 2 <= known <= len(classes):
        remedy = f"Give 2 to {len(classes)}" if len(classes) > 2 else "Leave it out"
        raise InputError(f"--known {known}: the source has {counted(len(classes), 'class')}. {remedy}.")
    return classes[:known]


def keeps_label(
    labels: Sequence[str], hashes: np.ndarray, known: Known, shots: int | str | None, split_seed: int
) -> np.ndarray:
    """(n,) whether each source image keeps its label, from its class name ("" for none) and its content hash."""
    classes = known_classes(distinct_classes(labels), known)
    numbers = class_numbers(labels, classes)
    numbers[numbers >= len(classes)] = -1
    return numbers >= 0 if shots is None else draw_shots(numbers, hashes, shots, split_seed)


def draw_shots(labels: np.ndarray, hashes: np.ndarray, shots: int | str, seed: int) -> np.ndarray:
    """Choose the rows that keep their label: `shots` a class, or a share such as "3%".

    `labels` is (n,) class numbers, -1 for none; `hashes` is the rows' 16-byte content hashes in any
    array form. Returns an (n,) mask. The draw depends on content alone, so it survives renaming and is
    the same for every backbone; fewer shots are a subset of more, and copies of one image are one shot.
    """
    match = re.fullmatch(r"\s*(?:(\d+)|(\d*\.?\d+)\s*%)\s*", str(shots))
    if not match or not Fraction(match[1] or match[2]) or Fraction(match[2] or 0) > 100:
        raise InputError(f"--shots {shots}: give a number of images a class, such as 3, or a share, such as 3%.")
    if seed < 0:
        raise InputError(f"--split-seed {seed}: give a whole number from 0.")
    content = np.ascontiguousarray(hashes).view(np.uint64).reshape(len(labels), 2)[:, 0]
    chosen = np.zeros(len(labels), dtype=bool)
    for label in np.unique(labels[labels >= 0]):
        rows = np.flatnonzero(labels == label)
        count = int(match[1]) if match[1] else max(1, math.floor(len(rows) * Fraction(match[2]) / 100))
        distinct, first = np.unique(content[rows], return_index=True)
        order = np.random.default_rng([seed, int(distinct[0])]).permutation(len(distinct))
        chosen[rows[first[order[:count]]]] = True
    return chosen
