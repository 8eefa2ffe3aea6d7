"""FosDANet on frozen features of Office-31: `python -m benchmarks.fosdanet [TABLE ...]`, for the functions below."""

from .harness import OFFICE31, print_table, task_name
from .scoring import OPEN_SET_COLUMNS, SMALL_SOURCES, main, measure, open_set_cells, shown, spread

KNOWN = 20
TABLE_5 = {
    "CE + Eq. 4-5": {"pseudo_labels": False, "instance": False, "relation": False},
    "+ pseudo-labels": {"instance": False, "relation": False},
    "+ instance discrimination": {"relation": False},
    "Full, without Eq. 5": {"outlier": False},
    "Full, without Eq. 4": {"boundary": False},
    "Full, one random classifier labels": {"random_classifier": True},
}
PAPERS_STRENGTH = [
    {"instance": False, "relation": False},
    {"instance": False, "relation_weight": 1},
    {"tau": 0.005, "instance_weight": 1, "relation_weight": 1},
    {"opposition": 1, "warm_up": 0},
    {"opposition": 1, "warm_up": 0, "gamma": 1},
]


def three_shots(settings=None, preset=None, tasks=OFFICE31):
    return measure("fosdanet", settings, preset, tasks=tasks, known=KNOWN, shots=3)


def office31():
    def row(backbone, shots):
        scores = measure("fosdanet", backbone=backbone, known=KNOWN, shots=shots)
        return [backbone, shots, *open_set_cells(scores)]

    rows = (row(backbone, shots) for backbone in ("resnet50", "dinov2") for shots in (1, 3))
    print_table(["Features", "Shots", *OPEN_SET_COLUMNS], rows)


def presets():
    def row(preset, settings):
        scores = three_shots(settings, preset, SMALL_SOURCES)
        return [f"{preset or 'default'} {shown(settings)}", *scores["hos"].mean(0), *open_set_cells(scores)]

    variants = [(None, {}), ("paper", {}), ("paper", {"unknown_in_softmax": True})]
    header = ["", *(task_name(*task) for task in SMALL_SOURCES), *OPEN_SET_COLUMNS]
    print_table(header, (row(*variant) for variant in variants))


def ablation():
    def row(name, settings):
        one, three = measure("fosdanet", settings, known=KNOWN, shots=1), three_shots(settings)
        return [name, spread(one["hos"]), *open_set_cells(three)]

    print_table(["", "HOS, 1-shot", *OPEN_SET_COLUMNS], (row(*item) for item in TABLE_5.items()))


def strength():
    rows = (
        [shown(settings), *open_set_cells(three_shots(settings, tasks=SMALL_SOURCES))] for settings in PAPERS_STRENGTH
    )
    print_table(["Settings", *OPEN_SET_COLUMNS], rows)


def curve(title, protocols):
    """A row a method: its HOS and OS under each protocol."""

    def row(name):
        measured = (measure(name, **protocol) for protocol in protocols.values())
        return [name, *(f"{scores['hos'].mean():.1f} / {scores['os'].mean():.1f}" for scores in measured)]

    print_table([title, *protocols], map(row, ("fosdanet", "osbp", "sta", "osvm")))


def shots():
    curve("Shots", {str(count or "all"): {"known": KNOWN, "shots": count} for count in (1, 2, 3, 5, 10, None)})


def openness():
    curve("Openness (known)", {f"{1 - n / 31:.2f} ({n})": {"known": n, "shots": 3} for n in (28, 20, 15, 10, 5)})


def gamma():
    rows = ([str(value), *open_set_cells(three_shots({"gamma": value}))] for value in (0, 0.1, 0.3, 0.6, 1, 2))
    print_table(["Gamma", *OPEN_SET_COLUMNS], rows)


if __name__ == "__main__":
    main(office31, presets, ablation, strength, shots, openness, gamma)
