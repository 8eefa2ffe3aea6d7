"""Baselines, uneven targets and published figures: `python -m benchmarks.results [TABLE ...]`."""

import warnings

import numpy as np
from torch.nn.functional import normalize

import heads
from heads.numerics.pca import joint_axes

from . import field_tasks
from .harness import OFFICE31, SEEDS, cache_of, print_table
from .scoring import main, measure

SKADA = ["CORALAdapter", "LinearOTMappingAdapter", "SubspaceAlignmentAdapter"]


def skada_accuracy(name, pair):
    """An adapter with its defaults, before the probe's regression. At full width the covariances are singular."""
    import skada
    from sklearn.linear_model import LogisticRegression

    problem = heads.load_problem(heads.Inputs(*map(cache_of, pair)), heads.find_method("probe"))
    task = problem.task()
    axes = joint_axes([task.source, task.target], 256)
    source, target = ((normalize(rows) @ axes).double().numpy() for rows in (task.source, task.target))
    domains = np.repeat([1, -1], [len(source), len(target)])
    model = skada.make_da_pipeline(getattr(skada, name)(), LogisticRegression(C=10, max_iter=1000))
    with warnings.catch_warnings(action="ignore"):
        model.fit(np.vstack([source, target]), np.append(task.labels, [-1] * len(target)), sample_domain=domains)
    return 100 * np.mean(model.predict(target) == problem.truth)


def probe():
    print_table(["", "Office-31"], [["probe", measure("probe")["accuracy"].mean()]])


def adapters():
    rows = ([name, np.mean([skada_accuracy(name, pair) for pair in OFFICE31])] for name in SKADA)
    print_table(["SKADA", "Office-31"], rows)


def only_one_class(case, seed):
    label = np.random.default_rng([seed, len(case.truth)]).choice(np.unique(case.truth))
    return case.with_target("only one class", np.flatnonzero(case.truth == label))


def uneven_table(backbone):
    """Accuracy with and without `even_classes`. The seed also chooses the target's classes."""
    whole = [field_tasks.closed(pair, backbone) for pair in field_tasks.SIX[::2]]
    cuts = {
        "One class": only_one_class,
        "90% one class": field_tasks.one_class,
        "Few classes": field_tasks.cut,
        "Long tail": field_tasks.long_tailed,
        "All classes": lambda case, seed: case,
    }

    def accuracy(method, cut):
        return np.mean([cut(case, seed).run(False, method, seed).accuracy for case in whole for seed in SEEDS])

    def row(name):
        method = heads.find_method(name)
        methods = [method] if name == "probe" else [method, method.with_settings({"even_classes": False})]
        return [name, *(" / ".join(f"{accuracy(each, cut):.1f}" for each in methods) for cut in cuts.values())]

    print_table([backbone, *cuts], map(row, ("probe", "dfr", "spl", "dann")))


def uneven():
    for backbone in ("siglip", "dinov2-small"):
        uneven_table(backbone)


def published():
    rows = heads.load_manifest("office31").published
    cells = (
        [row.method, row.shots or "all", row.mean.get("hos", row.mean.get("accuracy")), row.source] for row in rows
    )
    print_table(["Published", "Shots", "Accuracy or HOS", "From"], cells)


if __name__ == "__main__":
    main(probe, adapters, uneven, published)
