"""Labelling down to_label.csv in three rounds: `python -m benchmarks.labelling [BACKBONE] [--seeds N]`.

The field's labels stand in for a person's, on the nine tasks whose target has 200 images or more, with the domains
as they are and no flag. Each run is scored on the images without a label, over all of the target's classes, and a
rejected image counts as wrong.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch.nn.functional import normalize

import featcache
import heads
from heads.neighbours import nearest
from heads.numerics.graph import NeighbourGraph
from heads.numerics.pca import principal_components
from heads.numerics.scatter import class_metric, one_hot
from heads.runs.labelling import cover, worth_labelling

from .field_tasks import FIELD, SIX, cache
from .harness import print_table

NINE = [*SIX, *FIELD["steel"], FIELD["blood"][1]]
TOTALS = (25, 50, 100)
WRONG_SHARE = 0.1


def solved(source, target, labels, seed):
    """`auto`'s result with the labels {row of the target: class}."""
    method = heads.find_method("auto")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "labels.csv")
        marked = {row: name if name in source.classes else f"{name} (new)" for row, name in labels.items()}
        featcache.write_csv(file, ("path", "label"), [(target.paths[row], name) for row, name in marked.items()])
        problem = heads.load_problem(heads.Inputs(source, target, target_labels=file if labels else None), method)
    return heads.solve(problem, method, seed)


def rounds(source, target, seed, wrong_every=0):
    """The result after each round, and the rows whose labels were made wrong."""
    rng, labels, wrong = np.random.default_rng(seed), {}, set()
    result = solved(source, target, labels, seed)
    for total in TOTALS:
        for row in result.problem.target_rows[worth_labelling(result, total - len(labels))].tolist():
            labels[row] = target.labels[row]
            if wrong_every and len(labels) % wrong_every == seed % wrong_every:
                labels[row] = rng.choice([name for name in target.classes if name != labels[row]])
                wrong.add(row)
        result = solved(source, target, labels, seed)
        yield result, set(wrong)


def accuracy(result):
    scored = result.problem.truth >= 0
    return 100 * (result.answers.labels.numpy() == result.problem.truth)[scored].mean()


def prototype(target, seed):
    """A simple method that ignores the source, to hold `auto` against: its accuracy after each round."""
    truth, classes = torch.from_numpy(target.class_numbers).long(), len(target.classes)
    rows = principal_components(torch.from_numpy(target.features()), 128)
    rows = normalize(NeighbourGraph(rows, 10, classes=1).propagate(rows, 0.6))
    centres = KMeans(TOTALS[0], n_init=3, random_state=seed).fit(rows.numpy()).cluster_centers_
    asked = (rows @ torch.from_numpy(centres).T).argmax(0).unique()
    cosines, neighbours = nearest(rows, rows, 64)
    for more in (*TOTALS[1:], 0):
        points = rows
        for _ in range(4):
            kernel = (2 * (points @ points[asked].T - 1)).exp()
            weights = torch.linalg.solve(kernel[asked] + 0.1 * torch.eye(len(asked)), one_hot(truth[asked], classes))
            best = (kernel @ weights).topk(2)
            points = normalize(rows @ class_metric(rows, best.indices[:, 0], classes, shrinkage=0.5))
        labelled = np.isin(np.arange(len(rows)), asked)
        yield 100 * (best.indices[:, 0] == truth).numpy()[~labelled].mean()
        doubt = (best.values[:, 1] - best.values[:, 0]).argsort().argsort() / len(rows)
        worth = cosines.clamp(min=0) ** 2 * doubt[neighbours] ** 2
        asked = torch.tensor([*asked, *cover(neighbours.numpy(), worth.numpy(), labelled, max(0, more - len(asked)))])


def measure(pair, backbone, seed):
    source, target = (cache(domain, backbone) for domain in pair)
    clean = [result for result, _ in rounds(source, target, seed)]
    noisy = list(rounds(source, target, seed, round(1 / WRONG_SHARE)))
    last, wrong = noisy[-1]
    doubted = set(last.problem.target_rows[last.doubted_labels].tolist())
    held = [
        low <= accuracy(result) <= high for result in clean for low, high in [result.classifier.notes["accuracy_range"]]
    ]
    return [
        *map(accuracy, clean),
        *prototype(target, seed),
        *(accuracy(result) for result, _ in noisy),
        100 * len(doubted & wrong) / len(wrong),
        len(clean[-1].doubted_labels),
        100 * np.mean(held),
    ]


def foreign_images(backbone):
    """The percentage of other collections that a waste model rejects, before and after labels add classes to it."""
    source, target = (cache(domain, backbone) for domain in FIELD["waste"][0])
    added = {row: name for name in ("wood", "textile") for row in np.flatnonzero(np.array(target.labels) == name)[:3]}
    results = [solved(source, target, labels, 0) for labels in ({}, added, dict(list(enumerate(target.labels))[::6]))]
    for family, ((domain, _), _) in FIELD.items():
        if family != "waste":
            rows = torch.from_numpy(cache(domain, backbone).features())
            with torch.no_grad():
                answers = [heads.answer(result.classifier(rows), result.task.classes).labels for result in results]
            yield [domain, *(100 * (labels < 0).float().mean().item() for labels in answers)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbone", nargs="?", default="siglip")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    logging.getLogger("heads").setLevel(logging.ERROR)

    def rows():
        found = []
        for pair in NINE:
            found.append(np.mean([measure(pair, options.backbone, seed) for seed in range(options.seeds)], 0))
            yield [" to ".join(pair), *found[-1]]
        yield ["Mean", *np.mean(found, 0)]

    runs = [f"{name}, {total}" for name in ("auto", "Prototype", "One in ten wrong") for total in TOTALS]
    print_table(["Task", *runs, "Wrong labels doubted, %", "Right labels doubted", "Range holds, %"], rows())
    print_table(["Rejected, %", "No labels", "Two classes added", "94 labels"], foreign_images(options.backbone))


if __name__ == "__main__":
    main()
