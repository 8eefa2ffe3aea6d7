"""`heads export`."""

from __future__ import annotations

from typing import Any

import click

import heads

from .console import Outcome, command, overwrite_option
from .train import reject_rate_option


@command("export")
@click.argument("run")
@click.option("--out", required=True, metavar="FILE.onnx", help="The file to write.")
@reject_rate_option
@overwrite_option
def export(**options: Any) -> Outcome:
    """Write a RUN's backbone and classifier as one ONNX file."""
    model = heads.export(**options)
    size = model.input_size
    return Outcome(
        vars(model),
        f"{model.path}: {len(model.classes):,} classes, for uint8 RGB images of shape (batch, {size}, {size}, 3)",
    )
