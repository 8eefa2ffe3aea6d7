"""`heads predict` and `heads nearest`."""

from __future__ import annotations

import dataclasses
from typing import Any

import click

import heads

from .console import Outcome, command, device_option, image_counts, overwrite_option, progress_bars


@command("predict")
@click.argument("run")
@click.argument("images", metavar="IMAGES_OR_CACHE")
@click.option("--out", metavar="FILE.csv", help="Where the predictions go.  [default: the screen]")
@click.option("--as-run", metavar="FOLDER", help="Write a run for these images, to report on, audit or review.")
@click.option("--top-k", type=int, default=0, metavar="K", help="Also list each image's K likeliest classes.")
@click.option(
    "--reject-rate",
    type=float,
    metavar="SHARE",
    help="Use the threshold that rejects this share of the run's target, such as 0.05. With 0, nothing is rejected.",
)
@click.option("--root", metavar="FOLDER", help="The folder that a list's paths are relative to.")
@overwrite_option
@device_option
def predict(out: str | None, as_run: str | None, overwrite: bool, **options: Any) -> Outcome:
    """Label new images with a RUN's model.

    Give one image, a folder, a list file, a CSV table or a cache. The model does not adapt to them, and a warning
    says if they have drifted from the run's target.
    """
    if as_run and (out or options.pop("top_k")):
        raise click.UsageError("--as-run writes its own predictions.csv. Leave out --out and --top-k.")
    with progress_bars() as progress:
        if as_run:
            run = heads.batch_run(out=as_run, overwrite=overwrite, **options, progress=progress)
            record = {"run": run.path, "path": run.path / "predictions.csv", "drift": run.record["drift"]}
            return _summary(record | {"images": run.record["images"]})
        if out is None:
            predictions = heads.predictions(**options, progress=progress)
            rows = list(predictions)
            return Outcome(
                {"predictions": rows, "drift": dataclasses.asdict(predictions.drift)}, "\n".join(map(_line, rows))
            )
        done = heads.predict(out=out, overwrite=overwrite, **options, progress=progress)
    return _summary(dataclasses.asdict(done))


def _summary(record: dict[str, Any]) -> Outcome:
    images, drift = record["images"], record["drift"]
    found = "yes" if drift["alarm"] else f"not checked: {drift['unchecked']}" if drift["unchecked"] else "none found"
    return Outcome(record, f"{image_counts(images)}\nDrift: {found}\nPredictions: {record['path']}")


def _line(row: dict[str, Any]) -> str:
    path, label, confidence, status, _, *best, best_guess, group = row.values()
    if status == "unreadable":
        return f"{click.format_filename(path)}: (unreadable)"
    ranked = ", ".join(f"{name} {value:.2f}" for name, value in zip(best[::2], best[1::2], strict=True))
    guess = f", most like {best_guess}" + (f", group {group}" if group else "") if best_guess else ""
    said = f"{click.format_filename(path)}: {label or '(rejected)'} {confidence:.2f}{guess}"
    return said + (ranked and f"  [{ranked}]")


@command("nearest")
@click.argument("run")
@click.argument("images", nargs=-1, required=True, metavar="IMAGE...")
@click.option("-k", "--top-k", "k", type=int, default=5, show_default=True, help="How many to list for each.")
@click.option("--source", multiple=True, metavar="IMAGES", help="Images or a cache to search.  [default: the run's]")
@device_option
def nearest(**options: Any) -> Outcome:
    """List the source images that are most like an IMAGE.

    Similarity is the cosine in the space that the RUN learned.
    IMAGE is a file, a folder, a list, a cache, or a path as the run's predictions.csv writes it.
    """
    with progress_bars() as progress:
        retrieved = heads.nearest_sources(**options, progress=progress)
    lines = []
    for image in retrieved:
        lines.append(image.path if image.neighbours else f"{image.path}: (unreadable)")
        width = max((len(near.label) for near in image.neighbours), default=0)
        lines += [
            f"  {near.similarity:6.3f}  {near.label:<{width}}  {near.file or near.path}" for near in image.neighbours
        ]
    return Outcome({"images": list(map(dataclasses.asdict, retrieved))}, click.format_filename("\n".join(lines)))
