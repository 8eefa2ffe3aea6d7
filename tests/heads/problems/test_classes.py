import os
import shutil

import numpy as np
import pytest

import featcache
import heads
from featcache import NO_CLASS, InputError
from heads.problems.classes import as_written, is_typo, labels_by_row

CLASSES = ["glass", "mug", "plastic"]


@pytest.fixture
def typed(imported, tmp_path):
    """The labels that the rows of a target get from a column of text."""
    target = imported("target", np.eye(5))

    def typed(*labels):
        featcache.write_csv(tmp_path / "l.csv", ["path", "label"], zip(target.paths, labels, strict=False))
        return labels_by_row(tmp_path / "l.csv", target, CLASSES)[: len(labels)]

    return typed


def test_what_a_person_may_type(typed):
    assert typed("Plastic", "?", "", "(None)", "lamp") == ["plastic", "", "", NO_CLASS, "lamp"]


@pytest.mark.parametrize(
    ("label", "hint"), [("plastc", "Did you mean 'plastic'"), ("unknown", "Write .none."), ("Rejected", "Write .none.")]
)
def test_a_slip_is_refused_and_the_remedy_works(typed, label, hint):
    with pytest.raises(InputError, match=rf"{hint}.* write it as '{label} \(new\)'"):
        typed("mug", label)
    assert typed(f"{label} (new)", label) == [label, label]
    assert typed(as_written(label, CLASSES)) == [label]


def test_a_slip_in_a_new_name_is_caught_too(typed):
    with pytest.raises(InputError, match="Did you mean 'lamp'"):
        typed("lamp", "lmap", "lamp")


@pytest.mark.parametrize("pair", ["glas glass", "mgu mug", "mugs mug", "metel metal", "backpak back_pack"])
def test_typos(pair):
    assert is_typo(*pair.split())


@pytest.mark.parametrize(
    "pair", ["pan pen", "pencil pen", "house mouse", "limit_30 limit_80", "type_b type_a", "A- A", "AB A", "2019 2018"]
)
def test_other_classes(pair):
    assert not is_typo(*pair.split())


def test_to_label_reads_back_whatever_the_files_are_called(painted, tmp_path):
    (tmp_path / "target").mkdir()
    names = [os.fsdecode(b"caf\xe9.png"), "two\nlines.png", " gap.png", "back\\slash.png", "#1.png"]
    for name, file in zip(names, sorted((painted / "target/mug").glob("1-*")), strict=False):
        shutil.copy(file, tmp_path / "target" / name)
    run = heads.train(painted / "source.cache", tmp_path / "target", tmp_path / "run", method="probe")
    written = (run.path / "to_label.csv").read_bytes()
    assert written.startswith(b"\xef\xbb\xbfpath,label,")
    target = featcache.open_cache(run.record["caches"]["target"]["path"])
    for header in (b"content_hash", b"note"):
        (tmp_path / "l.csv").write_bytes(written.replace(b",,", b",mug,").replace(b"content_hash", header))
        assert labels_by_row(tmp_path / "l.csv", target, run.classes) == ["mug"] * 5


def test_a_label_follows_its_images_content_and_never_passes_to_another_at_its_path(imported, tmp_path, caplog):
    old = imported("old", np.eye(4)[:3], paths=["1.jpg", "2.jpg", "3.jpg"])
    new = imported("new", np.eye(4)[[3, 0, 0]], paths=["2.jpg", "moved.jpg", "copy.jpg"])
    rows = [("1.jpg", "mug", old.hashes[0].tobytes().hex()), ("2.jpg", "glass", old.hashes[1].tobytes().hex())]
    featcache.write_csv(tmp_path / "l.csv", ["path", "label", "content_hash"], rows)
    assert labels_by_row(tmp_path / "l.csv", new, CLASSES) == ["", "mug", "mug"]
    assert "1 image that is not in the target: 2.jpg" in caplog.text


def test_tables_of_features_in_another_order_train_and_predict_alike(blobs, tmp_path):
    caches = []
    for seed, order in enumerate([np.arange(24), np.arange(24)[::-1], np.roll(np.arange(24), 5)]):
        features, names = blobs({"mug": 8, "pen": 8, "cup": 8}, seed)
        rows = ([*row, name] for row, name in zip(features[:, order].tolist(), names, strict=True))
        featcache.write_csv(tmp_path / f"{seed}.csv", [*(f"f{column}" for column in order), "label"], rows)
        caches.append(featcache.import_features(tmp_path / f"{seed}.csv", tmp_path / str(seed)))
    run = heads.train(*caches[:2], tmp_path / "run", method="probe")
    assert run.metrics["accuracy"] == 100
    assert [row["label"] for row in heads.predictions(run, caches[2])] == names
