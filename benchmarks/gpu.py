"""Checks and times every CUDA path in under eight minutes, with no network and no data, into one JSON file.

python -m benchmarks.gpu [--device cuda] [--out gpu.json] [--small] [--only PART ...]

Each part runs in a process of its own under a time limit, so that a crash or a hang costs only that part.
"""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).parent.parent


def machine(device, small, folder):
    import torch

    import featcache

    where = featcache.choose_device(device)
    name = torch.cuda.get_device_name(where) if where.type == "cuda" else platform.machine()
    yield {"device": name, "cores": featcache.usable_cores(), "torch": torch.__version__, "cuda": torch.version.cuda}


def tests(device, small, folder):
    """The tests marked `cuda`, which are skipped where there is no GPU."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "cuda", f"--junitxml={folder / 'tests.xml'}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    outcomes = {"passed": 0, "skipped": 0}
    for case in ElementTree.parse(folder / "tests.xml").iter("testcase"):
        if faults := [fault.text for fault in case if fault.tag in ("failure", "error")]:
            yield {"test": f"{case.get('classname')}::{case.get('name')}", "error": faults[0][-2000:]}
        else:
            outcomes["passed" if case.find("skipped") is None else "skipped"] += 1
    yield outcomes | ({"error": done.stdout[-500:]} if done.returncode else {})


def generated_caches(small, folder):
    """Source and target features of the size of Office-31's amazon and webcam with ResNet-50, or much smaller."""
    import numpy as np

    import featcache

    classes, width, sizes = (4, 32, (120, 80)) if small else (31, 2048, (2817, 795))
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(classes, width))
    for name, rows in zip(("source", "target"), sizes, strict=True):
        labels = np.arange(rows) % classes
        features = centres[labels] + 0.5 * rng.normal(size=width) + rng.normal(0, 0.5 if small else 3, (rows, width))
        np.savez(folder / f"{name}.npz", features=features.clip(0).astype("f4"), labels=labels)
        yield featcache.import_features(folder / f"{name}.npz", folder / name)


def methods(device, small, folder):
    """Each method's answers and time, on the device and on the CPU."""
    import heads

    inputs = heads.Inputs(*generated_caches(small, folder))
    for name in ("auto", "source-only") if small else heads.METHODS:
        try:
            if (method := heads.find_method(name)).uses_rotations:
                continue  # Generated features have no images to turn.
            problem = heads.load_problem(inputs, method)
            there, here = (heads.solve(problem, method, device=where) for where in (device, "cpu"))
            agreement = 100 * (there.answers.labels == here.answers.labels).float().mean().item()
            row = {"agreement": agreement, "seconds": there.seconds, "cpu_seconds": here.seconds}
            row |= {"accuracy": there.scores["accuracy"], "cpu_accuracy": here.scores["accuracy"]}
            yield {"method": name, **row, **({"error": "it differs from the CPU's result"} if agreement < 90 else {})}
        except Exception as error:
            yield {"method": name, "error": repr(error)}


def against_plain_loop(name, grid, device, small, folder):
    """One fit and a sweep, beside as many steps of the plain loop. The sweep is timed whole."""
    import heads

    from .plain_step import plain_steps

    caches, method = list(generated_caches(small, folder)), heads.find_method(name)
    problem = heads.load_problem(heads.Inputs(*caches), method)
    result = heads.solve(problem, method, device=device)
    if not small:  # The first fit also started CUDA's libraries.
        result = heads.solve(problem, method, device=device)
    plain = plain_steps(result.task, result.classifier.notes["steps"])
    yield {"trials": 1, "seconds": result.seconds, "plain_seconds": plain, "speed_up": plain / result.seconds}
    start = time.perf_counter()
    grid = {"lr": grid["lr"][:2]} if small else grid
    count = len(heads.sweep(*caches, folder / "sweep", method=method, grid=grid, device=device).trials)
    seconds = time.perf_counter() - start
    yield {"trials": count, "seconds": seconds, "plain_seconds": count * plain, "speed_up": count * plain / seconds}


def dfr(device, small, folder):
    grid = {"lr": [3e-4, 1e-3, 3e-3, 1e-2], "dropout": [0.2, 0.3, 0.4, 0.5], "beta": [0.01, 0.1], "alpha": [0.3, 0.6]}
    return against_plain_loop("dfr", grid, device, small, folder)


