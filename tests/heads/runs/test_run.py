"""A run of each released format has to open in every later release. Never write these folders again."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import heads
from featcache import InputError

STORED = Path(__file__).parent.with_name("format-1")


def test_a_stored_run_gives_its_predictions_and_a_report(tmp_path):
    with (STORED / "predictions.csv").open() as file:
        stored = list(csv.DictReader(file))
    rows = list(heads.predictions(STORED, np.load(STORED / "features.npy")))
    assert [row["label"] for row in rows] == ["bike"] * 3 + ["mug"] * 3 + ["pen"] * 3 + [None] * 3
    for column in ("confidence", "unknown_score"):
        assert [row[column] for row in rows] == pytest.approx([float(row[column]) for row in stored], abs=1e-5)
    heads.report(shutil.copytree(STORED, tmp_path / "run"))
    assert "row09" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"featcache_format": 2}))
    with pytest.raises(InputError, match="newer featcache"):
        heads.open_run(tmp_path)
