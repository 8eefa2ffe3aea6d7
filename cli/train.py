"""`heads train` and `heads methods`."""

from __future__ import annotations

import inspect
from typing import Any

import click

import heads
from featcache import counted

from .console import COLLAPSED, Outcome, command, device_option, image_counts, overwrite_option, progress_bars
from .task_options import task_arguments, task_options

_METRICS = {
    "accuracy": "accuracy",
    "mean_class_accuracy": "mean class accuracy",
    "os_star": "OS*",
    "unk": "UNK",
    "os": "OS",
    "hos": "HOS",
}
_SUMMARY = ("method", "settings", "seed", "steps", "seconds", "images", "collapsed", "trust", "metrics", "notes")
_SETTING = {False: "closed set", True: "open set", None: "either"}

reject_rate_option = click.option(
    "--reject-rate",
    type=float,
    metavar="SHARE",
    help="Reject this share of the target, such as 0.05, most doubtful first.",
)
finetune_rounds_option = click.option(
    "--finetune-rounds",
    default=0,
    metavar="N",
    help="Fine-tune the backbone on the predictions and adapt again, N times.",
)
teacher_option = click.option(
    "--teacher", metavar="BACKBONE", help="Label the target with a stronger backbone, such as siglip, and learn that."
)


@command("train")
@task_options
@click.option("--seed", type=int, default=0, show_default=True, help="The random seed of training.")
@reject_rate_option
@finetune_rounds_option
@teacher_option
@overwrite_option
@device_option
def train(**options: Any) -> Outcome:
    """Adapt a classifier to the target, and label its images.

    --source and --target each take a folder, a list file, a CSV table or a cache. The run's predictions.csv has
    the labels. Afterwards, `heads report` shows what happened, and `heads review` lets you correct it.

    Exit status: 0 on success, 2 for bad input, and 3 if the run collapsed into a few classes or rejections.
    """
    with progress_bars() as progress:
        return outcome_of(heads.train(**task_arguments(options), progress=progress))


def outcome_of(run: heads.Run) -> Outcome:
    """What a user is told of a run."""
    record, images = run.record, run.record["images"]
    lines = [f"{record['method']}: {image_counts(images)}, in {record['seconds']:.1f} s"]
    if run.metrics:
        scored = counted(run.metrics["scored_images"], "labelled target image")
        lines.append(f"On {scored}: {_metrics(run.metrics)}")
        lines.append(f"Without adapting (a linear probe): {_metrics(run.metrics['probe'])}")
    if run.trust:
        lines.append(f"Accuracy: {run.trust_range}")
        lines.append("  " + run.trust_note.replace(". ", ".\n  "))
    lines.append(f"Predictions: {run.path / 'predictions.csv'}")
    summary = {"run": str(run.path), **{key: record[key] for key in _SUMMARY}, "trust_note": run.trust_note}
    summary["preset"] = record.get("preset")
    return Outcome(summary, "\n".join(lines), COLLAPSED if run.collapsed else 0)


def _metrics(metrics: dict[str, Any]) -> str:
    shown = ("os_star", "unk", "os", "hos") if "hos" in metrics else ("accuracy", "mean_class_accuracy")
    return ", ".join(f"{_METRICS[name]} {metrics[name]:.1f}" for name in shown)


@command("methods")
@click.argument("names", nargs=-1, metavar="[METHOD]...")
def methods(names: tuple[str, ...]) -> Outcome:
    """List the methods, or show the settings of those named."""
    record, lines = {}, []
    for method in map(heads.find_method, names or heads.METHODS):
        summary, settings = inspect.cleandoc(method.__doc__ or "").partition("\n")[0], {}
        lines.append(f"{method.name:<12} {_SETTING[method.open_set]:<11} {summary}")
        for name, declared in heads.settings_of(method).items():
            search = declared.search and (
                str(declared.search) if isinstance(declared.search, heads.Between) else list(declared.search)
            )
            settings[name] = {
                "default": declared.default,
                "paper": declared.paper,
                "help": declared.help,
                "valid": declared.valid,
                "search": search,
            }
            if names:
                span = ", ".join(map(str, search)) if isinstance(search, list) else search
                searched = f" Searched: {span}." if search else ""
                paper = "" if declared.paper is None else f" (paper: {declared.paper})"
                lines += [
                    f"  {name} = {declared.default}{paper}",
                    f"      {declared.help} Valid: {declared.valid}.{searched}",
                ]
        record[method.name] = {"summary": summary, "setting": _SETTING[method.open_set], "settings": settings}
    if not names:
        lines.append("\n`heads methods NAME` shows a method's settings.")
    return Outcome({"methods": record}, "\n".join(lines))
