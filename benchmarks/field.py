"""`auto` on real shifts: `python -m benchmarks.field [summary|tasks|ablation|constants] [--backbone B] [--seeds N]`.

- summary: the figures of docs/methods/auto.md, over every case of `field_tasks.suite`.
- tasks: the same runs, a line each.
- ablation: what each step of the method earns.
- constants: the decisive constants, each chosen with one family left out and scored on that family.

"With the flag" means --closed-set on a target that holds only the source's classes, and else --open-set.
"""

import argparse
import dataclasses
import logging
from contextlib import ExitStack
from unittest import mock

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from heads.methods import auto
from heads.methods.auto import adaptation, checks, committee, matching, names, novelty, space

from .field_tasks import SIX, Case, Outcome, suite
from .harness import OFFICE31, SEEDS, print_table


@dataclasses.dataclass(frozen=True)
class Measured:
    case: Case
    flagged: Outcome
    unflagged: Outcome
    probe: float

    @property
    def is_of_the_six(self):
        return (self.case.source, self.case.target) in SIX

    @property
    def cost_of_no_flag(self):
        return self.flagged.accuracy - self.unflagged.accuracy


def measure(backbone, seeds):
    for seed in range(seeds):
        for case in suite(backbone, seed):
            flagged, unflagged = (case.run(flag, seed=seed) for flag in (case.is_open, None))
            yield Measured(case, flagged, unflagged, case.run(False, "probe").accuracy)


def tasks(backbone, seeds):
    def row(one):
        runs = [
            (run.accuracy, run.hos, "{:.0f}-{:.0f}".format(*run.notes["accuracy_range"]), run.sure_accuracy)
            for run in (one.flagged, one.unflagged)
        ]
        return [
            one.case.kind,
            one.case.name,
            one.probe,
            *runs[0],
            *runs[1],
            "probe" * one.flagged.notes["answers_as_the_probe"],
        ]

    measures = ["HOS", "Range", "Right at 0.9"]
    found = []
    rows = (found.append(one) or row(one) for one in measure(backbone, seeds))
    print_table(["Kind", "Task", "Probe", "With the flag", *measures, "No flag", *measures, "Answers as"], rows)
    print_summary(found)


def summary(backbone, seeds):
    print_summary(list(measure(backbone, seeds)))


def group_of(one):
    case = one.case
    if one.is_of_the_six and case.kind in (
        "closed",
        "natural",
        "one label a class",
        "one image a class",
        "names alone",
    ):
        return f"The six, {case.kind}"
    if (case.source, case.target) in OFFICE31 and case.kind in ("closed", "names alone"):
        return f"Office-31, {case.kind}"
    family = "caltech" if case.family == "office" else case.family
    return f"{family}, {case.kind}" if case.kind in ("closed", "natural") else case.kind


