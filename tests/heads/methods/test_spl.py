import pytest
import torch

import heads
from heads.fitting.fit import fit


def test_spl_selects_a_growing_share_and_then_everything(task_of):
    task, truth = task_of()
    classifier = fit(heads.find_method("spl").with_settings({"rounds": 4}), task)
    assert [entry["pseudo_labels"] for entry in classifier.notes["history"]] == [0, 15, 30, 45, 60]
    assert torch.equal(classifier(task.target).argmax(1), truth)


@pytest.mark.parametrize("first_rejected", [0.0, 0.15])
def test_oslpp_spreads_its_first_rejections_over_the_unknown_classes(task_of, first_rejected):
    task, truth = task_of((20,) * 5, (20,) * 5 + (50,), open_set=True, width=64)
    classifier = fit(heads.find_method("oslpp").with_settings({"first_rejected": first_rejected}), task)
    labels = classifier(task.target).argmax(1)
    assert torch.equal(labels[truth < 5], truth[truth < 5])
    rejected = int((labels == 5).sum())
    assert rejected == classifier.notes["history"][-1]["rejected"]
    assert rejected > 40 if first_rejected else rejected == 0
