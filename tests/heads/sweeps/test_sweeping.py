import csv
import json
import subprocess
import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner

import heads
from featcache import InputError
from featcache_cli.heads import main
from heads.fitting.engine import Engine

SHORT = {"method": "dfr", "settings": {"steps": 30, "batch_size": 8}}


@pytest.fixture(autouse=True)
def one_core(monkeypatch):
    """Worker processes take seconds to start, so only the tests about them have any."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def outcome(sweep):
    return sweep.trials, sweep.record["chosen"], (sweep.best.path / "predictions.csv").read_text()


def test_a_grid_runs_every_combination_and_best_is_an_ordinary_run(pair, tmp_path):
    grid = {"lr": "1e-3, 1e37", "layer": ["logits"], "histogram": [True, False]}
    sweep = heads.sweep(*pair, tmp_path / "sweep", grid=grid, seeds=[4, 5], **SHORT)
    with (sweep.path / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["lr"], row["histogram"], row["status"]) for row in rows] == [
        ("0.001", "True", "finished"),
        ("0.001", "False", "finished"),
        ("1e+37", "True", "diverged"),
        ("1e+37", "False", "diverged"),
    ]
    assert {"steps", "score", "score_neighbours", "score_information", "accuracy"} <= rows[0].keys()
    assert sorted(path.name for path in sweep.path.iterdir()) == ["best", "sweep.json", "trials.csv"]

    alone = [
        heads.train(*pair, tmp_path / str(seed), method="dfr", settings=sweep.best.record["settings"], seed=seed)
        for seed in (4, 5)
    ]
    assert (alone[0].path / "predictions.csv").read_text() == outcome(sweep)[2]
    assert sweep.chosen["metrics"]["accuracy"] == pytest.approx(np.mean([run.metrics["accuracy"] for run in alone]))


def test_a_search_drops_trials_only_after_pseudo_labels_and_never_the_defaults(pair, tmp_path):
    sweep = heads.sweep(*pair, tmp_path / "sweep", trials=20, **SHORT)
    assert len({row["settings"]["lr"] for row in sweep.trials}) == 20
    assert sweep.trials[0]["settings"]["lr"] == 1e-3 and sweep.trials[0]["status"] == "finished"
    assert {row["steps"] for row in sweep.trials if row["status"] == "dropped"} == {6}
    assert sweep.chosen["steps"] == 30


def test_the_choice_does_not_depend_on_the_targets_labels(pair, imported, tmp_path):
    bare = imported("bare", pair[1].features()[::-1])
    first, second = (
        heads.sweep(pair[0], target, tmp_path / f"sweep-{target.path.name}", trials=8, **SHORT)
        for target in (pair[1], bare)
    )
    assert [(row["settings"], row["scores"]) for row in first.trials] == [
        (row["settings"], row["scores"]) for row in second.trials
    ]
    assert first.chosen["trial"] == second.chosen["trial"] and first.oracle and second.oracle is None


@pytest.mark.parametrize(("method", "protocol"), [("dfr", {}), ("fosdanet", {"known": 2, "shots": 3})])
def test_an_untrained_trial_is_not_chosen(pair, tmp_path, method, protocol):
    grid = {"lr": [1e-9, heads.find_method(method).lr]}
    sweep = heads.sweep(*pair, tmp_path / "sweep", method=method, grid=grid, **protocol)
    assert sweep.chosen["trial"] == 1


def test_select_labels_decide_and_leave_the_metrics(pair, tmp_path):
    options = {"method": "source-only", "settings": {"steps": 16}, "grid": {"lr": [1e-9, 3e-3]}}
    untrained = heads.train(*pair, tmp_path / "run", method="source-only", settings={"steps": 16, "lr": 1e-9})
    lines = (untrained.path / "predictions.csv").read_text().splitlines()
    (tmp_path / "labels.csv").write_text("\n".join(lines[::3]))
    sweep = heads.sweep(*pair, tmp_path / "sweep", select_labels=tmp_path / "labels.csv", **options)
    assert sweep.chosen["trial"] == 0 and sweep.chosen["scores"]["select_labels"] == 100
    assert sweep.oracle["trial"] == 1 and sweep.best.metrics["scored_images"] == 40


def test_an_interrupted_sweep_goes_on_to_the_same_result(pair, tmp_path, monkeypatch):
    def interrupt(what, done, total):
        if done >= 6:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        heads.sweep(*pair, tmp_path / "resumed", trials=10, progress=interrupt, **SHORT)
    with pytest.raises(InputError, match="not a finished sweep"):
        heads.open_sweep(tmp_path / "resumed")
    with pytest.raises(InputError, match="differ in search_trials"):
        heads.sweep(*pair, tmp_path / "resumed", trials=11, **SHORT)
    whole = heads.sweep(*pair, tmp_path / "whole", trials=10, **SHORT)
    started, start = [], Engine.start
    monkeypatch.setattr(Engine, "start", lambda *own: started.append(own) or start(*own))
    for _ in range(2):
        assert outcome(heads.sweep(*pair, tmp_path / "resumed", trials=10, **SHORT)) == outcome(whole)
        assert 2 <= len(started) <= 4


def test_worker_processes_and_a_kill_change_nothing(pair, tmp_path, monkeypatch):
    whole = heads.sweep(*pair, tmp_path / "whole", trials=12, **SHORT)
    monkeypatch.delenv("OMP_NUM_THREADS")
    call = f"heads.sweep({str(pair[0].path)!r}, {str(pair[1].path)!r}, 'killed', trials=12, **{SHORT})"
    with subprocess.Popen([sys.executable, "-c", f"import heads; {call}"], cwd=tmp_path) as process:
        while process.poll() is None and len(list(tmp_path.glob("killed/*/*.at-*"))) < 6:
            time.sleep(0.01)
        process.kill()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert process.returncode < 0
    assert outcome(heads.sweep(*pair, tmp_path / "killed", trials=12, **SHORT)) == outcome(whole)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--grid lrr=1,2", "Did you mean lr? Valid names: lr, steps"),
        ("--grid lr=1e-3 dropout=0.1,2", "dropout=2 is not valid"),
        ("--grid lr=", "no values"),
        ("--grid lr=1,2 --set lr=1", "both"),
        ("", "nothing to vary"),
        ("--trials 0", "1 to 10,000"),
        ("--trials 1000000000", "1 to 10,000"),
        ("--trials 4 --seeds 0,x", "integer"),
    ],
)
def test_bad_settings_are_refused_before_the_data_is_read(tmp_path, arguments, message):
    command = f"sweep --method dfr --source absent --target absent --out {tmp_path / 'sweep'} {arguments}"
    result = CliRunner().invoke(main, command.split(), catch_exceptions=False)
    assert result.exit_code == 2 and message in result.stderr


def test_settings_come_from_a_file_as_notepad_saves_it(pair, tmp_path):
    file = tmp_path / "sweep.toml"
    file.write_bytes(b"\xef\xbb\xbfc = {low = 2, high = 3, log = true}\r\n")
    command = f"sweep --method probe --source {pair[0].path} --target {pair[1].path} --out {tmp_path / 'sweep'}"
    command = [*command.split(), "--settings", str(file), "--json"]
    assert "Add --trials" in CliRunner().invoke(main, command).stderr
    record = json.loads(CliRunner().invoke(main, [*command, "--trials", "5"], catch_exceptions=False).stdout)
    assert record["trials"] == 5 and record["oracle"]["metrics"]["accuracy"] == 100
    assert all(2 <= row["settings"]["c"] <= 3 for row in heads.open_sweep(tmp_path / "sweep").trials)


@pytest.mark.parametrize("method", heads.METHODS)
def test_every_method_can_be_searched(pair, suited, tmp_path, method):
    pair = [suited(method, cache) for cache in pair]
    brief = {"steps": 10} if "steps" in heads.find_method(method).settings else {}
    sweep = heads.sweep(*pair, tmp_path / "sweep", method=method, settings=brief, trials=2)
    assert sweep.trials[0]["settings"] != sweep.trials[1]["settings"] and sweep.best.is_whole
    assert not any(row["error"] for row in sweep.trials)


def test_a_cluster_equals_a_local_sweep_though_a_worker_dies(pair, tmp_path, failing_cluster):
    spread = heads.sweep(*pair, tmp_path / "spread", trials=12, **SHORT, **failing_cluster())
    assert outcome(spread) == outcome(heads.sweep(*pair, tmp_path / "whole", trials=12, **SHORT))


def test_a_stopped_overwrite_keeps_its_trials_and_never_answers_with_the_old_model(pair, tmp_path, monkeypatch):
    def interrupt(what, done, total):
        if done >= 2:
            raise KeyboardInterrupt

    out, options = tmp_path / "sweep", {"grid": {"lr": [1e-3, 2e-3, 3e-3]}, "overwrite": True, **SHORT}
    heads.sweep(*pair, out, method="probe", grid={"c": [1, 2]})
    with pytest.raises(KeyboardInterrupt):
        heads.sweep(*pair, out, progress=interrupt, **options)
    for run in (out, out / "best"):
        with pytest.raises(InputError, match="not a finished sweep"):
            heads.predictions(run, pair[1])
    started, start = [], Engine.start
    monkeypatch.setattr(Engine, "start", lambda *arguments: started.append(arguments) or start(*arguments))
    assert heads.sweep(*pair, out, **options).best.record["method"] == "dfr" and len(started) == 1
