"""Scores of the papers' methods over tasks and seeds. Seed s draws its shots with split seed s."""

import functools
import sys

import numpy as np

import featcache
import heads

from . import field_tasks
from .harness import BACKBONES, CACHES, DOMAINS, OFFICE31, SEEDS, cache_of

SMALL_SOURCES = [task for task in OFFICE31 if task[0] != "amazon"]
"""The papers count epochs, and an epoch of amazon is longer than one of the other two together."""


@functools.cache
def cache(domain, backbone, rotations):
    if rotations:
        out = CACHES / f"{backbone}-rotations" / domain
        return featcache.extract(DOMAINS[domain], out, backbone=backbone, crop="center", rotations=True)
    return cache_of(domain, backbone) if backbone in BACKBONES else field_tasks.cache(domain, backbone)


def run(method, task, seed, backbone, known, shots):
    source, target = (cache(domain, backbone, method.uses_rotations) for domain in task)
    if "-" in task[0]:  # Two collections of a field family have only some classes in common.
        source, target = field_tasks.of_classes(source, target.classes), field_tasks.of_classes(target, source.classes)
    inputs = heads.Inputs(source, target, open_set=known is not None, known=known, shots=shots, split_seed=seed)
    return heads.solve(heads.load_problem(inputs, method), method, seed).scores


def measure(name, settings=None, preset=None, *, tasks=OFFICE31, backbone="resnet50", known=None, shots=None):
    """Each metric as a (seeds, tasks) array. A method that draws nothing at random runs once."""
    method = heads.find_method(name).with_preset(preset).with_settings(settings or {})
    seeds = SEEDS if shots or isinstance(method, heads.GradientMethod) else SEEDS[:1]
    runs = [[run(method, task, seed, backbone, known, shots) for task in tasks] for seed in seeds]
    return {metric: np.array([[scores[metric] for scores in row] for row in runs]) for metric in runs[0][0]}


def spread(table):
    """The mean of a (seeds, tasks) array, and its deviation over the seeds."""
    return f"{table.mean():.1f}" + (f" ± {table.mean(1).std(ddof=1):.1f}" if len(table) > 1 else "")


def by_task(table):
    return [*table.mean(0), spread(table)]


OPEN_SET_COLUMNS = ["HOS", "HOS of the means", "OS\\*", "UNK", "OS"]


def open_set_cells(scores):
    """The FosDANet paper takes the harmonic mean last, of OS* and UNK averaged over the tasks."""
    known, unknown = scores["os_star"].mean(), scores["unk"].mean()
    return [spread(scores["hos"]), 2 * known * unknown / (known + unknown), known, unknown, scores["os"].mean()]


def shown(settings):
    return " ".join(f"`{name}={value}`".lower() for name, value in settings.items())


def main(*tables):
    """Print the tables that the command line names, or all of them."""
    by_name = {table.__name__: table for table in tables}
    featcache.check_names(sys.argv[1:], by_name, "a table")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
