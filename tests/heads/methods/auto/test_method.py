import dataclasses

import pytest
import torch

import heads
from heads.fitting.fit import fit

AUTO = heads.find_method("auto")
FIVE = (30,) * 5


@torch.no_grad()
def answers(task, rows=None, method=AUTO):
    return heads.answer(fit(method, task)(task.target if rows is None else rows), task.classes).labels


def accuracy(labels, truth, classes=5):
    return (labels == truth.masked_fill(truth >= classes, heads.REJECTED)).float().mean()


def with_given(task, labels):
    """The task as `--target-labels` makes it, from (n_target,) labels or -1."""
    return dataclasses.replace(
        task,
        source_views=torch.cat([task.source_views, task.target_views[labels >= 0]]),
        labels=torch.cat([task.labels, labels[labels >= 0]]),
        given=labels,
        classes=max(task.classes, int(labels.max()) + 1),
    )


def test_undoes_a_shift_that_defeats_the_probe(task_of):
    task, truth = task_of(FIVE, FIVE, width=64)
    away = 8 * torch.randn(64, generator=torch.Generator().manual_seed(0))
    task = dataclasses.replace(task, target_views=task.target_views + away)
    assert accuracy(answers(task, method=heads.find_method("probe")), truth) < 0.7
    assert accuracy(answers(task), truth) > 0.97


@pytest.mark.parametrize(
    "counts", [(90, 4, 3, 2, 1), (40, 0, 0, 40, 0), (0, 0, 60, 0, 0), (1, 0, 1, 0, 1), (0, 1, 0, 0, 0)]
)
@pytest.mark.parametrize("open_set", [False, None])
def test_assumes_no_class_balance(task_of, counts, open_set):
    task, truth = task_of(FIVE, counts, open_set, width=64)
    assert accuracy(answers(task), truth) > 0.97


def test_still_knows_the_classes_that_the_target_lacked(task_of):
    task, _ = task_of(FIVE, (40, 0, 0, 40, 0), width=64)
    later, truth = task_of(FIVE, FIVE, width=64)
    assert accuracy(answers(task, later.target), truth) > 0.95


@pytest.mark.parametrize("unknown", [(), (3,), (30, 30), (40,) * 8])
@pytest.mark.parametrize("open_set", [True, None])
def test_rejects_new_classes_however_many_there_are(task_of, unknown, open_set):
    task, truth = task_of(FIVE, FIVE + unknown, open_set, width=128)
    labels = answers(task)
    assert accuracy(labels[truth < 5], truth[truth < 5]) > 0.97
    assert (labels[truth >= 5] >= 0).sum() <= 0.05 * sum(unknown)


def test_says_when_it_finds_new_classes_unasked(task_of, caplog):
    for counts, expected in ((FIVE, 0), ((*FIVE, 30, 30), 1)):
        assert fit(AUTO, task_of(FIVE, counts, None, width=128)[0]).notes["evidence_of_new_classes"] == expected
        assert ("--closed-set" in caplog.text) == expected


def test_rejects_a_class_that_turns_up_after_training(task_of):
    task, _ = task_of(FIVE, FIVE, None, width=64)
    later, truth = task_of(FIVE, (*FIVE, 20), width=64)
    assert accuracy(answers(task, later.target), truth) > 0.98


@pytest.mark.parametrize("unlabelled", [True, False])
def test_learns_from_one_label_a_class(task_of, unlabelled):
    task, truth = task_of(FIVE if unlabelled else (1,) * 5, (*FIVE, 30), True, width=64)
    if unlabelled:
        task = dataclasses.replace(task, labels=task.labels.masked_fill(torch.arange(150) % 30 > 0, -1))
    assert accuracy(answers(task), truth) > 0.95


def test_given_labels_teach_a_class_that_the_source_lacks(task_of):
    task, truth = task_of(FIVE, (*FIVE, 30), None, width=64)
    task = with_given(task, truth.masked_fill(torch.arange(180) < 178, -1))
    assert accuracy(answers(task), truth, classes=6) > 0.97


def test_given_labels_correct_a_cluster_that_looks_like_another_class(task_of):
    task, truth = task_of(FIVE, FIVE, width=64)
    rows = task.target_views.clone()
    rows[:15] = rows[30:45] + 1.5 * torch.randn(64, generator=torch.Generator().manual_seed(0))
    task = dataclasses.replace(task, target_views=rows)
    assert (answers(task)[:15] == 1).all()
    assert accuracy(answers(with_given(task, truth.masked_fill(torch.arange(150) >= 3, -1))), truth) > 0.97


def test_its_estimate_and_confidence_fall_with_its_accuracy(task_of):
    task, truth = task_of(FIVE, (60,) * 5, width=64)
    noise = torch.randn(task.target_views.shape, generator=torch.Generator().manual_seed(0))
    estimates = []
    for level in (0, 3.5):
        noisy = dataclasses.replace(task, target_views=task.target_views + level * noise)
        classifier = fit(AUTO, noisy)
        confidence, labels = classifier(noisy.target).max(1)
        estimates.append(classifier.notes["estimated_accuracy"] / 100)
        assert confidence.mean().item() == pytest.approx(estimates[-1], abs=0.01)
    assert estimates[0] > 0.97 and estimates[1] < 0.8
    assert confidence[labels == truth].mean() > confidence[labels != truth].mean() + 0.05


def test_adapts_on_a_sample_of_a_large_task_and_keeps_its_rare_class(task_of):
    task, truth = task_of((400, 400, 2), (300, 300, 100))
    classifier = fit(AUTO.with_settings({"rows": 100}), task)
    assert classifier.notes["adapted_on"] == {"source": 102, "target": 100}
    assert accuracy(classifier(task.target).argmax(1), truth) > 0.97


@pytest.mark.parametrize("name", ["auto", "spl", "oslpp"])
@pytest.mark.parametrize("oddity", ["copies", "all alike", "zeros", "one wide", "all given"])
def test_degenerate_features_give_probabilities(task_of, name, oddity):
    method = heads.find_method(name)
    task, truth = task_of((12, 12), (12, 12), method.open_set, width=1 if oddity == "one wide" else 8)
    change = {
        "copies": lambda rows: rows[torch.arange(24) // 12 * 12],
        "all alike": torch.ones_like,
        "zeros": torch.zeros_like,
    }.get(oddity, torch.clone)
    task = task.through(change, change)
    probabilities = fit(method, with_given(task, truth) if oddity == "all given" else task)(task.target)
    torch.testing.assert_close(probabilities.sum(1), torch.ones(24))
    if oddity in ("copies", "all given") and name != "oslpp":
        assert torch.equal(probabilities.argmax(1), truth)


def test_a_seed_decides_everything_and_scale_nothing(task_of):
    task, _ = task_of(FIVE, (*FIVE, 30), None)
    first = AUTO.fit(task, 1)(task.target)
    assert torch.equal(first, AUTO.fit(task, 1)(task.target))
    assert not torch.equal(first, AUTO.fit(task, 2)(task.target))
    scaled = task.through(lambda rows: rows * 1024, lambda rows: rows / 1024)
    torch.testing.assert_close(AUTO.fit(scaled, 1)(scaled.target), first)
