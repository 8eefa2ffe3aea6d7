import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from heads.gradient import Masks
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
