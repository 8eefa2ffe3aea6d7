import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from heads.runs.labelling import cover


@given(st.integers(0, 1000), st.integers(1, 12))
def test_each_choice_adds_most_to_the_total_worked_out_in_full(seed, count):
    rng = np.random.default_rng(seed)
    neighbours = rng.permuted(np.tile(np.arange(count), (count, 1)), axis=1)[:, :4]
    worth, labelled = rng.random(neighbours.shape), rng.random(count) < 0.2
    table = np.zeros((count, count))
    np.put_along_axis(table, neighbours, worth, 1)
    taken, chosen = np.flatnonzero(labelled).tolist(), cover(neighbours, worth, labelled, 20)
    assert sorted(taken + chosen) == list(range(count))
    for row in chosen:
        totals = [table[[*taken, other]].max(0).sum() for other in range(count)]
        assert np.isclose(totals[row], max(totals))
        taken.append(row)
