"""What a command spends around its work: `python -m benchmarks.startup fit|first-use [--processor-time]`.

fit          `heads train` from SigLIP's caches of amazon and webcam, beside importing torch
first-use    `featcache extract` of four images with an empty FEATCACHE_HOME, and again; the weights are downloaded
"""

import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import featcache

from .harness import CACHES, DOMAINS, print_table, usage_of

REPEATS = 3
BACKBONES = ("resnet50", "siglip", "dinov2-small", "dinov2-base", "resnet18")
ON_PROCESSOR = "--processor-time" in sys.argv


def seconds(words, environment=None):
    usage = usage_of(words, environment)
    return usage.processor_seconds if ON_PROCESSOR else usage.seconds


def siglip_cache(domain):
    """The one that `benchmarks.field` uses."""
    path = CACHES / "field/siglip" / domain
    return path if path.exists() else featcache.extract(DOMAINS[domain], path, backbone="siglip").path


def fit(scratch):
    """The commands take turns, so that a busy moment falls on all alike. The first turn embeds the class names."""
    train = ["heads", "train", "--source", siglip_cache("amazon"), "--target", siglip_cache("webcam")]
    variants = {"heads train": [], "--no-names": ["--no-names"], "--known 20": ["--known", "20"]}
    turns = {name: [] for name in ("import torch", *variants)}
    for turn in range(1 + REPEATS):
        turns["import torch"].append((seconds(["python", "-c", "import torch"]), 0))
        for number, (name, options) in enumerate(variants.items()):
            usage = usage_of([*train, *options, "--out", out := scratch / f"{turn}-{number}"])
            fitting = json.loads((out / "run.json").read_text())["seconds"]
            share = usage.processor_seconds / usage.seconds if ON_PROCESSOR else 1
            turns[name].append((share * usage.seconds, share * fitting))
    medians = {name: list(map(statistics.median, zip(*times[1:], strict=True))) for name, times in turns.items()}
    torch = medians["import torch"][0]
    rows = [[name, *times, f"{(times[0] - times[1]) / torch:.2f}"] for name, times in medians.items()]
    print_table(["", "Seconds", "Of which the fit", "The rest, in imports of torch"], rows)


def first_use(scratch):
    (images := scratch / "images").mkdir()
    for number, file in enumerate(sorted(DOMAINS["amazon"].rglob("*.jpg"))[:4]):
        shutil.copy(file, images / f"{number}.jpg")

    def row(backbone):
        usage_of(["featcache", "download", backbone])
        extract = ["featcache", "extract", images, "--backbone", backbone, "--out"]
        home = {"FEATCACHE_HOME": str(scratch / backbone)}
        return [backbone, *(seconds([*extract, scratch / f"{backbone}-{use}"], home) for use in range(2))]

    print_table(["featcache extract", "First use, s", "Later, s"], map(row, BACKBONES))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"fit": fit, "first-use": first_use}[sys.argv[1]](Path(folder))
