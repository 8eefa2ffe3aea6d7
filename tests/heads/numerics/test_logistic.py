import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import normalize

from heads.numerics.logistic import logistic_regression


@pytest.mark.parametrize(("classes", "count", "c"), [(2, 40, 10), (5, 200, 0.1), (5, 200, 1000), (7, 7, 10)])
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_it_finds_scikit_learns_solution(classes, count, c):
    generator = torch.Generator().manual_seed(0)
    labels = torch.cat([torch.arange(classes), torch.randint(classes, (count - classes,), generator=generator) // 2])
    rows = normalize(torch.randn(count, 12, generator=generator) + torch.eye(12)[labels] + 2)
    weight, bias = logistic_regression(rows, labels, classes, c)
    expected = LogisticRegression(C=c, tol=1e-9, max_iter=10_000).fit(rows.double(), labels).predict_proba(rows)
    np.testing.assert_allclose((rows @ weight.T + bias).softmax(1), expected, atol=5e-3)
