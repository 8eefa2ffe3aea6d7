"""The methods that the papers compare with: `python -m benchmarks.comparisons [TABLE ...]`, for the functions below."""

from .field_tasks import FIELD, SIX
from .fosdanet import KNOWN
from .harness import OFFICE31, print_table, task_name
from .scoring import OPEN_SET_COLUMNS, by_task, main, measure, open_set_cells, shown, spread

DSLR_WEBCAM = [("dslr", "webcam"), ("webcam", "dslr")]
"""Rotations take four passes through the backbone, so these leave out the large domain."""


def few_shots(variants, tasks=OFFICE31):
    def row(name, settings, preset=None):
        one, three = (measure(name, settings, preset, tasks=tasks, known=KNOWN, shots=shots) for shots in (1, 3))
        return [f"{name} {preset or shown(settings)}", *open_set_cells(one), *open_set_cells(three)]

    header = [f"{column}, {shots}-shot" for shots in (1, 3) for column in OPEN_SET_COLUMNS]
    print_table(["", *header], (row(*variant) for variant in variants))


def open_set():
    few_shots([(name, settings) for name in ("osbp", "sta") for settings in ({}, {"pseudo_labels": False})])


def rot():
    def row(preset):
        return [
            preset or "default",
            *open_set_cells(measure("rot", {}, preset, tasks=DSLR_WEBCAM, known=KNOWN, shots=3)),
        ]

    print_table(["", *OPEN_SET_COLUMNS], map(row, (None, "paper")))


def osvm():
    """HOS by the number of labels."""
    groups = {
        "Office-31": {"known": KNOWN},
        "remote": {"known": 4, "tasks": FIELD["remote"], "backbone": "dinov2-small"},
        "waste": {"known": 3, "tasks": FIELD["waste"], "backbone": "dinov2-small"},
        "signs": {"known": 10, "tasks": FIELD["signs"], "backbone": "dinov2-small"},
    }
    counts = (1, 3, 10, None)
    rows = ([name, *(spread(measure("osvm", shots=n, **how)["hos"]) for n in counts)] for name, how in groups.items())
    print_table(["Shots", *(str(count or "all") for count in counts)], rows)


def closed_set():
    def row(name, settings=None):
        return [f"{name} {shown(settings or {})}", spread(measure(name, settings)["accuracy"])]

    variants = [("coral", {"weight": 0}), ("coral",), ("mmd",), ("dann",), ("fosdanet",)]
    print_table(["", "Office-31"], (row(*variant) for variant in variants))


def closed_set_field():
    rows = (
        [name, spread(measure(name, tasks=SIX, backbone="dinov2-small")["accuracy"])] for name in ("probe", "fosdanet")
    )
    print_table(["", "Remote, waste, signs"], rows)


def spl():
    rows = ([preset or "default", *by_task(measure("spl", preset=preset)["accuracy"])] for preset in (None, "paper"))
    print_table(["", *(task_name(*task) for task in OFFICE31), "Mean"], rows)


def oslpp():
    few_shots([("oslpp", {}), ("oslpp", {}, "paper")])


if __name__ == "__main__":
    main(open_set, rot, osvm, closed_set, closed_set_field, spl, oslpp)
