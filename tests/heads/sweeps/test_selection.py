import numpy as np
import pytest
import torch

from heads.problems.baseline import baseline_for
from heads.sweeps.selection import Judge, information, neighbour_agreement


def test_information_worked_out_on_paper():
    assert information(torch.eye(4)) == pytest.approx(100)
    assert information(torch.eye(4)[[0, 0, 1, 1]]) == pytest.approx(50)
    assert information(torch.full((3, 4), 0.25)) == pytest.approx(0, abs=1e-4)


def test_neighbour_agreement_worked_out_on_paper():
    neighbours = torch.tensor([[1], [0], [3], [0]])
    assert neighbour_agreement(torch.tensor([0, 0, -1, -1]), neighbours) == pytest.approx(100 * (0.75 - 0.5) / 0.5)
    assert neighbour_agreement(torch.zeros(4, dtype=torch.long), neighbours) == 0


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("open_set", [False, True])
def test_right_answers_beat_noisy_swapped_and_collapsed_ones(task_of, open_set, device):
    task, truth = task_of(target=(20, 20, 20, 30 * open_set), open_set=open_set)
    right = truth.masked_fill(truth == 3, -1)
    noisy = torch.where(torch.arange(len(right)) % 5 == 0, right.flip(0), right)
    swapped = torch.tensor([1, 0, 2, -1])[right]
    judge = Judge(task, baseline_for(task), np.full(len(truth), -1), torch.device(device))
    answers = [(labels, open_set) for labels in (right, noisy, swapped, torch.zeros_like(right))]
    judge.at_once = 3
    verdicts = judge.verdicts(answers)
    assert [verdict.scores for verdict in verdicts] == [judge.verdicts([answer])[0].scores for answer in answers]
    assert [verdicts[place].scores["circular"] for place in (0, 2)] == [100, pytest.approx(100 / 3)]
    best, *others = (own["score"] for own in judge.scores(verdicts))
    assert best > max(others) + 5
    assert [verdict.collapsed for verdict in verdicts] == [False, False, False, True]
