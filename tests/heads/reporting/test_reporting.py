import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import featcache
import heads
from featcache import InputError
from heads.panels import Chart, Series, round_numbers
from heads.reporting.comparisons import _verdict
from heads.reporting.evidence import Evidence
from heads.reporting.run_page import run_page
from heads.reporting.spaces import rejected_groups

QUICK = {"epochs": 30, "layer": "pooled", "relabellings": 1}


def sections(page):
    return set(re.findall(r'<section id="([\w-]+)"', page.read_text()))


def imported(folder, centres, labels, seed=0):
    """A cache of noisy copies of the `centres`-th axes."""
    features = 5 * np.eye(16)[centres] + np.random.default_rng(seed).normal(0, 0.3, (len(centres), 16))
    np.savez(folder.with_suffix(".npz"), features=features, labels=labels)
    return featcache.import_features(folder.with_suffix(".npz"), folder)


@pytest.fixture(scope="module")
def dfr_page(painted, tmp_path_factory):
    out = tmp_path_factory.mktemp("dfr") / "run"
    caches = painted / "source.cache", painted / "target.cache"
    return heads.report(heads.train(*caches, out, method="dfr", settings=QUICK, reject_rate=0.1))


def test_a_run_of_dfr_has_every_part_and_names_stay_text(dfr_page):
    assert sections(dfr_page) >= {
        *("maps", "rejected", "unsure", "nearest", "to-label", "classes", "confusion", "histograms", "training"),
        "unreadable",
    }
    text = dfr_page.read_text()
    assert "&lt;b&gt;pen" in text and "<b>pen" not in text
    assert "registered" in text and "Pseudo-labels" in text and "mug/broken.png" in text
    assert not re.findall(r'(?:src|href)="(?!data:|#)', text)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_it_opens_in_a_browser_with_every_picture_and_nothing_fetched(dfr_page, tmp_path):
    probe = """<script>onload = () => document.body.textContent = JSON.stringify({
        pictures: [...document.images].map(image => image.naturalWidth),
        dots: [...document.querySelectorAll('.map circle')].filter(dot => dot.getBoundingClientRect().width).length,
        fetched: performance.getEntriesByType('resource').length,
        overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
        dead: [...document.links].filter(link => !document.querySelector(link.hash)).length,
        classes: [...document.querySelectorAll('#classes td:first-child')].map(cell => cell.textContent)})</script>"""
    # The page's own policy would stop the probe, and hide anything that it tried to fetch.
    copy = tmp_path / "page.html"
    copy.write_text(re.sub(r"<meta http-equiv[^>]*>", probe, dfr_page.read_text()))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom window-size=600,800" + " no-sandbox" * (getattr(os, "geteuid", lambda: 1)() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}", copy.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=180).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.S)[1]))
    assert len(seen["pictures"]) > 50 and set(seen["pictures"]) == {48}
    assert (seen["dots"], seen["fetched"], seen["overflow"], seen["dead"]) == (2 * 90, 0, 0, 0)
    assert seen["classes"] == ["<b>pen", "=1+1", "mug", "(rejected)"]


def test_scores_and_the_verdict_are_those_worked_out_by_hand(tmp_path):
    source = imported(tmp_path / "source", [0, 1, 2] * 4, ["a", "b", "c"] * 4)
    # Of eight images of a, two look like b. There are six of b, and none of c.
    target = imported(tmp_path / "target", [0] * 6 + [1] * 8, ["a"] * 8 + ["b"] * 6, seed=1)
    run = heads.train(source, target, tmp_path / "run", method="probe")
    page = run_page(Evidence(run, None, True))
    scores = [(row["predicted"], row["actual"], row["recall"], row["precision"]) for row in page["classes"]]
    assert scores == [(6, 8, 75, 100), (8, 6, 100, 75), (0, 0, None, None)]
    assert sorted(page["confusion"]["cells"]) == [(0, 0, 6, 0.75), (0, 1, 2, 0.25), (1, 1, 6, 1)]
    assert page["confusion"]["mistakes"] == [("a", "b", 2)]
    assert "no clear difference" in page["verdict"]["headline"]

    run = heads.train(source, target, tmp_path / "worse", method="probe", reject_rate=0.8)
    assert run_page(Evidence(run, None, True))["verdict"]["tone"] == "bad"


def test_rejected_images_are_grouped_by_their_hidden_classes(tmp_path):
    source = imported(tmp_path / "source", [0, 1] * 10, ["a", "b"] * 10)
    centres = [0, 1] * 20 + [5] * 20 + [6] * 12 + [7] * 8
    target = imported(tmp_path / "target", centres, [""] * 80, seed=1)
    run = heads.train(source, target, tmp_path / "run", method="probe", reject_rate=0.5)
    groups, _ = rejected_groups(Evidence(run, None, True))
    found = [[centres[target.paths.index(run.review.path(place))] for place in group] for group in groups]
    assert found == [[5] * 20, [6] * 12, [7] * 8]
    page = heads.report(run)
    assert "confusion" not in sections(page) and "Similar images that share a class" in page.read_text()


