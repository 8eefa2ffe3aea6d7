"""`heads audit`."""

from __future__ import annotations

import dataclasses

import click

import heads

from .console import Outcome, command


@command("audit")
@click.argument("run")
@click.option("--labels", metavar="FILE", help="The run's to_audit.csv, filled in. Without it: the audit so far.")
def audit(run: str, labels: str | None) -> Outcome:
    """Measure a RUN's accuracy on your labels for a random sample of its target."""
    audited = heads.audit(run, labels)
    measured, record = audited.measured, {"run": audited.run.path, "to_fill": audited.to_fill}
    if measured is None:
        return Outcome(record, f"Not audited yet. Fill in {audited.to_fill} from the top, and give it with --labels.")
    lines = [
        f"Accuracy {measured.accuracy:.1f}%, with a 95% interval of {measured.low:.1f} to {measured.high:.1f}, "
        f"measured on {measured.images:,} of {measured.population:,} images.",
        *measured.warnings,
    ]
    if audited.to_fill:
        more = measured.more_to_halve
        lines.append(f"At this accuracy, {more:,} more labels would halve the interval: fill in {audited.to_fill}.")
    return Outcome(record | dataclasses.asdict(measured) | {"trust": audited.run.record["trust"]}, "\n".join(lines))
