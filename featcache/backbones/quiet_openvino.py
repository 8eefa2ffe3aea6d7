"""OpenVINO with no means of sending telemetry. Import it from here and nowhere else."""

import sys

# Importing openvino reports to Google Analytics through this package. Where it cannot be imported,
# openvino uses a stub of its own that does nothing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import numpy as np  # noqa: E402
import openvino as ov  # noqa: E402
import openvino.opset13 as op  # noqa: E402

# One for the life of the process. Each Core sets an alternate signal stack and frees it when it goes, so after
# two have gone out of order, the next signal (Ctrl-C, a child's exit) kills the process.
CORE = ov.Core()


def constant(values: np.ndarray | float) -> ov.Node:
    """A float32 constant of a graph."""
    return op.constant(np.asarray(values, np.float32, order="C"))


def _infer_once() -> None:
    """OpenVINO sets up its bridge to NumPy on the first inference, under a C++ lock and letting go of the GIL.

    Two threads that get there together deadlock. An import runs in one thread alone.
    """
    pixels = op.parameter([1], np.uint8)
    model = CORE.compile_model(ov.Model([op.convert(pixels, "f32")], [pixels]), "CPU", {"INFERENCE_NUM_THREADS": 1})
    model.create_infer_request().infer(np.zeros(1, np.uint8)).to_tuple()


_infer_once()

__all__ = ["CORE", "constant", "op", "ov"]
