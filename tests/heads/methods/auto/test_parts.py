import math

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from torch.nn.functional import normalize

from heads.methods.auto import kernel
from heads.methods.auto.committee import unevenness
from heads.methods.auto.prototypes import evened, most_confident
from heads.methods.auto.space import origins
from heads.methods.bases.locality import closeness, locality_axes
from heads.numerics import graph
from heads.numerics.clustering import k_means
from heads.numerics.scatter import class_metric


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_locality_axes_solve_the_papers_eigenproblem():
    rows, labels = normalize(noise(40, 6)), torch.arange(40) ** 2 % 5
    joined = (labels[:, None] == labels).double().numpy()
    x, degree = rows.double().numpy(), np.diag(joined.sum(1))
    expected = scipy.linalg.eigh(x.T @ degree @ x, x.T @ (degree - joined) @ x + np.eye(6))[1][:, ::-1][:, :2]
    np.testing.assert_allclose(locality_axes(rows, labels, 2).abs(), np.abs(expected), atol=1e-4)


def test_closeness_is_the_negated_distance():
    rows, centres = normalize(noise(9, 4)), noise(3, 4, seed=1)
    torch.testing.assert_close(closeness(centres)(rows), -torch.cdist(rows, centres))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=30), st.sampled_from([0.125, 0.5, 1.0]))
def test_the_most_confident_share_of_each_class_is_kept(numbers, share):
    labels, confidence = torch.tensor(numbers), noise(len(numbers))
    kept = most_confident(confidence, labels, share)
    for label in set(numbers):
        ranked = sorted((row for row, own in enumerate(numbers) if own == label), key=lambda row: -confidence[row])
        assert (kept == label).nonzero()[:, 0].tolist() == sorted(ranked[: math.ceil(share * len(ranked))])


def test_the_graph_averages_as_its_dense_matrix_does():
    rows, values = normalize(noise(30, 5)), noise(30, 3, seed=1)
    distances, others = (1 - rows @ rows.T).fill_diagonal_(9).topk(4, largest=False)
    dense = torch.zeros(30, 30).scatter_(1, others, torch.exp(-graph.DECAY * distances / distances[:, -1].mean()))
    dense = dense + dense.T
    dense += graph.SELF_WEIGHT * dense.sum(1).mean() * torch.eye(30)
    dense /= dense.sum(1, keepdim=True)
    expected = torch.linalg.solve(torch.eye(30) - 0.5 * dense, 0.5 * values)
    torch.testing.assert_close(graph.Graph(rows, 4, classes=2).smooth(values, 0.5, steps=30), expected)


def test_leaving_a_row_out_equals_refitting_without_it():
    rows, targets = noise(12, 5), noise(12, 2, seed=1)
    whitened = rows @ kernel.ridge_root(rows.T @ rows, 0.5)
    found = kernel.left_out(whitened[4:], targets[4:], whitened[:4].T @ targets[:4])
    for row in range(4, 12):
        x, y = (own[torch.arange(12) != row] for own in (rows, targets))
        refitted = rows[row] @ torch.linalg.solve(x.T @ x + 0.5 * torch.eye(5), x.T @ y)
        torch.testing.assert_close(found[row - 4], refitted, atol=1e-4, rtol=1e-4)


def test_kernel_features_give_the_kernel_and_fold_into_layers():
    rows, weights = normalize(noise(20, 16)), noise(36, 3, seed=1)
    features = kernel.KernelFeatures(rows, 3.0)
    cosines = rows @ rows.T
    torch.testing.assert_close(
        features(rows) @ features(rows).T, cosines + torch.exp(3 * (cosines - 1)), atol=0.02, rtol=0
    )
    torch.testing.assert_close(features.layers(weights)(rows), features(rows) @ weights)


def test_k_means_agrees_with_scikit_learn():
    rows = noise(60, 3)
    expected = KMeans(4, init=rows[:4].numpy(), n_init=1, max_iter=5, tol=0).fit(rows.numpy()).cluster_centers_
    np.testing.assert_allclose(k_means(rows, rows[:4]), expected, atol=1e-3)


def test_full_evening_gives_the_classes_equal_totals():
    probabilities = (noise(200, 4) + torch.tensor([2.0, 0, 0, -1])).softmax(1)
    torch.testing.assert_close(evened(probabilities, 1.0).mean(0), torch.full((4,), 0.25), atol=0.005, rtol=0)


@pytest.mark.parametrize("present", [1, 3, 10])
def test_unevenness_is_the_share_of_missing_classes(present):
    assert unevenness(torch.eye(10)[:present]) == pytest.approx(1 - present / 10, abs=1e-6)


def test_the_class_metric_plays_down_variation_within_classes():
    rows = noise(400, 3) * torch.tensor([0.5, 0.05, 0.05])
    lengths = class_metric(rows, torch.arange(400) % 2, 2, shrinkage=0.01).norm(dim=1)
    assert lengths[1] > 5 * lengths[0]


@pytest.mark.parametrize("prevailing", [False, True])
def test_the_origin_follows_a_shift_but_not_a_prevailing_class(prevailing):
    labels, shift = torch.arange(400) % 4, 0.8 * torch.eye(12)[8]
    source = torch.eye(12)[labels] + 0.1 * noise(400, 12)
    target = torch.eye(12)[labels * (not prevailing)] + 0.1 * noise(400, 12, seed=1) + shift
    own, other, trust = origins(source, labels, labels < 0, target, 4)
    assert trust == prevailing
    torch.testing.assert_close(other - own, shift, atol=0.03, rtol=0)
