"""`heads train`: from caches or images to a run's folder."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from featcache import InputError, Progress, choose_device, claim, silent

from ..method import Method
from ..methods import find_method, method_record
from ..problems.inputs import Domain, Inputs
from ..problems.loading import load_problem
from ..problems.problem import Problem
from .code_version import code_version
from .finetune_loop import solve_with_finetuning
from .records import difference
from .result import check_reject_rate
from .run import RUN, Run, write_run

log = logging.getLogger(__name__)


def train(
    source: Domain | Sequence[Domain] | None,
    target: Domain,
    out: str | Path,
    *,
    method: str | Method | type[Method] = "auto",
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    reject_rate: float | None = None,
    finetune_rounds: int = 0,
    overwrite: bool = False,
    device: str | None = None,
    progress: Progress = silent,
    **protocol: Any,
) -> Run:
    """Adapt a classifier from `source` to `target`, and store it with its predictions in the folder `out`.

    `protocol` takes the other fields of `Inputs`, such as `open_set`, or `names` where `source` is None.
    `preset="paper"` takes the values that the method's paper states, and `settings` outrank them.
    `reject_rate` is the share of the target to reject, in place of the method's own threshold.
    `finetune_rounds` is how many times to fine-tune the backbone on the result and adapt again.
    The same call again finds its work done.
    """
    chosen = find_method(method).with_preset(preset).with_settings(settings or {})
    check_seed(seed)
    check_reject_rate(reject_rate)
    choose_device(device)
    with claim(out, RUN, overwrite) as output:
        problem = load_problem(Inputs(source, target, **protocol), chosen, device, progress)
        request = request_for(problem, chosen, seed, reject_rate, finetune_rounds, preset=preset)
        run = Run(output.path, output.earlier or {})
        if output.can_reuse(partial(difference, request)) and run.is_whole:
            log.info(f"{out} already holds this run.")
        else:
            result = solve_with_finetuning(
                problem, chosen, seed, finetune_rounds, reject_rate=reject_rate, device=device, progress=progress
            )
            run = write_run(output.path, request | {"caches": result.problem.caches.record()}, result)
    log_warnings(run)
    return run


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise InputError(f"{seed} cannot be a seed. Give a whole number from 0 to {2**32 - 1}.")


def request_for(
    problem: Problem,
    method: Method,
    seed: int,
    reject_rate: float | None = None,
    finetune_rounds: int = 0,
    preset: str | None = None,
) -> dict[str, Any]:
    """All that decides a run, as JSON."""
    request = {**method_record(method), "preset": preset, "seed": seed, "reject_rate": reject_rate, **problem.record()}
    # A run's "caches" are those that its model reads, which fine-tuning has yet to make.
    finetuning = {"rounds": finetune_rounds, "caches": request.pop("caches")} if finetune_rounds else None
    return request | {"finetuning": finetuning, "batch_of": None, "code": code_version()}


def log_warnings(run: Run) -> None:
    """Say what the run says of its own limits, whether it was trained now or earlier."""
    for warning in run.trust["warnings"] if run.trust else ():
        log.warning(warning)
