import pytest
import torch
from torch.nn.functional import normalize

from heads.methods.auto import kernel
from heads.methods.auto.committee import unevenness
from heads.methods.auto.space import flattening, origins


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_leaving_a_row_out_equals_refitting_without_it():
    rows, targets = noise(12, 5), noise(12, 2, seed=1)
    whitened = rows @ kernel.ridge_root(rows.T @ rows, 0.5)
    found = kernel.leave_one_out(whitened[4:], targets[4:], whitened[:4].T @ targets[:4])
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


@pytest.mark.parametrize("present", [1, 3, 10])
def test_unevenness_is_the_share_of_missing_classes(present):
    assert unevenness(torch.arange(present), 10) == pytest.approx(1 - present / 10, abs=1e-6)


@pytest.mark.parametrize("prevailing", [False, True])
def test_the_origin_follows_a_shift_but_not_a_prevailing_class(prevailing):
    labels, shift = torch.arange(400) % 4, 0.8 * torch.eye(12)[8]
    source = torch.eye(12)[labels] + 0.1 * noise(400, 12)
    target = torch.eye(12)[labels * (not prevailing)] + 0.1 * noise(400, 12, seed=1) + shift
    source_origin, target_origin = origins(source, labels, target, 4)
    torch.testing.assert_close(target_origin - source_origin, shift, atol=0.03, rtol=0)


def test_whitening_survives_the_components_that_constant_features_leave():
    scales = torch.tensor([1.0] * 15 + [1e-14] * 5 + [1e-20] * 2 + [1e-22] + [0.0] * 6 + [1e-15] * 3)
    for seed in range(100):
        assert flattening(noise(100, 32, seed=seed) * scales, power=0.3).isfinite().all()
