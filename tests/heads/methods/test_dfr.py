import functools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from heads.gradient import Masks
from heads.methods import dfr
from heads.methods.dfr import DFR, DenseHead, histogram_loss, pseudo_label, register


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("alpha", [0.0, 0.6, 1.0, 1.7])
@pytest.mark.parametrize("steps", [0, 60, 900])
def test_registration_is_where_descent_stands(alpha, steps):
    source, target, rate = normal(8, 16) + 0.5, normal(8, 16, seed=1), 0.004
    registered = (target - source).requires_grad_()
    for _ in range(steps):
        loss = (registered - source).abs().sum() + alpha * (registered - target).abs().sum()
        registered = registered - rate * torch.autograd.grad(loss, registered)[0]
    closed = register(source, target, alpha, rate * steps)
    torch.testing.assert_close(closed, registered.detach(), atol=rate * (1 + alpha) * 1.01, rtol=0)


def test_registration_ends_at_the_source():
    source, target = normal(4, 5), normal(4, 5, seed=1)
    torch.testing.assert_close(register(source, target, 0.6, 100.0), source)


@given(st.integers(0, 99), st.integers(2, 12), st.booleans())
def test_histograms_equal_triangular_bins(seed, bins, cumulative):
    outputs = normal(2, 6, 3, seed=seed)
    centres = torch.linspace(outputs.min(), outputs.max(), bins)
    shares = (1 - (outputs.flatten(1)[..., None] - centres).abs() / (centres[1] - centres[0])).clamp(min=0).mean(1)
    shares = shares.cumsum(1) if cumulative else shares
    torch.testing.assert_close(histogram_loss(outputs, bins, cumulative), (shares[0] - shares[1]).abs().sum())


def test_descending_the_histogram_loss_lowers_it():
    outputs = (normal(2, 32, 4) + torch.tensor([0.0, 2.0])[:, None, None]).requires_grad_()
    loss = histogram_loss(outputs, 10)
    assert histogram_loss(outputs - 0.5 * torch.autograd.grad(loss, outputs)[0], 10) < loss - 0.005


def test_a_pseudo_label_needs_confidence_and_the_nearest_centre():
    outputs = torch.tensor([[4.0, 0.0], [0.1, 0.0], [0.0, 3.0], [0.0, 9.0]])
    centres = torch.tensor([[2.0, 1.0], [0.0, 8.0]])  # the third row is 4 from the first, and 5 from its own
    assert pseudo_label(outputs, centres, 0.9).tolist() == [0, -1, -1, 1]
    assert pseudo_label(outputs, None, 0.9).tolist() == [0, -1, 1, 1]
    assert pseudo_label(outputs, centres, 0.0).tolist() == [0, 0, -1, 1]


def test_each_domain_has_its_own_batch_statistics():
    head, source, target = DenseHead(5, 3, dropout=0), normal(8, 5), normal(8, 5, seed=1) + 3
    masks = torch.arange(16) % Masks.ROWS
    together = head([source, target], masks)
    torch.testing.assert_close(together[1], head([target], masks[:8])[0])
    assert not torch.allclose(together, head([source, target], masks, own_statistics=False), atol=0.1)


@pytest.mark.parametrize(
    ("switch", "terms"),
    [({}, {"histogram", "target"}), ({"histogram": False}, {"target"}), ({"pseudo_labels": False}, {"histogram"})],
)
def test_switches_leave_out_their_losses(task_of, switch, terms):
    history = DFR(epochs=20, **switch).fit(task_of()[0]).notes["history"]
    assert history[-1]["losses"].keys() == {"source", *terms}
    assert history[0]["pseudo_labels"] == 0
    assert (history[-1]["pseudo_labels"] > 50) == ("target" in terms)


