import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from heads.neighbours import _faiss, _nearest_by_torch, nearest


@given(st.integers(0, 99), st.integers(1, 40), st.integers(1, 12), st.sampled_from(["inner", "l2", "l1"]))
def test_faiss_and_torch_equal_brute_force(seed, count, k, metric):
    queries, points = torch.randn(25 + count, 6, generator=torch.Generator().manual_seed(seed)).split([25, count])
    gaps = queries[:, None] - points
    table = {"inner": queries @ points.T, "l2": gaps.square().sum(2), "l1": gaps.abs().sum(2)}[metric]
    expected = table.sort(descending=metric == "inner").values[:, :k]
    for scores, rows in (
        nearest(queries, points, k, metric),
        _nearest_by_torch(queries, points, min(k, count), metric),
    ):
        torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(table.gather(1, rows), expected, atol=1e-4, rtol=1e-4)


def test_nothing_to_search():
    assert nearest(torch.ones(0, 3), torch.ones(4, 3), 2)[1].shape == (0, 2)
    assert nearest(torch.ones(4, 3), torch.ones(0, 3), 2)[1].shape == (4, 0)


@pytest.mark.cuda
@pytest.mark.parametrize("metric", ["inner", "l2", "l1"])
def test_a_gpu_finds_the_same(metric):
    rows = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
    found = nearest(rows[:50].cuda(), rows[50:].cuda(), 3, metric)[1]
    assert found.is_cuda and torch.equal(found.cpu(), nearest(rows[:50], rows[50:], 3, metric)[1])


@pytest.mark.parametrize("platform", ["darwin", "win32"])
def test_faiss_is_not_loaded_where_its_openmp_clashes_with_torchs(monkeypatch, platform):
    monkeypatch.setattr("sys.platform", platform)
    assert _faiss.__wrapped__(False) is None
