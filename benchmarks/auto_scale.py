"""The default method's time and memory, as the whole `heads train` command: `python -m benchmarks.auto_scale`."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import featcache

from .harness import cache_of, print_table

WIDTH = 2048
SIZES = {
    "A tenth of VisDA": (15_200, 5_500, 12),
    "VisDA's size": (152_000, 55_000, 12),
    "100 classes": (100_000, 100_000, 100),
    "1,000 classes": (100_000, 100_000, 1000),
}


def synthetic(path, count, classes, shifted):
    """Write a cache of noisy rows around one centre a class. In the target, each centre has moved."""
    centres, moves = np.random.default_rng(0).standard_normal((2, classes, WIDTH), np.float32)
    features = np.random.default_rng([count, shifted]).random((count, WIDTH), np.float32)
    for label in range(classes):
        features[label::classes] += 0.15 * centres[label] + 0.1 * shifted * (moves[label] + moves[0])
    np.savez(path.with_suffix(".npz"), features=features, labels=[f"class {row % classes:03}" for row in range(count)])
    featcache.import_features(path.with_suffix(".npz"), path)
    path.with_suffix(".npz").unlink()


def train(source, target):
    """Seconds in all, seconds of the method, peak gigabytes and accuracy, with neither flag."""
    with tempfile.TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("heads"), "train", "--source", source, "--target", target]
        start = time.perf_counter()
        child = subprocess.Popen([*command, "--out", out, "--json"], stdout=subprocess.PIPE)
        record = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
        return time.perf_counter() - start, record["seconds"], usage.ru_maxrss / 1e6, record["metrics"]["accuracy"]


def rows():
    yield ["Amazon to webcam", *train(cache_of("amazon"), cache_of("webcam"))]
    for name, (sources, targets, classes) in SIZES.items():
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "source"), Path(folder, "target")
            # A child inherits its parent's peak memory, so the features are made in other processes.
            with multiprocessing.Pool(2) as pool:
                pool.starmap(synthetic, [(source, sources, classes, False), (target, targets, classes, True)])
            yield [f"{name}: {sources:,} and {targets:,} rows", *train(source, target)]


if __name__ == "__main__":
    print_table(["Task", "`heads train`, s", "The method, s", "Peak GB", "Accuracy"], rows())
