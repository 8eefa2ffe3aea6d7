import json
import math

import pytest
from click.testing import CliRunner

import heads
from featcache_cli.heads import main


@pytest.mark.parametrize("settings", [{"steps": 60}, {"steps": 1, "lr": 1e-9}])
def test_any_methods_range_holds_its_accuracy(pair, tmp_path, settings):
    run = heads.train(*pair, tmp_path / "run", method="source-only", settings=settings)
    low, high = run.trust["accuracy_range"]
    assert low <= run.metrics["accuracy"] <= high and (low > 85) == (settings["steps"] > 1)


def test_the_terminal_a_repeat_json_and_the_report_say_the_same(pair, blobs, imported, tmp_path):
    target = imported("field", blobs(dict.fromkeys(["bike", "mug", "pen", "lamp", "sofa"], 20), seed=1)[0])
    command = ["train", "--source", str(pair[0].path), "--target", str(target.path), "--out", str(tmp_path / "run")]
    first, again, as_json = (CliRunner().invoke(main, command + more) for more in ([], [], ["--json"]))
    trust, page = json.loads(as_json.stdout)["trust"], heads.report(tmp_path / "run").read_text(encoding="utf-8")
    assert trust == heads.open_run(tmp_path / "run").trust and trust["basis"] == "estimate"
    (warning,) = trust["warnings"]
    low, high = trust["accuracy_range"]
    for shown in (first.output, again.output, page.replace("&#39;", "'")):
        assert warning in shown and f"{math.floor(low)} to {math.ceil(high)}%" in shown and "assumes" in shown
    assert page.index('id="warnings"') < page.index("Adapting rejected 40% of the images")


def test_none_of_the_classes_is_kept_as_a_rejection_from_round_to_round(pair, tmp_path):
    (file := tmp_path / "labels.csv").write_text("path,label\ntarget/0.jpg,(none)\ntarget/30.jpg,mug\n")
    for number, method in enumerate(["probe", "auto"]):
        run = heads.train(*pair, tmp_path / str(number), method=method, target_labels=file)
        assert run.classes == ["bike", "mug", "pen"] and run.metrics["scored_images"] == 58
        assert "target/0.jpg,,1.0,rejected,1.0" in (run.path / "predictions.csv").read_text()
        file = run.path / "to_label.csv"
