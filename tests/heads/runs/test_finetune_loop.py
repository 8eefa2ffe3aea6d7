import functools
import shutil

import pytest

import featcache
import heads
from featcache import InputError
from heads.runs import finetune_loop

PROBE = {"method": "probe", "settings": {"c": 1000}}


@pytest.fixture(autouse=True)
def short_schedule(monkeypatch):
    monkeypatch.setattr(finetune_loop, "Schedule", functools.partial(featcache.Schedule, steps=3, batch_size=8))


def hashes(folder):
    return {featcache.file_hash(file).hex() for file in folder.rglob("*.png")}


def test_a_run_keeps_the_weights_and_finds_its_work_done(painted, tmp_path, monkeypatch):
    caches = painted / "source.cache", painted / "target.cache"
    run = heads.train(*caches, tmp_path / "run", finetune_rounds=2, **PROBE)
    assert set(run.recipe.seen) == hashes(painted / "source")
    assert [each["images"]["labelled"] for each in run.record["notes"]["finetuning"]] == [30, 30]
    assert featcache.open_cache(run.record["caches"]["target"]["path"]).recipe == run.recipe
    assert heads.train(*caches, tmp_path / "run", finetune_rounds=2, **PROBE).record == run.record
    with pytest.raises(InputError, match="finetuning"):
        heads.train(*caches, tmp_path / "run", **PROBE)

    monkeypatch.setenv("FEATCACHE_HOME", str(tmp_path / "another machine"))
    heads.predict(run, painted / "target", tmp_path / "again.csv")
    labels = [
        [line.split(",")[:2] for line in path.read_text().splitlines()]
        for path in (tmp_path / "again.csv", run.path / "predictions.csv")
    ]
    assert labels[0] == labels[1]


def test_the_targets_labels_names_and_order_do_not_reach_the_weights(painted, tmp_path, monkeypatch):
    (tmp_path / "flat").mkdir()
    for number, file in enumerate(sorted(painted.glob("target/*/*"), reverse=True)):
        shutil.copy(file, tmp_path / "flat" / f"{number}.png")
    weights = set()
    for target in (painted / "target", tmp_path / "flat"):
        run = heads.train(painted / "source.cache", target, tmp_path / f"{target.name}.run", finetune_rounds=1, **PROBE)
        weights.add(run.recipe.weights_hash)
    assert len(weights) == 1


def test_finetuning_sees_the_shots_that_a_task_does_and_no_more(painted, tmp_path):
    source, target, protocol = painted / "source", painted / "target", {"shots": 2, "split_seed": 5}
    looped = heads.train(painted / "source.cache", target, tmp_path / "loop", finetune_rounds=1, **protocol, **PROBE)
    start = {"backbone": "test_resnet", "weights": painted / "tiny.safetensors", "size": 32, "steps": 1}
    tuned = featcache.finetune(source, tmp_path / "w", **start, **protocol)
    assert len(looped.recipe.seen) == 6 and list(looped.recipe.seen) == tuned.notes["seen"]

    extraction = {"weights": tuned.path, "precision": "fp32"}
    with pytest.raises(InputError, match="hides"):
        heads.train(source, target, tmp_path / "leak", extraction=extraction, shots=1, **PROBE)
    with pytest.raises(InputError, match="scores on"):
        heads.train(target, source, tmp_path / "leak", extraction=extraction, **PROBE)


def test_pseudo_labels_carry_the_labels_that_made_them(painted, tmp_path):
    guessed = heads.confident_labels(painted / "run")
    assert [file.parent.name for file in guessed.files] == guessed.labels
    start = {"backbone": "test_resnet", "weights": painted / "tiny.safetensors", "size": 32, "steps": 1}
    notes = featcache.finetune(painted / "source", tmp_path / "w", shots=1, pseudo_labels=guessed, **start).notes
    assert notes["images"] == {"labelled": 3, "pseudo_labelled": 24, "held_back": 0}
    assert set(notes["seen"]) == hashes(painted / "source")


def test_images_that_changed_since_extraction_are_refused(painted, tmp_path):
    like = featcache.open_cache(painted / "source.cache").recipe
    target = featcache.extract(shutil.copytree(painted / "target", tmp_path / "images"), tmp_path / "cache", like=like)
    shutil.copy(next(painted.glob("source/mug/*")), tmp_path / "images/mug/1-0.png")
    with pytest.raises(InputError, match="has changed"):
        heads.train(painted / "source.cache", target, tmp_path / "run", finetune_rounds=1, **PROBE)
    shutil.rmtree(tmp_path / "images")
    with pytest.raises(InputError, match="no longer"):
        heads.train(painted / "source.cache", target, tmp_path / "run", finetune_rounds=1, **PROBE)
