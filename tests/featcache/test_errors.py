import numpy as np
import pytest

from featcache import counted, sampled


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ((0, "image"), "0 images"),
        ((1, "rejected image"), "1 rejected image"),
        ((np.int64(1), "class"), "1 class"),
        ((2000, "class"), "2,000 classes"),
        ((1, "row holds", "rows hold"), "1 row holds"),
        ((3, "row holds", "rows hold"), "3 rows hold"),
    ],
)
def test_a_noun_agrees_with_its_number(given, text):
    assert counted(*given) == text


def test_a_sample_of_everything_is_not_called_random():
    texts = [sampled(drawn, total, "image") for drawn, total in ((1, 1), (2, 2), (4, 4), (1, 2), (20, 1500))]
    assert texts == [
        *("the one image", "both images", "all 4 images"),
        *("a random 1 of the 2 images", "a random 20 of the 1,500 images"),
    ]
