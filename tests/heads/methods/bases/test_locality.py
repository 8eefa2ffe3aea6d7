import numpy as np
import scipy.linalg
import torch
from torch.nn.functional import normalize

from heads.methods.bases.locality import closeness, locality_axes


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
