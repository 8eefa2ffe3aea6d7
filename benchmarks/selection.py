"""How good the trial is that a sweep chooses: `python -m benchmarks.selection closed|sketches|open [all] [SEED ...]`.

With `all`, each task is searched again without early stopping, which takes four times as long. The oracle and SKADA's
scorers choose among those trials, which all ran to the end.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

import heads
from heads.fitting.workers import executor_for
from heads.sweeps.search import make_search_space
from heads.sweeps.tournament import Tournament

from .harness import OFFICE31, PHOTO_SKETCH, SEEDS, cache_of, print_table, task_name

STUDIES = {
    "closed": (OFFICE31, {"name": "dfr", "trials": 64}),
    "sketches": (PHOTO_SKETCH, {"name": "dfr", "trials": 64}),
    "open": (OFFICE31, {"name": "fosdanet", "trials": 16, "known": 20, "shots": 3}),
}
IN_FULL = "all" in sys.argv
PEER_ROWS = 200
"""Rows of each domain that SKADA's scorers see: two of them are quadratic in it."""


def skada_scores(problem, task, classifiers):
    """{scorer: a score a trial}. Circular validation is left out, since it trains every trial again."""
    from skada import metrics
    from sklearn.pipeline import make_pipeline

    source, target = task.source[:PEER_ROWS], task.target[:PEER_ROWS]
    rows = torch.cat([source, target]).numpy()
    labels = np.concatenate([problem.labels[:PEER_ROWS], np.full(len(target), -1)])
    domains = np.repeat([1, -2], [len(source), len(target)])
    scorers = {
        "Entropy": metrics.PredictionEntropyScorer(),
        "SND": metrics.SoftNeighborhoodDensity(),
        "IW": metrics.ImportanceWeightedScorer(),
        "DEV": metrics.DeepEmbeddedValidation(random_state=0),
        "MixVal": metrics.MixValScorer(random_state=0),
        "MaNo": metrics.MaNoScorer(),
    }
    # A quick fit on the same classes makes an estimator, which then stands for each trial in turn.
    estimator = heads.Estimator("probe").fit(task.source.numpy()[[*range(len(task.source)), 0]], [*problem.labels, -1])
    found = {name: [] for name in scorers}
    with warnings.catch_warnings(action="ignore"):
        for estimator.classifier_ in classifiers:
            for name, scorer in scorers.items():
                own = make_pipeline(estimator) if name in ("DEV", "MaNo") else estimator
                found[name].append(scorer(own, rows, labels, sample_domain=domains))
    return found


def measure(source, target, seed, name, trials, **protocol):
    method = heads.find_method(name)
    problem = heads.load_problem(heads.Inputs(cache_of(source), cache_of(target), **protocol), method)
    task, search = problem.task(method.input_layer), make_search_space(method, {}, {}, trials)

    def metric(trial):
        scores = heads.evaluation.metrics.score(
            trial.latest[0].labels.numpy(), problem.truth, task.classes, bool(task.open_set)
        )
        return scores[heads.headline(scores)]

    with tempfile.TemporaryDirectory() as scratch, executor_for(None, None, trials) as executor:
        early, full = (Tournament(problem, [seed], Path(scratch, part), executor, None) for part in ("early", "full"))
        early.run(search, True, lambda: None)
        row = {"Defaults": metric(early.trials[0]), "Chosen": metric(early.ranked()[0])}
        if IN_FULL:
            full.run(search, False, lambda: None)
            finished = [trial for trial in full.trials if trial.status != "diverged"]
            row |= {"Chosen, no early stopping": metric(full.ranked()[0]), "Oracle": max(map(metric, finished))}
        if IN_FULL and not protocol:
            classifiers = (heads.Classifier.load(trial.seed_runs[0].model_file) for trial in finished)
            for scorer, scores in skada_scores(problem, task, classifiers).items():
                row[scorer] = metric(finished[np.nan_to_num(scores, nan=-np.inf).argmax()])
    print(source, target, seed, {name: round(value, 1) for name, value in row.items()}, file=sys.stderr)
    return row


def table(tasks, options, seeds):
    """A row a task and one for their mean, over the seeds. `options` are `measure`'s."""
    found = [[measure(*task, seed, **options) for task in tasks] for seed in seeds]
    means = np.mean([[list(row.values()) for row in of_seed] for of_seed in found], 0)
    rows = [[task_name(*task), *row] for task, row in zip(tasks, means, strict=True)]
    print_table(["", *found[0][0]], [*rows, ["Mean", *means.mean(0)]])


if __name__ == "__main__":
    table(*STUDIES[sys.argv[1]], [int(word) for word in sys.argv[2:] if word.isdecimal()] or SEEDS)
