import logging
import os
import subprocess
import sys

import pytest
import torch

import featcache
from featcache import InputError, allowance, devices

GIGABYTE = 1 << 30


@pytest.fixture
def old_gpu(monkeypatch):
    """torch lists one GPU, on which no kernel runs."""
    ones = torch.ones

    def failing(*size, device=None):
        if device is not None and device.type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nAdvice.")
        return ones(*size)

    monkeypatch.setattr(torch, "ones", failing)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    devices._default_device.cache_clear()
    yield
    devices._default_device.cache_clear()


def test_an_unusable_gpu_gives_way_to_the_cpu_or_a_message(old_gpu, caplog):
    with caplog.at_level(logging.WARNING):
        assert featcache.choose_device() == featcache.choose_device() == torch.device("cpu")
    assert len(caplog.records) == 1 and "no kernel image" in caplog.text
    with pytest.raises(InputError, match=r"'cuda:0': CUDA error: no kernel image .* device\. .*--device cpu"):
        featcache.choose_device("cuda:0")


def test_with_an_apple_gpu_heads_stay_on_the_cpu(monkeypatch, pair, tmp_path):
    import heads

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_fault_of", lambda device: None)
    assert featcache.choose_device("mps").type == "mps"
    run = heads.train(*pair, tmp_path / "run", method="spl", device="mps")
    assert run.record["device"] == "cpu" and len(list(heads.predictions(run, pair[1], device="mps"))) == 60


@pytest.mark.parametrize("feature", ["AVX2", "AVX512VNNI", "AVX512BF16"])
def test_numpy_knows_the_instruction_sets_that_choose_a_precision(feature, caplog):
    has = featcache.cpu_has.__wrapped__(feature)
    assert not caplog.records
    if sys.platform == "linux":
        with open("/proc/cpuinfo") as file:  # noqa: PTH123
            assert has == (feature.lower() in file.read().replace("_", "").split())


def test_a_cap_on_the_instructions_counts(monkeypatch):
    """A graph that counts on VNNI overflows without it."""
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx2")
    assert not any(map(featcache.cpu_has.__wrapped__, ["AVX512VNNI", "AVX512BF16"]))
    assert featcache.cpu_has.__wrapped__("AVX2") == featcache.cpu_has("AVX2")


@pytest.mark.parametrize(
    ("membership", "top", "names", "unlimited"),
    [
        ("0::/job/step/task", "", ("memory.max", "memory.current", "inactive_file"), "max"),
        (
            "3:cpu:/\n4:memory:/job/step/task",
            "memory",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
            2**63 - 4096,
        ),
    ],
)
def test_memory_is_what_the_tightest_cgroup_above_leaves(monkeypatch, tmp_path, membership, top, names, unlimited):
    for level, limit in (("job", 500_000), ("job/step", unlimited)):
        (folder := tmp_path / top / level).mkdir(parents=True)
        (folder / names[0]).write_text(f"{limit}\n")
        (folder / names[1]).write_text("300000\n")
        (folder / "memory.stat").write_text(f"anon 200000\n{names[2]} 70000\n")
    (tmp_path / "membership").write_text(membership + "\n")
    monkeypatch.setattr(allowance, "_MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(allowance, "_CGROUPS", tmp_path)
    assert featcache.available_memory() == 500_000 - (300_000 - 70_000)


def test_a_small_slurm_job_starts_no_workers(monkeypatch):
    from heads.fitting.workers import executor_for

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2000")
    assert featcache.available_memory() < 2 * GIGABYTE
    with executor_for(None, "cpu", jobs=8) as pool:
        assert pool is None


def test_threads_keep_within_the_cores_of_a_job():
    code = """
import featcache, numpy, threadpoolctl, torch
torch.set_num_threads(4)
featcache.choose_device("cpu")
print({torch.get_num_threads(), *(pool["num_threads"] for pool in threadpoolctl.threadpool_info())})
"""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    shown = subprocess.check_output([sys.executable, "-c", code], env=environment | {"SLURM_CPUS_PER_TASK": "1"})
    assert shown.strip() == b"{1}"
