"""Where trials run: on a cluster, on this machine's cores, or in this process."""

import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import SimpleQueue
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


@dataclass(frozen=True)
class LocalCores:
    """This process on one core, and a process of `pool` on each of the others."""

    count: int
    pool: Executor
    started: Future[Any]
    """Done when the pool can take work. Until then this process works alone."""


Workers = Executor | LocalCores | None


@contextmanager
def executor_for(executor: Executor | None, device: str | None, jobs: int, job_bytes: int = 0) -> Iterator[Workers]:
    """The user's executor if there is one. Else a process a core, as far as `jobs` and the free memory reach.

    It is None where this process does best alone: on a GPU, on one core, or for one job.
    """
    room = available_memory() // (_WORKER_BYTES + job_bytes)
    count = min(usable_cores(), jobs, room)
    if executor is not None or count < 2 or head_device(device).type != "cpu":
        yield executor
        return
    with local_workers(count - 1) as pool, _on_one_core():
        yield LocalCores(count, pool, pool.submit(int))


@contextmanager
def _on_one_core() -> Iterator[None]:
    """Compute as a worker does, so that a job's result does not depend on which process takes it."""
    before = os.environ.get("OMP_NUM_THREADS")
    os.environ["OMP_NUM_THREADS"] = "1"  # for `usable_cores`
    try:
        with threads(1), threadpool_limits(1):
            yield
    finally:
        del os.environ["OMP_NUM_THREADS"]
        if before is not None:
            os.environ["OMP_NUM_THREADS"] = before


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


def results(workers: Workers, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    """`function(*job)` for each job, as each is finished."""
    if workers is None:
        return (function(*job) for job in jobs)
    if isinstance(workers, LocalCores):
        return _from_local_cores(workers, function, jobs)
    return _from_executor(workers, function, jobs)


def _from_executor(executor: Executor, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    # Dask would try plain pickle first, and send a user's method by a name that no worker can import.
    futures = {executor.submit(_call_pickled, cloudpickle.dumps((function, job))) for job in jobs}
    try:
        for future in as_completed(futures):
            futures.remove(future)
            yield cloudpickle.loads(future.result())
    finally:
        for future in futures:
            future.cancel()


def _from_local_cores(cores: LocalCores, function: Callable[..., T], jobs: Iterable[tuple[Any, ...]]) -> Iterator[T]:
    """Each core takes the next job when it is free. A pool's own queue would hold jobs back from this process."""
    waiting = deque(jobs)
    outstanding = len(waiting)
    finished: SimpleQueue[T | BaseException] = SimpleQueue()

    def take() -> tuple[Any, ...] | None:
        with suppress(IndexError):
            return waiting.popleft()
        return None

    def feed_a_worker() -> None:
        try:
            cores.started.result()
            for job in iter(take, None):
                (result,) = _from_executor(cores.pool, function, [job])
                finished.put(result)
        except BaseException as error:
            finished.put(error)

    next_job = take()
    for _ in range(min(cores.count - 1, len(waiting))):
        threading.Thread(target=feed_a_worker, daemon=True).start()
    try:
        while outstanding:
            if next_job is not None:
                finished.put(function(*next_job))
            for _ in range(min(outstanding, max(1, finished.qsize()))):
                if isinstance(outcome := finished.get(), BaseException):
                    raise outcome
                outstanding -= 1
                yield outcome
            next_job = take()
    finally:
        waiting.clear()


def _call_pickled(call: bytes) -> bytes:
    function, arguments = cloudpickle.loads(call)
    return cloudpickle.dumps(function(*arguments))
