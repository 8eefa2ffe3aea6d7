import csv
import shutil

import numpy as np
import pytest
import torch

import featcache
import heads
from featcache import InputError


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def column(rows, name):
    return [row[name] for row in rows]


@pytest.mark.parametrize("images", ["target", "target.cache"])
def test_the_runs_own_target_gets_the_runs_own_predictions(painted, tmp_path, images):
    done = heads.predict(painted / "run", painted / images, tmp_path / "p.csv")
    ours, theirs = table(done.path), table(painted / "run/predictions.csv")
    for name in ("path", "label", "status"):
        assert column(ours, name) == column(theirs, name)
    assert [float(row["confidence"] or 0) for row in ours] == pytest.approx(
        [float(row["confidence"] or 0) for row in theirs], abs=1e-4
    )
    assert done.images == {"known": 30, "rejected": 0, "unreadable": 1}
    assert done.classes == {"<b>pen": 10, "=1+1": 10, "mug": 10}
    assert "'=1+1" in column(ours, "label")


def test_one_image_gets_the_answer_that_it_gets_among_others(painted):
    together = {row["path"]: row for row in heads.predictions(painted / "run", painted / "target", top_k=2)}
    (alone,) = heads.predictions(painted / "run", painted / "target/mug/1-3.png", top_k=2)
    assert alone == {**together["mug/1-3.png"], "path": "1-3.png"}


def test_a_row_of_features_gets_the_same_digits_in_any_company(painted, tmp_path):
    caches = painted / "source.cache", painted / "target.cache"
    run = heads.train(*caches, tmp_path / "run", method="source-only", settings={"epochs": 8, "layer": "pooled"})
    rows = torch.rand(700, run.record["width"], generator=torch.Generator().manual_seed(0)) / 10
    scores = column(heads.predictions(run, rows), "confidence")
    assert len(set(scores)) > 100
    assert column(heads.predictions(run, rows.flip(0).numpy()), "confidence") == scores[::-1]
    assert [next(heads.predictions(run, rows[[row]]))["confidence"] for row in (0, 300)] == [scores[0], scores[300]]


def test_top_k_ranks_the_classes_and_stops_at_their_number(painted):
    rows = list(heads.predictions(painted / "run", painted / "target.cache", top_k=5))
    assert list(rows[0])[-4:] == ["class_3", "probability_3", "best_guess", "group"]
    for row in rows:
        values = [row[f"probability_{rank}"] for rank in (1, 2, 3)]
        if row["status"] == "unreadable":
            assert values == [None] * 3
        else:
            assert (row["class_1"], values[0]) == (row["label"], row["confidence"])
            assert values == sorted(values, reverse=True) and sum(values) == pytest.approx(1, abs=1e-5)


def test_the_reject_rate_is_that_of_the_runs_target_and_not_of_the_batch(painted):
    rows = list(heads.predictions(painted / "run", painted / "target.cache", reject_rate=0.2))
    assert column(rows, "status").count("rejected") == 6
    features = featcache.open_cache(painted / "target.cache").features()
    rejected = features[[row["status"] == "rejected" for row in rows]]
    assert column(heads.predictions(painted / "run", rejected, reject_rate=0.2), "status") == ["rejected"] * 6


def test_a_moved_run_carries_its_weights_and_the_targets_statistics(painted, tmp_path, monkeypatch):
    recipe = featcache.open_cache(painted / "source.cache").recipe
    caches = [
        featcache.extract(painted / name, tmp_path / "caches" / name, like=recipe, own_statistics=True, views=2)
        for name in ("source", "target")
    ]
    heads.train(*caches, tmp_path / "run", method="probe")
    with pytest.raises(InputError, match="batch-norm statistics"):
        heads.predictions(tmp_path / "run", painted / "target.cache")
    shutil.rmtree(tmp_path / "caches")
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    monkeypatch.setenv("FEATCACHE_HOME", str(tmp_path / "another machine"))
    expected = [float(row["confidence"] or 0) for row in table(moved / "predictions.csv")]
    found = [row["confidence"] or 0 for row in heads.predictions(moved, painted / "target")]
    assert found == pytest.approx(expected, abs=1e-4)


def test_features_of_another_kind_are_refused(painted, tmp_path):
    recipe = featcache.open_cache(painted / "source.cache").recipe
    other = featcache.extract(painted / "source/mug", tmp_path / "other", like=recipe, size=48)
    with pytest.raises(InputError, match="--size differs"):
        heads.predict(painted / "run", other, tmp_path / "p.csv")
    with pytest.raises(InputError, match="shape"):
        heads.predict(painted / "run", np.ones((4, 7)), tmp_path / "p.csv")
    with pytest.raises(InputError, match="NaN"):
        heads.predict(painted / "run", np.full((1, other.layers["pooled"]), np.nan), tmp_path / "p.csv")
    assert not (tmp_path / "p.csv").exists()


def test_only_its_own_predictions_are_replaced_and_only_when_asked(painted, tmp_path):
    run, out = painted / "run", tmp_path / "p.csv"
    first = heads.predict(run, painted / "target.cache", out)
    assert heads.predict(run, painted / "target.cache", out) == first
    with pytest.raises(InputError, match="--overwrite"):
        heads.predict(run, painted / "source.cache", out)
    assert len(table(out)) == 31
    heads.predict(run, painted / "source.cache", out, overwrite=True)
    assert len(table(out)) == 30
    out.write_text("path,label\nmine.jpg,mug\n")
    for taken in (out, tmp_path):
        with pytest.raises(InputError, match="left untouched"):
            heads.predict(run, painted / "source.cache", taken, overwrite=True)
    assert out.read_text() == "path,label\nmine.jpg,mug\n"


