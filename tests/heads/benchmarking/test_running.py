import csv
import functools
import json
import shutil
import statistics
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import scipy.stats
from click.testing import CliRunner

import heads
from featcache import InputError
from featcache_cli.heads import main
from heads.benchmarking.plan import extractions_for
from heads.benchmarking.tables import paired_test
from heads.benchmarking.variants import variants_for
from heads.methods.probe import Probe

CLASSES = {"bike": 12, "mug": 12, "pen": 12}
MANIFEST = """
title = "Toys & <b>"
classes = ["bike", "mug", "pen"]
known = 2
domains = { day = { short = "D", images = 36 }, night = { short = "N", spellings = ["dark"], images = 36 } }

[[published]]
method = "Old_net"
source = "A paper"
backbone = "resnet50"
training = "fine-tuned"
mean = { accuracy = 61.0 }
per_task.accuracy = [50.0, 72.0]

[[published]]
method = "Openly"
source = "A paper"
backbone = "resnet50"
training = "fine-tuned"
known = 2
shots = "1"
mean = { hos = 40.0 }
"""


@dataclass(frozen=True)
class Open(Probe):
    """A probe that is allowed on open-set tasks."""

    open_set = True


@pytest.fixture
def bench(tmp_path, blobs, imported, monkeypatch):
    """`heads.bench` on two domains, with a shift large enough for few shots to matter."""
    monkeypatch.setattr("heads.fitting.workers.usable_cores", lambda: 1)
    (tmp_path / "toys.toml").write_text(MANIFEST)
    imported("day", *blobs(CLASSES))
    imported("Dark", *blobs(CLASSES, seed=1, shift=4))
    return functools.partial(heads.bench, tmp_path / "toys.toml", tmp_path, out=tmp_path / "out", methods=["probe"])


def scores(result):
    return {(run["method"], run["task"], run["seed"]): run["metrics"] for run in result.record["runs"]}


def test_cells_are_the_mean_and_deviation_of_single_runs(bench, tmp_path):
    result = bench(shots=1)
    single = {
        (source, seed): heads.train(
            *(tmp_path / source, tmp_path / target, tmp_path / f"run-{source}{seed}"),
            **{"method": "probe", "shots": 1, "split_seed": seed, "seed": seed},
        ).metrics["accuracy"]
        for source, target in (("day", "Dark"), ("Dark", "day"))
        for seed in range(3)
    }
    first = [single["day", seed] for seed in range(3)]
    means = [(single["day", seed] + single["Dark", seed]) / 2 for seed in range(3)]
    (row,) = result.record["tables"][0]["rows"]
    assert len(set(means)) > 1
    for cell, values in ((row["cells"][0], first), (row["cells"][2], means)):
        assert cell == pytest.approx({"mean": statistics.fmean(values), "std": statistics.stdev(values)})
    assert result.mean("probe") == pytest.approx(statistics.fmean(means))


def test_every_format_holds_the_published_row(bench):
    result = bench(seeds=[0])
    out = result.path
    assert "| Old_net (published) | resnet50, fine-tuned | 50.0 | 72.0" in " ".join(result.markdown.split())
    assert (out / "results.md").read_text("utf-8") == result.markdown
    latex = (out / "results.tex").read_text("utf-8")
    assert r"Old\_net (published) & resnet50, fine-tuned & 50.0 & 72.0 & 61.0 \\" in latex
    assert r"Toys \& $<$b$>$" in latex and r"D$\rightarrow$N" in latex
    with (out / "results.csv").open(encoding="utf-8") as file:
        rows = [(row["method"], row["task"], row["mean"]) for row in csv.DictReader(file)]
    assert rows[3:] == [("Old_net", "day:night", "50.0"), ("Old_net", "night:day", "72.0"), ("Old_net", "mean", "61.0")]


def test_a_published_mean_covers_only_the_chosen_tasks(bench):
    assert bench(tasks=["N:D"], seeds=[0]).record["tables"][0]["rows"][1]["cells"][-1]["mean"] == 72


def test_an_open_set_method_gets_the_benchmarks_split_and_its_rows(bench):
    record = bench(methods=[Open], shots=1, seeds=[0]).record
    assert [table["metric"] for table in record["tables"]] == ["hos", "os", "os_star", "unk"]
    assert [row["method"] for row in record["tables"][0]["rows"]] == ["open", "Openly"]
    assert record["runs"][0]["metrics"]["images_of_other_classes"] == 12


