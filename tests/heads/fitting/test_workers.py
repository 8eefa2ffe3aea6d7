import os
import time

import pytest
import torch

import featcache
from heads.fitting import workers


def test_this_process_and_the_others_take_jobs_on_one_thread_each(monkeypatch):
    def job(number):
        time.sleep(0.02)
        return number, os.getpid(), torch.get_num_threads(), featcache.worker_threads()

    def fail_elsewhere(parent):
        time.sleep(0.02)
        return 1 / (os.getpid() == parent)

    monkeypatch.setenv("OMP_NUM_THREADS", "7")
    monkeypatch.setattr(workers, "usable_cores", lambda: 2)
    with workers.executor_for(None, "cpu", jobs=2) as cores:
        assert list(workers.results(cores, os.getpid, [(), ()])) == [os.getpid()] * 2, "it waits for no worker to start"
        cores.started.result()
        found = workers.results(cores, job, [(number,) for number in range(20)])
        numbers, processes, *threads = zip(*found, strict=True)
        assert sorted(numbers) == list(range(20)) and len(set(processes)) == 2 and threads == [(1,) * 20] * 2
        with pytest.raises(ZeroDivisionError):
            list(workers.results(cores, fail_elsewhere, [(os.getpid(),)] * 100))
    assert os.environ["OMP_NUM_THREADS"] == "7"
