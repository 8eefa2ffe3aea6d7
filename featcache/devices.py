"""What this machine can compute on. Only `choose_device` is sure to import torch."""

from __future__ import annotations

import ctypes
import functools
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from .allowance import allowed_cores
from .errors import InputError

if TYPE_CHECKING:
    import torch

log = logging.getLogger(__name__)

_REMEDY = "Install a build of torch that suits the GPU and its driver (pytorch.org lists them)"


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The device that `name` asks for; without a name, a CUDA GPU if there is one that works, else the CPU."""
    import torch

    _keep_threads_within_allowance()
    if name is None:
        return _default_device()
    counts = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available())}
    kind, colon, index = str(name).lower().partition(":")
    if (colon and not index.isdecimal()) or int(index or 0) >= counts.get(kind, 0):
        there = ["cpu", *(f"cuda:{i}" for i in range(counts["cuda"])), *["mps"] * counts["mps"]]
        raise InputError(f"There is no device '{name}' here. Give --device one of: {', '.join(there)}.")
    device = torch.device(kind, int(index)) if index and kind == "cuda" else torch.device(kind)
    if kind != "cpu" and (fault := _fault_of(device)):
        raise InputError(f"torch cannot compute on '{name}': {fault}. {_REMEDY}, or give --device cpu.")
    return device


def head_device(name: str | torch.device | None = None) -> torch.device:
    """Where heads are fitted and run: `choose_device`, but the CPU for Apple's GPUs, which have no float64."""
    device = choose_device(name)
    return choose_device("cpu") if device.type == "mps" else device


@functools.cache
def _default_device() -> torch.device:
    import torch

    if not torch.cuda.is_available():
        return torch.device("cpu")
    if fault := _fault_of(torch.device("cuda")):
        log.warning(f"Using the CPU, since torch cannot compute on the GPU: {fault}. {_REMEDY}.")
    return torch.device("cpu" if fault else "cuda")


def _fault_of(device: torch.device) -> str | None:
    """Why a kernel fails on a device. torch also lists GPUs that it was not built for, or whose driver is too old."""
    import torch

    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None


@functools.cache
def _keep_threads_within_allowance() -> None:
    """torch and BLAS start a thread for each of the host's cores, and under a quota those spin against one another."""
    import torch

    if torch.get_num_threads() > (cores := allowed_cores()):
        from threadpoolctl import ThreadpoolController

        torch.set_num_threads(cores)
        for library in ThreadpoolController().lib_controllers:
            library.set_num_threads(min(cores, library.num_threads))


def device_name(name: str | torch.device | None = None) -> str:
    """`choose_device` as text, without the seconds that importing torch takes where there is no GPU."""
    if str(name) == "cpu" or (name is None and not _has_cuda_driver()):
        return "cpu"
    return str(choose_device(name))


def _has_cuda_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # ROCm, which torch also calls cuda
    return True


@functools.cache
def cpu_has(feature: str) -> bool:
    """Whether an instruction set can be used, by NumPy's name for it: AVX512BF16, AVX512VNNI."""
    from numpy._core._multiarray_umath import __cpu_features__

    # torch and OpenVINO both multiply with oneDNN, which this variable holds to older instructions.
    if feature.startswith("AVX512") and os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper().startswith("AVX2"):
        return False
    if feature not in __cpu_features__:  # The table is private, and has had AVX512BF16 since NumPy 2.4.
        log.warning(f"This NumPy cannot tell whether the processor has {feature}, so slower arithmetic is used.")
    return bool(__cpu_features__.get(feature))


def training_precision(device: torch.device) -> str:
    """bf16 where the hardware has it, else fp32. Neither needs its gradients scaled."""
    import torch

    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if device.type == "cpu" and cpu_has("AVX512BF16") else "fp32"


def usable_cores() -> int:
    """The cores to compute on: those that this process is allowed, or fewer if OMP_NUM_THREADS says so."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, min(allowed_cores(), int(asked))) if asked.isdecimal() else allowed_cores()