def test_parts_add_up_to_the_whole_and_nothing_runs_twice(bench, tmp_path, monkeypatch):
    whole = bench(shots=1, out=tmp_path / "whole")
    unfinished = bench(shots=1, part=(2, 2))
    assert "Unfinished: 3 of 6" in unfinished.markdown and unfinished.record["tables"][0]["rows"][0]["cells"][2] is None
    assert bench(shots=1, part=(1, 2)).markdown == whole.markdown
    monkeypatch.setattr("heads.benchmarking.scoring.solve_with_finetuning", None)
    assert scores(bench(shots=1)) == scores(whole)
    with pytest.raises(InputError, match=r"differ in seeds.*--overwrite"):
        bench(shots=1, seeds=[1])
    assert bench(shots=1, seeds=[1], overwrite=True).record["complete"]
    assert len(list((tmp_path / "out/runs").iterdir())) == 2


def test_a_part_that_starts_while_another_runs_is_not_refused(bench, tmp_path, monkeypatch):
    whole, solve = bench(shots=1, out=tmp_path / "whole"), heads.solve_with_finetuning

    def start_the_other(*given, **options):
        monkeypatch.setattr("heads.benchmarking.scoring.solve_with_finetuning", solve)
        assert not bench(shots=1, part=(2, 2)).record["complete"]
        return solve(*given, **options)

    monkeypatch.setattr("heads.benchmarking.scoring.solve_with_finetuning", start_the_other)
    assert bench(shots=1, part=(1, 2)).markdown == whole.markdown


def test_a_closed_set_table_does_not_let_auto_reject(bench, monkeypatch):
    problems, solve = [], heads.solve_with_finetuning
    monkeypatch.setattr(
        "heads.benchmarking.scoring.solve_with_finetuning", lambda *a, **k: problems.append(a[0]) or solve(*a, **k)
    )
    bench(methods=["auto"], seeds=[0])
    assert [problem.open_set for problem in problems] == [False, False]


def test_fixed_lists_choose_the_shots(bench, tmp_path, monkeypatch):
    problems, solve = [], heads.solve_with_finetuning
    monkeypatch.setattr(
        "heads.benchmarking.scoring.solve_with_finetuning", lambda *a, **k: problems.append(a[0]) or solve(*a, **k)
    )
    (tmp_path / "day_labeled_1.txt").write_text("x/day/3.jpg 2\nx/day/13.jpg 0\nx/day/35.jpg 1\n")
    bench(shots=1, lists=tmp_path, tasks=["day:night"], seeds=[0])
    (problem,) = problems
    labelled = {problem.source_path(place): label for place, label in enumerate(problem.labels) if label >= 0}
    assert labelled == {"day/3.jpg": 0, "day/13.jpg": 1, "day/35.jpg": 2} and len(problem.labels) == 36
    with pytest.raises(InputError, match=r"no night_labeled_1\.txt"):
        bench(shots=1, lists=tmp_path)
    for shots, name in (("3%", "p03"), ("1%", "p01"), ("0.1%", "p001")):
        with pytest.raises(InputError, match=rf"no day_labeled_{name}\.txt"):
            bench(shots=shots, lists=tmp_path)


def test_the_copy_is_checked(bench, tmp_path, blobs, imported):
    shutil.rmtree(tmp_path / "day")
    with pytest.raises(InputError, match="no folder called day"):
        bench()
    imported("day", *blobs({"bike": 9, "Mug": 9, "sofa": 9}))
    with pytest.raises(InputError, match="lacks pen and also has sofa"):
        bench()
    assert not (tmp_path / "out").exists()
    shutil.rmtree(tmp_path / "day")
    imported("day", *blobs({"bike": 9, "Mug": 9, "pen": 9}))
    assert "day has 27 images where Toys" in bench(seeds=[0]).markdown


@pytest.mark.parametrize("rounds", [0, 1])
def test_images_are_cut_down_before_they_are_extracted(painted, tmp_path, monkeypatch, rounds):
    monkeypatch.setattr("heads.fitting.workers.usable_cores", lambda: 1)
    (tmp_path / "part.toml").write_text(
        'classes = ["mug", "=1+1"]\nsubset = true\nimages_per_class = 4\ntasks = ["source:target"]\n'
        "[domains.source]\n[domains.target]"
    )
    tiny = {"backbone": "test_resnet", "weights": painted / "tiny.safetensors", "size": 32, "precision": "fp32"}
    result = heads.bench(
        tmp_path / "part.toml",
        painted,
        tmp_path / "out",
        methods="probe",
        seeds=[0],
        extraction=tiny,
        finetune_rounds=rounds,
    )
    assert result.record["methods"][0]["training"] == ("fine-tuned" if rounds else "as given")
    assert result.record["runs"][0]["metrics"]["scored_images"] == 8
    assert result.record["methods"][0]["recipe"]["crop"] == "center"


