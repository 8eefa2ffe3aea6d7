"""What every method promises. Name your own in FEATCACHE_TEST_METHODS (file.py:Class, comma-separated) to add it."""

import csv
import dataclasses
import os

import numpy as np
import pytest
import torch

import heads
from heads.fitting.engine import Engine
from heads.fitting.fit import fit

NAMES = [*heads.METHODS, *filter(None, os.environ.get("FEATCACHE_TEST_METHODS", "").split(","))]


@pytest.fixture(params=NAMES)
def method(request):
    return heads.find_method(request.param)


@pytest.fixture(params=[name for name in NAMES if isinstance(heads.find_method(name), heads.GradientMethod)])
def gradient_method(request):
    return short(heads.find_method(request.param))


@pytest.fixture
def task_of(task_of, suited, request):
    """Tasks that hold what the test's method needs."""
    method = request.getfixturevalue("method" if "method" in request.fixturenames else "gradient_method")

    def suited_task(*counts, **options):
        task, truth = task_of(*counts, **options)
        return suited(method, task), truth

    return suited_task


def short(method):
    """The method on a short schedule, for the promises that do not depend on how well it learns."""
    brief = {"epochs": 3, "steps": 20}
    return method.with_settings({name: value for name, value in brief.items() if name in method.settings})


def answers(run):
    with (run.path / "predictions.csv").open() as file:
        return [(row["label"], row["confidence"], row["status"]) for row in csv.DictReader(file)]


def test_learns_and_keeps_what_it_learned(method, task_of, tmp_path):
    task, truth = task_of()
    before = {name: tensor.clone() for name, tensor in task.tensors().items()}
    classifier = fit(method, task)
    with torch.no_grad():
        probabilities = classifier(task.target)
        assert probabilities.shape == (60, 3)
        assert (probabilities.argmax(1) == truth).float().mean() >= 0.9
        torch.testing.assert_close(probabilities.sum(1), torch.ones(60))
        alone = torch.cat([classifier(row[None]) for row in task.target[:5]])
        torch.testing.assert_close(alone, probabilities[:5], atol=1e-4, rtol=1e-3)
        classifier.save(tmp_path / "model.safetensors")
        loaded = heads.Classifier.load(tmp_path / "model.safetensors")
        assert torch.equal(loaded(task.target), probabilities)
        assert torch.equal(loaded.of_source(task.source), classifier.of_source(task.source))
    assert all(torch.equal(tensor, before[name]) for name, tensor in task.tensors().items())


def test_target_labels_order_and_names_change_no_prediction(method, pair, imported, suited, tmp_path):
    source, target = (suited(method, cache) for cache in pair)
    order = np.random.default_rng(0).permutation(len(target))
    disguised = suited(method, imported("disguised", target.features()[order]))
    first, second = (
        heads.train(source, own, tmp_path / f"run-{own.path.name}", method=short(method), seed=3)
        for own in (target, disguised)
    )
    assert first.metrics and not second.metrics
    labelled = answers(first)
    assert answers(second) == [labelled[row] for row in order]


@pytest.mark.parametrize(
    ("source", "target", "width"),
    [((1, 1), (1, 0), 24), ((1, 1, 1), (2, 2, 61), 3), ((33, 32), (2, 1), 300)],
    ids=["one image a class and one to label", "narrow", "a last batch of one"],
)
def test_trains_on_odd_sizes(method, task_of, source, target, width):
    task, _ = task_of(source, target, open_set=method.open_set, width=width)
    probabilities = fit(short(method), task)(task.target)
    assert len(probabilities) == sum(target) and probabilities.isfinite().all()


def test_takes_few_shots_and_views(method, task_of):
    task, _ = task_of(target=(10, 10, 10, 10), open_set=method.open_set)
    labels = task.labels.masked_fill(torch.arange(60) % 20 > 0, -1)
    views = {name: torch.cat([rows, rows + 0.01], 1) for name, rows in task.tensors().items() if name.endswith("views")}
    probabilities = fit(short(method), dataclasses.replace(task, labels=labels, **views))(task.target)
    assert probabilities.isfinite().all()
    assert probabilities.shape[1] in {False: [3], True: [4], None: [3, 4]}[method.open_set]


def test_describes_itself_and_searches_valid_ranges(method):
    assert method.__doc__ and not method.__doc__.startswith(type(method).__name__ + "(")
    for name, declared in heads.settings_of(method).items():
        search = declared.search or []
        for value in (search.low, search.high) if isinstance(search, heads.Between) else search:
            assert method.with_settings({name: value}).settings[name] == value


def after_two_rounds(method, task, lr_factors, **engine_options):
    engine = Engine(method, task, **engine_options)
    trials = [
        engine.start(method.with_settings({"lr": method.lr * factor}), seed) for seed, factor in lr_factors.items()
    ]
    engine.advance(trials, min(2, engine.rounds))
    with torch.no_grad():
        return [None if trial.diverged else engine.classifier(trial)(task.target).cpu() for trial in trials]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_stacked_trial_gives_what_it_gives_alone(gradient_method, task_of, device):
    task, _ = task_of(open_set=gradient_method.open_set)
    factors = {0: 1.0, 1: 1e37, 2: 0.3}
    stacked = after_two_rounds(gradient_method, task.to(device), factors, stacked=True)
    assert stacked[1] is None
    for seed in (0, 2):
        (alone,) = after_two_rounds(gradient_method, task, {seed: factors[seed]}, bfloat16=False)
        torch.testing.assert_close(stacked[seed], alone, atol=2e-3 if device == "cpu" else 3e-2, rtol=0)
    assert not torch.allclose(stacked[0], stacked[2], atol=1e-4)


@pytest.mark.cuda
def test_learns_on_a_gpu_and_repeats_itself(method, task_of):
    task, truth = task_of()
    task = task.to("cuda")
    first, second = (fit(method, task)(task.target).cpu() for _ in range(2))
    assert torch.equal(first.argmax(1), second.argmax(1))
    assert (first.argmax(1) == truth).float().mean() >= 0.9
