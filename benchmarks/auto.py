"""`auto` under Office-31's protocols: `python -m benchmarks.auto [ROW ...] [new_images] [--backbone B]`.

Each row of `auto_tasks.ROWS` is scored against the probe, task by task. With no rows named, everything runs.
"""

import argparse
import logging

import numpy as np

from .auto_tasks import ROWS, whole
from .harness import BACKBONES, OFFICE31, SEEDS, print_table


def measure(case, seed):
    """The score, the probe's, and the cost of giving no flag."""
    own = case.score(case.fit(seed))
    probe = np.nan if case.task.open_set else case.score(case.fit(method="probe"))
    return own, probe, own - case.score(case.fit(seed, open_set=None))


def table_rows(names, backbone):
    for name in names:
        title, pairs, make = ROWS[name]
        found = np.array([[measure(make(*pair, backbone, seed), seed) for seed in SEEDS] for pair in pairs])
        own, probe, unflagged = found.transpose(2, 0, 1)
        tasks = " ".join(f"{a:.1f} ({b:.1f})" for a, b in zip(own.mean(1), probe.mean(1), strict=True))
        against = own.mean(), own.mean(0).std(), probe.mean(), (own - probe).mean(1).min()
        yield [title, *against, unflagged.mean(), tasks]


def new_images(backbone):
    """Adapt on three quarters of each target, and score those and the rest, for each quarter in turn."""
    for pair in OFFICE31:
        case = whole(*pair, backbone, 0)
        for fold in range(4):
            held = np.arange(len(case.truth)) % 4 == fold
            seen = case.with_target(np.flatnonzero(~held))
            classifier = seen.fit()
            yield seen.score(classifier), case.with_target(np.flatnonzero(held)).score(classifier)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*ROWS, "new_images"])
    parser.add_argument("--backbone", default="resnet50", choices=BACKBONES)
    options = parser.parse_args()
    logging.getLogger("heads").setLevel(logging.ERROR)
    header = ["Tasks", "auto", "Deviation over seeds", "Probe", "Worst task against it", "Cost of no flag"]
    if rows := [name for name in options.names if name != "new_images"]:
        print_table([*header, "Each task (probe)"], table_rows(rows, options.backbone))
    if "new_images" in options.names:
        print_table(["Images adapted to", "New images"], [np.mean(list(new_images(options.backbone)), 0)])


if __name__ == "__main__":
    main()
