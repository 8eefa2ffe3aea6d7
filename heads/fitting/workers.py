"""Where trials run: on a cluster, on this machine's cores, or in this process."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, as_completed
from contextlib import contextmanager
from typing import Any, TypeVar

import cloudpickle
import psutil
from threadpoolctl import threadpool_limits

from featcache import available_memory, head_device, usable_cores

from .engine import threads

T = TypeVar("T")

_WORKER_BYTES = 1 << 30
_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # glibc otherwise hands each step's freed memory back to the system, and faults it in again for the next.
    "MALLOC_TRIM_THRESHOLD_": str(1 << 28),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 25),
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15",  # loky would take importing torch for a leak, and restart the worker
}


@contextmanager
def executor_for(
    executor: Executor | None, device: str | None, jobs: int, job_bytes: int = 0
) -> Iterator[Executor | None]:
    """The user's executor if there is one. Else a process a core, as far as `jobs` and the free memory reach.

    It is None where this process does best alone: on a GPU, on one core, or for one job.
    """
    room = available_memory() // (_WORKER_BYTES + job_bytes)
    count = min(usable_cores(), jobs, room)
    if executor is not None or count < 2 or head_device(device).type != "cpu":
        yield executor
        return
    with local_workers(count) as pool:
        for _ in range(count):
            pool.submit(int)  # they start while the caller gets ready
        # The workers have the cores. Idle threads here would spin on them.
        with threads(1), threadpool_limits(1):
            yield pool


@contextmanager
def local_workers(count: int) -> Iterator[Executor]:
    """Processes of one thread each, started by the first job, whose work is dropped at the end."""
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(count, env=_ENVIRONMENT, initializer=_follow_parent)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = psutil.Process().parent()
    threading.Thread(target=lambda: (parent.wait(), psutil.Process().kill()), daemon=True).start()


def results(executor: Executor | None, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    """`function(*job)` for each job, as each is finished."""
    if executor is None:
        yield from (function(*job) for job in jobs)
        return
    # Dask would try plain pickle first, and send a user's method by a name that no worker can import.
    futures = {executor.submit(_call_pickled, cloudpickle.dumps((function, job))) for job in jobs}
    try:
        for future in as_completed(futures):
            futures.remove(future)
            yield cloudpickle.loads(future.result())
    finally:
        for future in futures:
            future.cancel()


def _call_pickled(call: bytes) -> bytes:
    function, arguments = cloudpickle.loads(call)
    return cloudpickle.dumps(function(*arguments))
