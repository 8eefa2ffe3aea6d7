import numpy as np
import pytest

import heads
from featcache import InputError, parse_known


def load(source, target, **protocol):
    return heads.load_problem(heads.Inputs(source, target, **protocol), heads.find_method("auto"))


def test_renaming_matches_and_merges_classes_and_the_run_remembers_it(blobs, imported, pair, tmp_path):
    features, names = blobs({"bike": 5, "mug": 5, "pen": 5}, seed=1)
    target = imported("field", features, [{"bike": "Cycle", "mug": "desk", "pen": "desk"}[name] for name in names])
    (tmp_path / "r.csv").write_text("To;From\nbike;cycle\ndesk;Mug\ndesk;pen\n")
    run = heads.train(pair[0], target, tmp_path / "run", method="probe", rename=tmp_path / "r.csv")
    assert (run.classes, run.metrics["accuracy"], run.metrics["scored_images"]) == (["bike", "desk"], 100, 15)
    assert heads.nearest_sources(run, features[-1:], k=1)[0].neighbours[0].label == "desk"
    with pytest.raises(InputError, match=r"differ in .*rename"):
        heads.train(pair[0], target, tmp_path / "run", method="probe", rename={"mug": "desk", "pen": "desk"})


def test_all_names_change_at_once(pair):
    assert pair[0].renamed({"mug": "pen", "pen": "mug"}).subset([0, 20, 40]).labels == ["bike", "pen", "mug"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("mug,cup\nMug,jar", "both to 'cup' and to 'jar'"),
        ("from,to\nmug,", "new name"),
        ("mgu,cup", "classes are bike"),
    ],
)
def test_faults_are_named(pair, tmp_path, text, message):
    (tmp_path / "r.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load(*pair, rename=tmp_path / "r.csv")


def test_known_classes_by_name(pair):
    assert [parse_known(typed) for typed in ("20", "3,0", 'b, "a, c"')] == [20, ["0", "3"], ["a, c", "b"]]
    problem = load(*pair, known="Pen,bike", shots=2)
    assert problem.classes == ["bike", "pen"] and problem.open_set
    assert np.bincount(problem.labels + 1).tolist() == [36, 2, 2]
    assert {pair[1].labels[row] for row in problem.target_rows[problem.truth == 2]} == {"mug"}
    for known, message in (("pen,cup", "names cup, which the source lacks"), ("pen", "two or more")):
        with pytest.raises(InputError, match=message):
            load(*pair, known=known)


def test_a_source_of_too_many_classes_is_refused(pair, monkeypatch):
    monkeypatch.setattr("featcache.MAX_CLASSES", 2)
    with pytest.raises(InputError, match=r"has 3 classes .* the limit is 2"):
        load(*pair)
