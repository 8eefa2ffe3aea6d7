import numpy as np
import pytest
import scipy.fft
import torch
from sklearn.metrics import pairwise_distances, silhouette_score

from heads.evaluation.drift import Sample, compare
from heads.evaluation.groups import find_groups, mean_silhouette
from heads.numerics.sketch import sketch

CLASSES = ["bike", "mug", "pen"]


@pytest.fixture
def sample(blobs):
    """A sample of images, whose answers are drawn apart from their features, so that each signal can move alone."""

    def sample(counts, seed, shares=(1, 1, 1), sure=0.9, rejected=0.1):
        rng, features = np.random.default_rng(seed), torch.from_numpy(blobs(counts, seed)[0])
        count = len(features)
        best = sure + rng.uniform(-0.08, 0.08, count)
        leading = np.where(rng.random((count, 1)) < rejected, np.c_[1 - best, best], np.c_[best, 1 - best])
        return Sample(sketch(features), rng.choice(3, count, p=np.divide(shares, sum(shares))), leading)

    return sample


def usual(count):
    return dict.fromkeys(CLASSES, count)


def alarms(target, batch):
    drift = compare(target, batch, CLASSES)
    assert drift.alarm == bool(drift.reasons)
    return [name for name, signal in drift.signals.items() if signal.alarm], drift.reasons


def test_batches_like_the_target_have_uniform_p_values_and_few_alarms(sample):
    drifts = [compare(sample(usual(40), 2 * seed), sample(usual(34), 2 * seed + 1), CLASSES) for seed in range(40)]
    assert sum(drift.alarm for drift in drifts) <= 2
    for name in ("confidence", "class_shares"):
        assert 0.35 < np.mean([drift.signals[name].p_value for drift in drifts]) < 0.65


@pytest.mark.parametrize(
    ("counts", "change", "signal", "words"),
    [
        (usual(25) | {"lamp": 25}, {}, "features", "resemble one another"),
        (usual(34), {"sure": 0.7}, "confidence", "0.70 on average, against 0.9"),
        (usual(34), {"shares": (1, 6, 1)}, "class_shares", "Class shares: mug is"),
        (usual(34), {"rejected": 0.45}, "rejections", "% of these images"),
    ],
)
def test_each_signal_answers_its_own_change(sample, counts, change, signal, words):
    found, reasons = alarms(sample(usual(80), 0), sample(counts, 1, **change))
    assert found == [signal] and words in reasons[0]


def test_copies_a_large_batch_and_the_target_itself_are_no_drift(sample):
    target, batch = sample(usual(40), 0), sample(usual(34), 1)
    rows = np.r_[np.arange(102), np.zeros(50, int)]
    for other in (target, Sample(*(column[rows] for column in vars(batch).values())), sample(usual(340), 2)):
        assert not alarms(target, other)[0]
    assert alarms(target, sample(usual(250) | {"lamp": 250}, 3))[0] == ["features"]


def test_too_few_images_are_not_judged(sample):
    drift = compare(sample(usual(40), 0), sample({"lamp": 19}, 1), CLASSES)
    assert not drift.alarm and "20 different images" in drift.unchecked


def test_a_sketch_keeps_distances_and_never_changes():
    rows = torch.nn.functional.normalize(torch.randn(30, 768, generator=torch.Generator().manual_seed(0)) + 1)
    for width, scale, tolerance in ((200, 1, 0.005), (768, 3**0.5, 0.2)):
        unit = torch.nn.functional.normalize(rows[:, :width])
        assert torch.allclose(scale * torch.pdist(torch.tensor(sketch(unit)).float()), torch.pdist(unit), tolerance)
    # The first signs are -1 and 1, and the transform of (-0.6, 0.8) is (0.2, -1.4) / sqrt(2).
    assert sketch(torch.tensor([[3.0, 4.0]]))[0] == pytest.approx([0.1414, -0.99], abs=1e-3)


def test_groups_come_largest_first_and_take_no_stranger(blobs):
    groups = find_groups(torch.from_numpy(blobs({"ant": 10, "lamp": 30, "key": 20})[0]))
    features = torch.from_numpy(blobs({"lamp": 1, "key": 1, "ant": 1, "bird": 1}, seed=1)[0])
    assert groups.numbers(features).tolist() == [1, 2, 3, 0]
    assert find_groups(features[:1]).numbers(features).tolist() == [1, 0, 0, 0]
    assert find_groups(features[:0]) is None


@pytest.mark.parametrize("dim", [1, 7, 256, 1001])
def test_a_sketch_is_the_cosine_transform_that_stored_runs_hold(dim):
    rows = torch.nn.functional.normalize(torch.randn(5, dim, generator=torch.Generator().manual_seed(dim)))
    signs = np.random.RandomState(0).choice([-1, 1], dim)
    assert sketch(rows) == pytest.approx(scipy.fft.dct(rows.numpy() * signs, norm="ortho")[:, :256], 1e-3, 1e-6)


@pytest.mark.parametrize("count", [2, 5, 15])
def test_the_silhouette_is_scikit_learns_also_with_copies_and_lone_images(count):
    rng = np.random.default_rng(count)
    distances = pairwise_distances(rng.integers(3, size=(20, 2)))
    clusters = np.append(np.arange(count), rng.integers(count, size=20 - count))
    expected = silhouette_score(distances, clusters, metric="precomputed")
    assert mean_silhouette(distances, clusters) == pytest.approx(expected)
