from dataclasses import dataclass

import pytest
import torch

import heads
from heads.fitting import engine as engines
from heads.fitting.engine import Engine
from heads.fitting.sharing import late_settings
from heads.methods.dfr import DFR

SHARING = [method for method in map(heads.find_method, heads.METHODS) if late_settings(method)]


@pytest.fixture
def rounds(monkeypatch):
    """Grows by one for each round that is really trained."""
    trained, run_alone = [], engines.run_alone
    monkeypatch.setattr(engines, "run_alone", lambda *arguments: trained.append(1) or run_alone(*arguments))
    return trained


@pytest.mark.parametrize("base", [*SHARING, DFR(cycle=True)], ids=lambda method: method.name)
def test_trials_that_share_rounds_end_bit_for_bit_as_they_do_alone(base, task_of, rounds):
    task = task_of(open_set=base.open_set)[0]
    task.labels[1::2] = -1
    base = base.with_settings({"steps": 20, "batch_size": 8})
    late = late_settings(base)
    methods = [base, *(base.with_settings({name: 0.999}) for name in late)]
    engine = Engine(base, task)
    engine.advance(together := [engine.start(method, 0) for method in methods])
    assert len(rounds) == len(methods) * engine.rounds - sum(late.values())
    for method, shared in zip(methods, together, strict=True):
        engine.advance([alone := engine.start(method, 0)])
        assert shared.history == alone.history and shared.method == method
        torch.testing.assert_close(shared.net.state_dict(), alone.net.state_dict(), rtol=0, atol=0)


def test_other_seeds_and_subclasses_share_nothing(task_of, rounds):
    @dataclass(frozen=True)
    class Variant(DFR):
        pass

    for kind, seeds in ((DFR, (0, 1)), (Variant, (0, 0))):
        engine = Engine(kind(steps=10), task_of()[0])
        engine.advance(
            [engine.start(kind(steps=10, threshold_3=place / 2), seed) for place, seed in enumerate(seeds)], 1
        )
    assert len(rounds) == 4


def test_a_grid_of_late_settings_trains_each_common_round_once(pair, tmp_path, monkeypatch, rounds):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    grid = {"threshold_3": [0.1, 0.5], "threshold_2": [0.5, 0.7]}
    sweep = heads.sweep(*pair, tmp_path / "sweep", method=DFR(steps=10, batch_size=8), grid=grid)
    assert len(rounds) == 4 + 2 * 3 + 4 * 3
    assert [row["steps"] for row in sweep.trials] == [10] * 4


def test_a_large_search_draws_pairs_and_its_waves_compete_for_the_same_places(pair, tmp_path, monkeypatch, rounds):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    trials = heads.sweep(*pair, tmp_path / "sweep", method=DFR(steps=10, batch_size=8), trials=40).trials
    assert len({row["settings"]["lr"] for row in trials}) == 20
    assert len({row["settings"]["threshold_1"] for row in trials}) == 40
    assert sum(row["steps"] > 2 for row in trials[1:]) in (9, 10)
    assert sum(row["steps"] == 10 for row in trials[1:]) in (7, 8)
    assert len(rounds) == sum(row["steps"] for row in trials) - 20