def print_summary(found):
    groups = {}
    for one in found:
        groups.setdefault(group_of(one), []).append(one)

    def row(name, group):
        metric = "hos" if group[0].case.is_open else "accuracy"
        scores = np.array([[getattr(run, metric) for run in (one.flagged, one.unflagged)] for one in group]).mean(0)
        gains = [one.flagged.accuracy - one.probe for one in group]
        probe = ["", ""] if metric == "hos" else [np.mean([one.probe for one in group]), min(gains)]
        return [name, metric, len(group), *scores, *probe]

    header = ["Tasks", "Metric", "Runs", "With the flag", "No flag", "Probe", "Worst against the probe"]
    print_table(header, (row(*item) for item in groups.items()))

    judged = [one for one in found if one.case.family != "steel"]
    known = [one for one in judged if not one.case.is_open]
    costs = [one.cost_of_no_flag for one in known if one.case.kind == "closed"]
    other_costs = [one.cost_of_no_flag for one in known if one.case.kind != "closed"]
    runs = [run for one in judged for run in (one.flagged, one.unflagged)]
    too_high = [run.notes["accuracy_range"][0] - run.accuracy for run in runs]
    widths = [np.ptp(one.flagged.notes["accuracy_range"]) for one in known if one.flagged.accuracy > 90]
    closed_widths = [
        np.ptp(one.flagged.notes["accuracy_range"])
        for one in known
        if one.flagged.accuracy > 90 and one.case.kind == "closed"
    ]
    sure = [run.sure_accuracy for run in runs if not np.isnan(run.sure_accuracy)]
    print_table(
        ["Outside steel", "Figure"],
        [
            ["Cost of no flag on closed tasks: mean, worst", f"{np.mean(costs):.1f}, {max(costs):.1f}"],
            [
                "The same on the other targets without new classes",
                f"{np.mean(other_costs):.1f}, {max(other_costs):.1f}",
            ],
            [
                "Runs more than 2 below the probe",
                f"{sum(one.flagged.accuracy < one.probe - 2 for one in known)} of {len(known)}",
            ],
            ["Runs whose range holds the truth, %", 100 * np.mean([run.in_range for run in runs])],
            [
                "Runs whose low end is more than 5 too high; the worst",
                f"{sum(np.array(too_high) > 5)} of {len(runs)}; {max(too_high):.1f}",
            ],
            [
                "Ranges at most 10 wide, of closed tasks above 90",
                f"{sum(np.array(closed_widths) <= 10)} of {len(closed_widths)}",
            ],
            ["The same, of all --closed-set runs above 90", f"{sum(np.array(widths) <= 10)} of {len(widths)}"],
            [
                "Runs under 85% right at a confidence of 0.9; the worst",
                f"{sum(np.array(sure) < 85)} of {len(sure)}; {min(sure):.1f}",
            ],
        ],
    )


def run_with(changes, case, flag, seed):
    """A run with some of the method's constants or functions replaced: {(owner, name): value}."""
    auto._latest.clear()
    with ExitStack() as stack:
        for (owner, name), value in changes.items():
            stack.enter_context(mock.patch.object(owner, name, value))
        return case.run(flag, seed=seed)


SMALL_SOURCES = ("names alone", "one image a class")
WITHOUT = {
    "Nothing": {},
    "Names for the source's labels": {(adaptation, "NAMES_IN_SOURCE"): 0},
    "Names in matching": {(adaptation, "NAMES_IN_TARGET"): 0},
    "Names as source rows": {(names, "NAME_ROWS"): 0},
    "Dropping near-copies": {(adaptation, "without_near_copies"): lambda target, *_: torch.arange(len(target))},
    "Class shares in the origin": {(space, "EXPLAINED"): (2, 3)},
    "Partial whitening": {(adaptation, "FLATTENING"): 0},
    "Moving the origin to the cores": {(matching, "ORIGIN_STEPS"): 0},
    "Votes in familiarity": {(matching, "SIGN_WEIGHTS"): (0, *matching.SIGN_WEIGHTS[1:])},
    "Clusters competing with classes": {(novelty, "compete"): lambda _, *found: found},
    "Kernel self-training": {(committee.Vote, "outcome"): property(lambda vote: vote.prototype)},
    "Prototype self-training": {(committee.Vote, "outcome"): property(lambda vote: vote.kernel)},
    "Sinkhorn scaling": {(committee, "EVENING"): 0},
    "The prior on class shares": {(committee, "PRIOR_SLOPE"): 0},
    "The probe's share of the vote": {(adaptation, "PROBE_WEIGHT"): 0},
    "Answering as the probe": {(checks.Witnesses, "failure"): None},
}


def ablation(backbone, seeds):
    """The change of each kind of task's score (HOS with new classes) when a step is taken out."""
    seeded = [
        (case, seed)
        for seed in range(seeds)
        for case in suite(backbone, seed)
        if case.family != "steel" and len(case.task.labels) + len(case.truth) < 2000
    ]
    cases = [case for case, _ in seeded]
    kinds = list(dict.fromkeys(case.kind for case in cases))
    whole = []

    def row(name, changes):
        runs = [run_with(changes, case, case.is_open, seed) for case, seed in seeded]
        scores = np.array([run.hos if case.is_open else run.accuracy for case, run in zip(cases, runs, strict=True)])
        whole.append(scores)
        shown = scores - whole[0] if changes else scores
        return [name, *(shown[[case.kind == kind for case in cases]].mean() for kind in kinds)]

    print_table(["Taken out", *kinds], (row(*item) for item in WITHOUT.items()))


