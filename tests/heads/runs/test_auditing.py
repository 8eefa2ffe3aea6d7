import csv
import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import featcache
import heads
from featcache import InputError
from featcache_cli.heads import main
from heads.evaluation.audit import interval


@pytest.fixture
def domains(blobs, imported):
    """The target's lamps are of no class, so a closed-set run is wrong on exactly those."""
    features, names = blobs({"mug": 150, "pen": 150, "lamp": 100}, seed=1)
    paths = [f"{name}/{row}.jpg" for row, name in enumerate(names)]
    return imported("source", *blobs({"mug": 20, "pen": 20})), imported("target", features, paths=paths)


@pytest.fixture
def run(domains, tmp_path):
    return heads.train(*domains, tmp_path / "run", method="probe")


def paths_in(file):
    return [row["path"] for row in csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines())]


def fill(file, paths=None):
    rows = [(path, path.partition("/")[0].replace("lamp", "(none)")) for path in paths or paths_in(file)]
    featcache.write_csv(file, ("path", "label"), rows)
    return file


def test_an_audit_replaces_the_estimate_and_more_labels_halve_its_interval(run, domains):
    sample = run.path / "to_audit.csv"
    assert sample.read_text("utf-8-sig").splitlines()[0] == "path,label" and "mug," not in sample.read_text()
    for cache in domains:
        shutil.rmtree(cache.path)
    done = CliRunner().invoke(main, ["audit", str(run.path), "--labels", str(fill(sample)), "--json"])
    first = json.loads(done.stdout)
    assert first["accuracy"] == sum("lamp" not in path for path in paths_in(sample)) and first["images"] == 100
    assert (first["low"] / 100, first["high"] / 100) == pytest.approx(interval(round(first["accuracy"]), 100, 400))
    trust = heads.open_run(run.path).record["trust"]
    assert trust["basis"] == "audit" and trust["accuracy_range"] == [first["low"], first["high"]]
    second = heads.audit(run, fill(heads.audit(run).to_fill)).measured
    assert second.images == 100 + first["more_to_halve"]
    assert second.high - second.low < first["high"] - first["low"]
    low, high = interval(round(first["accuracy"] * second.images / 100), second.images, 400)
    assert 100 * (high - low) == pytest.approx((first["high"] - first["low"]) / 2, rel=0.05)


def test_the_labels_outlive_the_same_command_and_another_and_score_its_model(run, domains):
    measured = heads.audit(run, fill(run.path / "to_audit.csv")).measured
    assert heads.train(*domains, run.path, method="probe").audit == measured
    again = heads.train(*domains, run.path, method="probe", reject_rate=0.25, overwrite=True)
    assert again.audit.images == 100 and again.audit.accuracy > measured.accuracy
    assert again.record["trust"]["basis"] == "audit" and len(list(run.path.glob("to_audit.edited-*"))) == 1


def test_only_the_random_sample_measures(run, tmp_path):
    with pytest.raises(InputError, match=r"not this run's random sample.*to_audit\.csv"):
        heads.audit(run, fill(run.path / "to_label.csv"))
    sample = paths_in(run.path / "to_audit.csv")
    with pytest.raises(InputError, match="from the top"):
        heads.audit(run, fill(tmp_path / "sorted.csv", sorted(sample)[:50]))
    assert heads.audit(run).measured is None
    assert heads.audit(run, fill(tmp_path / "begun.csv", sample[:30])).measured.images == 30


def test_labels_that_trained_a_run_never_score_it(run, domains, tmp_path):
    labels = fill(tmp_path / "labels.csv", [path for path in paths_in(run.path / "to_audit.csv") if "lamp" not in path])
    trained = heads.train(*domains, tmp_path / "trained", method="probe", target_labels=labels)
    assert not set(paths_in(trained.path / "to_audit.csv")) & set(paths_in(run.path / "to_audit.csv"))
    with pytest.raises(InputError, match="was trained on the labels"):
        heads.audit(trained, labels)


def test_a_released_run_gets_a_sample_and_can_be_audited(tmp_path):
    folder = shutil.copytree(Path(__file__).parent.with_name("format-1"), tmp_path / "run")
    paths = paths_in(heads.audit(folder).to_fill)
    assert sorted(paths) == sorted(paths_in(folder / "predictions.csv"))
    featcache.write_csv(folder / "to_audit.csv", ("path", "label"), [(path, "(none)") for path in paths])
    audited = heads.audit(folder, folder / "to_audit.csv")
    assert audited.run.is_whole and audited.run.record["trust"]["accuracy_range"] == [25, 25]
    assert audited.to_fill is None and heads.report(folder).exists()
