"""The fast way on a CPU: each core takes whole images, from file to features, through OpenVINO."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from ..atomic import atomic_file
from ..content import content_hash
from ..home_folder import home
from ..images.decoding import load_views
from ..streaming import map_ahead
from .quantization import int8_resnet
from .quiet_openvino import CORE, ov
from .recipe import LAYERS, Arrays, Recipe
from .recipe_weights import weights_file

CONVERTED_VERSION = 1
CONVERTED_KEPT = 8


class OpenVinoRunner:
    """Runs one view at a time, so that a batch cannot affect a result. Batches of four gained 2 to 6%."""

    def __init__(self, recipe: Recipe, statistics: Arrays, threads: int) -> None:
        self.recipe, self.threads = recipe, threads
        int8 = recipe.precision == "int8"
        model = _quantized(recipe, statistics) if int8 else _converted(recipe, statistics)
        settings = {
            "NUM_STREAMS": threads,
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32" if int8 else "bf16",
            "ENABLE_CPU_PINNING": False,  # Several workers on one machine would pin the same cores.
        }
        self.model = CORE.compile_model(model, "CPU", settings)
        self.local = threading.local()

    def encode(self, files: Iterable[Path]) -> Iterator[Arrays | str]:
        return map_ahead(self._encode_one, files, self.threads, ahead=16 * self.threads)

    def _encode_one(self, file: Path) -> Arrays | str:
        views = load_views(file, self.recipe)
        if isinstance(views, str):
            return views
        if not hasattr(self.local, "request"):
            self.local.request = self.model.create_infer_request()
        outputs = [self.local.request.infer(view[None]).to_tuple() for view in views]
        return dict(zip(LAYERS, map(np.concatenate, zip(*outputs, strict=True)), strict=False))


def _quantized(recipe: Recipe, statistics: Arrays) -> ov.Model:
    """Built afresh each time: that is as quick as reading it back, and needs no torch."""
    if recipe.published or recipe.base_hash:
        return int8_resnet(load_file(weights_file(recipe)) | statistics, recipe.size)
    from .network import load_backbone  # A user's own file is first checked against the network.

    state = load_backbone(recipe, statistics).model.state_dict()
    return int8_resnet({name: tensor.numpy() for name, tensor in state.items()}, recipe.size)


def _converted(recipe: Recipe, statistics: Arrays) -> ov.Model:
    """Any timm model, traced once and kept, so that later runs do without torch."""
    identity = repr((CONVERTED_VERSION, ov.__version__, recipe.backbone, recipe.weights_hash, recipe.size))
    key = content_hash(identity.encode() + b"".join(statistics[name].tobytes() for name in sorted(statistics)))
    graph = home() / "compiled" / f"{key.hex()}.xml"
    if graph.exists() and graph.with_suffix(".bin").exists():
        return CORE.read_model(graph)
    import torch

    from .network import load_backbone

    example = torch.zeros(1, recipe.size, recipe.size, 3, dtype=torch.uint8)
    backbone = load_backbone(recipe, statistics)
    with warnings.catch_warnings(action="ignore"):  # Tracing warns of fixed shapes, which are wanted here.
        model = ov.convert_model(backbone, example_input=example, input=[(list(example.shape), ov.Type.u8)])
    with atomic_file(graph) as partial_graph, atomic_file(graph.with_suffix(".bin")) as partial_weights:
        ov.serialize(model, partial_graph, partial_weights)
    for old in sorted(graph.parent.glob("[!.]*.xml"), key=lambda path: path.stat().st_mtime)[:-CONVERTED_KEPT]:
        old.unlink(missing_ok=True)
        old.with_suffix(".bin").unlink(missing_ok=True)
    return model
