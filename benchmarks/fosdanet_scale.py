"""FosDANet's time and memory: `python -m benchmarks.fosdanet_scale`.

Times `heads train` on the largest Office-31 task and on synthetic 2048-d features, and then a step with and
without the memory bank.
"""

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

SOURCE_ROWS = (15_000, 150_000)
TARGET_ROWS = 15_000
KNOWN, CLASSES, WIDTH = 20, 30, 2048


def synthetic(path, count, classes):
    """Write a cache of noisy rows around one centre a class."""
    centres = np.random.default_rng(0).standard_normal((CLASSES, WIDTH), np.float32)
    labels = np.arange(count) % classes
    features = np.random.default_rng([count, classes]).standard_normal((count, WIDTH), np.float32)
    for label in range(classes):
        features[label::classes] += 0.3 * centres[label]
    np.savez(path.with_suffix(".npz"), features=features, labels=[f"class {label:02}" for label in labels])
    featcache.import_features(path.with_suffix(".npz"), path)
    path.with_suffix(".npz").unlink()


def train(source, target):
    """The seconds and peak gigabytes of the whole command, 3-shot."""
    with tempfile.TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("heads"), "train", "--method", "fosdanet", "--known", str(KNOWN)]
        data = ["--shots", "3", "--source", source, "--target", target, "--out", out]
        start = time.perf_counter()
        child = subprocess.Popen([*command, *data], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0
        return time.perf_counter() - start, usage.ru_maxrss / 1e6


def step_times(source, target):
    """Milliseconds a step, with the work between rounds, with and without instance discrimination."""
    import heads
    from heads.fitting.engine import Engine

    method = heads.find_method("fosdanet")
    task = heads.load_problem(heads.Inputs(source, target, known=KNOWN, shots=3), method).task()
    engine = Engine(method, task.to(featcache.choose_device()))
    engine.advance([engine.start(method, 0)], until=1)
    for instance in (True, False):
        trial, start = engine.start(method.with_settings({"instance": instance}), 0), time.perf_counter()
        engine.advance([trial])
        yield 1e3 * (time.perf_counter() - start) / trial.steps


def main():
    with tempfile.TemporaryDirectory() as folder:
        target, sources = Path(folder, "target"), {count: Path(folder, f"source-{count}") for count in SOURCE_ROWS}
        # A child inherits its parent's peak memory, so this process stays small until the commands have run.
        with multiprocessing.Pool(1) as pool:
            pool.starmap(synthetic, [(target, TARGET_ROWS, CLASSES), *((own, n, KNOWN) for n, own in sources.items())])
        tasks = {"amazon to webcam": (cache_of("amazon"), cache_of("webcam"))}
        tasks |= {f"{count:,} source rows": (source, target) for count, source in sources.items()}
        commands = {name: train(*task) for name, task in tasks.items()}
        rows = ([name, *commands[name], *step_times(*task)] for name, task in tasks.items())
        print_table(["Task", "`heads train`, s", "Peak GB", "Step, ms", "Without the bank, ms"], rows)


if __name__ == "__main__":
    main()
