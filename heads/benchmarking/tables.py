"""A benchmark's runs as tables beside the published rows, in Markdown, CSV and LaTeX."""

import re
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from .manifests import Manifest, Published

Json = dict[str, Any]

METRICS = {
    "accuracy": "Accuracy",
    "mean_class_accuracy": "Mean class accuracy",
    "hos": "HOS",
    "os": "OS",
    "os_star": "OS*",
    "unk": "UNK",
}
CSV_HEADER = ("metric", "method", "backbone", "training", "source", "task", "mean", "std", "seeds")
_OPEN_SET = ("hos", "os", "os_star", "unk")
_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "[": "{[}",
    "*": "{*}",
    "→": r"$\rightarrow$",
    "±": r"$\pm$",
}


def tabulate(manifest: Manifest, plan: Json, runs: list[Json]) -> tuple[list[Json], list[str]]:
    """A table for each metric of the protocol, and the notes on its published rows.

    A row has a cell for each task and one for their mean: None, or the mean and sample deviation over seeds.
    A cell stays empty until all its runs are in.
    """
    tasks = [manifest.task(task) for task in plan["tasks"]]
    open_set = plan["known"] is not None
    published = [row for row in manifest.published if (row.known, row.shots) == (plan["known"], plan["shots"])]
    scores = {(run["method"], run["task"], run["seed"]): run["metrics"] for run in runs}
    tables, notes = [], []
    for metric in _OPEN_SET if open_set and all("hos" in run["metrics"] for run in runs) else [manifest.metric]:
        rows = []
        for method in plan["methods"]:
            name = method["method"]
            grid = [
                [scores.get((name, task, seed), {}).get(metric) for seed in plan["seeds"]] for task in plan["tasks"]
            ]
            means = [None if None in column else statistics.fmean(column) for column in zip(*grid, strict=True)]
            rows.append(_row(name, method["backbone"], method["training"], None, [*map(_over_seeds, [*grid, means])]))
        for paper in published:
            if any(cells := _published_cells(manifest, paper, metric, tasks)):
                rows.append(_row(paper.method, paper.backbone, paper.training, paper.source, cells))
                notes += [f"{paper.method}: {paper.note}"] if paper.note else []
        columns = [*map(manifest.heading, tasks), "Mean"]
        tables.append({"metric": metric, "title": METRICS[metric], "columns": columns, "rows": rows})
    return tables, list(dict.fromkeys(notes))


def _row(method: str, backbone: str, training: str, source: str | None, cells: list[Json | None]) -> Json:
    return {"method": method, "backbone": backbone, "training": training, "source": source, "cells": cells}


def _over_seeds(values: Sequence[Any]) -> Json | None:
    if None in values:
        return None
    return {"mean": statistics.fmean(values), "std": statistics.stdev(values) if len(values) > 1 else None}


def _published_cells(
    manifest: Manifest, row: Published, metric: str, tasks: list[tuple[str, str]]
) -> list[Json | None]:
    """A paper's mean stands only for all its tasks; for fewer, it is the mean of those tasks' values."""
    by_task = dict(zip(manifest.tasks, row.per_task.get(metric, []), strict=False))
    values: list[Any] = [by_task.get(task) for task in tasks]
    if set(tasks) == set(manifest.tasks):
        mean = row.mean.get(metric)
        values = [mean] if len(tasks) == 1 else values
    else:
        mean = None if None in values else statistics.fmean(values)
    return [_over_seeds([value]) for value in [*values, mean]]


def caption(record: Json) -> str:
    """The benchmark and its protocol, in a line."""
    parts = [record["title"], f"open set with {record['known']} known classes" if record["known"] else "closed set"]
    if shots := record["shots"]:
        labelled = f"{shots} of the source labelled" if shots.endswith("%") else f"{shots}-shot"
        parts.append(labelled + (" by fixed lists" if record["fixed_lists"] else ""))
    seeds = record["seeds"]
    parts.append(f"mean ± deviation over {len(seeds)} seeds" if len(seeds) > 1 else f"seed {seeds[0]}")
    return ", ".join(parts)


def _lines(table: Json) -> Iterator[list[str]]:
    yield ["Method", "Backbone", *table["columns"]]
    for row in table["rows"]:
        name = row["method"] + (" (published)" if row["source"] else "")
        yield [name, f"{row['backbone']}, {row['training']}", *map(cell_text, row["cells"])]


def cell_text(cell: Json | None) -> str:
    if cell is None:
        return "-"
    return f"{cell['mean']:.1f}" + ("" if cell["std"] is None else f" ± {cell['std']:.1f}")


def footnotes(record: Json) -> list[str]:
    """The notes, and where each published row is from."""
    sources: dict[str, dict[str, None]] = {}
    for row in (row for table in record["tables"] for row in table["rows"] if row["source"]):
        sources.setdefault(row["source"], {})[row["method"]] = None
    return [*record["notes"], *(f"{', '.join(names)}: from {source}." for source, names in sources.items())]


def markdown(record: Json) -> str:
    """The tables, aligned so that they also read well in a terminal."""

    def text(words: str) -> str:
        return re.sub(r"([\\|<>`\[\]])", r"\\\1", words)

    blocks = [text(caption(record))]
    for table in record["tables"]:
        header, *rows = ([text(cell) for cell in line] for line in _lines(table))
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = [header, ["-" * width for width in widths], *rows]
        blocks.append(f"{table['title']} (%)")
        blocks.append("\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines))
    blocks.append("\n".join(f"- {text(note)}" for note in footnotes(record)))
    return "\n\n".join(blocks).strip() + "\n"


def latex(record: Json) -> str:
    """A `table` environment for each metric, with no need of packages."""
    marks = str.maketrans(_LATEX)
    lines = [f"% {' '.join(note.split())}" for note in footnotes(record)]
    for table in record["tables"]:
        header, *rows = (" & ".join(cell.translate(marks) for cell in line) + r" \\" for line in _lines(table))
        title = f"{table['title']} (%). {caption(record)}.".translate(marks)
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{title}}}"]
        lines += [rf"\begin{{tabular}}{{ll{'c' * len(table['columns'])}}}", r"\hline", header, r"\hline", *rows]
        lines += [r"\hline", r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def csv_rows(record: Json) -> Iterator[list[Any]]:
    """A row for each filled cell, under CSV_HEADER."""
    for table in record["tables"]:
        for row in table["rows"]:
            about = [table["metric"], row["method"], row["backbone"], row["training"], row["source"] or "measured"]
            seeds = None if row["source"] else len(record["seeds"])
            for task, cell in zip([*record["tasks"], "mean"], row["cells"], strict=True):
                if cell:
                    yield [*about, task, round(cell["mean"], 4), cell["std"] and round(cell["std"], 4), seeds]
