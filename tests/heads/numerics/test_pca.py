import pytest
import torch

from heads.numerics.pca import principal_axes


@pytest.mark.parametrize(("rows", "width", "count"), [(300, 120, 6), (10, 200, 4), (200, 5, 5)])
def test_axes_are_the_leading_singular_vectors(rows, width, count):
    generator = torch.Generator().manual_seed(0)
    rotation = torch.linalg.qr(torch.randn(width, width, generator=generator)).Q
    data = torch.randn(rows, width, generator=generator) / torch.arange(1, width + 1) @ rotation
    exact = torch.linalg.svd(data, full_matrices=False).Vh[:count]
    torch.testing.assert_close((principal_axes(data, count) @ exact.T).abs(), torch.eye(count), atol=1e-3, rtol=0)


@pytest.mark.parametrize("data", [torch.zeros(3, 9), torch.ones(9, 3)])
def test_there_are_no_more_axes_than_rows_or_columns(data):
    axes = principal_axes(data, 50)
    torch.testing.assert_close(axes @ axes.T, torch.eye(3))
