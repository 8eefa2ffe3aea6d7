import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import heads
from featcache import InputError

OWN_METHOD = """
from dataclasses import dataclass
from torch import nn
import heads
from heads.layers import linear
from heads.task import class_means

@dataclass(frozen=True)
class Mine(heads.Method):
    "Nearest class mean."
    sharpness: float = 2

    def fit(self, task, seed=0):
        means = class_means(task.source, task.labels, task.classes) * self.sharpness
        return nn.Sequential(linear(means, -means.square().sum(1) / (2 * self.sharpness)), nn.Softmax(-1))
"""


def test_a_run_has_a_row_for_every_target_image(painted):
    run = heads.open_run(painted / "run")
    with (run.path / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["path", "label", "confidence", "status", "unknown_score", "best_guess", "group"]
    assert len(rows) == 31
    assert [(row["path"], row["label"]) for row in rows if row["status"] != "known"] == [("mug/broken.png", "")]
    assert {row["label"] for row in rows} == {"", "mug", "<b>pen", "'=1+1"}
    assert json.loads((run.path / "metrics.json").read_text())["scored_images"] == 30


def test_the_same_command_finds_its_work_done_and_another_needs_overwrite(pair, imported, tmp_path):
    out = tmp_path / "run"
    heads.train(*pair, out, method="probe")
    (out / "mine.txt").write_text("notes")
    written = (out / "model.safetensors").stat().st_mtime_ns
    moved = shutil.move(pair[0].path, tmp_path / "moved")
    heads.train(moved, pair[1], out, method="probe")
    with pytest.raises(InputError, match=r"differ in settings\. .*--overwrite"):
        heads.train(moved, pair[1], out, method="probe", settings={"c": 1})
    assert (out / "model.safetensors").stat().st_mtime_ns == written

    (out / "predictions.csv").write_text("corrected by hand")
    heads.train(moved, imported("bare", pair[1].features()), out, method="probe", overwrite=True)
    assert not (out / "metrics.json").exists() and (out / "mine.txt").read_text() == "notes"
    assert [path.read_text() for path in out.glob("predictions.edited-*.csv")] == ["corrected by hand"]


def test_a_folder_of_something_else_is_left_untouched(pair, tmp_path):
    (out := tmp_path / "thesis").mkdir()
    (out / "run.json").write_text('{"mine": 1}')
    with pytest.raises(InputError, match="left untouched"):
        heads.train(*pair, out, method="probe", overwrite=True)
    assert [path.read_text() for path in out.iterdir()] == ['{"mine": 1}']


def test_a_damaged_or_half_written_run_is_never_read_as_whole(pair, tmp_path):
    model = heads.train(*pair, tmp_path / "run", method="probe").path / "model.safetensors"
    whole = model.read_bytes()
    model.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(InputError, match="damaged"):
        _ = heads.open_run(tmp_path / "run").classifier
    model.unlink()
    heads.train(*pair, tmp_path / "run", method="probe")
    assert model.read_bytes() == whole


def test_other_classes_count_as_wrong_and_the_message_names_open_set(pair, blobs, imported, tmp_path, caplog):
    target = imported("field", *blobs({"mug": 15, "unknown": 5}, seed=1))
    metrics = heads.train(pair[0], target, tmp_path / "run", method="probe").metrics
    assert (metrics["accuracy"], metrics["images_of_other_classes"]) == (75, 5)
    assert "--open-set" in caplog.text


def test_a_class_called_unknown_is_not_a_rejection(blobs, imported, tmp_path):
    source = imported("source", *blobs({"mug": 20, "pen": 20, "unknown": 20}))
    target = imported("target", *blobs({"unknown": 20, "mug": 20, "pen": 20, "lamp": 20}, seed=1))
    run = heads.train(source, target, tmp_path / "run", open_set=True)
    with (run.path / "predictions.csv").open() as file:
        rows = [(row["label"], row["status"]) for row in csv.DictReader(file)]
    assert rows[:20].count(("unknown", "known")) >= 18 and rows[60:].count(("", "rejected")) >= 18


@pytest.mark.parametrize(("rate", "rejected"), [(0, 0), (0.1, 6), (0.5, 30)])
def test_reject_rate_rejects_that_share(pair, tmp_path, rate, rejected):
    run = heads.train(*pair, tmp_path / "run", method="probe", reject_rate=rate)
    assert run.record["images"]["rejected"] == rejected
    assert run.threshold() == run.threshold(rate)


def test_a_method_in_the_users_file_trains_sweeps_and_predicts_without_it(pair, tmp_path):
    (file := tmp_path / "my.py").write_text(OWN_METHOD)
    assert heads.train(*pair, tmp_path / "run", method=f"{file}:Mine").metrics["accuracy"] == 100
    done = heads.sweep(*pair, tmp_path / "sweep", method=f"{file}:Mine", grid={"sharpness": [0.5, 1]})
    assert [row["metrics"]["accuracy"] for row in done.trials] == [100, 100]
    with pytest.raises(InputError, match="Valid names: Mine"):
        heads.find_method(f"{file}:Yours")
    file.write_text(OWN_METHOD.replace("= 2", "= 2.0"))
    with pytest.raises(InputError, match="differ in method_code"):
        heads.train(*pair, tmp_path / "run", method=f"{file}:Mine")
    file.unlink()
    assert [row["label"] for row in heads.predictions(tmp_path / "run", pair[1])] == pair[1].labels


@pytest.mark.parametrize("name", ["model.safetensors", "predictions.csv"])
def test_a_changed_file_is_not_taken_for_finished_work(pair, tmp_path, name):
    file = heads.train(*pair, tmp_path / "run", method="probe").path / name
    whole = file.read_bytes()
    file.write_bytes(whole[:100])
    heads.train(*pair, tmp_path / "run", method="probe")
    assert file.read_bytes() == whole
    assert [kept.read_bytes() for kept in file.parent.glob("*.edited-*")] == [whole[:100]]


def test_another_versions_run_is_not_passed_off_as_this_ones(pair, tmp_path, monkeypatch):
    heads.train(*pair, tmp_path / "run", method="probe")
    monkeypatch.setattr("heads.runs.training.code_version", lambda: "9.9+0")
    with pytest.raises(InputError, match=r"another version of featcache.*--overwrite"):
        heads.train(*pair, tmp_path / "run", method="probe")


def test_of_two_commands_on_one_folder_the_second_is_refused(pair, tmp_path):
    with ThreadPoolExecutor(2) as threads:
        jobs = [threads.submit(heads.train, *pair, tmp_path / "run", method="probe", seed=seed) for seed in (0, 1)]
    (winner,) = (job.result() for job in jobs if not job.exception())
    assert heads.open_run(tmp_path / "run").record == winner.record
    assert any("differ in seed" in str(job.exception()) for job in jobs)


def test_a_users_method_offers_panels_that_outlive_its_file(pair, tmp_path):
    panels = """
    def panels(self, classifier, source, target):
        chart = heads.Chart("Lengths", "row", [heads.Series("target", list(range(len(target))), target.norm(dim=1))])
        return [heads.Panel("lengths", "<Row> lengths", "Of the target.", [chart])]
"""
    (file := tmp_path / "my.py").write_text(OWN_METHOD + panels)
    run = heads.train(*pair, tmp_path / "run", method=f"{file}:Mine")
    file.unlink()
    assert '<section id="lengths">\n  <h2>&lt;Row&gt; lengths' in heads.report(run).read_text(encoding="utf-8")
