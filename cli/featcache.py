"""The `featcache` command: stage one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import featcache

from .console import (
    BAD_INPUT,
    Outcome,
    command,
    device_option,
    overwrite_option,
    progress_bars,
    scheduler_option,
)
from .extraction_options import backbone_options, classes_option, listing_options
from .finetune import finetune
from .prune import prune

PATH = click.Path(path_type=Path)
out_option = click.option("--out", required=True, type=PATH, metavar="CACHE", help="The cache's folder.")


@click.group()
@click.version_option(package_name="featcache")
def main() -> None:
    """Run a backbone over images once, into a cache of features for `heads`."""


@command("extract")
@click.argument("images", type=PATH)
@out_option
@backbone_options
@listing_options
@click.option("--labels", type=click.Choice(["folders", "none"]), help="none drops all labels.")
@overwrite_option
@device_option
@scheduler_option
def extract(images: Path, out: Path, scheduler: str | None, **options: Any) -> Outcome:
    """Extract the features of IMAGES into a cache.

    IMAGES is a folder of class folders, an unlabelled folder, a list file, or a CSV table with the columns
    path and, optionally, label. Run it again to resume, to repair the cache, or to follow changes to the
    images: only new content is computed, and options left out are the cache's own.
    """
    with featcache.connect(scheduler) as executor, progress_bars() as progress:
        cache = featcache.extract(images, out, executor=executor, progress=progress, **options)
    summary = cache.summary() | {"computed": cache.computed}
    return Outcome(summary, f"{out}: {_contents(summary)}; {cache.computed:,} computed.")


@command("import")
@click.argument("file", type=PATH)
@out_option
@click.option("--key", metavar="NAME", help="The features' array, where the file's names do not tell.")
@click.option("--label-key", metavar="NAME", help="The labels' array or column, or none.")
@click.option("--transpose", is_flag=True, help="The file holds an image a column.")
@classes_option
@overwrite_option
def import_(file: Path, out: Path, **options: Any) -> Outcome:
    """Make a cache of the features in a .npz, .npy, .mat, .pt or CSV FILE."""
    with progress_bars() as progress:
        summary = featcache.import_features(file, out, progress=progress, **options).summary()
    return Outcome(summary, f"{out}: {_contents(summary)}; {summary['layers']['pooled']} features wide.")


@command("export")
@click.argument("cache", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="FILE.npz", help="The file to write.")
@click.option("--layer", default="pooled", show_default=True, help="pooled, or a ResNet's logits.")
@overwrite_option
def export(cache: Path, out: Path, layer: str, overwrite: bool) -> Outcome:
    """Write a CACHE's features, labels and paths to a .npz file."""
    opened = featcache.open_cache(cache)
    rows = featcache.export_features(opened, out, layer=layer, overwrite=overwrite)
    return Outcome({"path": out, "rows": rows, "unreadable": opened.errors}, f"{out}: {rows:,} rows.")


@command("info")
@click.argument("cache", type=PATH)
def info(cache: Path) -> Outcome:
    """Show what a CACHE holds, and what made it."""
    opened = featcache.open_cache(cache)
    summary = opened.summary()
    lines = {"Rows": _contents(summary), "From": summary["origin"]}
    if summary["classes"]:
        lines["Classes"] = featcache.some((f"{name} ({n:,})" for name, n in summary["classes"].items()), 100)
    lines["Layers"] = ", ".join(f"{name} ({width})" for name, width in summary["layers"].items())
    if opened.recipe:
        recipe = vars(opened.recipe)
        lines["Backbone"] = f"{recipe['backbone']}, weights {recipe['weights_hash'][:12]}"
        shown = ("size", "crop", "interpolation", "precision", "views", "own_statistics")
        lines["Settings"] = ", ".join(f"{name.replace('_', ' ')} {recipe[name]}".lower() for name in shown)
        if recipe["pixel_range"]:
            lines["Settings"] += ", pixel range {:g} to {:g}".format(*recipe["pixel_range"])
        if recipe["bands"]:
            lines["Settings"] += f", bands {','.join(map(str, recipe['bands']))}"
        if recipe["seen"]:
            lines["Fine-tuned"] = f"on the labels of {len(recipe['seen']):,} images"
    lines["Size"] = f"{summary['bytes'] / 1e6:,.1f} MB in {summary['shards']:,} shards"
    lines["Fingerprint"] = summary["fingerprint"]
    rows = [
        *lines.items(),
        *(("Unreadable", f"{path}: {why}") for path, why in summary["unreadable"].items()),
    ]
    return Outcome(summary, _printable("\n".join(f"{name:<12} {text}" for name, text in rows)))


@command("verify")
@click.argument("cache", type=PATH)
def verify(cache: Path) -> Outcome:
    """Check every byte of a CACHE against its hashes."""
    opened = featcache.open_cache(cache)
    with progress_bars() as progress:
        faults = opened.verify(progress)
    for fault in faults:
        click.echo(f"Error: {fault}", err=True)
    record = {"path": cache, "ok": not faults, "rows": len(opened), "faults": faults}
    return Outcome(record, "", BAD_INPUT) if faults else Outcome(record, f"{cache}: sound, {len(opened):,} rows.")


@command("download")
@click.argument("backbone")
def download(backbone: str) -> Outcome:
    """Fetch a BACKBONE's weights now, for later work without a network."""
    path = featcache.download(backbone)
    return Outcome({"backbone": backbone, "path": path}, str(path))


def _contents(summary: dict[str, Any]) -> str:
    parts = [f"{summary['rows']:,} {'images' if summary['recipe'] else 'rows'}"]
    if classes := len(summary["classes"]):
        parts.append(f"{classes:,} {'class' if classes == 1 else 'classes'}")
    if summary["unlabelled"]:
        parts.append(f"{summary['unlabelled']:,} unlabelled" if classes else "unlabelled")
    if summary["unreadable"]:
        parts.append(f"{len(summary['unreadable']):,} unreadable")
    return ", ".join(parts)


def _printable(text: str) -> str:
    """File names need not be valid UTF-8."""
    return text.encode(errors="backslashreplace").decode()


for each in (extract, finetune, import_, export, info, verify, download, prune):
    main.add_command(each)
