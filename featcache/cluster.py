"""Dask clusters, as ordinary executors."""

import logging
import os
import sys
from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager

from .allowance import allowed_cores
from .devices import usable_cores
from .errors import InputError

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10


@contextmanager
def connect(address: str | None) -> Iterator[Executor | None]:
    """Yield an executor on the Dask scheduler at `address`; None for None."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
        from distributed.comm import resolve_address
    except ImportError as error:
        raise InputError("--scheduler needs Dask. In featcache's clone, run: pip install '.[cluster]'") from error
    try:
        resolve_address(address)  # A Client that is refused its address takes 20 s to close.
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address} ({error}). "
            "Start one with `dask scheduler`, and give the address that it prints."
        ) from error
    with client:
        if not client.nthreads():
            log.warning("The scheduler at %s has no workers yet; waiting for one.", address)
        # Not pure: tasks write files, so Dask must not answer one with an earlier task's result.
        try:
            yield client.get_executor(pure=False)
        except (KilledWorker, CancelledError) as error:
            raise InputError(
                f"The cluster at {address} gave up a task ({error!r}). "
                "See its log, then run the same command again; finished work is kept."
            ) from error


def worker_threads() -> int:
    """How many threads a task should compute with: its share of its machine's cores.

    On a Dask worker the cores are shared among all the task slots on that machine, unless the worker's
    process is pinned to its own cores, as by Slurm. Elsewhere a task has them all.
    """
    if "distributed" not in sys.modules:
        return usable_cores()
    from distributed import get_worker
    from distributed.utils import sync
    from loky import cpu_count

    try:
        worker = get_worker()
    except ValueError:
        return usable_cores()
    workers = sync(worker.loop, worker.scheduler.identity, n_workers=-1)["workers"].values()
    slots = sum(other["nthreads"] for other in workers if other["host"] == worker.ip)
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # Fewer cores than that is a container's quota, which its workers share.
    machine = cpu_count() if cpu_count() < pinned else os.cpu_count() or 1
    # Not `usable_cores`: Dask sets OMP_NUM_THREADS to 1 in every worker.
    share = min(machine // max(slots, 1), allowed_cores() // worker.state.nthreads)
    return max(1, share)
