import json
from dataclasses import dataclass

import pytest
from click.testing import CliRunner

import heads
from featcache import InputError
from featcache_cli.heads import main
from heads.benchmarking.variants import variants_for
from heads.methods.dfr import DFR
from heads.methods.probe import Probe

STATED = {
    "dfr": "lr=0.001 batch_size=64 epochs=210 alpha=0.6 beta=0.01 bins=10 threshold_1=0.9 threshold_2=0.6 "
    "threshold_3=0.3 target_weight=1 layer=logits cycle=true dropout=0 decay=false statistics=shared",
    "fosdanet": "sgd=true lr=0.1 adapter_rate=0.01 batch_size=32 repeats=5 epochs=250 alpha=0.95 gamma=0.6 tau=0.005 "
    "instance_weight=1 relation_weight=1 opposition=1 negatives=0 unknown_in_softmax=false warm_up=0 noise=0 "
    "closed_set_noise=0 centre=false",
    "spl": "components=512 dimensions=128 rounds=10 centre_domains=false",
    "oslpp": "components=16 dimensions=16 rounds=10 first_rejected_images=140 centre_domains=false",
}


@pytest.mark.parametrize("name", STATED)
def test_the_preset_is_what_the_paper_states_without_our_additions(name):
    stated = dict(assignment.split("=") for assignment in STATED[name].split())
    method = heads.find_method(name)
    assert method.with_preset("paper") == method.with_settings(stated | {"even_classes": False})


def test_an_author_declares_values_beside_the_defaults():
    @dataclass(frozen=True)
    class Mine(Probe):
        c: float = heads.with_paper(Probe, "c", 1)
        depth: int = heads.setting(2, "Depth.", paper=0)

    assert Mine().settings == {"c": 10, "depth": 2}
    assert Mine().with_preset("paper").settings == {"c": 1, "depth": 0}
    assert Mine(depth=5).with_preset("paper").settings == {"c": 1, "depth": 5}
    with pytest.raises(InputError, match="probe declares no values from a paper"):
        Probe().with_preset("paper")
    with pytest.raises(InputError, match="Did you mean paper"):
        Mine().with_preset("papr")


def test_a_run_records_its_preset_and_settings_outrank_it(pair, tmp_path):
    data = ["--source", str(pair[0].path), "--target", str(pair[1].path), "--out", str(tmp_path / "run")]
    command = ["train", *data, "--preset", "paper", "--json"]
    refused = CliRunner().invoke(main, command)
    assert refused.exit_code == 2 and "auto declares no values" in refused.stderr
    done = CliRunner().invoke(main, [*command, "--method", "dfr", "--set", "steps=20", "--set", "dropout=0.4"])
    record = heads.open_run(tmp_path / "run").record
    assert json.loads(done.stdout)["preset"] == record["preset"] == "paper"
    assert (record["steps"], record["settings"]["dropout"], record["settings"]["cycle"]) == (20, 0.4, True)
    assert "epochs = 0 (paper: 210)" in CliRunner().invoke(main, ["methods", "dfr"]).stdout


def test_a_search_varies_only_what_the_paper_leaves_open_or_the_grid_names(pair, tmp_path):
    options = {"method": "dfr", "preset": "paper", "settings": {"steps": 10}, "grid": {"beta": [0.1, 0.2]}}
    sweep = heads.sweep(*pair, tmp_path / "sweep", trials=1, **options)
    assert sweep.record["ranges"].keys() == {"distance", "beta"}
    assert sweep.record["preset"] == sweep.best.record["preset"] == "paper"
    assert sweep.best.record["settings"]["statistics"] == "shared"


def test_a_benchmark_marks_the_rows_that_have_the_preset(caplog):
    plain, paper = variants_for(["dfr", "dfr[cycle=false, preset=paper]"], {"epochs": 0})
    assert (plain.label, plain.method) == ("dfr", DFR())
    assert paper.label == "dfr[preset=paper, cycle=false]"
    assert paper.method == DFR().with_preset("paper").with_settings({"cycle": False, "epochs": 0})
    labels = [variant.label for variant in variants_for(["spl", "probe"], {}, preset="paper")]
    assert labels == ["spl[preset=paper]", "probe"] and "defaults are kept for probe" in caplog.text
    for named, preset in ("probe", "paper"), ("probe[preset=paper]", None):
        with pytest.raises(InputError, match="probe declares no values"):
            variants_for([named], {}, preset=preset)
