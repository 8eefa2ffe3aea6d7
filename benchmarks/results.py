"""Every method, SKADA's adapters and the published rows: `python -m benchmarks.results [NAME ...]`.

A name is a method's, an adapter's or "published"; with none, all run.
Times are processor seconds: set OMP_NUM_THREADS=1.
"""

import functools
import sys
import time
import warnings

import numpy as np
from torch.nn.functional import normalize

import heads
from heads.numerics.pca import joint_axes

from .auto_tasks import cache
from .harness import BACKBONES, OFFICE31, PHOTO_SKETCH, print_table

SKADA = ["LinearOTMappingAdapter", "CORALAdapter", "SubspaceAlignmentAdapter"]
CLOSED = {"Office-31": (OFFICE31, {"open_set": False}), "photo, sketch": (PHOTO_SKETCH, {"open_set": False})}
OPEN = {f"{shots}-shot": (OFFICE31, {"open_set": True, "known": 20, "shots": shots}) for shots in (1, 3)}


def problem_of(pair, backbone, **protocol):
    inputs = heads.Inputs(*(cache(domain, backbone) for domain in pair), **protocol)
    return heads.load_problem(inputs, heads.find_method("auto"))


def own(name, problem):
    method = heads.find_method(name)
    task = problem.task(method.input_layer)  # held, so that reading it is not timed
    start = time.process_time()
    result = heads.solve(problem, method, device=str(task.device))
    seconds = time.process_time() - start
    return result.scores[heads.headline(result.scores)], seconds


def skada_adapter(name, problem):
    """An adapter with its defaults, before the probe's regression. At full width the covariances are singular."""
    import skada
    from sklearn.linear_model import LogisticRegression

    task, start = problem.task(), time.process_time()
    axes = joint_axes([task.source, task.target], 256)
    source, target = ((normalize(rows) @ axes).double().numpy() for rows in (task.source, task.target))
    domains = np.repeat([1, -1], [len(source), len(target)])
    model = skada.make_da_pipeline(getattr(skada, name)(), LogisticRegression(C=10, max_iter=1000))
    with warnings.catch_warnings(action="ignore"):
        model.fit(np.vstack([source, target]), np.append(task.labels, [-1] * len(target)), sample_domain=domains)
    seconds = time.process_time() - start
    return 100 * np.mean(model.predict(target) == problem.truth), seconds


def table(names, groups):
    """A row a method: for each backbone, its mean on each group of (pairs, protocol), and its seconds a task."""

    def cells(name):
        run = functools.partial(skada_adapter if name in SKADA else own, name)
        for backbone in BACKBONES:
            means = [
                np.mean([run(problem_of(pair, backbone, **protocol)) for pair in pairs], 0)
                for pairs, protocol in groups.values()
            ]
            yield from (*(mean[0] for mean in means), means[0][1])

    header = [f"{backbone}: {column}" for backbone in BACKBONES for column in (*groups, "s")]
    if names:
        print_table(["Method", *header], ([name, *cells(name)] for name in names))


def main():
    names = sys.argv[1:] or [*heads.METHODS, *SKADA, "published"]
    settings = {name: heads.find_method(name).open_set for name in names if name in heads.METHODS}
    table([name for name in names if name in SKADA or settings.get(name, True) is not True], CLOSED)
    table([name for name, setting in settings.items() if setting is not False], OPEN)
    if "published" in names:
        rows = heads.load_manifest("office31").published
        cells = (
            [row.method, row.shots or "all", row.mean.get("hos", row.mean.get("accuracy")), row.source] for row in rows
        )
        print_table(["Published", "Shots", "Accuracy or HOS", "From"], cells)


if __name__ == "__main__":
    main()
