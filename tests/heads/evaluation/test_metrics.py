import numpy as np
import pytest

from heads.evaluation.metrics import score

TRUTH = np.array([0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 3, -1])
PREDICTED = np.array([0, 0, 0, -1, 1, 0, -1, -1, 0, 1, 1, 0])


def test_open_set_scores_worked_out_on_paper():
    # Known classes: 3/4 and 1/2. Unknown images: 2 of 5 rejected.
    assert score(PREDICTED, TRUTH, 2, open_set=True) == pytest.approx(
        {
            "accuracy": 600 / 11,
            "mean_class_accuracy": 55,
            "os_star": 62.5,
            "unk": 40,
            "os": 55,
            "hos": 2 * 62.5 * 40 / 102.5,
            "scored_images": 11,
            "images_of_other_classes": 5,
        }
    )


def test_a_closed_set_task_counts_other_classes_wrong():
    metrics = score(PREDICTED, TRUTH, 2, open_set=False)
    assert metrics["accuracy"] == pytest.approx(400 / 11)
    assert metrics["mean_class_accuracy"] == (75 + 50 + 0 + 0) / 4
    assert "hos" not in metrics


def test_means_are_over_the_classes_that_the_target_holds():
    metrics = score(np.array([2, 2, 0]), np.array([2, 2, 2]), 5, open_set=True)
    assert metrics["os_star"] == metrics["os"] == pytest.approx(200 / 3)
    assert "unk" not in metrics and "hos" not in metrics


def test_all_wrong_and_nothing_to_score():
    assert score(np.array([-1, 0]), np.array([0, 2]), 2, open_set=True)["hos"] == 0
    assert score(np.array([0]), np.array([-1]), 2, open_set=False) == {}