def test_settings_go_to_the_methods_that_have_them():
    variants = variants_for(["probe", "dfr", "source-only"], {"source_only.lr": 0.5, "lr": 0.25, "c": 3})
    probe, dfr, plain = (variant.method for variant in variants)
    assert (probe.c, dfr.lr, plain.lr) == (3, 0.25, 0.5)
    with pytest.raises(InputError, match="'lr' is not a setting of probe"):
        variants_for(["probe", "dfr"], {"probe.lr": 1})


def test_the_command(bench, tmp_path):
    words = ["bench", f"{tmp_path}/toys.toml", "--data", str(tmp_path), "--method", "probe", "--out"]
    done = CliRunner().invoke(main, [*words, f"{tmp_path}/out", "--seeds", "4,5", "--tasks", "day:dark", "--json"])
    assert [run["seed"] for run in json.loads(done.stdout)["runs"]] == [4, 5]
    for more in ([f"{tmp_path}/day"], [f"{tmp_path}/new", "--part", "0/2"], [f"{tmp_path}/new", "--known", "9"]):
        assert CliRunner().invoke(main, [*words, *more]).exit_code == 2


def rows(result, table=0):
    return {row["method"]: row for row in result.record["tables"][table]["rows"] if not row["source"]}


def test_variants_a_grid_and_a_sweep_share_one_table_with_a_test(bench, tmp_path):
    sweep = heads.sweep(tmp_path / "day", tmp_path / "Dark", tmp_path / "search", method="probe", grid={"c": [7, 9]})
    options = {"methods": ["probe", "probe[c=1e-3]"], "grid": {"c": "1,50"}, "sweeps": [sweep.path], "shots": 1}
    result = bench(**options, against="probe[c=1]")
    found = rows(result)
    assert list(found) == ["probe[c=1]", "probe[c=50]", "probe[c=0.001]", "probe[sweep search]"]
    assert [entry["settings"]["c"] for entry in result.record["methods"]] == [
        1,
        50,
        1e-3,
        sweep.chosen["settings"]["c"],
    ]
    assert "; chosen on Dark." in result.markdown
    alone = bench(settings={"c": 50}, shots=1, out=tmp_path / "alone")
    assert result.mean("probe[c=50]") == alone.mean("probe") and "probe: with c=50." in alone.markdown
    assert found["probe[c=50]"]["test"]["difference"] == pytest.approx(alone.mean("probe") - result.mean("probe[c=1]"))
    best = max(row["cells"][-1]["mean"] for row in found.values())
    latex = (result.path / "results.tex").read_text("utf-8")
    assert f"**{best:.1f} ±" in result.markdown and rf"\textbf{{{best:.1f} $\pm$" in latex and r"\toprule" in latex
    assert "<th>Gain</th>" in heads.report(result).read_text("utf-8")
    for name, message in (("probe", "not one row"), ("dfr", "not a row")):
        with pytest.raises(InputError, match=message):
            bench(**options, against=name)
    with pytest.raises(InputError, match="two rows for probe on imported"):
        bench(methods=["probe", "probe"])


def test_the_paired_test_is_scipys_over_tasks_or_else_seeds():
    ours, theirs = [[80, 82], [71, 75], [66, 60]], [[78, 79], [70, 70], [61, 64]]
    by_task = scipy.stats.ttest_rel([81, 73, 63], [78.5, 70, 62.5]).pvalue
    assert paired_test(ours, theirs) == pytest.approx({"difference": 2, "p_value": by_task})
    assert paired_test(ours[:1], theirs[:1])["p_value"] == pytest.approx(
        scipy.stats.ttest_rel(ours[0], theirs[0]).pvalue
    )
    assert paired_test([[3, 3]], [[1, 1]]) == {"difference": 2, "p_value": None}


