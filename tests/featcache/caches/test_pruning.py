import hashlib
import json
import os
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

import featcache
from featcache_cli.featcache import main

LONG_AGO = (time.time() - 40 * 86400,) * 2


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("FEATCACHE_HOME", str(tmp_path / "home"))
    return featcache.home()


def put(path, data=b"12345", old=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    if old:
        os.utime(path, LONG_AGO)
    return path


def cache_in(home, imported, family):
    made = imported(family, [[0.0, 1.0], [1.0, 0.0]]).path
    (home / "caches" / f"{family}-{'a' * 12}").mkdir(parents=True)
    cache = made.rename(home / "caches" / f"{family}-{'a' * 12}" / f"photos-{'b' * 16}")
    os.utime(cache, LONG_AGO)
    return cache


def test_leftovers_and_the_long_unused_go_and_nothing_else(home, imported):
    stale, used = cache_in(home, imported, "stale"), cache_in(home, imported, "used")
    featcache.open_cache(used)
    going = [
        stale,
        put(used / "shards/.partial-0123456789abcdef.h5"),
        put(home / "weights/.partial-0123456789abcdef.safetensors"),
        put(home / "finetuning/tmpab_d1234/frozen").parent,
        put(home / "bench-ab_d1234/frozen").parent,
        put(home / "receipts" / ("1" * 32), b"", old=True),
        put(home / "texts" / f"{'1' * 32}.npy", old=True),
        put(home / "compiled" / f"{'1' * 32}.xml", old=True),
        put(home / "receipts" / f"{'1' * 32}.run", bytes(home / "a deleted run"), old=True),
    ]
    staying = [
        put(home / "receipts" / f"{'2' * 32}.run", bytes(home), old=True),
        put(home / "receipts" / ("2" * 32), b""),
        put(home / "finetuning" / ("3" * 32) / "checkpoint.safetensors"),
        *(put(home / name, old=True) for name in ("thesis.tex", "weights/mine.pth", "caches/a/b/c", "bench-2024/x")),
    ]
    planned = featcache.prune(dry_run=True)
    assert {entry.path for entry in planned.removed} == set(going) and all(path.exists() for path in going)
    assert featcache.prune().freed == planned.freed > 0
    assert not any(path.exists() for path in going) and all(path.exists() for path in staying)
    assert not featcache.open_cache(used).verify()
    featcache.prune(older_than=0)
    assert not used.exists()


def test_weights_that_may_be_the_only_copy_go_only_when_asked_and_it_is_said(home, tmp_path):
    given = put(home / "weights" / f"{'c' * 64}.safetensors", old=True)
    rounds = [put(home / "weights" / f"finetuned-{digit * 32}.safetensors", digit.encode() * 100) for digit in "12"]
    for file in list(rounds):
        rounds.append(file.with_stem(hashlib.sha256(file.read_bytes()).hexdigest()))
        rounds[-1].hardlink_to(file)
    (tmp_path / "backbone.safetensors").hardlink_to(rounds[1])
    record = json.loads(CliRunner().invoke(main, ["prune", "--older-than", "0", "--json"]).stdout)
    assert record["freed"] == 100 and "only copies" in record["consequences"]["weights of fine-tuning rounds"]
    assert list((home / "weights").iterdir()) == [given] and (tmp_path / "backbone.safetensors").exists()
    assert "--weights removes them" in CliRunner().invoke(main, ["prune"]).stdout
    assert "may be the only copies" in CliRunner().invoke(main, ["prune", "--weights"]).stdout and not given.exists()
    assert CliRunner().invoke(main, ["prune", "--older-than", "-1"]).exit_code == 2


def test_what_a_running_command_uses_is_spared_until_it_is_killed(home, imported):
    opened, other = cache_in(home, imported, "opened"), cache_in(home, imported, "other")
    partial = put(home / "weights/.partial-0123456789abcdef.safetensors")
    code = "import featcache, sys; featcache.open_cache(sys.argv[1]); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code, opened], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as user:
        user.stdout.readline()
        assert featcache.prune(older_than=0, weights=True).processes == [user.pid]
        assert opened.exists() and partial.exists() and not other.exists()
        user.kill()
    assert featcache.prune(older_than=0).processes == []
    assert not opened.exists() and not partial.exists() and not list(home.glob(f"in-use/{user.pid}-*"))
