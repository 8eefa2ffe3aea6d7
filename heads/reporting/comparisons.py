"""The content of the pages that compare many runs: a sweep's trials, and a benchmark's tables."""

from typing import Any

from ..benchmarking import tables as bench_tables
from ..evaluation.metrics import headline
from ..panels import Chart, Series
from ..sweeps.sweeping import Row, Sweep

Json = dict[str, Any]

_BASELINES = ("probe", "source-only")
_LISTED = 50
_LOG_RATIO = 20
"""A positive setting whose values span this factor gets a logarithmic axis."""


def sweep_page(sweep: Sweep) -> Json:
    """What sweep.html adds to the chosen run's page."""
    chosen, judged = sweep.chosen, [trial for trial in sweep.trials if "score" in trial["scores"]]
    metric = headline(chosen["metrics"]) if chosen["metrics"] else None
    measures = [("Label-free score", "scores", "score")]
    measures += [(bench_tables.METRICS[metric], "metrics", metric)] if metric else []
    charts = [
        _chart(title, name, judged, chosen, [trial["settings"][name] for trial in judged], group, key)
        for name in chosen["settings"]
        for title, group, key in (measures if judged else [])
    ]
    if metric and judged:
        scores = [trial["scores"]["score"] for trial in judged]
        charts.insert(0, _chart(measures[1][0], "label-free score", judged, chosen, scores, "metrics", metric))
    ranked = sorted(
        sweep.trials,
        key=lambda trial: (trial is not chosen, trial["status"] != "finished", -trial["scores"].get("score", 0)),
    )
    return {
        "sweep": sweep,
        "metric": metric,
        "metric_title": measures[-1][0],
        "charts": charts,
        "trials": ranked[:_LISTED],
    }


def _chart(title: str, label: str, trials: list[Row], chosen: Row, values: list[Any], group: str, key: str) -> Chart:
    numeric = all(type(value) in (int, float) for value in values)
    categories = [] if numeric else sorted(set(map(str, values)))
    places = values if numeric else [categories.index(str(value)) for value in values]
    series = []
    for name, kind, colour, belongs in (
        ("stopped early or collapsed", "dots", 3, lambda trial: trial["status"] != "finished"),
        ("finished", "dots", 0, lambda trial: trial["status"] == "finished"),
        ("chosen", "rings", 1, lambda trial: trial is chosen),
    ):
        points = [(x, trial) for x, trial in zip(places, trials, strict=True) if belongs(trial) and key in trial[group]]
        if points:
            x, y, tips = zip(*((x, trial[group][key], f"trial {trial['trial']}") for x, trial in points), strict=True)
            series.append(Series(name, x, y, kind, colour, tips))
    log_x = numeric and min(places) > 0 and max(places) >= _LOG_RATIO * min(places)
    return Chart(f"{title} against {label}", label, series, log_x, categories=categories)


def bench_page(record: Json) -> Json:
    """Everything that bench.html shows."""
    return {
        "record": record,
        "verdict": _verdict(record["tables"][0]),
        "caption": bench_tables.caption(record),
        "footnotes": bench_tables.footnotes(record),
        "cell_text": bench_tables.cell_text,
        "test_texts": bench_tables.test_texts,
    }


def _is_baseline(row: Json) -> bool:
    return row["method"].partition("[")[0] in _BASELINES


def _verdict(table: Json) -> Json:
    """The best method that adapts, against the best that does not on the same features."""
    rows = [{**row, **row["cells"][-1]} for row in table["rows"] if row["cells"][-1] and not row["source"]]
    if not rows:
        return {"tone": "plain", "headline": "No method has finished all its runs yet"}
    best = max(rows, key=lambda row: (not _is_baseline(row), row["mean"]))
    title = f"{best['method']} scores {best['mean']:.1f} ({table['title']})"
    alike = [row for row in rows if _is_baseline(row) and row["backbone"] == best["backbone"]]
    if best in alike or not alike:
        return {"tone": "plain", "headline": title}
    baseline = max(alike, key=lambda row: row["mean"])
    gain = best["mean"] - baseline["mean"]
    tone = "plain" if abs(gain) < 1 else "good" if gain > 0 else "bad"
    return {"tone": tone, "headline": f"{title}, {gain:+.1f} against {baseline['method']}, which does not adapt"}
