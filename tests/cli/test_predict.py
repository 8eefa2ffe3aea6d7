import json
import shutil

from click.testing import CliRunner

from featcache_cli.heads import main


def invoke(*words):
    return CliRunner().invoke(main, list(map(str, words)))


def test_predict_writes_a_file_or_prints(painted, tmp_path):
    done = invoke("predict", painted / "run", painted / "target", "--out", tmp_path / "p.csv", "--json")
    assert json.loads(done.stdout)["images"] == {"known": 30, "rejected": 0, "unreadable": 1}
    assert json.loads(done.stdout)["drift"]["alarm"] is False
    assert "broken.png cannot be read" in done.stderr
    shown = invoke("predict", painted / "run", painted / "target/mug/1-0.png", "--top-k", 2).stdout
    assert shown.startswith("1-0.png: mug ") and "[mug " in shown
    for words in (("--top-k", -1), ("--reject-rate", 5), ("--device", "abacus")):
        refused = invoke("predict", painted / "run", painted / "target.cache", *words)
        assert refused.exit_code == 2 and words[0] in refused.stderr


def test_predict_writes_a_batch_as_a_run(painted, tmp_path):
    words = "predict", painted / "run", painted / "target", "--as-run", tmp_path / "batch"
    assert invoke(*words).stdout.startswith("30 images labelled, 1 unreadable\nDrift: none found")
    assert json.loads(invoke(*words, "--json").stdout)["drift"]["alarm"] is False
    assert invoke("labels", tmp_path / "batch", "--out", tmp_path / "sorted").exit_code == 0
    assert invoke(*words, "--top-k", 2).exit_code == 2


def test_nearest_lists_files_and_labels(painted):
    lines = invoke("nearest", painted / "run", "mug/1-0.png", "mug/broken.png", "-k", 2).stdout.splitlines()
    assert (lines[0], lines[3]) == ("mug/1-0.png", "mug/broken.png: (unreadable)")
    assert str(painted / "source/mug") in lines[1]
    (image,) = json.loads(invoke("nearest", painted / "run", "mug/1-0.png", "--json").stdout)["images"]
    assert [near["label"] for near in image["neighbours"]] == ["mug"] * 5


def test_labels_says_how_to_load_what_it_wrote(painted, tmp_path):
    done = invoke("labels", painted / "run", "--format", "label-studio", "--out", tmp_path / "studio")
    assert done.stdout.startswith(f"{tmp_path / 'studio/tasks.json'}: 30 images") and "<Choices " in done.stdout
    done = invoke("labels", painted / "run", "--out", tmp_path / "sorted", "--json")
    assert json.loads(done.stdout)["labels"] == {"<b>pen": 10, "=1+1": 10, "mug": 10, "(none)": 0}


def test_report_names_its_page(painted, tmp_path):
    run = shutil.copytree(painted / "run", tmp_path / "run")
    assert json.loads(invoke("report", run, "--json").stdout) == {"report": str(run / "report.html")}
    assert invoke("report", painted / "source").exit_code == 2


def test_one_image_is_not_called_images(painted, tmp_path):
    file = tmp_path / "one.csv"
    assert invoke("predict", painted / "run", painted / "target/mug/1-0.png", "--out", file).stdout.startswith(
        "1 image labelled\n"
    )
    assert invoke("labels", file, "--out", tmp_path / "sorted").stdout.endswith(": 1 image\n")
