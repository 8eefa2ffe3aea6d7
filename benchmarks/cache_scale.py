"""A million rows and a million files.

    python -m benchmarks.cache_scale FOLDER rows|files|mirror

The first use builds its data in FOLDER: 12 GB for `rows`, 4 GB for the others.
"""

import os
import resource
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import h5py
import numpy as np

import featcache
from benchmarks.harness import print_table
from featcache.caches.index import build_index, read_index
from featcache.caches.shards import SHARD_BYTES, as_hashes, read_shard, shard_files, shard_path, write_shard
from featcache.caches.store import open_store

COUNT = 1_000_000
WIDTHS = {"pooled": 2048, "logits": 1000}


def median_seconds(function, before=None):
    times = []
    for _ in range(3):
        if before:
            before()
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def build_rows(out):
    """A cache shaped like ResNet-50's, in shards of the size that a long extraction writes."""
    rng, size = np.random.default_rng(0), SHARD_BYTES // (4 * sum(WIDTHS.values()))
    layers = {name: rng.random((size, 1, width), np.float32) for name, width in WIDTHS.items()}
    hashes, shards = as_hashes([rng.bytes(16 * COUNT)]), []
    with open_store(out) as store:
        store.begin(settings := {"origin": "random", "root": None, "recipe": None})
        for part in np.split(hashes, range(size, COUNT, size)):
            shards.append(read_shard(write_shard(out, "", part, {k: v[: len(part)] for k, v in layers.items()})))
        labels = [f"class{row // 1000:04}" for row in range(COUNT)]
        paths = [f"images/{label}/frame_{row:07}.jpg" for row, label in enumerate(labels)]
        places = np.divmod(np.arange(COUNT), size)
        store.publish(build_index(settings | {"errors": {}}, paths, labels, hashes, shards, places))


def rows(folder):
    out = folder / "rows"
    if not (out / "index.h5").exists():
        build_rows(out)

    def open_with_names():
        cache = featcache.open_cache(out)
        assert len(cache.paths) == len(cache.labels) == COUNT

    def raw():
        for path in shard_files(out):
            with h5py.File(path) as file:
                file["features/pooled"][:]

    def ours(size=None):
        assert sum(map(len, featcache.open_cache(out).batches(size=size))) == COUNT

    def raw_whole():
        whole, start = np.empty((count, 1, WIDTHS["pooled"]), np.float32), 0
        for path in first:
            with h5py.File(path) as file:
                file["features/pooled"].read_direct(whole[start : (start := start + size)])

    def our_whole():
        featcache.open_cache(out).rows(slice(count))

    size = SHARD_BYTES // (4 * sum(WIDTHS.values()))
    first = [shard_path(out, digest) for digest in read_index(out).shards.tolist()[:64]]
    count = size * len(first)
    featcache.open_cache(out).verify()  # Into the page cache.
    yield "Open", f"{median_seconds(lambda: featcache.open_cache(out)):.2f} s"
    yield "Open, with every path and label as text", f"{median_seconds(open_with_names):.2f} s"

    def warm_memory():  # In a virtual machine, whichever reader touched the memory first would pay for it.
        np.ones((count, WIDTHS["pooled"]), np.float32)

    def forget_pages():
        for path in first:
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        warm_memory()

    for what, number, readers, before in (
        ("a shard at a time, from memory", COUNT, (ours, raw), None),
        ("in batches of 1,024, from memory", COUNT, (lambda: ours(1024), raw), None),
        ("into one array, from memory", count, (our_whole, raw_whole), warm_memory),
        ("into one array, from disk", count, (our_whole, raw_whole), forget_pages),
    ):
        speed, plain = (4e-9 * number * WIDTHS["pooled"] / median_seconds(reader, before) for reader in readers)
        yield f"Read {number:,} rows {what}", f"{speed:.1f} GB/s; raw h5py {plain:.1f} GB/s; {speed / plain:.0%}"


def images(folder, count):
    """A flat folder, the hardest to list, of distinct one-pixel images."""
    root = folder / f"files-{count}"
    if not (root / f"{count - 1}.ppm").exists():
        root.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            (root / f"{number}.ppm").write_bytes(b"P6 1 1 255 " + number.to_bytes(3))
    return root


def first_features(root):
    def stop(*_):
        raise KeyboardInterrupt

    with tempfile.TemporaryDirectory() as out, suppress(KeyboardInterrupt):
        featcache.extract(root, out, progress=stop)


def files(folder):
    few, many = images(folder, 1000), images(folder, COUNT)
    first_features(few)  # Imports and compiles.
    for root, count in ((few, 1000), (many, COUNT)):
        seconds = median_seconds(lambda root=root: first_features(root))
        yield f"First features, of {count:,} files", f"{seconds:.2f} s"
    yield f"Listing all {COUNT:,}", f"{median_seconds(lambda: featcache.list_images(many)):.2f} s"


def mirror(folder):
    """All of extraction but the backbone, which is replaced by one that answers at once."""
    root, answer = images(folder, COUNT), {"pooled": np.ones((1, 16), np.float32)}
    backbone = mock.Mock(encode=lambda files: (answer for _ in files))
    with (
        tempfile.TemporaryDirectory(dir=folder) as out,
        mock.patch("featcache.backbones.encoder.Encoder", lambda *_: backbone),
    ):
        for step in (f"Extracting {COUNT:,} files, backbone apart", "The same again, unchanged"):
            start = time.process_time()
            featcache.extract(root, out, like=featcache.Recipe("none", "0"))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
            yield step, f"{time.process_time() - start:.0f} s of processor time, {peak:.2f} GB at the peak"


if __name__ == "__main__":
    for part in sys.argv[2:]:
        print_table(["Step", "Result"], {"rows": rows, "files": files, "mirror": mirror}[part](Path(sys.argv[1])))