def first_batches(method, task, number):
    """A new network, and the batches of a round in which every target row has the pseudo-label 0."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = method.build(task)
    net.target_labels.zero_()
    return net, method.plan(net, task, number, np.random.default_rng(0)).batches


def test_the_head_trains_on_registered_features(task_of):
    method, task = DFR(distance=0.5, dropout=0, batch_size=8), task_of()[0]
    net, batches = first_batches(method, task, 0)
    batch = {name: column[0] for name, column in batches.items()} | {"step": torch.tensor(0)}
    source, target = task.source[batch["source"]], task.target[batch["target"]]
    losses = []
    for registration, rows in (True, register(source, target, 0.6, 0.5)), (False, source):
        losses.append(method.with_settings({"registration": registration}).loss(net, task, batch)["source"])
        expected = functional.cross_entropy(net([rows, target], batch["masks"])[0], task.labels[batch["source"]])
        torch.testing.assert_close(losses[-1], expected)
    assert abs(losses[0] - losses[1]) > 0.01


def test_counts_multiply_the_histogram_loss_by_the_values_in_a_batch(task_of):
    task = task_of()[0]
    net, batches = first_batches(DFR(batch_size=8), task, 0)
    batch = {name: column[0] for name, column in batches.items()} | {"step": torch.tensor(0)}
    frequencies, counts = (DFR(counts=counts).loss(net, task, batch)["histogram"] for counts in (False, True))
    assert 0 < frequencies <= 0.02
    torch.testing.assert_close(counts, frequencies * 8 * 3)
    apart = torch.stack([torch.zeros(8, 3), torch.ones(8, 3)])
    assert (histogram_loss(apart, 10), histogram_loss(apart, 10, counts=True)) == (2, 48)


@pytest.mark.parametrize(("cycle", "expected"), [(False, [0, 0, 1, 1, 2, 2]), (True, [0, 1, 2, 0, 1, 2])])
def test_the_order_of_the_thresholds(task_of, monkeypatch, cycle, expected):
    used = []
    monkeypatch.setattr(dfr, "pseudo_label", lambda outputs, _, threshold: used.append(threshold) or outputs.argmax(1))
    DFR(steps=7, relabellings=2, cycle=cycle).fit(task_of()[0])
    assert used == [(0.9, 0.6, 0.3)[stage] for stage in expected]


@pytest.mark.parametrize("cycle", [False, True])
def test_a_cycle_updates_on_the_source_and_the_target_in_turn(task_of, cycle):
    _, batches = first_batches(DFR(steps=40, cycle=cycle), task_of()[0], 1)
    on_source, on_target = ((batches[f"{domain}_labels"] >= 0).any(1).tolist() for domain in ("source", "target"))
    assert on_source == [True, not cycle] * 2
    assert on_target == [not cycle, True] * 2


@pytest.mark.parametrize("statistics", ["own", "shared", "source"])
def test_the_frozen_head_is_the_trained_head_on_whole_domains(task_of, monkeypatch, statistics):
    monkeypatch.setattr(dfr, "_SOURCE_PRIOR", 0)
    monkeypatch.setattr(dfr, "cpu_has", lambda feature: False)
    task, head = task_of()[0], DenseHead(24, 3, dropout=0.25).requires_grad_(False)
    for seed, block in enumerate((head.first, head.second)):
        block.norm.scale += normal(len(block.norm.scale), seed=seed) / 4
        block.norm.shift += normal(len(block.norm.shift), seed=seed + 2)
        block.dropout.table.fill_(0.75)  # the mean of its masks
    domains = [task.source, task.source if statistics == "source" else task.target]
    source, target = head(domains, torch.zeros(120, dtype=torch.long), own_statistics=statistics == "own")
    frozen, classifier = head.freeze(task, statistics), head.classifier(task, statistics)
    close = functools.partial(torch.testing.assert_close, atol=2e-3, rtol=0)
    close(classifier.of_source(task.source), source.softmax(1))
    close(classifier(domains[1]), target.softmax(1))
    close(frozen.outputs.softmax(1), classifier(task.target))
    close(frozen.centres, source.view(3, 20, 3).mean(1))
