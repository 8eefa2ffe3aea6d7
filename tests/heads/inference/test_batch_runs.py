import csv
import shutil

import pytest

import heads
from featcache import InputError


def test_a_batch_is_a_run_with_the_first_runs_model_classes_and_threshold(blobs, imported, pair, tmp_path):
    counts = {"bike": 20, "mug": 20, "pen": 20, "lamp": 20}
    week = imported("week", *blobs(counts, seed=1, shift=0.4))
    (tmp_path / "l.csv").write_text("path,label\nweek/60.jpg,lamp\nweek/61.jpg,lamp\nweek/62.jpg,lamp\n")
    options = {"method": "probe", "target_labels": tmp_path / "l.csv", "rename": {"mug": "cup"}, "reject_rate": 0.05}
    run = heads.train(pair[0], week, tmp_path / "run", **options)
    shutil.rmtree(week.path)
    batch = imported("batch", *blobs(counts | {"key": 30}, seed=2, shift=0.4))
    made = heads.batch_run(run, batch, tmp_path / "out")
    with (made.path / "predictions.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["label"] for row in rows] == [row["label"] or "" for row in heads.predictions(run, batch)]
    assert made.classes == ["bike", "cup", "lamp", "pen"] and made.threshold() == run.threshold()
    assert made.record["images"]["rejected"] > 20 and made.metrics["scored_images"] == 110
    assert made.record["drift"]["alarm"] and "unlike those that the model" in heads.report(made).read_text("utf-8")
    assert heads.batch_run(run, batch, tmp_path / "out").record == made.record
    with pytest.raises(InputError, match=r"differ in .*batch_of"):
        heads.train(pair[0], batch, made.path, **options | {"target_labels": made.path / "to_label.csv"})
    with pytest.raises(InputError, match="the run itself"):
        heads.batch_run(run, batch, run.path, overwrite=True)
    shutil.rmtree(pair[0].path)
    with pytest.raises(InputError, match="needs the source"):
        heads.batch_run(run, batch, tmp_path / "other")
