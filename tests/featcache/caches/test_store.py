"""Faults, with real processes: each is followed by a resume that must equal an undisturbed run."""

import errno
import os
import resource
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import loky
import numpy as np
import pytest

import featcache
from featcache import DamagedError, InputError, open_cache

COUNT = 500


@pytest.fixture
def job(stand_in, tree, tmp_path):
    images, out = tree(*(f"{number % 4}/{number}.jpg" for number in range(COUNT))), tmp_path / "cache"
    calm = stand_in.extract(images, tmp_path / "calm")

    def start(seconds=0.001, **options):
        command, environment = [sys.executable, stand_in.script, images, out], {"SECONDS_AN_IMAGE": str(seconds)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=os.environ | environment, **pipes, **options)

    def resume(**options):
        cache = stand_in.extract(images, out, **options)
        assert cache.fingerprint == calm.fingerprint
        np.testing.assert_array_equal(cache.features(), calm.features())
        assert not list(out.rglob(".partial*"))
        return cache.computed

    return SimpleNamespace(images=images, out=out, start=start, resume=resume)


def wait_for_shard(out):
    deadline = time.monotonic() + 120
    while not list(out.glob("shards/[!.]*.h5")):
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_killed_extraction_resumes(job, stop):
    with job.start(0.02, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_for_shard(job.out)
        process.send_signal(stop)
        process.communicate()
    with pytest.raises(InputError, match="unfinished"):
        open_cache(job.out)
    (job.out / "shards/.partial-0.h5").write_text("half")
    assert 0 < job.resume(like=None) <= COUNT - 64


def test_a_write_that_fails_midway_keeps_finished_shards(job):
    def small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))

    _, message = job.start(0, preexec_fn=small_files_only).communicate()
    assert "Free some space" in message and "Traceback" not in message
    assert 0 < job.resume() < COUNT


def test_two_writers_do_the_work_once(job):
    writers = [job.start(), job.start()]
    assert sorted(int(writer.communicate()[0]) for writer in writers) == [0, COUNT]
    assert job.resume() == 0


def test_two_writers_without_locks(job, stand_in, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    with ThreadPoolExecutor(2) as threads:
        caches = list(threads.map(lambda _: stand_in.extract(job.images, job.out), range(2)))
    assert job.resume() == 0 and not any(cache.verify() for cache in caches)


def test_a_read_only_cache_reads_and_says_so_when_it_must_change(job, stand_in, monkeypatch):
    monkeypatch.setattr("featcache.extraction.inventory._CLOCK_TICK_NS", 10**18)
    job.resume()
    monkeypatch.setattr("featcache.extraction.inventory._CLOCK_TICK_NS", -1)  # Stamps are due, and can wait.

    def refuse(path, *_, **__):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    with monkeypatch.context() as patch:
        (job.images / "0/0.jpg").rename(job.images / "0/0.old")
        (job.images / "0/0.old").rename(job.images / "0/0.jpg")
        patch.setattr("pathlib.Path.write_bytes", refuse)
        assert job.resume() == 0
        (job.images / "0/new.jpg").write_text("new")
        with pytest.raises(InputError, match="Make it writable"):
            stand_in.extract(job.images, job.out)
    assert len(open_cache(job.out).features()) == COUNT


@pytest.mark.parametrize("place", [0, 300, 600, 5000, -1, "cut", "gone"])
def test_a_damaged_shard_is_named_and_repaired(job, place):
    job.resume()
    shard = min((job.out / "shards").iterdir())
    data = bytearray(shard.read_bytes())
    if isinstance(place, int):
        data[place] ^= 1
    shard.unlink() if place == "gone" else shard.write_bytes(data[:100] if place == "cut" else data)
    with pytest.raises(DamagedError, match=shard.name):
        open_cache(job.out).features()
    assert len(open_cache(job.out).verify()) == 1
    assert 0 < job.resume() < COUNT


@pytest.mark.parametrize("name", ["index.h5", "featcache.json"])
def test_a_damaged_index_or_settings_file_is_rebuilt(job, name):
    job.resume()
    (job.out / name).write_bytes((job.out / name).read_bytes()[:-9])
    if name == "index.h5":
        with pytest.raises(DamagedError, match=name):
            open_cache(job.out)
    assert job.resume(like=None) == 0


def test_a_scheduler_that_does_not_answer(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("featcache.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for scheme in ("tcp", "nonsense"):
            address = f"{scheme}://127.0.0.1:{closed.getsockname()[1]}"
            with pytest.raises(InputError, match="No Dask scheduler"), featcache.connect(address):
                pass


def test_a_cluster_equals_a_local_run_though_a_worker_dies(job, stand_in, failing_cluster):
    options = failing_cluster(preload=[str(stand_in.script)], env={"SECONDS_AN_IMAGE": "0.003"})
    share = max(1, min(os.cpu_count() // 2, loky.cpu_count()))
    assert options["executor"].submit(featcache.worker_threads).result() == share
    assert job.resume(**options) == COUNT