def test_a_closed_set_method_rejects_by_its_confidence_and_details_are_kept_on_request(bench):
    options = {"open_set": True, "grid": {"reject_below": [0, 0.9, 1]}, "seeds": [0], "tasks": ["N:D"]}
    assert not (bench(**options).path / "per_class.csv").exists()
    result = bench(**options, details=True)
    assert [result.mean(f"probe[reject_below={level}]", "unk") for level in (0, 1)] == [0, 100]
    run = result.record["runs"][1]
    with (result.path / run["predictions"]).open(encoding="utf-8") as file:
        predicted = list(csv.DictReader(file))
    assert all(float(row["confidence"]) >= 0.9 for row in predicted if row["status"] == "known")
    rejected = [row["status"] == "rejected" for row in predicted if row["truth"] == "pen"]
    assert run["per_class"][2] == {"class": "pen", "known": False, "images": 12, "recall": run["metrics"]["unk"]}
    assert 100 * statistics.fmean(rejected) == pytest.approx(run["metrics"]["unk"])
    assert len((result.path / "per_class.csv").read_text("utf-8").splitlines()) == 1 + 3 * 3


def test_domains_with_different_classes(bench, blobs, imported, tmp_path):
    features, names = blobs({"bike": 6, "mug": 6, "pen": 6, "lamp": 6, "key": 6}, seed=1)
    imported("shop", features, [name.replace("mug", "cup").replace("bike", "cycle") for name in names])
    (tmp_path / "m.toml").write_text('tasks = ["day:shop"]\n[domains.day]\n[domains.shop]\nrename = { cup = "mug" }')

    def counts(**options):
        result = heads.bench(
            tmp_path / "m.toml", tmp_path, tmp_path / "o", methods=["probe"], seeds=[0], overwrite=True, **options
        )
        metrics = result.record["runs"][0]["metrics"]
        return metrics["scored_images"], metrics["images_of_other_classes"], result.markdown.partition("\n")[0]

    assert counts() == (12, 0, "m, closed set on each task's shared classes, seed 0")
    assert counts(rename={"cycle": "bike"})[:2] == (18, 0)
    assert counts(open_set=True) == (30, 18, "m, open set with the domains as they are, seed 0")
    assert counts(known="bike,pen", rename={"cycle": "bike"}) == (30, 18, "m, open set with bike, pen known, seed 0")
    with pytest.raises(InputError, match="Give --known the classes' names"):
        counts(known=2)


def test_methods_share_a_backbone_unless_asked_otherwise():
    def backbones(methods, *asked):
        copy = SimpleNamespace(manifest=heads.load_manifest("visda2017"))
        found = extractions_for(copy, variants_for(methods, {}), asked, {})
        return [(preferred | given)["backbone"] for _, given, preferred in found]

    preferred = heads.find_method("auto").extraction["backbone"]
    assert backbones(["auto"]) == [preferred]
    assert backbones(["auto", "dfr"]) == ["resnet101"] * 2
    assert backbones(["auto", "dfr"], "own", "resnet18") == [preferred, "resnet101", "resnet18", "resnet18"]


METHOD_FILE = """
from dataclasses import dataclass
from types import SimpleNamespace

import torch
import tools
from scales.factors import FACTOR

from heads.methods.probe import Probe


@dataclass(frozen=True)
class Mine(Probe):
    def fit(self, task, seed=0):
        classifier = super().fit(task, seed)
        classifier.notes["steps"] = tools.whole(torch.mul(torch.tensor(task.classes), FACTOR))
        return classifier
"""


def test_a_cluster_equals_a_local_run_though_a_worker_dies_and_a_method_imports_its_neighbours(
    bench, tmp_path, failing_cluster
):
    (tmp_path / "code/scales").mkdir(parents=True)
    files = {"mine.py": METHOD_FILE, "tools.py": "def whole(x):\n    return int(x)", "scales/__init__.py": ""}
    for name, text in (files | {"scales/factors.py": "FACTOR = 5"}).items():
        (tmp_path / "code" / name).write_text(text)
    options = {"methods": ["source-only", f"{tmp_path}/code/mine.py"], "settings": {"steps": 10}, "shots": 1}
    remote = bench(**options, **failing_cluster())
    assert scores(remote) == scores(bench(out=tmp_path / "local", **options))
    assert remote.record["runs"][-1]["steps"] == 15
    (tmp_path / "code/scales/factors.py").write_text("FACTOR = 10")
    assert bench(**options, overwrite=True).record["runs"][-1]["steps"] == 30
