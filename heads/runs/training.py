"""`heads train`: from caches or images to a run's folder."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from featcache import InputError, Progress, choose_device, silent

from ..method import Method
from ..methods import find_method, method_record
from ..problems.inputs import Domain, Inputs
from ..problems.problem import Problem, load_problem
from .finetune_loop import solve_with_finetuning
from .records import claim, is_same
from .result import check_reject_rate
from .run import RECORD, Run, write_run

log = logging.getLogger(__name__)


def train(
    source: Domain | Sequence[Domain],
    target: Domain,
    out: str | Path,
    *,
    method: str | Method | type[Method] = "auto",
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

    `protocol` takes the other fields of `Inputs`, such as `open_set` and `shots`. `reject_rate` is the share
    of the target to reject, in place of the method's own threshold. `finetune_rounds` is how many times to
    fine-tune the backbone on the result and adapt again. The same call again finds its work done.
    """
    chosen, out = find_method(method).with_settings(settings or {}), Path(out)
    check_seed(seed)
    check_reject_rate(reject_rate)
    choose_device(device)
    earlier = claim(out, RECORD)
    problem = load_problem(Inputs(source, target, **protocol), chosen, device, progress)
    request = request_for(problem, chosen, seed, reject_rate, finetune_rounds)
    if earlier and is_same(out, earlier, request, overwrite) and Run(out, earlier).is_whole:
        log.info(f"{out} already holds this run.")
        run = Run(out, earlier)
    else:
        result = solve_with_finetuning(
            problem, chosen, seed, finetune_rounds, reject_rate=reject_rate, device=device, progress=progress
        )
        run = write_run(out, request | {"caches": result.problem.caches.record()}, result)
    warn_of_other_classes(run)
    return run


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise InputError(f"{seed} cannot be a seed. Give a whole number from 0 to {2**32 - 1}.")


def request_for(
    problem: Problem, method: Method, seed: int, reject_rate: float | None = None, finetune_rounds: int = 0
) -> dict[str, Any]:
    """All that decides a run, as JSON."""
    request = {**method_record(method), "seed": seed, "reject_rate": reject_rate, **problem.record()}
    # A run's "caches" are those that its model reads, which fine-tuning has yet to make.
    finetuning = {"rounds": finetune_rounds, "caches": request.pop("caches")} if finetune_rounds else None
    return request | {"finetuning": finetuning}


def warn_of_other_classes(run: Run) -> None:
    if (others := run.metrics.get("images_of_other_classes")) and "os" not in run.metrics:
        log.warning(
            f"{others:,} target images belong to classes that the source lacks, and count as wrong. "
            "To have such images rejected, train with --open-set."
        )
