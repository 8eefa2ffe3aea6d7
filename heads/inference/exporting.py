"""`heads export`: a run as one ONNX file, from resized pictures to answers."""

import importlib.util
import json
import logging
import os
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

import featcache
from featcache import InputError

from ..classifier import answer
from ..runs.run import MODEL, Run, open_run

log = logging.getLogger(__name__)

OUTPUTS = ("label", "confidence", "unknown_score", "probabilities")
OPSET = 18
IR_VERSION = 10
PRODUCER = "featcache"
LARGEST_FILE = 2**31  # Protocol buffers can hold no more.
# How protocol buffers write an ONNX file's first two fields.
_BEGINNING = f"\x08{IR_VERSION:c}\x12{len(PRODUCER):c}{PRODUCER}".encode()


@dataclass(frozen=True)
class Exported:
    """What `export` wrote. The model takes whole frames resized to `input_size` pixels a side."""

    path: Path
    classes: list[str]
    input_size: int


class _WholeModel(nn.Module):
    def __init__(self, run: Run, threshold: float | None) -> None:
        super().__init__()
        assert run.recipe
        self.features = featcache.StandaloneBackbone(run.recipe, run.record["layer"], run.statistics)
        self.classifier, self.classes, self.threshold = run.classifier, len(run.classes), threshold
        self.eval()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        probabilities = self.classifier(self.features(images))
        answers = answer(probabilities, self.classes, self.threshold)
        return answers.labels, answers.confidence, answers.unknown_score, probabilities


def export(
    run: str | Path | Run, out: str | Path, *, reject_rate: float | None = None, overwrite: bool = False
) -> Exported:
    """Write a run's cropping, normalisation, fp32 backbone and head as one ONNX file, with its class names.

    The input `images` is (batch, input_size, input_size, 3) uint8 RGB. The outputs are `OUTPUTS`; a label is a
    place in the metadata's `classes`, or -1 for a rejected image. `reject_rate` is as in `predict`.
    """
    if not importlib.util.find_spec("onnxscript"):
        raise InputError("Exporting needs ONNX. In featcache's clone, run: pip install '.[onnx]'")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # In case the exporter imports onnxruntime.
    run = open_run(run)
    if run.recipe is None:
        raise InputError(f"{run.path} was trained on imported features, so it has no backbone. Train it on images.")
    if run.collapsed:
        log.warning(f"{run.path} has collapsed ({run.collapsed}), so do not trust its predictions.")
    threshold = run.threshold(reject_rate)
    recipe = {**run.recipe.to_record(), "precision": "fp32"}
    del recipe["seen"]
    metadata = {
        "classes": json.dumps(run.classes),
        "recipe": json.dumps(recipe),
        "run": json.dumps(
            {"method": run.record["method"], "model": run.record["files"][MODEL], "threshold": threshold}
        ),
    }
    with featcache.claim(out, featcache.OutputKind("an ONNX model", _metadata_of), overwrite) as output:
        if output.can_reuse(lambda earlier: None if metadata.items() <= earlier.items() else "another model"):
            log.info(f"{out} already holds this model.")
            return Exported(output.path, run.classes, int((output.earlier or {})["input_size"]))
        return Exported(output.path, run.classes, _write_onnx(output.path, run, threshold, metadata))


def _metadata_of(file: Path) -> dict[str, str] | None:
    import onnx
    from google.protobuf.message import DecodeError

    with file.open("rb") as stream:
        if stream.read(len(_BEGINNING)) != _BEGINNING:
            return None
    try:
        return {entry.key: entry.value for entry in onnx.load(file, "protobuf", False).metadata_props}
    except DecodeError:  # Ours, but cut short.
        return {}


def _write_onnx(out: Path, run: Run, threshold: float | None, metadata: dict[str, str]) -> int:
    """Write the model, and return the side of its input."""
    import onnx

    assert run.recipe
    featcache.restore_weights(run.recipe, run.path)
    whole = _WholeModel(run, threshold)
    if sum(tensor.nbytes for tensor in whole.state_dict().values()) >= LARGEST_FILE:
        raise InputError(f"{run.recipe.backbone} is past the 2 GB that one ONNX file holds. Use a smaller backbone.")
    size = whole.features.input_size
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):  # The exporter's own deprecations.
        program = torch.onnx.export(
            whole,
            (torch.zeros(2, size, size, 3, dtype=torch.uint8),),
            input_names=["images"],
            output_names=OUTPUTS,
            dynamic_shapes=({0: "batch"},),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    model.ir_version, model.producer_name = IR_VERSION, PRODUCER
    for node in model.graph.node:  # Stack traces, with this machine's paths.
        del node.metadata_props[:]
    resizing = {"input_size": str(size), "interpolation": run.recipe.interpolation}
    onnx.helper.set_model_props(model, metadata | resizing)
    featcache.write_bytes(out, model.SerializeToString())
    return size
