import copy
import dataclasses
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from heads.fitting.engine import Engine
from heads.methods.fosdanet import FosDANet, boundary_loss, instance_log_score, outlier_loss, similarity_loss
from heads.methods.probe import Probe

TERMS = {"source_1", "source_2", "instance", "similarity", "boundary", "outlier"}


def unit(*shape, seed=0):
    return functional.normalize(torch.randn(*shape, generator=torch.Generator().manual_seed(seed)), dim=-1)


@pytest.fixture
def task(task_of):
    """Two labelled images a class."""
    task, _ = task_of(target=(15, 15, 15, 15), open_set=True)
    return dataclasses.replace(task, labels=task.labels.where(torch.arange(60) % 10 == 0, -1))


def first_step(method, task):
    """A network that has trained for a round, its mapped task, and its next batch."""
    engine = Engine(method, task)
    trial = engine.start(method, 0)
    engine.advance([trial], until=1)
    with torch.no_grad():
        batches = method.plan(trial.net, engine.task, 1, np.random.default_rng(0)).batches
    return trial.net, engine.task, {name: column[0] for name, column in batches.items()} | {"step": torch.tensor(0)}


@given(st.integers(2, 30), st.sampled_from([0.005, 0.2]))
def test_the_instance_score_is_a_softmax_over_the_bank(count, tau):
    bank, f, rows = unit(count, 5), unit(3, 5, seed=1), torch.tensor([1, 0, count - 1])
    expected = (f @ bank.T / tau).log_softmax(1)[range(3), rows]
    score = instance_log_score(f, rows, bank, torch.arange(count).flip(0), tau)
    torch.testing.assert_close(score, expected, atol=1e-3, rtol=1e-4)


def test_sampled_negatives_estimate_the_whole_bank():
    bank, rows = unit(20_000, 16), torch.tensor([5, 15_000])
    whole, sampled = (instance_log_score(bank[rows], rows, bank, torch.arange(n), 0.3) for n in (20_000, 2000))
    torch.testing.assert_close(sampled, whole, atol=0.08, rtol=0)


def test_the_losses_on_cases_worked_out_on_paper():
    logits = torch.tensor([[0.25, 0.25, 0.5], [0.6, 0.3, 0.1]]).log() + 7
    assert boundary_loss(logits).item() == pytest.approx(-(math.log(0.5) + math.log(0.3)) / 2)  # 0.3 = sqrt(0.1 * 0.9)
    assert outlier_loss(logits).item() == pytest.approx(-(math.log(0.5) + math.log(0.1)) / 2)
    assert boundary_loss(torch.tensor([[0.0, 0.0, 500.0]])).isfinite()
    triplets = torch.tensor([[[1.0], [0.75], [0.5]]])
    assert similarity_loss(lambda pairs: pairs.prod(-1), triplets).item() == 0.25**2 + 0.5**2


def test_the_classifiers_descend_the_games_and_the_adapter_ascends_them(task):
    method = FosDANet(steps=50, warm_up=0, noise=0, opposition=1)
    net, task, batch = first_step(method, task)
    losses = method.loss(net, task, batch)
    first, second = (g(net.adapter(task.target[batch["target"]])) for g in net.classifiers)
    plain, played = boundary_loss(first) + 0.6 * outlier_loss(second), losses["boundary"] + losses["outlier"]
    for part, sign in (net.classifiers, 1), (net.adapter, -1):
        own, expected = (torch.autograd.grad(loss, [*part.parameters()], retain_graph=True) for loss in (played, plain))
        torch.testing.assert_close(own, [sign * gradient for gradient in expected])


def test_a_step_moves_its_own_bank_entries_by_the_momentum(task):
    method = FosDANet(steps=50, noise=0, momentum=0.8, batch_size=8)
    net, task, batch = first_step(method, task)
    expected, rows = net.bank.clone(), batch["instances"]
    expected[rows] = functional.normalize(0.8 * expected[rows] + 0.2 * net.instance(net.adapter(task.source[rows])))
    assert not torch.allclose(net.bank, expected, atol=1e-4)
    method.loss(net, task, batch)
    torch.testing.assert_close(net.bank, expected)


def test_anchors_are_the_labelled_images_with_the_higher_instance_scores(task):
    method = FosDANet(steps=20, pseudo_labels=False)
    net, task, _ = first_step(method, task)
    with torch.no_grad():
        scores = (net.instance(net.adapter(task.source)) @ net.bank.T / method.tau).softmax(1).diagonal()
        anchors = method.mine(net, task, np.random.default_rng(0))[:, 0]
    assert set(anchors.tolist()) == set(task.labelled[scores[task.labelled].topk(4).indices].tolist())


@pytest.mark.parametrize(
    ("switch", "term"),
    [("instance", "instance"), ("relation", "similarity"), ("boundary", "boundary"), ("outlier", "outlier")],
)
def test_switches_leave_out_their_losses(task, switch, term):
    assert FosDANet(steps=2, repeats=2, **{switch: False}).fit(task).notes["history"][-1]["losses"].keys() == TERMS - {
        term
    }


def test_the_games_wait_for_the_warm_up(task):
    history = FosDANet(steps=8, repeats=4, warm_up=0.5).fit(task).notes["history"]
    assert [own["losses"]["outlier"] > 0 for own in history] == [False, False, True, True]


def test_one_random_classifier_labels_without_the_others_agreement(task):
    def counts(**switch):
        method, engine = FosDANet(steps=10, **switch), Engine(FosDANet(), task)
        net = engine.start(method, 0).net
        with torch.no_grad():
            for label, g in enumerate(net.classifiers):
                g[-1].bias[label] = 50
            return method.plan(net, engine.task, 1, np.random.default_rng(0)).log["pseudo_labels"]

    assert (counts(), counts(random_classifier=True), counts(random_classifier=True, pseudo_labels=False)) == (0, 54, 0)


def test_no_number_of_negatives_means_the_whole_bank(task):
    net, task, batch = first_step(FosDANet(steps=10, negatives=60), task)
    sampled, whole = (FosDANet(negatives=n).loss(copy.deepcopy(net), task, batch)["instance"] for n in (60, 0))
    torch.testing.assert_close(whole, sampled)


def test_the_papers_training_is_sgd_at_two_rates_for_250_passes_over_the_source(task):
    method = FosDANet().with_preset("paper")
    assert (method.optimiser, method.rate("adapter.0"), method.rate("relation.0")) == ("sgd", 0.001, 0.1)
    assert (method.rounds(task), method.steps_a_round(task)) == (5, 50 * math.ceil(60 / 32))
    assert method.with_settings({"steps": 20}).steps_a_round(task) == 4


def test_a_closed_set_is_no_worse_than_the_probe(task_of):
    task, truth = task_of((12,) * 8, (40,) * 8, width=64)
    noise = 2.2 * torch.randn(416, 1, 64, generator=torch.Generator().manual_seed(0))
    views = {"source_views": task.source_views + noise[:96], "target_views": task.target_views + noise[96:]}
    task = dataclasses.replace(task, **views)
    ours, probe = (
        (method.fit(task)(task.target).argmax(1) == truth).sum() for method in (FosDANet(steps=150), Probe())
    )
    assert ours >= probe
