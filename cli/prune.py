"""`featcache prune`."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from typing import Any

import click

import featcache

from .console import Outcome, command

_HINTS = {
    "still of use": "your labels use them to find images that have left a target",
    "used recently": "--older-than 0 removes them",
    "perhaps the only copy": "--weights removes them",
}


@command("prune")
@click.option("--dry-run", is_flag=True, help="Show what would go, and remove nothing.")
@click.option(
    "--older-than", type=float, default=30, show_default=True, metavar="DAYS", help="Remove caches unused this long."
)
@click.option("--weights", is_flag=True, help="Also remove the copies of --weights files, which may be the only ones.")
def prune(**options: Any) -> Outcome:
    """Free disk space under FEATCACHE_HOME.

    Whatever a running command uses is kept.
    """
    pruned = featcache.prune(**options)
    removed, freed = ("Would remove", "would be freed") if options["dry_run"] else ("Removed", "freed")
    sizes = defaultdict(list)
    for entry in (*pruned.removed, *pruned.kept):
        sizes[entry.kind, entry.kept].append(entry.size)
    hints = _HINTS | {"in use": f"running: process {featcache.some(pruned.processes)}"}
    lines = []
    for (kind, kept), each in sizes.items():
        note = f"{kept.capitalize()}; {hints[kept]}." if kept else pruned.consequences.get(kind, "")
        lines.append(f"{'Kept' if kept else removed} {kind} ({len(each):,}, {sum(each) / 1e6:,.1f} MB). {note}".strip())
    lines.append(f"{pruned.home}: {pruned.freed / 1e6:,.1f} MB {freed}.")
    record = {"dry_run": options["dry_run"], "freed": pruned.freed, "consequences": pruned.consequences}
    return Outcome(dataclasses.asdict(pruned) | record, "\n".join(lines))
