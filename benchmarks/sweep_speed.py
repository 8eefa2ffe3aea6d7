"""Sweeps against plain loops, from amazon to webcam.

    python -m benchmarks.sweep_speed grid|thresholds|search|fosdanet [--processor-time]

Each sweep is timed whole, from opening the caches to the written folder, with the start of its workers.
Processor time is for a run that is confined to one core.
"""

import sys
import tempfile
import time

import featcache
import heads

from .harness import cache_of
from .plain_step import plain_steps

clock = time.process_time if "--processor-time" in sys.argv else time.perf_counter
ON_GPU = featcache.choose_device().type == "cuda"
PAIR = cache_of("amazon"), cache_of("webcam")


def timed_sweep(**options):
    with tempfile.TemporaryDirectory() as out:
        start = clock()
        sweep = heads.sweep(*PAIR, out, **options)
        return sweep, clock() - start


def against_plain(**options):
    """Plain runs all cost the same, so one is timed before the sweep and one after, and the faster counts."""
    method = heads.find_method("dfr")
    task = heads.load_problem(heads.Inputs(*PAIR), method).task(method.input_layer).to(featcache.choose_device())
    steps = method.rounds(task) * method.steps_a_round(task)
    before = plain_steps(task, steps, clock)
    sweep, seconds = timed_sweep(method=method, **options)
    plain = len(sweep.trials) * min(before, plain_steps(task, steps, clock))
    share = sum(row["steps"] for row in sweep.trials) / (steps * len(sweep.trials))
    print(
        f"{len(sweep.trials)} trials, {share:.0%} of their steps (shared or not): {seconds:.1f} s; "
        f"as many plain runs of {steps} steps: {plain:.0f} s; {plain / seconds:.1f}x"
    )


def grid():
    values = {"lr": [3e-4, 1e-3, 3e-3, 1e-2], "dropout": [0.2, 0.3, 0.4, 0.5], "beta": [0.01, 0.1]}
    against_plain(grid=values | ({"alpha": [0.3, 0.6]} if ON_GPU else {}))


def thresholds():
    """A grid whose trials have rounds in common."""
    against_plain(
        grid={"threshold_1": [0.8, 0.9], "threshold_2": [0.4, 0.5, 0.6, 0.7], "threshold_3": [0, 0.2, 0.3, 0.4]}
    )


def search():
    against_plain(trials=64)


def fosdanet():
    protocol = {"method": "fosdanet", "known": 20, "shots": 3}
    values = {"gamma": [0.3, 0.6, 1.0, 1.5], "alpha": [0.8, 0.9, 0.95, 0.99], "tau": [0.1, 0.2]}
    with tempfile.TemporaryDirectory() as out:
        heads.train(*PAIR, f"{out}/warm", **protocol)
        start = clock()
        for gamma in values["gamma"]:
            heads.train(*PAIR, f"{out}/{gamma}", settings={"gamma": gamma}, **protocol)
        single = (clock() - start) / len(values["gamma"])
    for options in ({"grid": values}, {"trials": 32}):
        sweep, seconds = timed_sweep(**options, **protocol)
        alone = single * len(sweep.trials)
        print(f"{next(iter(options))}, 32 trials: {seconds:.1f} s; single runs: {alone:.0f} s; {alone / seconds:.1f}x")


if __name__ == "__main__":
    {"grid": grid, "thresholds": thresholds, "search": search, "fosdanet": fosdanet}[sys.argv[1]]()