def test_counts_of_one_read_as_english(tmp_path):
    source = imported(tmp_path / "source", [0, 1] * 4, ["a", "b"] * 4)
    target = imported(tmp_path / "target", [0, 1] * 4 + [0, 5], ["a", "b"] * 4 + ["b", "c"], seed=1)
    run = heads.train(source, target, tmp_path / "run", method="probe", reject_rate=0.1)
    text = " ".join(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", heads.report(run).read_text()).split())
    assert "1 rejected image " in text and "b taken for a (1 image)" in text
    assert not re.findall(r"(?<![\d.,])1 (?:\w+ ){0,2}(?:images|classes|predictions|mistakes|ones|groups)", text)


def test_it_shows_what_it_can_as_caches_and_images_go(painted, tmp_path):
    images = shutil.copytree(painted / "target", tmp_path / "images")
    source = featcache.open_cache(painted / "source.cache")
    target = featcache.extract(images, tmp_path / "cache", like=source.recipe)
    run = heads.train(source, target, tmp_path / "run", method="probe")
    assert "<img" not in heads.report(run, thumbnails=False).read_text()
    shutil.rmtree(target.path)
    page = heads.report(run)
    assert not sections(page) & {"maps", "nearest"} and sections(page) >= {"unsure", "classes", "confusion"}
    assert "cache does not exist" in page.read_text()
    pictures = page.read_text().count("<img")
    moved = images.rename(tmp_path / "moved")
    assert pictures and "<img" not in heads.report(run).read_text()
    assert heads.report(run, root=moved).read_text().count("<img") == pictures
    shutil.copy(painted / "source/mug/0-0.png", moved / run.review.path(run.review.to_label[0]))
    assert heads.report(run, root=moved).read_text().count("<img") < pictures


def test_no_report_outlives_its_run_and_no_other_file_is_lost(tmp_path):
    caches = [imported(tmp_path / name, [0, 1] * 3, ["a", "b"] * 3, seed) for seed, name in enumerate("st")]
    out, elsewhere = tmp_path / "run", tmp_path / "page.html"
    page = heads.report(heads.train(*caches, out, method="probe"))
    assert heads.report(out, elsewhere) == heads.report(out, elsewhere)
    heads.train(*caches, out, method="probe", seed=1, overwrite=True)
    assert not page.exists()
    with pytest.raises(InputError, match="--overwrite"):
        heads.report(out, elsewhere)
    page.write_text("<p>mine")
    heads.train(*caches, out, method="probe", seed=2, overwrite=True)
    with pytest.raises(InputError, match="left untouched"):
        heads.report(out, overwrite=True)
    assert page.read_text() == "<p>mine"
    with pytest.raises(InputError, match="not a run, a sweep or a benchmark"):
        heads.report(tmp_path)


@given(st.floats(-1e6, 1e6), st.floats(1e-4, 1e6))
def test_ticks_are_few_even_and_within_the_axis(low, span):
    ticks = round_numbers(low, low + span)
    assert 2 <= len(ticks) <= 7 and low - span / 1e3 <= ticks[0] and ticks[-1] <= low + span * 1.001
    assert np.diff(ticks) == pytest.approx(ticks[1] - ticks[0], rel=1e-3)


def test_a_point_lies_on_its_ticks():
    series = Series("", [0.001, 0.1], [0, 40])
    chart = Chart("", "", [series], log_x=True)
    x, y = ({text: pixel for pixel, text in chart.ticks(axis)} for axis in (0, 1))
    assert chart.points(series) == [[x["0.001"], y["0"]], [x["0.1"], y["40"]]]
    assert x["0.01"] == pytest.approx((x["0.001"] + x["0.1"]) / 2, abs=0.1) and y["40"] < y["0"]


@pytest.mark.parametrize("labels", [["a", "b"] * 12, [""] * 24])
def test_a_sweep_plots_each_setting_against_each_score(tmp_path, labels):
    source = imported(tmp_path / "source", [0, 1] * 12, ["a", "b"] * 12)
    target = imported(tmp_path / "target", [0, 1] * 12, labels, seed=1)
    options = {"method": "source-only", "settings": {"epochs": 8}}
    sweep = heads.sweep(source, target, tmp_path / "s", grid={"lr": [1e-4, 1e-2], "decay": [True, False]}, **options)
    page = heads.report(sweep)
    expected = {f"Label-free score against {name}" for name in ("lr", "decay")}
    expected |= {f"Accuracy against {name}" for name in ("lr", "decay", "label-free score") if labels[0]}
    assert set(re.findall(r"<h3>([^<]* against [^<]*)</h3>", page.read_text())) == expected
    assert page == tmp_path / "s/report.html" and sections(page) >= {"trials", "classes"}
    heads.sweep(source, target, tmp_path / "s", grid={"lr": [1e-3]}, overwrite=True, **options)
    assert not page.exists()


def test_a_benchmark_shows_its_table(tmp_path):
    for seed, name in enumerate(("here", "there")):
        imported(tmp_path / name, [0, 1] * 3 + [0, seed], ["a", "b"] * 3 + ["a", "a"], seed)
    (tmp_path / "own.toml").write_text('title = "<i>Own"\n[domains.here]\n[domains.there]\n')
    arguments = tmp_path / "own.toml", tmp_path, tmp_path / "bench"
    page = heads.report(heads.bench(*arguments, methods=["probe"], seeds=[0], tasks=["here:there"]))
    assert "probe scores 87.5 (Accuracy)" in page.read_text() and "&lt;i&gt;Own" in page.read_text()
    heads.bench(*arguments, methods=["probe"], seeds=[1], tasks=["here:there"], overwrite=True)
    assert not page.exists()


def test_a_benchmark_sets_a_method_only_against_a_baseline_on_its_own_backbone():
    def verdict(*rows):
        rows = [{"method": m, "backbone": b, "source": None, "cells": [{"mean": mean}]} for m, b, mean in rows]
        return _verdict({"title": "Accuracy", "rows": rows})

    assert verdict(("probe", "a", 80), ("auto", "b", 90)) == {
        "tone": "plain",
        "headline": "auto scores 90.0 (Accuracy)",
    }
    worse = verdict(("probe", "a", 80), ("source-only", "a", 70), ("dfr", "a", 75))
    assert worse["tone"] == "bad" and "-5.0 against probe" in worse["headline"]
