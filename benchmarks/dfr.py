"""DFR on frozen ResNet-50 features of Office-31: `python -m benchmarks.dfr [TABLE ...]`, for the functions below."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import featcache
import heads
from heads.gradient import draw
from heads.methods.dfr import register

from .harness import OFFICE31, SEEDS, cache_of, print_table, task_name
from .plain_step import plain_steps
from .scoring import by_task, main, measure, shown, spread

PARTS = {"R": "registration", "H": "histogram", "T": "pseudo_labels"}
TABLE_IV = {"HTR": 86.4, "RT": 87.2, "HR": 88.6, "HT": 89.0, "R": 90.1, "T": 90.8, "H": 91.3}
CHOICES = [
    {"statistics": "shared"},
    {"counts": True},
    {"distance": 2},
    {"cycle": True},
    {"centre_check": False},
    {"confidence_check": False},
    {"epochs": 210, "decay": False},
    {"steps": 200},
    {"layer": "pooled"},
]


def presets():
    rows = ([preset or "default", *by_task(measure("dfr", preset=preset)["accuracy"])] for preset in (None, "paper"))
    print_table(["", *(task_name(*task) for task in OFFICE31), "Mean"], rows)


def baselines():
    """The head with none of the paper's three parts, by whose batch-norm statistics it has."""
    none = dict.fromkeys(PARTS.values(), False)
    variants = {
        "source": ("source-only", {}),
        "shared": ("dfr", none | {"statistics": "shared"}),
        "own": ("dfr", none),
    }
    print_table(["Statistics", "Mean"], ([name, spread(measure(*how)["accuracy"])] for name, how in variants.items()))


def ablation():
    rows = (
        [f"DFR-{'/'.join(off)}", spread(measure("dfr", {PARTS[part]: False for part in off})["accuracy"]), paper]
        for off, paper in TABLE_IV.items()
    )
    print_table(["", "Mean", "Paper"], rows)


def choices():
    print_table(["Setting", "Mean"], ([shown(each), spread(measure("dfr", each)["accuracy"])] for each in CHOICES))


def registration():
    """The share of registered values that are the source's, to rounding, in 20 batches of each task and seed."""
    method, shares = heads.find_method("dfr"), {2: [], 8: [], 20: []}
    for pair in OFFICE31:
        task = heads.load_problem(heads.Inputs(*map(cache_of, pair)), method).task(method.input_layer)
        task = task.through(*method.fronts(task))
        for rng in map(np.random.default_rng, SEEDS):
            source, target = (rows[draw(rng, len(rows), 20, 64)] for rows in (task.source, task.target))
            for distance, found in shares.items():
                same = torch.isclose(register(source, target, method.alpha, distance), source, atol=1e-5)
                found.append(100 * same.float().mean().item())
    print_table(["Distance", "Equal to the source, %"], ([key, np.mean(found)] for key, found in shares.items()))


def speed():
    method, device = heads.find_method("dfr"), featcache.choose_device()
    problem = heads.load_problem(heads.Inputs(cache_of("amazon"), cache_of("webcam")), method)
    task = problem.task(method.input_layer).to(device)
    heads.solve(problem, method)
    plain = []
    for settings in ({}, {"steps": 2000}):
        runs = [heads.solve(problem, method.with_settings(settings)) for _ in range(2)]
        steps = runs[0].classifier.notes["steps"]
        ours = 1e3 * min(run.seconds for run in runs) / steps
        plain += [1e3 * plain_steps(task, 300) / 300 for _ in range(2)]
        print(f"{device}, {steps} steps: plain {min(plain):.2f} ms a step, DFR {ours:.2f} ms, {min(plain) / ours:.2f}x")
    with tempfile.TemporaryDirectory() as out:
        data = ["--source", cache_of("amazon"), "--target", cache_of("webcam"), "--out", out]
        start = time.perf_counter()
        subprocess.run([Path(sys.executable).with_name("heads"), "train", "--method", "dfr", *data], check=True)
        print(f"heads train, amazon to webcam: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main(presets, baselines, ablation, choices, registration, speed)
