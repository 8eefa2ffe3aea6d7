"""`featcache finetune`."""

from __future__ import annotations

from typing import Any

import click

import featcache
import heads
from featcache import counted

from .console import Outcome, command, device_option, overwrite_option, progress_bars
from .extraction_options import listing_options, network_options, together

_SUMMARY = ("backbone", "classes", "images", "schedule", "steps", "losses", "accuracy_before", "accuracy")

schedule_options = together(
    *(
        click.option(declared.option, default=declared.default, show_default=True, help=declared.help)
        for declared in featcache.settings_of(featcache.Schedule).values()
    )
)


@command("finetune")
@click.argument("images")
@click.option("--out", required=True, metavar="WEIGHTS", help="The safetensors file to write.")
@network_options
@listing_options
@click.option("--known", metavar="N|NAMES", help="Train on the first N classes only, or on those named: mug,pen.")
@click.option("--shots", metavar="K|P%", help="Train on K images of each class, or on P% of them.")
@click.option("--split-seed", type=int, default=0, show_default=True, help="The seed that draws the shots.")
@click.option("--pseudo-labels", "run", metavar="RUN", help="Also train on a run's confident target images.")
@schedule_options
@overwrite_option
@device_option
def finetune(run: str | None, **options: Any) -> Outcome:
    """Fine-tune a backbone on labelled IMAGES.

    Give the result to `featcache extract` or `heads train` as --weights. Run the command again to resume.
    --known, --shots and --split-seed choose the same images as in `heads train`.
    """
    pseudo_labels = None if run is None else heads.confident_labels(run)
    with progress_bars() as progress:
        path, notes = featcache.finetune(**options, pseudo_labels=pseudo_labels, progress=progress)
    images = notes["images"]
    guessed = f" and {images['pseudo_labelled']:,} pseudo-labelled" if run else ""
    lines = [f"{path}: {counted(notes['steps'], 'step')} on {counted(images['labelled'], 'labelled image')}{guessed}."]
    if images["held_back"]:
        lines.append(
            f"Accuracy on {counted(images['held_back'], 'held-back image')}: "
            f"{notes['accuracy_before']:.1f} before, {notes['accuracy']:.1f} after."
        )
    return Outcome({"path": path, **{key: notes[key] for key in _SUMMARY}}, "\n".join(lines))
