import functools
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import featcache


@pytest.fixture
def stand_in(monkeypatch):
    """The contents of stand_in.py, with its backbone in place of the real one, and `extract` set to use it."""
    script = Path(__file__).with_name("stand_in.py")
    module = SimpleNamespace(**runpy.run_path(script), script=script)
    monkeypatch.setattr("featcache.backbones.encoder.Encoder", module.StandIn)
    module.extract = functools.partial(featcache.extract, like=module.RECIPE)
    return module


@pytest.fixture
def tree(tmp_path):
    """`tree("a/1.jpg", ...)` writes files, each holding its own name, and returns their root."""

    def tree(*paths, root="root"):
        for path in paths:
            (tmp_path / root / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / root / path).write_bytes(f"{root}/{path}".encode(errors="surrogateescape"))
        return tmp_path / root

    return tree
