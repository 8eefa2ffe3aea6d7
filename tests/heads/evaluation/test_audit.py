import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, hypergeom

from heads import REJECTED
from heads.evaluation.audit import chance_of_at_least, draw, interval, measure, more_to_halve, random_order


@given(st.data())
def test_the_interval_holds_the_estimate_and_is_no_wider_than_wilsons(data):
    images = data.draw(st.integers(1, 400))
    right, population = data.draw(st.integers(0, images)), data.draw(st.integers(images, 50 * images))
    low, high = interval(right, images, population)
    wilson = binomtest(right, images).proportion_ci(method="wilson")
    assert 0 <= low <= right / images <= high <= 1 and high - low <= wilson.high - wilson.low + 1e-12


@given(st.data())
def test_the_hypergeometric_tail_is_scipys(data):
    population = data.draw(st.integers(1, 100_000))
    marked, drawn = data.draw(st.integers(0, population)), data.draw(st.integers(1, min(population, 2000)))
    found = drawn * marked // population + data.draw(st.integers(-9, 9))
    expected = hypergeom.sf(found - 1, population, marked, drawn)
    assert chance_of_at_least(found, drawn, marked, population) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("population", [120, 420, 994, 5000])
def test_100_labels_cover_every_true_accuracy_93_times_in_100(population):
    found, truth = np.arange(101), np.arange(population // 2, population + 1, 1 + population // 1000)[:, None]
    low, high = np.array([interval(right, 100, population) for right in found]).T * population
    covered = (low - 1e-6 <= truth) & (truth <= high + 1e-6)
    assert (hypergeom.pmf(found, population, truth, 100) * covered).sum(1).min() >= 0.93


def test_labelling_everything_leaves_no_doubt_and_halving_takes_four_times_as_many_of_a_large_target():
    assert interval(80, 100, 100) == pytest.approx((0.8, 0.8)) and more_to_halve(80, 100, 100) == 0
    assert more_to_halve(80, 100, 100_000) == pytest.approx(300, abs=15)


def test_the_draw_ignores_order_parts_copies_and_moves_on_from_a_sample_that_was_mined_for_training():
    hashes = [b"%d" % (number // 2) for number in range(2000)]
    order = random_order(hashes)
    assert [hashes[place] for place in order] == [hashes[::-1][place] for place in random_order(hashes[::-1])]
    assert len({hashes[place] for place in order[:100]}) > 90 and 700 < order[:100].mean() < 1300
    by_chance = np.arange(2000) % 10 == 0
    assert draw(order, by_chance).tolist() == [place for place in order if place % 10]
    mistakes = np.isin(np.arange(2000), order[:100:20])
    assert draw(order, mistakes)[:100].tolist() == order[100:200].tolist()


def test_a_rightly_rejected_image_counts_and_a_skipped_one_does_not():
    labels = {0: "Mug", 1: "(none)", 2: "lamp", 3: "", 4: "pen", 5: "(none)"}
    answers = np.array([0, REJECTED, REJECTED, 0, REJECTED, 1, 0, 0])
    audit = measure(np.arange(8), labels, answers, ["mug", "pen"])
    assert (audit.accuracy, audit.images, audit.skipped, audit.population) == (60, 5, 1, 8)
    assert "about 50%" in audit.warnings[0]
