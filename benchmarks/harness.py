"""What the benchmarks share: where the images and their caches lie, the tasks, and tables.

FEATCACHE_TEST_DATA names the folder of images; caches are kept under FEATCACHE_BENCH_CACHES.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import featcache

DATA = Path(os.environ.get("FEATCACHE_TEST_DATA", "../shared/data"))
CACHES = Path(os.environ.get("FEATCACHE_BENCH_CACHES", "cache"))
BACKBONES = {"resnet50": "resnet50", "dinov2": "vit_small_patch14_dinov2.lvd142m"}
DOMAINS = {
    "amazon": DATA / "office31/amazon",
    "dslr": DATA / "office31/dslr",
    "webcam": DATA / "office31/webcam",
    "caltech10": DATA / "caltech10",
    "photo": DATA / "photo_sketch/photo",
    "sketch": DATA / "photo_sketch/sketch",
}
OFFICE31 = list(itertools.permutations(["amazon", "dslr", "webcam"], 2))
PHOTO_SKETCH = [("photo", "sketch"), ("sketch", "photo")]
SEEDS = (0, 1, 2)


def cache_of(domain, backbone="resnet50"):
    """The path of a domain's cache, with the papers' centre crop; extracted on first use."""
    path = CACHES / backbone / domain
    featcache.extract(DOMAINS[domain], path, backbone=BACKBONES[backbone], crop="center")
    return path


def task_name(source, target):
    return f"{source[0].upper()}→{target[0].upper()}"


def print_table(header, rows):
    """Print a Markdown table, each row as soon as it is known."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)


class Usage(NamedTuple):
    seconds: float
    processor_seconds: float
    gigabytes: float
    """At the peak. A child's peak starts from its parent's, so measure before importing torch."""


def usage_of(words, environment=None, until_first_line=False):
    """What a command of this environment takes, to its end or to the first line that it prints."""
    program, *arguments = words
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        command = [Path(sys.executable).with_name(program), *map(str, arguments)]
        output = subprocess.PIPE if until_first_line else subprocess.DEVNULL
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=os.environ | (environment or {}))
        if stopped := until_first_line and process.stdout.readline():
            process.kill()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if status and not stopped:
            errors.seek(0)
            raise SystemExit(f"{' '.join(map(str, words))} failed:\n{errors.read()}")
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6)
