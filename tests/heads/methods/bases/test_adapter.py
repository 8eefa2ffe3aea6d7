import dataclasses

import numpy as np
import pytest
import torch
from torch.nn import functional

import heads
from heads.fitting.engine import Engine
from heads.fitting.fit import fit
from heads.methods.bases.adapter import RADIUS, AdapterNet, draw_balanced, joint_components

NAMES = ["fosdanet", "osbp", "sta", "dann", "mmd", "coral"]


def test_the_adapter_starts_as_the_identity():
    rows = functional.normalize(torch.arange(12.0).view(3, 4))
    torch.testing.assert_close(AdapterNet(4, 2).adapter(rows), RADIUS * rows)


def test_classes_are_drawn_equally_often():
    labels = torch.tensor([0] + [1] * 50 + [-1] * 50 + [2] * 5)
    drawn = labels[draw_balanced(np.random.default_rng(0), labels, 100, 60)]
    torch.testing.assert_close(torch.bincount(drawn.flatten()) / 6000, torch.full((3,), 1 / 3), atol=0.02, rtol=0)


def test_fronts_ignore_scale_and_empty_columns(task_of):
    task, _ = task_of()
    changed = task.through(*[lambda rows: 1e4 * functional.pad(rows, (0, 100))] * 2)
    first, second = (own.through(*joint_components(own, 4, centre=True)) for own in (task, changed))
    torch.testing.assert_close(first.target, second.target, atol=1e-3, rtol=0)


def test_centring_brings_the_domains_closer(task_of):
    task, _ = task_of()
    mapped = (task.through(*joint_components(task, 8, centre)) for centre in (True, False))
    centred, plain = ((own.source.mean(0) - own.target.mean(0)).norm() for own in mapped)
    assert centred < 0.6 * plain


@pytest.mark.parametrize("name", NAMES)
def test_a_whole_stacked_run_follows_each_trials_own_settings(task_of, name):
    method = heads.find_method(name).with_settings({"steps": 12, "repeats": 4, "batch_size": 16})
    task, truth = task_of(open_set=method.open_set)
    rows = torch.arange(60)
    task = dataclasses.replace(task, labels=task.labels.where(rows % 10 == 0, -1), given=truth.where(rows < 3, -1))
    other = {key: value * 0.45 for key, value in method.settings.items() if isinstance(value, float)}
    methods, stack, alone = [method, method.with_settings(other)], Engine(method, task, True), Engine(method, task)
    trials = [stack.start(own, 0) for own in methods]
    stack.advance(trials)
    for own, stacked in zip(methods, trials, strict=True):
        trial = alone.start(own, 0)
        alone.advance([trial])
        assert trial.history[-1]["losses"] == pytest.approx(stacked.history[-1]["losses"], abs=1e-3)
        torch.testing.assert_close(
            dict(trial.net.named_buffers()), dict(stacked.net.named_buffers()), atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("name", ["fosdanet", "sta", "osbp", "coral"])
def test_learns_a_class_that_only_given_target_labels_show(task_of, name):
    method = heads.find_method(name).with_settings({"steps": 150})
    task, truth = task_of((20, 20), open_set=method.open_set)
    given = truth.where(torch.arange(60) >= 57, -1)
    source = torch.cat([task.source_views, task.target_views[57:]])
    task = heads.Task(source, torch.cat([task.labels, given[57:]]), task.target_views, given, 3, method.open_set)
    assert (fit(method, task)(task.target[40:]).argmax(1) == 2).float().mean() > 0.9
