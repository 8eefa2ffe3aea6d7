"""OpenVINO with no means of sending telemetry. Import it from here and nowhere else."""

import sys

# Importing openvino reports to Google Analytics through this package. Where it cannot be imported,
# openvino uses a stub of its own that does nothing.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402
import openvino.opset13 as op  # noqa: E402

# One for the life of the process. Each Core sets an alternate signal stack and frees it when it goes, so after
# two have gone out of order, the next signal (Ctrl-C, a child's exit) kills the process.
CORE = ov.Core()

__all__ = ["CORE", "op", "ov"]
