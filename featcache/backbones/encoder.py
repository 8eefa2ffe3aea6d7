"""Image files to features, by the fastest means that the recipe and the device allow."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

import numpy as np

from ..devices import choose_device, device_name, usable_cores
from ..errors import InputError
from .recipe import Arrays, Recipe, arithmetic

log = logging.getLogger(__name__)

# A cluster worker's threads each build an encoder. First imports, tracing and warning filters are not thread-safe.
_building = threading.Lock()


class _Runner(Protocol):
    def encode(self, files: Iterable[Path]) -> Iterator[Arrays | str]: ...


class Encoder:
    """A recipe's backbone, ready to run.

    Args:
        recipe: From `make_recipe`, a cache or a run.
        device: cpu, cuda, cuda:1, ...; by default the best there is. int8 always runs on the CPU.
        statistics: A domain's batch-norm statistics, from `estimate_statistics`.
        threads: How many cores to use; by default all that this process may.
    """

    def __init__(
        self,
        recipe: Recipe,
        device: str | None = None,
        statistics: Arrays | None = None,
        threads: int | None = None,
    ) -> None:
        self.recipe = recipe
        with _building:
            self._runner = _fastest_runner(
                recipe, device_name(device), dict(statistics or {}), threads or usable_cores()
            )

    def encode(self, files: Iterable[Path]) -> Iterator[Arrays | str]:
        """For each file in order, its features or the reason why it is unreadable.

        Features map "pooled", and for ResNets "logits", to (views, dim) float32 arrays; with rotations, "rotated"
        holds the three turned pooled features side by side. They never depend on the other files.
        Files are read a bounded number ahead.
        """
        for result in self._runner.encode(map(Path, files)):
            if not isinstance(result, str) and not all(np.isfinite(rows).all() for rows in result.values()):
                raise InputError(
                    f"{self.recipe.backbone} gives features that are not finite at {self.recipe.precision}. "
                    "Try --precision fp32; if that fails too, the weights are damaged."
                )
            yield result if isinstance(result, str) or not self.recipe.rotations else _with_rotated_layer(result)


def _with_rotated_layer(passes: Arrays) -> Arrays:
    """From a runner's (4 * views, dim) rows: all views upright, then all views at each further quarter turn."""
    by_turn = {layer: np.split(rows, 4) for layer, rows in passes.items()}
    return {layer: turns[0] for layer, turns in by_turn.items()} | {"rotated": np.hstack(by_turn["pooled"][1:])}


def _fastest_runner(recipe: Recipe, device: str, statistics: Arrays, threads: int) -> _Runner:
    int8 = recipe.precision == "int8"
    if int8 and device != "cpu":
        log.info("int8 runs on the CPU. Extract with --precision fp16 to use %s.", device)
    if int8 or (device == "cpu" and (recipe.is_transformer or arithmetic(recipe.precision, device) == "bf16")):
        from .openvino_runner import OpenVinoRunner

        try:
            return OpenVinoRunner(recipe, statistics, threads)
        except Exception as error:  # Conversion fails in many ways, on models with unusual operations.
            if int8 or isinstance(error, InputError):
                raise
            log.info("OpenVINO cannot run %s, so torch does, more slowly.", recipe.backbone)
    from .torch_runner import TorchRunner

    return TorchRunner(recipe, statistics, threads, choose_device(device))
