import csv
import shutil

import pytest

import featcache
import heads
from featcache import InputError

WEEK = {"bike": 10, "mug": 10, "pen": 10, "lamp": 10}


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def fill_in(run, out, label_of):
    rows = [row | {"label": label_of(row["path"])} for row in table(run.path / "to_label.csv")]
    featcache.write_csv(out, rows[0], (row.values() for row in rows))
    return out


@pytest.mark.parametrize("method", ["probe", "auto"])
def test_last_weeks_labels_teach_a_class_to_this_weeks_images(blobs, imported, pair, tmp_path, method):
    def week(seed, counts=WEEK):
        shutil.rmtree(tmp_path / "week", ignore_errors=True)
        return imported("week", *blobs(counts, seed=seed, shift=0.4))

    out, file = tmp_path / "run", tmp_path / "labels.csv"
    run = heads.train(pair[0], week(1), out, method=method)
    fill_in(run, file, lambda path: "lamp" if path in ("week/30.jpg", "week/31.jpg", "week/32.jpg") else "")
    for seed in (2, 3):  # The paths are the same each week, and now those of other classes.
        target = week(seed, dict(reversed(WEEK.items())))
        run = heads.train(pair[0], target, out, method=method, target_labels=file, overwrite=True)
        rows = table(run.path / "predictions.csv")
        assert [row["label"] for row in rows] == target.labels and run.metrics["scored_images"] == 40
        assert [entry["teaches"] for entry in run.record["earlier_labels"]] == [True] * 3
        shutil.copy(run.path / "to_label.csv", file)


def test_features_come_from_the_files_where_no_run_has_them_and_no_label_is_lost(painted, paint, tmp_path, caplog):
    source, old = painted / "source.cache", paint(tmp_path / "old", {"lamp": 2}, seed=7)
    first = heads.train(source, old, tmp_path / "first", method="probe")
    file = fill_in(first, tmp_path / "labels.csv", lambda path: "lamp")
    shutil.rmtree(first.path)
    (old / "lamp/7-1.png").unlink()
    run = heads.train(source, painted / "target.cache", tmp_path / "run", method="probe", target_labels=file)
    assert "lamp" in run.classes and "can be found: lamp/7-1.png" in caplog.text
    assert [row["label"] for row in table(run.path / "to_label.csv")[-3:]] == ["", "lamp", "lamp"]
    shutil.rmtree(old)
    options = {"method": "probe", "target_labels": file}
    with pytest.raises(InputError, match="Fine-tuning needs the files"):
        heads.train(source, painted / "target.cache", tmp_path / "tuned", finetune_rounds=1, **options)
    shutil.rmtree(featcache.home() / "receipts")
    with pytest.raises(InputError, match="only images whose content is not in the target"):
        heads.train(source, painted / "target.cache", tmp_path / "other", **options)
    options["target_labels"] = run.path / "to_label.csv"
    assert "lamp" in heads.train(source, painted / "target.cache", tmp_path / "other", **options).classes
