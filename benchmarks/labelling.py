"""Correct and repeat: do the first 31 images of to_label.csv help `auto` more than 31 random ones?

    python -m benchmarks.labelling [resnet50|dinov2]

Office-31's labels stand in for the user's. Doubtful images are the hard ones, so leaving them out would flatter the
choice: for each seed, all three runs are scored on the same images, those that neither set holds.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

import featcache
import heads
from heads.runs.labelling import worth_labelling

from .harness import OFFICE31, SEEDS, cache_of, print_table, task_name

LABELS = 31


def solved(source, target, seed, labels=None):
    method = heads.find_method("auto")
    inputs = heads.Inputs(source, target, open_set=False, target_labels=labels)
    return heads.solve(heads.load_problem(inputs, method), method, seed)


def with_labels(first, places, seed):
    """The result of training again, with the true labels of the images at these places of the first task."""
    *sources, target = first.problem.caches.all
    with tempfile.TemporaryDirectory() as folder:
        rows = [(target.paths[row], target.labels[row]) for row in first.problem.target_rows[places]]
        featcache.write_csv(Path(folder) / "labels.csv", ("path", "label"), rows)
        return solved(sources, target, seed, Path(folder) / "labels.csv")


def accuracies(source, target, seed):
    first = solved(source, target, seed)
    random = np.random.default_rng(seed).choice(len(first.problem.truth), LABELS, replace=False)
    results = [first, *(with_labels(first, places, seed) for places in (random, worth_labelling(first, LABELS)))]
    scored = np.all([result.problem.truth >= 0 for result in results], 0)
    return [100 * (result.answers.labels.numpy() == first.problem.truth)[scored].mean() for result in results]


def rows(backbone):
    means = []
    for task in OFFICE31:
        caches = [cache_of(domain, backbone) for domain in task]
        means.append(np.mean([accuracies(*caches, seed) for seed in SEEDS], 0))
        yield [task_name(*task), *means[-1]]
    yield ["Mean", *np.mean(means, 0)]


if __name__ == "__main__":
    header = ["Task", "No target labels", f"{LABELS} random", f"{LABELS} chosen"]
    print_table(header, rows(sys.argv[1] if sys.argv[1:] else "resnet50"))
