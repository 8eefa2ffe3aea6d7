"""The review page: how clean its groups are, and how fast it opens and learns.

python -m benchmarks.review groups    names groups by their true labels, on the field tasks
python -m benchmarks.review speed     on generated features, 768 wide in 20 classes, with 2,000 source rows
"""

import json
import logging
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from pathlib import Path

import numpy as np
import psutil

import featcache
import heads

from .audit import tasks

CHECKPOINTS = (5, 10, 20)


def ask(url: str, body: dict | None = None):
    request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)


def label(url: str, places: list[int], name: str) -> None:
    """Give a label, and wait until the model has learned it."""
    state = ask(url + "label", {"images": places, "label": name, "new": True})
    while state["updating"]:
        time.sleep(0.1)
        state = ask(f"{url}state")
    assert not state["error"], state["error"]


def groups(scratch: Path) -> None:
    """A group gets its commonest class, and its other images are taken out. All images are scored."""
    print(
        "| Task | Group size | Taken out | Clean groups | Accuracy |", *(f"{count} groups |" for count in CHECKPOINTS)
    )
    for number, (name, inputs) in enumerate(tasks()):
        if len(inputs.target) < 200 or len(inputs.target) < len(featcache.open_cache(inputs.target.path)):
            continue
        run = heads.train(inputs.source, inputs.target, scratch / str(number))
        true_name = dict(zip(inputs.target.paths, inputs.target.labels, strict=True))
        sizes, strays, scores = [], [], []
        with heads.review(run, browser=False) as page:
            everything = "images?" + "&".join(f"place={place}" for place in range(len(run.review)))
            for count in range(CHECKPOINTS[-1] + 1):
                if count in (0, *CHECKPOINTS):
                    images = ask(page.url + everything)
                    scores.append(100 * np.mean([image["answer"] == true_name[image["path"]] for image in images]))
                images = ask(page.url + "groups")[0]["images"]
                ((commonest, _),) = Counter(true_name[image["path"]] for image in images).most_common(1)
                kept = [image["place"] for image in images if true_name[image["path"]] == commonest]
                sizes.append(len(images))
                strays.append(len(images) - len(kept))
                label(page.url, kept, commonest)
        cells = np.mean(sizes), np.mean(strays), 100 * np.mean(np.equal(strays, 0)), *scores
        print(f"| {name} |", *(f"{cell:.1f} |" for cell in cells), flush=True)


def generated(folder: Path, rows: int, shift: float) -> featcache.Cache:
    centres, rng = np.random.default_rng(0).normal(size=(21, 768)), np.random.default_rng(rows)
    classes = rng.integers(20, size=rows)
    features = centres[classes] + shift * centres[20] + 3 * rng.standard_normal((rows, 768), np.float32)
    np.savez(file := folder.with_suffix(".npz"), features=features.astype("f4"), labels=[f"class {n}" for n in classes])
    return featcache.import_features(file, folder)


def speed(scratch: Path) -> None:
    """Each cell is wall time, and in brackets the server's CPU time."""
    from playwright.sync_api import sync_playwright

    def clocks() -> np.ndarray:
        return np.array([time.perf_counter(), sum(server.cpu_times()[:2])])

    source = generated(scratch / "source", 2000, 0)
    print("| Images | Command to address | Address to first screen | Saving a label | Learning it |")
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for rows in (1000, 50_000, 100_000):
            run = heads.train(source, generated(scratch / f"target-{rows}", rows, 1), scratch / f"run-{rows}")
            command = [sys.executable, "-c", "from featcache_cli.heads import main; main()", "review", run.path]
            with psutil.Popen([*command, "--no-browser"], stdout=subprocess.PIPE, text=True) as server:
                start = clocks()
                url = server.stdout.readline().strip()
                served = clocks()
                tab.goto(url)
                tab.wait_for_selector(".tile")
                shown, saving, learning = clocks(), [], []
                tab.wait_for_selector(".sources figure")
                tab.goto("about:blank")
                label(url, [0], run.classes[run.review.truth[0]])  # The first also waits for the part without labels.
                for _ in range(3):
                    places = [image["place"] for image in ask(url + "groups")[0]["images"]]
                    before = clocks()
                    ask(url + "label", {"images": places, "label": "?", "new": False})
                    saved = clocks()
                    label(url, places, run.classes[run.review.truth[places[0]]])
                    saving.append(saved - before)
                    learning.append(clocks() - saved)
                server.terminate()
            cells = served - start, shown - served, np.median(saving, 0), np.median(learning, 0)
            print(f"| {rows:,} |", *(f"{wall:.2f} s ({cpu:.2f}) |" for wall, cpu in cells), flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        groups(Path(folder)) if sys.argv[1] == "groups" else speed(Path(folder))