def constants(backbone, seeds):
    by_seed = zip(*(left_out_rows(backbone, seed) for seed in range(seeds)), strict=True)
    rows = ([*same[0][:2], *np.mean([row[2:] for row in same], 0)] for same in by_seed)
    print_table(["Constants", "Figure", "As shipped", "Left out"], rows)


def left_out_rows(backbone, seed):
    """For each family, choose on the others, and score on it. Steel is not chosen on, since nothing works there."""
    kinds_left = (*SMALL_SOURCES, "frames")
    cases = [case for case in suite(backbone, seed) if case.family != "steel" and case.kind not in kinds_left]
    families = np.array([case.family for case in cases])
    is_open, six = (
        np.array([case.is_open for case in cases]),
        np.array([(case.source, case.target) in SIX for case in cases]),
    )
    natural, closed = (six & [case.kind == kind for case in cases] for kind in ("natural", "closed"))

    def left_out(scores):
        """(cases,) from (choices, cases) scores, NaN where a case takes no part."""
        best = {family: np.nanmean(scores[:, families != family], 1).argmax() for family in set(families)}
        return np.array([scores[best[family], place] for place, family in enumerate(families)])

    def scores_with(changes, wanted):
        runs = [
            run_with(changes, case, case.is_open, seed) if want else None
            for case, want in zip(cases, wanted, strict=True)
        ]
        return [
            np.nan if run is None else run.hos if case.is_open else run.accuracy
            for case, run in zip(cases, runs, strict=True)
        ]

    cuts = np.array([scores_with({(novelty, "CUT"): (0.56 - cut / 4, 4)}, is_open) for cut in (-0.4, -0.2, 0)])
    yield [
        "The cut of familiarity",
        "The six, natural, HOS with --open-set",
        cuts[1][natural].mean(),
        left_out(cuts)[natural].mean(),
    ]

    signs, real = [], novelty.signs_of_new_classes
    record = {(novelty, "signs_of_new_classes"): lambda *given: signs.append(real(*given)) or signs[-1]}
    shipped = [run_with(record, case, None, seed) for case in cases]
    signs, refitted = np.array(signs), list(shipped)
    for family in {case.family for case, wanted in zip(cases, six, strict=True) if wanted}:
        train, scale = families != family, signs.std(0)
        model = LogisticRegression(C=2).fit(signs[train] / scale, is_open[train])
        weights = {(novelty, "EVIDENCE"): np.append(model.coef_[0] / scale, model.intercept_).tolist()}
        for place in np.flatnonzero(~train & (natural | closed)):
            refitted[place] = run_with(weights, cases[place], None, seed)
    for name, chosen, metric in (("natural, HOS", natural, "hos"), ("closed, accuracy", closed, "accuracy")):
        means = [
            np.mean([getattr(runs[place], metric) for place in np.flatnonzero(chosen)]) for runs in (shipped, refitted)
        ]
        yield ["Evidence of new classes", f"The six, {name} with no flag", *means]

    spreads = np.array(
        [scores_with({(checks, "LEAST_SPREAD"): least}, ~is_open) for least in (0.35, checks.LEAST_SPREAD, 0.6)]
    )
    yield [
        "When to answer as the probe",
        "Targets without new classes, accuracy",
        np.nanmean(spreads[1]),
        np.nanmean(left_out(spreads)),
    ]


def main():
    studies = {study.__name__: study for study in (summary, tasks, ablation, constants)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", nargs="?", default="summary", choices=studies)
    parser.add_argument("--backbone", default="siglip")
    parser.add_argument("--seeds", type=int, default=len(SEEDS))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    studies[options.study](options.backbone, options.seeds)


if __name__ == "__main__":
    main()
