import math

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans
from torch.nn.functional import normalize

from heads.numerics import graph
from heads.numerics.confidence import most_confident
from heads.numerics.kmeans import k_means
from heads.numerics.scatter import class_metric
from heads.numerics.sinkhorn import sinkhorn


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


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
    torch.testing.assert_close(graph.NeighbourGraph(rows, 4, classes=2).propagate(values, 0.5, steps=30), expected)


def test_k_means_agrees_with_scikit_learn():
    rows = noise(60, 3)
    expected = KMeans(4, init=rows[:4].numpy(), n_init=1, max_iter=5, tol=0).fit(rows.numpy()).cluster_centers_
    np.testing.assert_allclose(k_means(rows, rows[:4])[1], expected, atol=1e-3)


def test_full_evening_gives_the_classes_equal_totals():
    probabilities = (noise(200, 4) + torch.tensor([2.0, 0, 0, -1])).softmax(1)
    torch.testing.assert_close(sinkhorn(probabilities, 1.0).mean(0), torch.full((4,), 0.25), atol=0.005, rtol=0)


def test_the_class_metric_plays_down_variation_within_classes():
    rows = noise(400, 3) * torch.tensor([0.5, 0.05, 0.05])
    lengths = class_metric(rows, torch.arange(400) % 2, 2, shrinkage=0.01).norm(dim=1)
    assert lengths[1] > 5 * lengths[0]


def test_spherical_k_means_keeps_fixed_rows_and_empty_centres():
    rows, centres = normalize(torch.tensor([[1.0, 0.1, 0], [1, 0.2, 0], [0, 1, 0]])), 5 * torch.eye(3)
    clusters, found = k_means(rows, centres, spherical=True, fixed=torch.tensor([-1, 1, -1]))
    assert clusters.tolist() == [0, 1, 1]
    torch.testing.assert_close(found, normalize(torch.stack([rows[0], rows[1] + rows[2], centres[2]])))
