import pytest
import torch

from heads.evaluation.collapse import collapse
from heads.problems.baseline import Baseline


def answers(*counts, rejected=0):
    return torch.arange(-1, len(counts)).repeat_interleave(torch.tensor([rejected, *counts]))


def shares(*counts):
    return torch.tensor(counts) / sum(counts)


@pytest.mark.parametrize(
    ("labels", "source", "probe", "reason"),
    [
        (answers(97, 1, 1, 1), shares(1, 1, 1, 1), answers(25, 25, 25, 25), "crowd"),
        (answers(0, 100), shares(1, 1), answers(45, 55), "crowd"),
        (answers(1, 1, rejected=98), shares(1, 1), answers(50, 50), "rejects 98%"),
        (answers(98, 2), shares(98, 2), answers(99, 1), None),
        (answers(98, 1, 1, 0), shares(1, 1, 1, 1), answers(80, 10, 5, 5), None),
        (answers(25, 25, 25, 25), shares(1, 1, 1, 1), answers(97, 1, 1, 1), None),
        (answers(20, 20, rejected=60), shares(1, 1), answers(50, 50), None),
        (answers(5, 0), shares(1, 1), answers(2, 3), None),
    ],
)
def test_only_crowding_that_nothing_explains_is_collapse(labels, source, probe, reason):
    found = collapse(labels, Baseline(source, probe))
    assert reason in found if reason else found is None
