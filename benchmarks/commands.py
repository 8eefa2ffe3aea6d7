"""Every command on generated data, small and at ten times the size.

    python -m benchmarks.commands whole|calls|rows [--processor-time]

whole    each as a process of its own, with its peak memory
calls    each in a process that has done its imports, which is what its Python call takes
rows     predicting caches of 100,000 and 1,000,000 rows

The pictures are 48 pixels wide and go through ResNet-18 at 32, so that the backbone hides nothing else.
"""

import contextlib
import csv
import importlib
import io
import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

import featcache

from .harness import print_table, usage_of

SIZES = (1000, 10_000)
"""Images a domain."""
CLASSES = [f"class {number}" for number in range(20)]
ON_PROCESSOR = "--processor-time" in sys.argv
BACKBONE = "--backbone resnet18 --size 32 --precision int8"
PAIR = "--source caches/source --target caches/target"
COMMANDS = {
    "--help": "heads --help",
    "extract": f"featcache extract source --out caches/source {BACKBONE}",
    "": f"featcache extract target --out caches/target {BACKBONE}",
    "extract, unchanged": "featcache extract source --out caches/source",
    "info": "featcache info caches/source",
    "verify": "featcache verify caches/source",
    "export": "featcache export caches/source --out source.npz",
    "import": "featcache import source.npz --out imported",
    "train": f"heads train {PAIR} --out run",
    "train, done already": f"heads train {PAIR} --out run",
    "train, DFR": f"heads train {PAIR} --out dfr --method dfr --set steps=100",
    "sweep, DFR, 4 trials": f"heads sweep {PAIR} --out sweep --method dfr --set steps=100 --trials 4",
    "bench, the probe, 2 runs": "heads bench pair.toml --data caches --out bench --method probe --seeds 0",
    "predict, a cache": "heads predict run caches/target --out cache.csv",
    "predict, images": "heads predict run source --out images.csv",
    "predict, one image": "heads predict run one.jpg",
    "nearest": "heads nearest run one.jpg",
    "report": "heads report run",
    "export to ONNX": "heads export run --out model.onnx",
    "labels, folders": "heads labels run --format folders --out sorted",
    "labels, CVAT": "heads labels run --format cvat --out cvat.xml",
    "audit": "heads audit run --labels audit.csv",
    "review, until it serves": "heads review run --no-browser",
    "prune": "featcache prune --older-than 0",
    "demo": "heads demo",
}
"""In order, since later ones read what earlier ones wrote. One without a name is not shown."""


def paint(count):
    """In the working folder: two domains with a blurred pattern a class, the target tinted, and their manifest."""
    rng = np.random.default_rng(0)
    patterns = rng.uniform(0, 255, (len(CLASSES), 4, 4, 3))
    manifest = 'title = "Patterns"\ncredit = "Generated"\n'
    for domain, tint in (("source", 0), ("target", np.array([20, 0, -20]))):
        for number in range(count):
            label = number % len(CLASSES)
            pixels = (patterns[label] + tint + rng.normal(0, 25, patterns.shape[1:])).clip(0, 255)
            (folder := Path(domain, CLASSES[label])).mkdir(parents=True, exist_ok=True)
            (picture := Image.fromarray(pixels.astype(np.uint8)).resize((48, 48))).save(folder / f"{number}.jpg")
        manifest += f'[domains.{domain}]\nshort = "{domain[0].upper()}"\nimages = {count}\nclasses = {CLASSES}\n'
    picture.save("one.jpg")
    Path("pair.toml").write_text(manifest)


def fill_in_audit():
    with Path("run/to_audit.csv").open(encoding="utf-8-sig", newline="") as file:
        paths = [row["path"] for row in csv.DictReader(file)]
    featcache.write_csv(Path("audit.csv"), ["path", "label"], [(path, Path(path).parent.name) for path in paths])


def as_process(words):
    usage = usage_of(words, until_first_line=words[1] == "review")
    return usage.processor_seconds if ON_PROCESSOR else usage.seconds, usage.gigabytes


def as_call(words):
    import heads

    clock = time.process_time if ON_PROCESSOR else time.perf_counter
    start = clock()
    if words[1] == "review":
        with heads.review("run", browser=False):
            return [clock() - start]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        status = importlib.import_module(f"featcache_cli.{words[0]}").main(words[1:], standalone_mode=False)
    if status:
        raise SystemExit(f"{' '.join(words)} failed:\n{errors.getvalue()}")
    return [clock() - start]


def measure(count, run, demo=False):
    """{name: what `run` gives} for the commands, in a new folder with so many images a domain."""
    found = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["FEATCACHE_HOME"] = f"{folder}/home"
        paint(count)
        for name, command in COMMANDS.items():
            if name == "audit":
                fill_in_audit()
            if name != "demo" or demo:
                found[name] = run(command.split())
    del found[""]
    return found


def whole():
    small, large = measure(SIZES[0], as_process, demo=True), measure(SIZES[1], as_process)
    rows = [[name, times[0], *large.get(name, ("", ""))] for name, times in small.items()]
    print_table(["Seconds", *(f"{count:,} images" for count in SIZES), "Peak GB"], rows)


def calls():
    measure(200, as_call)
    small, large = (measure(count, as_call) for count in SIZES)
    rows = [[name, f"{small[name][0]:.2f}", f"{large[name][0]:.2f}", large[name][0] / small[name][0]] for name in large]
    print_table(["Seconds", *(f"{count:,} images" for count in SIZES), "Growth"], rows)


def write_rows(name, count, shift):
    centres, rng = np.random.default_rng(0).standard_normal((21, 384), np.float32), np.random.default_rng(count)
    labels = rng.integers(len(CLASSES), size=count)
    features = rng.standard_normal((count, 384), np.float32)
    features += (centres + shift * centres[-1])[labels] / 3
    np.savez(f"{name}.npz", features=features, labels=np.array(CLASSES)[labels])
    featcache.import_features(f"{name}.npz", name)
    Path(f"{name}.npz").unlink()


def rows():
    counts = (100_000, 1_000_000)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with ProcessPoolExecutor(1) as elsewhere:  # so that this process stays small
            for job in [("source", 2000, 0), ("target", 1000, 1), *((f"rows-{count}", count, 1) for count in counts)]:
                elsewhere.submit(write_rows, *job).result()
        as_process(["heads", "train", "--source", "source", "--target", "target", "--out", "run"])
        found = (
            [f"{count:,}", *as_process(["heads", "predict", "run", f"rows-{count}", "--out", f"{count}.csv"])]
            for count in counts
        )
        print_table(["heads predict, rows", "Seconds", "Peak GB"], found)


if __name__ == "__main__":
    {"whole": whole, "calls": calls, "rows": rows}[sys.argv[1]]()
