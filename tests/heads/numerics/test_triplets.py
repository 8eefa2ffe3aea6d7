import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from heads.numerics.triplets import hard_triplets


@given(st.lists(st.integers(-1, 5), max_size=60), st.integers(0, 99))
def test_mining_equals_brute_force(more_labels, seed):
    labels = torch.tensor([0, 3, *more_labels])
    rows = functional.normalize(torch.randn(len(labels), 6, generator=torch.Generator().manual_seed(seed)))
    labelled = [row for row, label in enumerate(labels) if label >= 0]
    similarity, expected = (rows @ rows.T).tolist(), []
    for anchor in labelled[::-2]:
        positive = min((row for row in labelled if labels[row] == labels[anchor]), key=similarity[anchor].__getitem__)
        negative = max((row for row in labelled if labels[row] != labels[anchor]), key=similarity[anchor].__getitem__)
        expected.append([anchor, positive, negative])
    assert hard_triplets(rows, labels, torch.tensor(labelled[::-2])).tolist() == expected