def test_a_batch_with_no_readable_image_keeps_its_rows(painted):
    (row,) = heads.predictions(painted / "run", painted / "target/mug/broken.png", top_k=1)
    assert (row["path"], row["status"], row["label"]) == ("broken.png", "unreadable", None)


def test_a_stopped_command_goes_on_and_reads_changed_images_again(painted, tmp_path, monkeypatch):
    monkeypatch.setattr("heads.inference.prediction_table.PART", 8)
    monkeypatch.setattr("heads.inference.new_images.BATCH", 8)
    images, out, totals = shutil.copytree(painted / "target", tmp_path / "images"), tmp_path / "out/p.csv", []

    def stop(what, done, total):
        if done == 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        heads.predict(painted / "run", images, out, top_k=2, progress=stop)
    assert not out.exists()
    shutil.copy(images / "mug/1-0.png", images / "<b>pen/1-0.png")
    resumed = heads.predict(painted / "run", images, out, top_k=2, progress=lambda *work: totals.append(work[2]))
    assert set(totals) == {31 - 8} and list(out.parent.iterdir()) == [out]
    monkeypatch.setattr("heads.inference.prediction_table.PART", 100)
    whole = heads.predict(painted / "run", images, tmp_path / "whole.csv", top_k=2)
    assert out.read_bytes() == whole.path.read_bytes() and resumed.drift == whole.drift and whole.drift.signals


@pytest.mark.cuda
def test_a_gpu_gives_the_processors_answers(painted):
    cpu, gpu = (list(heads.predictions(painted / "run", painted / "target", device=name)) for name in ("cpu", "cuda"))
    assert column(gpu, "label") == column(cpu, "label")


def test_a_persons_work_in_the_file_survives_overwrite(painted, tmp_path):
    run, out = painted / "run", tmp_path / "p.csv"
    written = heads.predict(run, painted / "target.cache", out).path.read_text()
    out.write_text(written.replace("group", "group,checked by"))
    with pytest.raises(InputError, match="left untouched"):
        heads.predict(run, painted / "source.cache", out, overwrite=True)
    out.write_text(corrected := written.replace(",mug,", ",cup,", 1))
    heads.predict(run, painted / "source.cache", out, overwrite=True)
    heads.predict(run, painted / "target.cache", out, overwrite=True)
    assert [file.read_text() for file in tmp_path.glob("p.edited-*.csv")] == [corrected]


def test_a_rejected_image_has_a_best_guess_and_the_same_group_in_any_batch(blobs, imported, pair, tmp_path):
    features, names = blobs({"bike": 20, "mug": 20, "pen": 20, "lamp": 12, "key": 8}, seed=1)
    run = heads.train(pair[0], imported("field", features), tmp_path / "run", method="probe", reject_rate=0.25)
    written = table(run.path / "predictions.csv")
    again = list(heads.predictions(run, features[::-1], top_k=1))[::-1]
    assert column(written, "group") == [str(row["group"] or "") for row in again]
    for ours, theirs in zip(written, again, strict=True):
        assert ours["best_guess"] == (theirs["class_1"] if ours["status"] == "rejected" else "")
        assert bool(ours["group"]) == (ours["status"] == "rejected")
    groups = {(name, row["group"]) for name, row in zip(names[60:], written[60:], strict=True) if row["group"]}
    assert len(groups) == len({group for _, group in groups}) == 2


def test_a_file_without_the_last_columns_is_still_ours(painted, tmp_path):
    run, out = painted / "run", tmp_path / "p.csv"
    rows = heads.predict(run, painted / "target.cache", out, top_k=1).path.read_text().splitlines()
    out.write_text(shorter := "".join(row.rsplit(",", 2)[0] + "\n" for row in rows))
    heads.predict(run, painted / "target.cache", out, top_k=1)
    assert out.read_text() == shorter
    assert len(table(heads.predict(run, painted / "source.cache", out, overwrite=True).path)) == 30


def test_drift_is_told_from_the_run_alone_or_else_from_its_targets_cache(blobs, pair, tmp_path, monkeypatch, caplog):
    run = heads.train(*pair, tmp_path / "run", method="probe")
    usual, _ = blobs({"bike": 34, "mug": 33, "pen": 33}, seed=2, shift=0.4)
    odd, _ = blobs({"bike": 25, "mug": 25, "pen": 25, "lamp": 25}, seed=3, shift=0.4)
    with monkeypatch.context() as patch:
        patch.setattr(heads.Run, "sample", None)
        from_cache = heads.predictions(run, odd).drift
        shutil.rmtree(pair[1].path)
        assert "holds no sample" in heads.predict(run, odd, tmp_path / "odd.csv").drift.unchecked
    caplog.clear()
    drift = heads.predict(run, usual, tmp_path / "usual.csv").drift
    assert (drift.alarm, drift.unchecked, caplog.text) == (False, None, "")
    drift = heads.predict(run, odd, tmp_path / "odd.csv").drift
    assert drift.alarm and drift.reasons == from_cache.reasons and "unlike the target" in caplog.text
