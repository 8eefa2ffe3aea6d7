"""The `featcache` command: stage one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

import featcache
from featcache import counted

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
from .help_pages import Program
from .prune import prune

PATH = click.Path(path_type=Path)
out_option = click.option("--out", required=True, type=PATH, metavar="CACHE", help="The cache's folder.")


@command("extract")
@click.argument("images", type=PATH)
@out_option
@backbone_options
@listing_options
@click.option("--labels", type=click.Choice(["folders", "none"]), help="With none, any labels are ignored.")
@overwrite_option
@device_option
@scheduler_option
def extract(images: Path, out: Path, scheduler: str | None, **options: Any) -> Outcome:
    """Extract the features of IMAGES into a cache.

    IMAGES is a folder of class folders, an unlabelled folder, a list file, or a CSV table with the columns
    path and, optionally, label. Run it again to resume, to repair the cache, or to follow changes to the
    images. Only new images are computed, and options that you leave out keep the cache's values.
    """
    with featcache.connect(scheduler) as executor, progress_bars() as progress:
        cache = featcache.extract(images, out, executor=executor, progress=progress, **options)
    summary = cache.summary() | {"computed": cache.computed}
    return Outcome(summary, f"{out}: {_contents(summary)}; {cache.computed:,} newly computed.")


@command("import")
@click.argument("file", type=PATH)
@out_option
@click.option("--key", metavar="NAME", help="The array that holds the features, if the file has several.")
@click.option("--label-key", metavar="NAME", help="The array or column that holds the labels; none ignores them.")
@click.option("--transpose", is_flag=True, help="The file has a column for each image, not a row.")
@classes_option
@overwrite_option
def import_(file: Path, out: Path, **options: Any) -> Outcome:
    """Make a cache of the features in a .npz, .npy, .mat, .pt or CSV FILE."""
    with progress_bars() as progress:
        summary = featcache.import_features(file, out, progress=progress, **options).summary()
    return Outcome(
        summary, f"{out}: {_contents(summary)}; {counted(summary['layers']['pooled'], 'feature')} in each row."
    )


@command("export")
@click.argument("cache", type=PATH)
@click.option("--out", required=True, type=PATH, metavar="FILE.npz", help="The file to write.")
@click.option("--layer", default="pooled", show_default=True, help="pooled, or logits for a ResNet's last layer.")
@overwrite_option
def export(cache: Path, out: Path, layer: str, overwrite: bool) -> Outcome:
    """Write a CACHE's features, labels and paths to a .npz file."""
    opened = featcache.open_cache(cache)
    rows = featcache.export_features(opened, out, layer=layer, overwrite=overwrite)
    return Outcome({"path": out, "rows": rows, "unreadable": opened.errors}, f"{out}: {counted(rows, 'row')}.")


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
        if recipe["rotations"]:
            lines["Settings"] += ", rotations"
        if recipe["pixel_range"]:
            lines["Settings"] += ", pixel range {:g} to {:g}".format(*recipe["pixel_range"])
        if recipe["bands"]:
            lines["Settings"] += f", bands {','.join(map(str, recipe['bands']))}"
        if recipe["seen"]:
            lines["Fine-tuned"] = f"on the labels of {counted(len(recipe['seen']), 'image')}"
    lines["Size"] = f"{summary['bytes'] / 1e6:,.1f} MB in {counted(summary['shards'], 'shard')}"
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
    if faults:
        return Outcome(record, "", BAD_INPUT)
    return Outcome(record, f"{cache}: intact, {counted(len(opened), 'row')}.")


@command("download")
@click.argument("backbone")
def download(backbone: str) -> Outcome:
    """Download a BACKBONE's weights now, to work offline later."""
    path = featcache.download(backbone)
    return Outcome({"backbone": backbone, "path": path}, str(path))


def _contents(summary: dict[str, Any]) -> str:
    parts = [counted(summary["rows"], "image" if summary["recipe"] else "row")]
    if classes := len(summary["classes"]):
        parts.append(counted(classes, "class"))
    if summary["unlabelled"]:
        parts.append(f"{summary['unlabelled']:,} unlabelled" if classes else "unlabelled")
    if summary["unreadable"]:
        parts.append(f"{len(summary['unreadable']):,} unreadable")
    return ", ".join(parts)


def _printable(text: str) -> str:
    """File names need not be valid UTF-8."""
    return text.encode(errors="backslashreplace").decode()


main = Program(
    "featcache",
    "Run a backbone over images once, into a cache of features that `heads` trains on.",
    [extract, info, verify, import_, export, finetune, download, prune],
)
