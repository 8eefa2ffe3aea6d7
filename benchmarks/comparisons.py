"""The methods that the papers compare with: `python -m benchmarks.comparisons [TABLE ...]`, for the functions below."""

from .field_tasks import FIELD, SIX
from .fosdanet import KNOWN
from .harness import OFFICE31, print_table, task_name
from .scoring import OPEN_SET_COLUMNS, SMALL_SOURCES, by_task, main, measure, open_set_cells, shown, spread


def few_shots(variants):
    def row(name, settings, preset=None):
        one, three = (measure(name, settings, preset, known=KNOWN, shots=shots) for shots in (1, 3))
        return [f"{name} {preset or shown(settings)}", *open_set_cells(one), *open_set_cells(three)]

    header = [f"{column}, {shots}-shot" for shots in (1, 3) for column in OPEN_SET_COLUMNS]
    print_table(["", *header], (row(*variant) for variant in variants))


def open_set():
    few_shots([(name, settings) for name in ("osbp", "sta") for settings in ({}, {"pseudo_labels": False})])


def rot():
    def row(preset):
        scores = measure("rot", {}, preset, tasks=SMALL_SOURCES, known=KNOWN, shots=3)
        return [preset or "default", *open_set_cells(scores)]

    few_shots([("rot", {})])
    print_table(["From dslr and webcam, 3-shot", *OPEN_SET_COLUMNS], map(row, (None, "paper")))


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
    backbones = ("siglip", "dinov2-small")

    def row(name):
        return [name, *(spread(measure(name, tasks=SIX, backbone=backbone)["accuracy"]) for backbone in backbones)]

    print_table(["Remote, waste, signs", *backbones], map(row, ("probe", "fosdanet")))


def spl():
    rows = ([preset or "default", *by_task(measure("spl", preset=preset)["accuracy"])] for preset in (None, "paper"))
    print_table(["", *(task_name(*task) for task in OFFICE31), "Mean"], rows)


def oslpp():
    few_shots([("oslpp", {}), ("oslpp", {}, "paper")])


if __name__ == "__main__":
    main(open_set, rot, osvm, closed_set, closed_set_field, spl, oslpp)
