import dataclasses

import pytest
import torch

import heads
import heads.task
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


def test_bursts_in_a_histogram_do_not_decide_the_class(task_of):
    """Each class has its own bins, and every row also has one random bin that is counted many times."""
    task, truth = task_of(FIVE, FIVE, width=200)
    generator = torch.Generator().manual_seed(0)

    def histograms(labels):
        counts = torch.poisson(0.3 + 1.5 * (torch.arange(200) % 5 == labels[:, None]), generator)
        return counts.scatter(1, torch.randint(200, (len(labels), 1), generator=generator), 100)[:, None]

    task = dataclasses.replace(task, source_views=histograms(task.labels), target_views=histograms(truth))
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


def test_says_when_it_finds_new_classes_unasked(task_of):
    for counts, expected in ((FIVE, False), ((*FIVE, 30, 30), True)):
        notes = fit(AUTO, task_of(FIVE, counts, None, width=128)[0]).notes
        assert (notes["evidence_of_new_classes"] > 0.5) == expected
        assert any("seems to hold" in warning for warning in notes["warnings"]) == expected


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


@pytest.mark.parametrize("level", [0, 1.5, 3.5])
def test_its_range_holds_the_truth_and_its_confidence_lies_within(task_of, level):
    task, truth = task_of(FIVE, (60,) * 5, width=64)
    noise = torch.randn(task.target_views.shape, generator=torch.Generator().manual_seed(0))
    noisy = dataclasses.replace(task, target_views=task.target_views + level * noise)
    classifier = fit(AUTO, noisy)
    confidence, labels = classifier(noisy.target).max(1)
    low, high = classifier.notes["accuracy_range"]
    assert low <= 100 * accuracy(labels, truth) <= high and low <= 100 * confidence.mean() <= high
    assert level or high - low <= 10
    if level > 3:
        assert confidence[labels == truth].mean() > confidence[labels != truth].mean() + 0.05


def test_the_range_does_not_depend_on_the_number_of_classes(task_of):
    task, truth = task_of((6,) * 300, (6,) * 300, width=64)
    classifier = fit(AUTO.with_settings({"runs": 1}), task)
    assert accuracy(classifier(task.target).argmax(1), truth, 300) > 0.99
    assert classifier.notes["accuracy_range"][0] > 85


def test_where_the_target_does_not_vary_by_class_it_answers_as_the_probe_and_says_so(task_of):
    task, _ = task_of(FIVE, FIVE, width=64)
    noise = torch.randn(task.target_views.shape, generator=torch.Generator().manual_seed(0))
    task = dataclasses.replace(task, target_views=task.source.mean(0) + 0.4 * noise)
    classifier = fit(AUTO, task)
    assert torch.equal(classifier(task.target).argmax(1), answers(task, method=heads.find_method("probe")))
    assert "linear probe" in classifier.notes["warnings"][0] and classifier.notes["accuracy_range"][0] < 30


def test_near_copies_of_one_image_are_no_new_class(task_of):
    task, truth = task_of(FIVE, FIVE, None, width=64)
    frames = task.target_views[:1] + 0.03 * torch.randn(300, 1, 64, generator=torch.Generator().manual_seed(0))
    task = dataclasses.replace(task, target_views=torch.cat([task.target_views, frames]), given=torch.full((450,), -1))
    classifier = fit(AUTO, task)
    assert classifier.notes["adapted_on"]["target"] == 150
    assert accuracy(classifier(task.target).argmax(1), torch.cat([truth, truth[:1].expand(300)])) > 0.99


def test_names_mend_an_untypical_shot_and_misleading_ones_cost_nothing(task_of):
    task, truth = task_of((1,) * 8, (30,) * 8, width=64)
    names = torch.nn.functional.normalize(heads.task.class_means(task.target, truth, 8) - task.target.mean(0))
    shots = task.source_views.clone()
    shots[:2] = torch.lerp(shots[:2], shots[:2].flip(0), 0.55)
    misled = dataclasses.replace(task, source_views=shots)
    assert accuracy(answers(misled), truth, 8) < 0.8
    assert accuracy(answers(dataclasses.replace(misled, names=names)), truth, 8) > 0.97
    for wrong in (names.roll(1, 0), names[:1].expand(8, -1)):
        classifier = fit(AUTO, dataclasses.replace(task, names=wrong))
        assert classifier.notes["weight_of_names"] == 0
        assert torch.equal(classifier(task.target), fit(AUTO, task)(task.target))


def test_a_few_labels_outrank_a_source_whose_classes_are_swapped(task_of):
    task, truth = task_of(FIVE, FIVE, None, width=64)
    swapped = (truth + 1) % 5
    classifier = fit(AUTO, with_given(task, swapped.masked_fill(torch.arange(150) % 30 > 0, -1)))
    assert accuracy(classifier(task.target).argmax(1), swapped) > 0.97
    assert "contradict the source" in classifier.notes["warnings"][0]


def test_a_wrong_label_is_outvoted_and_pointed_out(task_of):
    task, truth = task_of(FIVE, FIVE, width=64)
    labels = truth.masked_fill(torch.arange(150) % 10 > 0, -1)
    labels[5] = 3
    classifier = fit(AUTO, with_given(task, labels))
    assert classifier.notes["doubted_labels"] == [5]
    assert accuracy(classifier(task.target).argmax(1), truth) > 0.98


def test_none_of_the_classes_teaches_rejection_and_a_new_class_does_not_end_it(task_of):
    task, truth = task_of(FIVE, (*FIVE, 30, 30), None, width=64)
    rows = torch.arange(210)
    task = with_given(task, truth.masked_fill((rows % 30 > 1) | (truth == 6), -1))
    task = dataclasses.replace(task, of_no_class=(truth == 6) & (rows % 30 <= 1))
    later, later_truth = task_of(FIVE, (10,) * 9, width=64)
    assert accuracy(answers(task, later.target), later_truth, classes=6) > 0.97


def test_naming_one_new_class_leaves_another_rejected(task_of):
    task, truth = task_of(FIVE, (*FIVE, 30, 30, 30), None, width=64)
    task = with_given(task, truth.masked_fill((truth != 5) | (torch.arange(240) % 30 > 5), -1))
    assert accuracy(answers(task), truth, classes=6) > 0.97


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
