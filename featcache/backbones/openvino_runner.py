"""The fast way on a CPU: each core takes whole images, from file to features, through OpenVINO."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from safetensors import safe_open

from ..atomic import atomic_file
from ..content import content_hash
from ..devices import cpu_has
from ..home_folder import home
from ..images.decoding import load_views
from ..streaming import map_ahead
from .names import short_name
from .quantization import int8_resnet
from .quiet_openvino import CORE, ov
from .recipe import LAYERS, Arrays, Recipe, arithmetic
from .recipe_weights import weights_file
from .transformer import FloatLayers, transformer_graph
from .transformer_int8 import Int8Layers

STORED_VERSION = 1
STORED_KEPT = 8
# An OpenCLIP file holds the image tower under the first prefix, and a text tower.
_IMAGE_TOWER, _TEXT_TOWER = "visual.trunk.", "text."


class OpenVinoRunner:
    """Runs one view at a time, so that a batch cannot affect a result. Batches of four gained 2 to 6%."""

    def __init__(self, recipe: Recipe, statistics: Arrays, threads: int) -> None:
        self.recipe, self.threads = recipe, threads
        self.model = _compiled(_graph(recipe, statistics), arithmetic(recipe.precision, "cpu"), threads)
        self.local = threading.local()

    def encode(self, files: Iterable[Path]) -> Iterator[Arrays | str]:
        return map_ahead(self._encode_one, files, self.threads, ahead=16 * self.threads)

    def _encode_one(self, file: Path) -> Arrays | str:
        views = load_views(file, self.recipe)
        if isinstance(views, str):
            return views
        if not hasattr(self.local, "request"):
            self.local.request = self.model.create_infer_request()
        turned = (np.ascontiguousarray(np.rot90(view, turn)) for turn in range(self.recipe.turns) for view in views)
        outputs = [self.local.request.infer(view[None]).to_tuple() for view in turned]
        return dict(zip(LAYERS, map(np.concatenate, zip(*outputs, strict=True)), strict=False))


def int8_cosine(recipe: Recipe, state: Arrays, pixels: np.ndarray, exact: np.ndarray) -> float:
    """The mean cosine between (n, dim) `exact` features and int8 ones of (n, size, size, 3) pixels, by `state`."""
    model = _compiled(_int8_graph(recipe, state), "int8", 1)
    found = np.concatenate([model(picture[None])[0] for picture in pixels])
    return float(np.mean((found * exact).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(exact, axis=1)))


def _compiled(graph: ov.Model, precision: str, threads: int) -> ov.CompiledModel:
    settings = {
        "NUM_STREAMS": threads,
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "bf16" if precision == "bf16" else ov.Type.dynamic,  # The graph's own types.
        "ENABLE_CPU_PINNING": False,  # Several workers on one machine would pin the same cores.
    }
    return CORE.compile_model(graph, "CPU", settings)


def _graph(recipe: Recipe, statistics: Arrays) -> ov.Model:
    """Those that are built as quickly as they are read back are not stored."""
    if recipe.precision == "int8":
        if recipe.is_transformer:
            kind = f"int8 and {_fastest_floats()}"
            return _stored(recipe, statistics, kind, lambda: _int8_graph(recipe, _state(recipe, statistics)))
        return _int8_graph(recipe, _state(recipe, statistics))
    if recipe.is_transformer:
        return transformer_graph(FloatLayers(_state(recipe, statistics)), recipe.size)
    return _stored(recipe, statistics, "traced", lambda: _traced(recipe, statistics))


def _int8_graph(recipe: Recipe, state: Arrays) -> ov.Model:
    if recipe.is_transformer:
        return transformer_graph(Int8Layers(state, _fastest_floats()), recipe.size)
    return int8_resnet(state, recipe.size)


def _fastest_floats() -> str:
    return "bf16" if cpu_has("AVX512BF16") else "f32"


def _state(recipe: Recipe, statistics: Arrays) -> Arrays:
    """The weights under timm's names. Only a user's own file needs torch, to be checked against the network."""
    if recipe.published or recipe.base_hash:
        with safe_open(weights_file(recipe), "numpy") as file:
            names = [name for name in file.offset_keys() if not name.startswith(_TEXT_TOWER)]
            return {name.removeprefix(_IMAGE_TOWER): file.get_tensor(name) for name in names} | statistics
    from .network import load_backbone

    return {name: tensor.numpy() for name, tensor in load_backbone(recipe, statistics).model.state_dict().items()}


def _traced(recipe: Recipe, statistics: Arrays) -> ov.Model:
    """Any timm model."""
    import torch

    from .network import load_backbone

    example = torch.zeros(1, recipe.size, recipe.size, 3, dtype=torch.uint8)
    backbone = load_backbone(recipe, statistics)
    with warnings.catch_warnings(action="ignore"):  # Tracing warns of fixed shapes, which are wanted here.
        return ov.convert_model(backbone, example_input=example, input=[(list(example.shape), ov.Type.u8)])


def _stored(recipe: Recipe, statistics: Arrays, kind: str, build: Callable[[], ov.Model]) -> ov.Model:
    """A graph that is built once and kept."""
    network = (short_name(recipe.backbone), recipe.weights_hash, recipe.size)
    identity = repr((STORED_VERSION, ov.__version__, kind, *network))
    key = content_hash(identity.encode() + b"".join(statistics[name].tobytes() for name in sorted(statistics)))
    graph = home() / "compiled" / f"{key.hex()}.xml"
    if graph.exists() and graph.with_suffix(".bin").exists():
        return CORE.read_model(graph)
    model = build()
    with atomic_file(graph) as partial_graph, atomic_file(graph.with_suffix(".bin")) as partial_weights:
        ov.serialize(model, partial_graph, partial_weights)
    for old in sorted(graph.parent.glob("[!.]*.xml"), key=lambda path: path.stat().st_mtime)[:-STORED_KEPT]:
        old.unlink(missing_ok=True)
        old.with_suffix(".bin").unlink(missing_ok=True)
    return model
