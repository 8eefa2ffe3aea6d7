import csv
import dataclasses
import functools

import pytest
import timm
import torch
from safetensors.torch import save_file

import featcache
import heads
from featcache import InputError
from heads.reviewing.lessons import Lesson
from heads.reviewing.target import Target
from heads.reviewing.training import Trainer
from heads.runs import finetune_loop, result

TEACHER = "test_efficientnet"


@pytest.fixture(scope="module", autouse=True)
def small_teacher(tmp_path_factory):
    """Random weights stand in for the published ones."""
    weights = tmp_path_factory.mktemp("teacher") / "weights.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model(TEACHER).state_dict(), weights)
    with pytest.MonkeyPatch.context() as patch:
        for module in ("recipe", "recipe_weights"):
            patch.setattr(f"featcache.backbones.{module}.published_weights", lambda *_: (weights, ""))
        patch.setattr(finetune_loop, "Schedule", functools.partial(featcache.Schedule, steps=2, batch_size=8))
        yield


@pytest.fixture
def contrary_teacher(monkeypatch):
    """It gives every image the next class, which a student would never do unless taught."""

    class Contrary(result.Auto):
        def fit(self, task, seed=0):
            classifier = heads.find_method("probe").fit(dataclasses.replace(task, labels=(task.labels + 1) % 3))
            classifier.notes = {"accuracy_range": [11.0, 22.0], "warnings": ["From the teacher."]}
            return classifier

    monkeypatch.setattr(result, "Auto", Contrary)


@pytest.fixture
def train(painted, tmp_path):
    caches = painted / "source.cache", painted / "target.cache"
    return functools.partial(heads.train, *caches, tmp_path / "run", teacher=TEACHER, open_set=False)


def answers(run):
    with (run.path / "predictions.csv").open(encoding="utf-8-sig") as file:
        return [row for row in csv.DictReader(file) if row["status"] == "known"]


@pytest.mark.parametrize("rounds", [0, 2])
def test_the_small_backbone_learns_the_teachers_answers(train, contrary_teacher, rounds):
    run = train(finetune_rounds=rounds)
    assert run.recipe.backbone.startswith("test_resnet") and run.record["teacher"].startswith(TEACHER)
    assert run.metrics["accuracy"] == 0 and run.metrics["scored_images"] == 30
    assert run.trust["accuracy_range"] == [11, 22] and "From the teacher." in run.trust["warnings"]
    assert 0.8 < sum(float(row["confidence"]) for row in answers(run)) / 30 < 1
    assert run.record["target_labels"] == {} and run.record["images"]["source_labelled"] == 30
    if rounds:
        (tuning,) = run.record["notes"]["finetuning"]
        assert (tuning["images"]["pseudo_labelled"], tuning["steps"], len(run.recipe.seen)) == (30, 4, 30)


def test_a_benchmark_is_taught_and_says_so(contrary_teacher, painted, tmp_path, monkeypatch):
    monkeypatch.setattr("heads.fitting.workers.usable_cores", lambda: 1)  # Workers would lack the stand-in.
    (tmp_path / "m.toml").write_text('tasks = ["source:target"]\n[domains.source]\n[domains.target]')
    tiny = {"backbone": "test_resnet", "weights": painted / "tiny.safetensors", "size": 32, "precision": "fp32"}
    bench = functools.partial(heads.bench, tmp_path / "m.toml", painted, methods="auto", seeds=[0], extraction=tiny)
    alone, taught = bench(tmp_path / "alone"), bench(tmp_path / "taught", teacher=TEACHER)
    assert [each.record["runs"][0]["metrics"]["accuracy"] for each in (alone, taught)] == [100, 0]
    assert f"taught by {TEACHER}" in taught.markdown.replace("\\", "") and "taught" not in alone.markdown


def test_a_persons_label_outranks_the_teachers(train, contrary_teacher, painted, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\nmug/1-0.png,mug\n")
    inputs = heads.Inputs(painted / "source.cache", painted / "target.cache", target_labels=tmp_path / "labels.csv")
    problem = heads.load_problem(inputs, heads.find_method("auto"))
    mug, (place,) = problem.classes.index("mug"), (problem.given >= 0).nonzero()
    taught = problem.taught((problem.given * 0) + (mug + 1) % 3)
    assert taught.given[place] == mug and (taught.given != mug).sum() == 29
    assert len(taught.labels) == len(problem.labels) + 29


def test_a_review_goes_on_with_the_teacher(train, tmp_path):
    run = train(rename={"mug": "cup"}, shots=2)
    target = Target(run, None)
    trainer, lesson = Trainer(run, target, None, None), Lesson({target.contents[0]: "cup"}, {})
    assert trainer.solve(lesson, featcache.silent).problem.caches.target.recipe.backbone.startswith(TEACHER)
    reviewed, command = trainer.train(lesson, tmp_path / "reviewed")
    assert reviewed.recipe == run.recipe and f"--teacher {run.record['teacher']}" in command


def test_what_cannot_be_taught_is_refused(train, painted, imported, blobs, tmp_path):
    with pytest.raises(InputError, match="that it would teach"):
        train(teacher="test_resnet")
    with pytest.raises(InputError, match="no backbone 'sigilp'"):
        train(teacher="sigilp")
    caches = [imported(name, *blobs({"mug": 5, "pen": 5})) for name in "st"]
    with pytest.raises(InputError, match="needs images"):
        heads.train(*caches, tmp_path / "imported", teacher=TEACHER)
    with pytest.raises(InputError, match="cannot have a teacher"):
        heads.sweep(*caches, tmp_path / "sweep", trials=2, teacher=TEACHER)
