import dataclasses
import itertools
import math

import numpy as np
import pytest
import torch
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

import heads
from heads.evaluation.metrics import score
from heads.methods.coral import covariance_gap
from heads.methods.dann import domain_loss
from heads.methods.mmd import BANDWIDTHS, squared_mmd
from heads.methods.osvm import OSVM
from heads.methods.sta import separation_loss

SOURCE, TARGET = torch.randn(2, 7, 3, generator=torch.Generator().manual_seed(0)) * torch.tensor([[[1.0]], [[2.0]]]) + 1


def test_mmd_equals_its_sums_over_pairs():
    rows = [*SOURCE, *TARGET]
    scale = np.mean([math.dist(a, b) ** 2 for a in rows for b in rows])

    def mean_kernel(pairs):
        return np.mean(
            [sum(math.exp(-(math.dist(*own) ** 2) / scale / width) for width in BANDWIDTHS) for own in pairs]
        )

    within = sum(mean_kernel(itertools.combinations(own, 2)) for own in (SOURCE, TARGET))
    expected = within - 2 * mean_kernel(itertools.product(SOURCE, TARGET))
    assert squared_mmd(SOURCE, TARGET).item() == pytest.approx(expected, abs=1e-5)


def test_coral_compares_covariances():
    expected = np.linalg.norm(np.cov(SOURCE.numpy().T) - np.cov(TARGET.numpy().T)) ** 2
    assert covariance_gap(SOURCE, TARGET + 5).item() == pytest.approx(expected, rel=1e-4)


def test_the_domain_loss_weighs_target_rows():
    source, target = torch.tensor([[0.8]]).logit(), torch.tensor([[0.5], [0.9]]).logit()
    assert domain_loss(source, target).item() == pytest.approx(-math.log(0.8 * (0.5 * 0.1) ** 0.5))
    assert domain_loss(source, target, torch.tensor([1.0, 0.0])).item() == pytest.approx(-math.log(0.8 * 0.5))


def test_separation_uses_the_two_ends_of_the_ranking():
    unknown, similarity = torch.tensor([0.5, 0.2, 0.9]).logit(), torch.tensor([2.0, 3.0, 1.0])
    assert separation_loss(unknown, similarity, 1).item() == pytest.approx(-math.log(0.9 * 0.8))


def test_osvm_rejects_what_no_machine_claims(task_of):
    task, _ = task_of(target=(10,) * 6, open_set=True)
    classifier = OSVM(threshold=0.5).fit(task)
    with torch.no_grad():
        machines = OneVsRestClassifier(LinearSVC(C=OSVM().c * 2 / 21)).fit(classifier.embed(task.source), task.labels)
        scores = machines.decision_function(classifier.embed(task.target))
        labels = heads.answer(classifier(task.target), 3).labels
    halfway = (1 + np.mean([machine.intercept_ for machine in machines.estimators_])) / 2
    assert labels.tolist() == np.where(scores.max(1) > halfway, scores.argmax(1), -1).tolist()
    assert 0 < (labels == heads.REJECTED).sum() < 60


@pytest.mark.parametrize("name", ["dann", "mmd", "coral"])
def test_alignment_draws_the_domains_together(task_of, name):
    task, _ = task_of()

    def gap(weight):
        classifier = heads.find_method(name).with_settings({"steps": 100, "centre": False, "weight": weight}).fit(task)
        return (classifier.embed_source(task.source).mean(0) - classifier.embed(task.target).mean(0)).norm()

    assert gap(1) < 0.9 * gap(0)


def test_osvm_rejects_as_much_with_many_labels_as_with_few(task_of):
    task, truth = task_of((60,) * 8, (20,) * 14, open_set=True, width=256)
    noise = torch.randn(760, 1, 256, generator=torch.Generator().manual_seed(0)).split([480, 280])
    task = dataclasses.replace(
        task, source_views=task.source_views + noise[0], target_views=task.target_views + noise[1]
    )
    repeated = dataclasses.replace(task, source_views=task.source_views.repeat(5, 1, 1), labels=task.labels.repeat(5))
    three_shots = dataclasses.replace(task, labels=task.labels.masked_fill(torch.arange(480) % 60 > 2, -1))
    few, many, copies = (OSVM(dims=48).fit(each)(task.target) for each in (three_shots, task, repeated))
    torch.testing.assert_close(copies, many, atol=0.02, rtol=0)
    few, many = (score(heads.answer(each, 8).labels.numpy(), truth.numpy(), 8, True)["hos"] for each in (few, many))
    assert many >= max(few - 2, 85)


@pytest.mark.parametrize("name", ["fosdanet", "osbp"])
def test_a_closed_set_has_no_games(task_of, name):
    classifier = heads.find_method(name).with_settings({"steps": 40}).fit(task_of()[0])
    assert not classifier.notes["history"][-1]["losses"].keys() & {"boundary", "outlier"}
