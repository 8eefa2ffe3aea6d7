import dataclasses

import numpy as np
import pytest

import featcache
import heads
from featcache import InputError

THREE = {"bike": 20, "mug": 20, "pen": 20}


def load(source, target, method="probe", **protocol):
    return heads.load_problem(heads.Inputs(source, target, **protocol), heads.find_method(method))


def scores(source, target, **protocol):
    return heads.solve(load(source, target, **protocol), heads.find_method("probe")).scores


def test_classes_match_by_name_whatever_is_missing(blobs, imported):
    source = imported("source", *blobs({"ant": 5, "Back Pack": 5, "mug": 5}))
    target = imported("target", *blobs({"mug": 4, "back_pack": 4}, seed=1))
    assert load(source, target).classes == ["ant", "Back Pack", "mug"]
    assert scores(source, target)["accuracy"] == 100


def test_several_sources_are_joined_by_class_name(blobs, imported, pair):
    other = imported("other", *blobs({"Pen": 5, "ant": 5}, seed=2))
    problem = load([pair[0], other], pair[1])
    assert problem.classes == ["ant", "bike", "mug", "pen"]
    assert np.bincount(problem.labels).tolist() == [5, 20, 20, 25]
    assert scores([pair[0], other], pair[1])["accuracy"] == 100


def test_a_target_sorted_by_date_is_unlabelled(blobs, imported, pair, caplog):
    target = imported("dates", blobs(THREE)[0], ["2026-01"] * 30 + ["2026-02"] * 30)
    assert (load(pair[0], target).truth == -1).all()
    assert "treated as unlabelled" in caplog.text


def test_numbers_from_zero_and_from_one_never_shift_silently(blobs, imported, caplog):
    features, _ = blobs(THREE)
    zero, one, fewer = (
        imported(f"n{i}", features, np.repeat(own, 20)) for i, own in enumerate([(0, 1, 2), (1, 2, 3), (1, 2, 2)])
    )
    with pytest.raises(InputError, match=r"numbered 0 to 2 .* but 1 to 3"):
        load(zero, one)
    load(zero, fewer)
    assert "numbered 0 to 2" in caplog.text


def test_bad_pairs_are_refused(blobs, imported, pair):
    for source, message in [
        (imported("one", *blobs({"mug": 5})), "holds one class"),
        (imported("none", blobs(THREE)[0]), "has no labels"),
        (imported("narrow", *blobs(THREE, width=5)), "5 wide"),
        (pair[0].path / "absent", "does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            load(source, pair[1])


def test_a_source_without_labels_is_refused_before_any_image_is_extracted(painted, paint, tmp_path):
    flat, reported = paint(tmp_path, {"flat": 4}, seed=7) / "flat", []
    inputs = heads.Inputs(flat, painted / "target.cache")
    with pytest.raises(InputError, match="flat has no labels"):
        heads.load_problem(inputs, heads.find_method("probe"), progress=lambda *report: reported.append(report))
    assert not reported


def test_known_and_shots_make_the_papers_protocol(blobs, imported, pair):
    more = imported("more", *blobs({"bike": 3, "pen": 3}, seed=2))
    problem = load(*pair, "auto", known=2, shots=3, source_unlabelled=more)
    assert problem.classes == ["bike", "mug"] and problem.open_set
    assert np.bincount(problem.labels + 1).tolist() == [34 + 3, 3, 3]
    assert np.bincount(problem.truth).tolist() == [20, 20, 20]
    again = load(*pair, "fosdanet", known=2, shots=3, source_unlabelled=more)
    assert (again.labels == problem.labels).all()


def test_a_closed_set_method_names_those_that_fit(pair):
    with pytest.raises(InputError, match=r"closed-set method.*fosdanet"):
        load(*pair, "dfr", open_set=True)


def test_labels_handed_over_train_and_leave_the_metrics_with_their_copies(blobs, imported, pair, tmp_path):
    features, names = blobs({**THREE, "lamp": 3}, seed=1)
    target = imported("field", np.concatenate([features, features[:1]]), [*names, "bike"])
    (tmp_path / "labels.csv").write_text("Path;Label\n0.jpg;Bike\nC:\\data\\field\\60.jpg;lamp\nfield/1.jpg;\n")
    problem = load(pair[0], target, target_labels=tmp_path / "labels.csv")
    assert problem.classes == ["bike", "lamp", "mug", "pen"]
    assert (
        sorted(problem.target_rows[problem.given >= 0]) == sorted(problem.target_rows[problem.truth < 0]) == [0, 60, 63]
    )
    assert np.bincount(problem.labels).tolist() == [22, 1, 20, 20]
    (tmp_path / "labels.csv").write_text("path,label\nfield/0.jpg,bike\nfield/63.jpg,mug\n")
    with pytest.raises(InputError, match="the same image"):
        load(pair[0], target, target_labels=tmp_path / "labels.csv")
    (tmp_path / "labels.csv").write_text("path,label\nelsewhere/0.jpg,bike\n")
    with pytest.raises(InputError, match="not in the target"):
        load(pair[0], target, target_labels=tmp_path / "labels.csv")


def test_a_backbone_that_saw_scored_or_hidden_labels_is_refused(painted):
    source, target = (featcache.open_cache(painted / f"{name}.cache") for name in ("source", "target"))
    source.recipe = dataclasses.replace(source.recipe, seen=tuple(own.hex() for own in source.hashes.tolist()))
    load(source, target)
    with pytest.raises(InputError, match="27 images whose labels this task hides"):
        load(source, target, shots=1)
    with pytest.raises(InputError, match="10 images whose labels this task hides"):
        load(source, target, "auto", known=2)
    with pytest.raises(InputError, match="30 images that this task scores on"):
        load(target, source)


def test_images_inherit_the_settings_of_a_cache(painted):
    caches = load(painted / "source.cache", painted / "target").caches
    assert caches.target.recipe == caches.sources[0].recipe
    with pytest.raises(InputError, match="was not made as asked: --size"):
        load(painted / "source.cache", painted / "target", extraction={"size": 64})
