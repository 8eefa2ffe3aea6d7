import dataclasses

import pytest
import torch
from torch import nn

import heads
from heads.fitting.fit import fit
from heads.layers import linear
from heads.methods.bases.few_shot import FewShotNet, agreed_labels, pseudo_label_source


def test_a_pseudo_label_needs_every_classifier_confident_of_one_class():
    first = torch.tensor([[0.96, 0.04], [0.99, 0.01], [0.99, 0.01], [0.02, 0.98]])
    second = torch.tensor([[0.97, 0.03], [0.94, 0.06], [0.01, 0.99], [0.04, 0.96]])
    assert agreed_labels(torch.stack([first, second]), 0.95).tolist() == [0, -1, -1, 1]
    assert agreed_labels(first[None], 0.95).tolist() == [0, 0, 0, 1]


def test_labels_stay_once_given_and_ignore_the_unknown_output(task_of):
    task, _ = task_of((2, 2))
    task = dataclasses.replace(task, labels=torch.tensor([0, -1, 1, -1]))
    net = FewShotNet(task)
    for logits, expected in ([0, 1, 0], [0, -1, 1, -1]), ([0, 9, 20], [0, 1, 1, 1]), ([9, 0, 0], [0, 1, 1, 1]):
        judge: nn.Module = linear(torch.zeros(3, task.dim), torch.tensor(logits))
        net.labels = pseudo_label_source(net, task, [judge], 0.95)
        assert net.labels.tolist() == expected
    assert task.labels.tolist() == [0, -1, 1, -1]


@pytest.mark.parametrize("name", ["fosdanet", "osbp", "sta", "osvm"])
def test_one_shot_finds_the_known_classes_and_rejects_a_new_one(task_of, name):
    task, truth = task_of((20,) * 6, (20,) * 8, open_set=True)
    task = dataclasses.replace(task, labels=task.labels.where(torch.arange(120) % 20 == 0, -1))
    labels = heads.answer(fit(heads.find_method(name), task)(task.target), 6).labels
    assert (labels == truth)[truth < 6].float().mean() > 0.9
    assert (labels == heads.REJECTED)[truth >= 6].float().mean() > 0.7