def fosdanet(device, small, folder):
    grid = {"lr": [1e-3, 3e-3], "gamma": [0.3, 0.6, 1.0, 1.5], "alpha": [0.8, 0.9, 0.95, 0.99]}
    return against_plain_loop("fosdanet", grid, device, small, folder)


def extraction(device, small, folder):
    """A network with random weights on generated JPEG files, beside a DataLoader, and its features on the CPU."""
    import numpy as np
    import timm
    import torch
    from PIL import Image
    from safetensors.torch import save_file

    import featcache

    from .extraction import loader_loop

    backbone, distinct, count = ("test_resnet", 4, 8) if small else ("resnet50", 64, 8192)
    rng = np.random.default_rng(0)
    for number in range(distinct):
        coarse = Image.fromarray(rng.integers(256, size=(48, 64, 3), dtype=np.uint8))
        coarse.resize((640, 480), Image.Resampling.BICUBIC).save(folder / f"{number}.jpg", quality=90)
    files = [folder / f"{number % distinct}.jpg" for number in range(count)]
    torch.manual_seed(0)
    model = timm.create_model(backbone)
    save_file(model.state_dict(), folder / "weights.safetensors")

    def encoder(where, precision=None):
        options = {"weights": folder / "weights.safetensors", "size": 224, "crop": "center", "precision": precision}
        return featcache.Encoder(featcache.make_recipe(backbone=backbone, **options, device=where), where)

    ours = encoder(device)
    there, here = (
        torch.tensor(np.stack([arrays["pooled"].ravel() for arrays in each.encode(files[:8])]))
        for each in (ours, encoder("cpu", "fp32"))
    )
    cosine = torch.cosine_similarity(there.float(), here).min().item()
    yield {"least_cosine_to_cpu": cosine, **({} if cosine > 0.99 else {"error": "the features differ from the CPU's"})}
    dtype = None if device == "cpu" else torch.float16
    loops = {
        "featcache": lambda: len(list(ours.encode(files))),
        "loader": loader_loop(model, files, 4 if small else 128, 1 if small else 16, dtype, device),
    }
    rates = {}
    for name, loop in 2 * list(loops.items()):  # The first pass starts the workers.
        start = time.perf_counter()
        rates[name] = loop() / (time.perf_counter() - start)
    yield {"images_a_second": rates, "speed_up": rates["featcache"] / rates["loader"]}


# Each part's limit in seconds. With --small they only guard against a hang, and are longer.
PARTS = {machine: 20, tests: 130, methods: 110, dfr: 60, fosdanet: 70, extraction: 80}


def run_apart(part, limit, options):
    """A part's rows, as far as it came, with an `error` if it crashed or ran out of time."""
    with tempfile.TemporaryDirectory() as folder, (Path(folder) / "log").open("w+") as log:
        command = [sys.executable, "-m", "benchmarks.gpu", "--device", options.device, "--only", part.__name__]
        command += ["--in", folder, *["--small"] * options.small]
        environment = os.environ | {"FEATCACHE_HOME": f"{folder}/home", "HF_HUB_OFFLINE": "1"}
        process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            status = process.wait(limit)
            log.seek(0)
            error = f"exit status {status}: {log.read()[-3000:]}" if status else None
        except subprocess.TimeoutExpired:
            error = f"stopped after {limit} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        file = Path(folder) / "rows.jsonl"
        rows = list(map(json.loads, file.read_text().splitlines())) if file.exists() else []
    return [*rows, {"error": error}] if error else rows


def main(arguments=None):
    by_name = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, default=Path("gpu.json"))
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the script on a CPU")
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--in", dest="folder", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args(arguments)
    if options.folder:
        with (options.folder / "rows.jsonl").open("w") as file:
            for row in by_name[options.only[0]](options.device, options.small, options.folder):
                print(json.dumps(row), file=file, flush=True)
        return 0
    results = {}
    for name in options.only:
        results[name] = run_apart(by_name[name], 600 if options.small else PARTS[by_name[name]], options)
        options.out.write_text(json.dumps(results, indent=2) + "\n")
        print(name, *results[name], sep="\n  ", flush=True)
    return int(any("error" in row for rows in results.values() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
