"""Drift on the field tasks: how often a batch of 100 raises the alarm, without and with a quarter of a new class.

    python -m benchmarks.drift [BACKBONE] [METHOD]

For each task, and each of the target's classes with 25 images that the source lacks, a run adapts to a random part of
the target without that class. The batches are drawn from the rest. Where the source lacks no class, one is taken from
both domains. The traffic signs come as several frames of each sign, so three files in a row stay together, as they
would in next week's images.
"""

import itertools
import logging
import sys

import numpy as np
import torch

import heads
from heads.evaluation.drift import LEVELS, Sample, compare

from .field_tasks import FIELD, cache
from .harness import print_table

BATCH, NEW = 100, 25
RUNS = 12
"""For each task. Each has its own split, and gives one batch without the new class and one with."""
FIRST_SEED = 100
SMALLEST_TARGET = 60


def shuffled(domain, rows, rng):
    frames = 3 if domain.path.name.startswith("signs") else 1
    things = [list(thing) for _, thing in itertools.groupby(rows, lambda row: thing_of(domain, row, frames))]
    return np.concatenate([things[place] for place in rng.permutation(len(things))])


def thing_of(domain, row, frames):
    return domain.labels[row], (row - domain.labels.index(domain.labels[row])) // frames


def trials(source, target, method):
    """Yield the drift of a batch like the target, and of one with a new class."""
    labels = np.array(target.labels)
    large = [name for name in target.classes if NEW <= (labels == name).sum() <= len(labels) - BATCH - SMALLEST_TARGET]
    candidates = [name for name in large if name not in source.classes] or large
    for seed, new in zip(range(FIRST_SEED, FIRST_SEED + RUNS), itertools.cycle(candidates), strict=False):
        rng = np.random.default_rng(seed)
        usual, novel = (shuffled(target, np.flatnonzero(kept), rng) for kept in (labels != new, labels == new))
        inputs = heads.Inputs(
            source.subset(np.flatnonzero(np.array(source.labels) != new)), target.subset(usual[BATCH:])
        )
        result = heads.solve(heads.load_problem(inputs, method), method, seed)
        classes = result.problem.classes
        reference = Sample.of(result.task.target, result.probabilities, len(classes))
        drifts = []
        for rows in (usual[:BATCH], np.concatenate([usual[: BATCH - NEW], novel[:NEW]])):
            features = torch.from_numpy(target.rows(rows))
            with torch.no_grad():
                drifts.append(
                    compare(reference, Sample.of(features, result.classifier(features), len(classes)), classes)
                )
        yield drifts


def table_rows(backbone, method):
    everything = []
    for source, target in itertools.chain(*FIELD.values()):
        if found := list(trials(cache(source, backbone), cache(target, backbone), method)):
            everything += found
            yield row(f"{source} → {target.partition('-')[2]}", found)
    yield row("All", everything)


def row(name, found):
    false, true = zip(*found, strict=True)
    by_signal = [" / ".join(str(sum(d.signals[s].alarm for d in drifts)) for drifts in (false, true)) for s in LEVELS]
    return name, len(found), *(100 * np.mean([drift.alarm for drift in drifts]) for drifts in (false, true)), *by_signal


def main(backbone="siglip", method="auto"):
    logging.getLogger("heads").setLevel(logging.ERROR)
    header = ["Task", "Runs", "False alarms, %", "New class found, %", *LEVELS]
    print_table(header, table_rows(backbone, heads.find_method(method)))


if __name__ == "__main__":
    main(*sys.argv[1:])
