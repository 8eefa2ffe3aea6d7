"""Office-31 with ResNet-50, frozen and fine-tuned: `python -m benchmarks.finetuning STUDY [options]`.

- loop: accuracy after each round of the loop.
- source: after fine-tuning on the source alone.
- teacher: taught by SigLIP, with the backbone frozen and then fine-tuned.
- new-images: the same, on a fifth of the target that took no part in training.
- fosdanet: HOS with 20 known classes and one shot, with the adapter alone and with the last stage trained too.

Weights and caches stay under FEATCACHE_HOME, and frozen stages' output (7 GB) beside the benchmarks' caches.
"""

import argparse
import dataclasses
import sys
import time
from collections import defaultdict

import numpy as np
import torch

import featcache
import heads
from benchmarks.harness import CACHES, OFFICE31, cache_of, print_table, task_name

FROZEN = CACHES / "frozen-stages"


def looped(inputs, options):
    method = heads.find_method(options.method).with_settings(dict(each.split("=") for each in options.set))
    schedule = featcache.Schedule(stages=options.stages, steps=options.steps)
    problem = heads.load_problem(inputs, method)
    return heads.solve_with_finetuning(
        problem, method, options.seed, options.rounds, schedule=schedule, frozen_outputs=FROZEN
    )


def by_round(result, metric="accuracy"):
    scores = [each["before"] for each in result.classifier.notes["finetuning"]] + [result.scores]
    return {f"Round {number}" if number else "Frozen": each[metric] for number, each in enumerate(scores)}


def loop(source, target, options):
    return by_round(looped(heads.Inputs(source, target, open_set=False), options))


def source(source, target, options):
    images, method = featcache.Labelled(source.listing().files, source.labels), heads.find_method(options.method)
    weights = featcache.finetune_files(source.recipe, images, frozen_outputs=FROZEN)
    inputs = heads.Inputs(*(featcache.extract_again(cache, weights.path) for cache in (source, target)), open_set=False)
    return {"Fine-tuned on the source": heads.solve(heads.load_problem(inputs, method), method).scores["accuracy"]}


def teacher(source, target, options):
    result = looped(heads.Inputs(source, target, open_set=False, teacher="siglip"), options)
    return {"The teacher": result.teacher.scores["accuracy"], **by_round(result)}


def new_images(source, target, options):
    order = np.random.default_rng(options.seed).permutation(len(target))
    new, rest = (target.subset(np.sort(rows)) for rows in np.split(order, [len(order) // 5]))
    inputs, method = heads.Inputs(source, rest, open_set=False, teacher="siglip"), heads.find_method(options.method)

    @torch.no_grad()
    def accuracy(result):
        features = featcache.cache_for(new.listing(), like=result.problem.caches.target.recipe)
        answers = result.classifier(torch.from_numpy(features.features(method.input_layer))).argmax(1).numpy()
        return 100 * float(np.mean(answers == featcache.class_numbers(features.labels, result.problem.classes)))

    def frozen(inputs):
        return heads.solve(heads.load_problem(inputs, method), method, options.seed)

    tuned = looped(inputs, options)
    return {
        "No teacher": accuracy(frozen(dataclasses.replace(inputs, teacher=None))),
        "Frozen": accuracy(frozen(inputs)),
        "Fine-tuned": accuracy(tuned),
        "The teacher": accuracy(tuned.teacher),
    }


def fosdanet(source, target, options):
    options.method = "fosdanet"
    return by_round(looped(heads.Inputs(source, target, known=20, shots=1, split_seed=options.seed), options), "hos")


def main():
    studies = {study.__name__.replace("_", "-"): study for study in (loop, source, teacher, new_images, fosdanet)}
    tasks = {source[0] + target[0]: (source, target) for source, target in OFFICE31}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--stages", type=int, default=featcache.Schedule.stages)
    parser.add_argument("--steps", type=int, default=featcache.Schedule.steps)
    parser.add_argument("--seed", type=int, default=0)
    options, rows = parser.parse_args(), defaultdict(list)
    for name in options.tasks:
        caches, start = [featcache.open_cache(cache_of(domain)) for domain in tasks[name]], time.perf_counter()
        found = studies[options.study](*caches, options) | {"Minutes": (time.perf_counter() - start) / 60}
        for row, figure in found.items():
            rows[row].append(figure)
        print(name, {row: round(figure, 1) for row, figure in found.items()}, file=sys.stderr, flush=True)
    header = [options.method, *(task_name(*tasks[name]) for name in options.tasks), "Mean"]
    print_table(header, ([name, *row, float(np.mean(row))] for name, row in rows.items()))


if __name__ == "__main__":
    main()
