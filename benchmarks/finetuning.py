"""Office-31 with ResNet-50, frozen and fine-tuned: `python -m benchmarks.finetuning STUDY [options]`.

- loop: accuracy after each round of the loop.
- source: after fine-tuning on the source alone.
- newer-weights: frozen, with timm's newer ImageNet weights at 288 pixels, from one view and from two.
- teacher: taught by SigLIP, with the backbone frozen and then fine-tuned.
- new-images: the same, on a fifth of the target that took no part in training.
- fosdanet: HOS with 20 known classes and one shot, with the adapter alone and with the last stage trained too.

Weights and caches stay under FEATCACHE_HOME, and frozen stages' output (7 GB) beside the benchmarks' caches.
"""

import argparse
import dataclasses
import itertools
import sys
import time
from collections import defaultdict

import numpy as np
import torch

import featcache
import heads
from benchmarks.harness import CACHES, DOMAINS, OFFICE31, SEEDS, cache_of, print_table, task_name
from benchmarks.scoring import by_task

FROZEN = CACHES / "frozen-stages"


def method_of(options):
    return heads.find_method(options.method).with_settings(dict(each.split("=") for each in options.set))


def frozen(inputs, options):
    method = method_of(options)
    return heads.solve(heads.load_problem(inputs, method), method, options.seed)


def looped(inputs, options):
    method = method_of(options)
    schedule = featcache.Schedule(stages=options.stages, steps=options.steps)
    problem = heads.load_problem(inputs, method)
    return heads.solve_with_finetuning(
        problem, method, options.seed, options.rounds, schedule=schedule, frozen_outputs=FROZEN
    )


def by_round(result, metric="accuracy"):
    scores = [each["before"] for each in result.classifier.notes.get("finetuning", ())] + [result.scores]
    return {f"Round {number}" if number else "Frozen": each[metric] for number, each in enumerate(scores)}


def loop(source, target, options):
    return by_round(looped(heads.Inputs(source, target, open_set=False), options))


def source(source, target, options):
    images = featcache.Labelled(source.listing().files, source.labels)
    weights = featcache.finetune_files(
        source.recipe, images, schedule=featcache.Schedule(seed=options.seed), frozen_outputs=FROZEN
    )
    inputs = heads.Inputs(*(featcache.extract_again(cache, weights.path) for cache in (source, target)), open_set=False)
    return {"Fine-tuned on the source": frozen(inputs, options).scores["accuracy"]}


def newer_weights(source, target, options):
    def accuracy(views):
        recipe = {"backbone": "resnet50.a1_in1k", "size": 288, "crop": "center", "views": views}
        names = (cache.path.name for cache in (source, target))
        caches = (featcache.extract(DOMAINS[name], CACHES / f"resnet50-a1-{views}" / name, **recipe) for name in names)
        return frozen(heads.Inputs(*caches, open_set=False), options).scores["accuracy"]

    return {"One view": accuracy(1), "Two views": accuracy(2)}


def teacher(source, target, options):
    result = looped(heads.Inputs(source, target, open_set=False, teacher="siglip"), options)
    return {"The teacher": result.teacher.scores["accuracy"], **by_round(result)}


def new_images(source, target, options):
    order = np.random.default_rng(options.seed).permutation(len(target))
    new, rest = (target.subset(np.sort(rows)) for rows in np.split(order, [len(order) // 5]))
    inputs, method = heads.Inputs(source, rest, open_set=False, teacher="siglip"), method_of(options)

    @torch.no_grad()
    def accuracy(result):
        features = featcache.cache_for(new.listing(), like=result.problem.caches.target.recipe)
        answers = result.classifier(torch.from_numpy(features.features(method.input_layer))).argmax(1).numpy()
        return 100 * float(np.mean(answers == featcache.class_numbers(features.labels, result.problem.classes)))

    tuned = looped(inputs, options)
    return {
        "No teacher": accuracy(frozen(dataclasses.replace(inputs, teacher=None), options)),
        "Frozen": accuracy(frozen(inputs, options)),
        "Fine-tuned": accuracy(tuned),
        "The teacher": accuracy(tuned.teacher),
    }


def fosdanet(source, target, options):
    options.method = "fosdanet"
    return by_round(looped(heads.Inputs(source, target, known=20, shots=1, split_seed=options.seed), options), "hos")


def main():
    functions = loop, source, newer_weights, teacher, new_images, fosdanet
    studies = {study.__name__.replace("_", "-"): study for study in functions}
    tasks = {source[0] + target[0]: (source, target) for source, target in OFFICE31}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--stages", type=int, default=featcache.Schedule.stages)
    parser.add_argument("--steps", type=int, default=featcache.Schedule.steps)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options, rows = parser.parse_args(), defaultdict(list)
    for seed, name in itertools.product(options.seeds, options.tasks):
        options.seed = seed
        caches, start = [featcache.open_cache(cache_of(domain)) for domain in tasks[name]], time.perf_counter()
        found = studies[options.study](*caches, options) | {"Minutes": (time.perf_counter() - start) / 60}
        for row, figure in found.items():
            rows[row].append(figure)
        print(seed, name, {row: round(figure, 2) for row, figure in found.items()}, file=sys.stderr, flush=True)
    header = [options.method, *(task_name(*tasks[name]) for name in options.tasks), "Mean"]
    print_table(header, ([name, *by_task(np.reshape(row, (len(options.seeds), -1)))] for name, row in rows.items()))


if __name__ == "__main__":
    main()
