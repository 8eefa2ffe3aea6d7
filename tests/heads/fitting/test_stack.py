from dataclasses import dataclass

import pytest
import torch

import heads
from heads.fitting import engine as engines
from heads.fitting import stack
from heads.fitting.engine import Engine
from heads.gradient import Round, draw, masked_cross_entropy
from heads.layers import linear
from heads.methods.dfr import DFR
from heads.sweeps import tournament


@dataclass(frozen=True)
class Growing(heads.GradientMethod):
    """Its plan changes the network, and from the fourth round its batches are larger."""

    batch: int = heads.setting(8, "Rows a step.")
    bfloat16 = False

    def rounds(self, task):
        return 5

    def build(self, task):
        return torch.nn.Linear(task.dim, task.classes)

    def plan(self, net, task, number, rng):
        net.weight.mul_(0.9)
        return Round({"rows": draw(rng, task.labelled, 6, self.batch * (1 + number // 3))})

    def loss(self, net, task, batch):
        return {"source": masked_cross_entropy(net(task.source[batch["rows"]]), task.labels[batch["rows"]])}

    def pace(self, progress):
        return 1 - progress

    def classifier(self, net, task):
        return heads.Classifier(linear(net.weight, net.bias), torch.nn.Softmax(-1))


def calls_of(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(name) or function(*given, **named))
    return calls


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_stack_lasts_while_the_shapes_do_and_trains_as_trials_alone(task_of, monkeypatch, device):
    task, methods = task_of()[0], [Growing(lr=0.01), Growing(lr=0.03)]
    stacks = calls_of(monkeypatch, engines, "Stack")
    captures, replays = (calls_of(monkeypatch, torch.cuda.CUDAGraph, name) for name in ("capture_begin", "replay"))
    engine = Engine(methods[0], task.to(device), stacked=True)
    engine.advance(states := [engine.start(method, seed) for seed, method in enumerate(methods)])
    assert len(stacks) == 2
    assert (len(captures), len(replays)) == ((2, 30 - 2 * 3) if device == "cuda" else (0, 0))
    for seed, (method, state) in enumerate(zip(methods, states, strict=True)):
        alone, tolerance = heads.fit(method, task, seed), 1e-4 if device == "cpu" else 2e-2
        torch.testing.assert_close(state.net.weight.cpu(), alone.embed.weight, atol=tolerance, rtol=0)
        expected = [entry["losses"]["source"] for entry in alone.notes["history"]]
        assert [entry["losses"]["source"] for entry in state.history] == pytest.approx(expected, abs=tolerance)


def test_a_trials_size_counts_its_activations(task_of):
    task = task_of()[0]
    small, large = (Engine(method, task).bytes_in_stack(method) for method in (Growing(), Growing(batch=1008)))
    inputs = 1000 * task.dim * 4
    assert 4 * inputs < large - small < 8 * inputs


def test_a_stack_that_runs_out_of_memory_is_halved(pair, tmp_path, monkeypatch):
    def sweep(name):
        done = heads.sweep(*pair, tmp_path / name, method=Growing, grid={"lr": [0.003, 0.01, 0.03, 0.1, 0.3]})
        return done.trials, (done.best.path / "predictions.csv").read_bytes()

    def with_room_for_two(engine, states, number, stack):
        if len(states) > 2 and number == 2:
            failures.append(len(states))
            raise torch.OutOfMemoryError
        return run_round(engine, states, number, stack)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(tournament, "group_size", lambda *_: 5)
    expected, failures, run_round = sweep("roomy"), [], Engine._run_round
    monkeypatch.setattr(Engine, "_run_round", with_room_for_two)
    assert sweep("tight") == expected and failures == [5, 3]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(("trials_at_once", "passes"), [(3, 1), (2, 2)])
def test_a_stack_is_relabelled_together_by_each_trials_settings(task_of, monkeypatch, device, trials_at_once, passes):
    task = task_of()[0].to(device)
    varied = [{"threshold_1": 0.5}, {"threshold_1": 0.9, "dropout": 0.1}, {"threshold_1": 0.9, "dropout": 0.6}]
    methods = [DFR(steps=20, batch_size=8, lr=3e-4, **settings) for settings in varied]
    engine = Engine(methods[0], task, stacked=True)
    engine.advance(states := [engine.start(method, 0) for method in methods], 1)
    with torch.no_grad():
        alone = [state.method.refreshed_buffers(state.net, engine.task, 1)["target_labels"] for state in states]
    monkeypatch.setattr(stack, "_ROWS_AT_ONCE", 120 * trials_at_once)
    calls = calls_of(monkeypatch, DFR, "refreshed_buffers")
    engine.advance(states, 2)
    assert len(calls) == passes and len({int((labels >= 0).sum()) for labels in alone}) == 3
    for state, labels in zip(states, alone, strict=True):
        assert torch.equal(state.net.target_labels, labels)
