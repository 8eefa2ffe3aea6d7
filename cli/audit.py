"""`heads audit`."""

from __future__ import annotations

import dataclasses

import click

import heads
from featcache import counted, sampled

from .console import Outcome, command


@command("audit")
@click.argument("run")
@click.option("--labels", metavar="FILE", help="The filled-in to_audit.csv. Leave it out to see the audit so far.")
def audit(run: str, labels: str | None) -> Outcome:
    """Measure a RUN's accuracy on a random sample that you label.

    Fill in the label column of RUN/to_audit.csv from the top. Write (none) for an image of none of the classes,
    and ? or nothing to skip one. These labels never train the model. `heads review` does the same with pictures.
    """
    audited = heads.audit(run, labels)
    measured, record = audited.measured, {"run": audited.run.path, "to_fill": audited.to_fill}
    if measured is None:
        return Outcome(record, f"Not audited yet. Fill in {audited.to_fill} from the top, and give it with --labels.")
    lines = [
        f"Accuracy: {measured.accuracy:.1f}%, with a 95% interval of {measured.low:.1f} to {measured.high:.1f}%",
        f"Measured on {sampled(measured.images, measured.population, 'image')} that the model labelled.",
        *measured.warnings,
    ]
    if audited.to_fill:
        more = counted(measured.more_to_halve, "more label")
        lines.append(f"At this accuracy, {more} would halve the interval: fill in {audited.to_fill}.")
    return Outcome(record | dataclasses.asdict(measured) | {"trust": audited.run.record["trust"]}, "\n".join(lines))
