import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from featcache import InputError, draw_shots

LABELS = np.repeat([-1, 0, 1, 2], [4, 100, 66, 2])
HASHES = np.frombuffer(np.random.default_rng(0).bytes(16 * len(LABELS)), "V16")


@pytest.mark.parametrize(("shots", "counts"), [(3, [3, 3, 2]), ("3%", [3, 1, 1]), ("29 %", [29, 19, 1])])
def test_counts_round_down_to_at_least_one(shots, counts):
    assert np.bincount(LABELS[draw_shots(LABELS, HASHES, shots, 0)]).tolist() == counts


@given(st.integers(0, 1000))
def test_the_draw_follows_content_and_seed(seed):
    order = np.random.default_rng(seed).permutation(len(LABELS))
    three = draw_shots(LABELS, HASHES, 3, seed)
    assert (draw_shots(LABELS[order], HASHES[order], 3, seed) == three[order]).all()
    assert three[draw_shots(LABELS, HASHES, 1, seed)].all()
    assert (three != draw_shots(LABELS, HASHES, 3, seed + 1)).any()


@pytest.mark.parametrize("shots", [0, "0%", "-1", "1.5", "101%", "three", ""])
def test_other_numbers_are_refused(shots):
    with pytest.raises(InputError, match="--shots"):
        draw_shots(LABELS, HASHES, shots, 0)
