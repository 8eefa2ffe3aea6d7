import dataclasses

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import heads
from heads.methods.bases.class_shares import class_shares, with_even_target
from heads.task import BLOCK

SOURCE = (20,) * 6
ONE_CLASS = (0, 0, 0, 0, 60, 0)


def brief(name, **settings):
    method = heads.find_method(name)
    return method.with_settings(settings | ({"steps": 60} if "steps" in method.settings else {}))


@pytest.mark.parametrize("name", ["dfr", "spl", "oslpp", "dann", "mmd", "coral", "fosdanet", "osbp", "sta"])
def test_a_target_of_one_class_keeps_its_class(task_of, name):
    task, truth = task_of(SOURCE, ONE_CLASS)
    assert (brief(name).fit(task)(task.target).argmax(1) == truth).float().mean() >= 0.95


@pytest.mark.parametrize("name", ["dfr", "spl"])
def test_without_the_guard_it_is_scattered(task_of, name):
    task, truth = task_of(SOURCE, ONE_CLASS)
    assert (brief(name, even_classes=False).fit(task)(task.target).argmax(1) == truth).float().mean() < 0.6


@pytest.mark.parametrize(("name", "switch"), [("fosdanet", "centre"), ("oslpp", "centre_domains")])
def test_an_uneven_open_set_is_not_centred(task_of, name, switch):
    for counts, centred in (ONE_CLASS, False), ((*SOURCE, 20), True):
        task, _ = task_of(SOURCE, counts, open_set=True)
        default, uncentred = (brief(name, **{switch: on}).fit(task)(task.target) for on in (True, False))
        assert torch.equal(default, uncentred) != centred


def test_an_even_target_is_left_alone_however_far_it_has_shifted(task_of):
    task, _ = task_of(SOURCE, (20, 25, 15, 20, 30, 20), width=256)
    towards_one_class = task.source[:20].mean(0) - task.source.mean(0)
    away = torch.randn(256, generator=torch.Generator().manual_seed(0))
    task = dataclasses.replace(task, target_views=task.target_views + 1.2 * towards_one_class + 4 * away)
    assert with_even_target(task) is task


def test_a_shift_that_dwarfs_the_classes_is_not_taken_for_one_of_them(task_of):
    task, truth = task_of(SOURCE, SOURCE, width=256)
    centre = task.source.mean(0)
    towards_one_class = task.source[:20].mean(0) - centre
    # Small enough beside their mean that scaling to unit length keeps the shift's size.
    source, target = (views + 40 for views in (task.source_views, task.target_views + 5 * towards_one_class))
    task = dataclasses.replace(task, source_views=source, target_views=target)
    assert (brief("spl").fit(task)(task.target).argmax(1) == truth).float().mean() >= 0.95


def test_one_absent_class_of_four_makes_a_closed_set_uneven(task_of):
    task, _ = task_of((20,) * 4, (30, 30, 30, 0))
    assert len(with_even_target(task).target) == 120
    open_task = dataclasses.replace(task, open_set=True)
    assert with_even_target(open_task) is open_task


@settings(max_examples=10)
@given(st.sampled_from([1, 7, 5000]), st.integers(0, 1), st.integers(1, 3), st.booleans())
def test_an_evened_target_has_the_sources_shares_and_a_bounded_size(task_of, many, few, views, one_shot):
    task, truth = task_of((10, 20, 30, 20), (many, few, 0, 0))
    labels = task.labels.masked_fill(one_shot & (torch.arange(80) % 10 > 0), -1)
    given_labels = truth.masked_fill(torch.arange(len(truth)) > 0, -1)
    changed = {"labels": labels, "given": given_labels, "target_views": task.target_views.expand(-1, views, -1)}
    even = with_even_target(dataclasses.replace(task, **changed))
    classes = task.labels[torch.cdist(even.target, task.source).argmin(1)]
    torch.testing.assert_close(class_shares(classes, 4), class_shares(task.labels, 4), atol=0.06, rtol=0)
    assert len(even.target) <= max(len(truth), BLOCK) + 4
    assert torch.equal(even.target_views[even.given >= 0], changed["target_views"][:1])
