import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from heads.numerics.confidence import most_confident
from heads.runs.pseudo_labels import CONFIDENT_SHARE, even_out, pseudo_labels, spread


def test_most_confident_is_by_class():
    labels, confidence = np.array([0, 0, 0, 0, 0, 1, -1]), np.array([0.9, 0.5, 0.8, 0.7, 0.6, 0.1, 1.0])
    kept = most_confident(torch.as_tensor(confidence), torch.as_tensor(labels), CONFIDENT_SHARE)
    assert kept.tolist() == [0, -1, 0, 0, 0, 1, -1]


def test_neighbours_outvote_mistakes_and_rejected_images_stay_out():
    truth = torch.arange(120) % 3
    features = 5 * torch.eye(16)[truth] + torch.randn(120, 16, generator=torch.Generator().manual_seed(0)) / 2
    answers = truth.clone()
    answers[:18] = (truth[:18] + 1) % 3
    answers[18:21] = 3
    probabilities = functional.one_hot(answers).float()
    assert spread(probabilities, features, 3).argmax(1).equal(truth)
    labels = pseudo_labels(probabilities, features, 3)
    assert (labels[18:21] == -1).all() and (labels >= 0).sum() == 3 * 32
    assert (labels == truth.numpy())[labels >= 0].all()
    unvoted = pseudo_labels(probabilities, features, 3, vote=False)
    assert (unvoted == answers.numpy())[unvoted >= 0].all() and (unvoted[:18] >= 0).any()


def test_evening_out_stops_at_rare_classes():
    probabilities = functional.one_hot(torch.tensor([0] * 8 + [1] * 3 + [2])).float()
    torch.testing.assert_close(even_out(probabilities, 3).sum(0), torch.tensor([4.8, 4.8, 2.4]))


@given(st.integers(1, 40), st.integers(2, 4), st.booleans(), st.booleans())
def test_any_target_gets_valid_labels(rows, classes, unknown, identical):
    generator = torch.Generator().manual_seed(rows)
    probabilities = torch.randn(rows, classes + unknown, generator=generator).softmax(1)
    features = torch.ones(rows, 8) if identical else torch.randn(rows, 8, generator=generator)
    torch.testing.assert_close(spread(probabilities, features, classes).sum(1), torch.ones(rows))
    assert set(pseudo_labels(probabilities, features, classes)) <= set(range(-1, classes))
