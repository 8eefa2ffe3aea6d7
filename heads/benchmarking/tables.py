"""A benchmark's runs as tables beside the published rows, in Markdown, CSV and LaTeX."""

import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from featcache import InputError, parse_known, short_name, some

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
CSV_HEADER = ("metric", "method", "backbone", "training", "source", "task", "mean", "std", "seeds", "gain", "p_value")
PER_CLASS_HEADER = ("method", "backbone", "task", "seed", "class", "known", "images", "recall", "predictions")
_OPEN_SET = ("hos", "os", "os_star", "unk")
_AT_MOST_LINE_WIDTH = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}"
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


def rows_called(labels: list[str], name: str) -> list[int]:
    """The rows with the label that comes before any `@` in `name`; else those that are variants of that method."""
    wanted = name.partition("@")[0].replace(" ", "")
    rows = [row for row, label in enumerate(labels) if label.replace(" ", "") == wanted]
    rows = rows or [row for row, label in enumerate(labels) if label.partition("[")[0] == wanted]
    if not rows:
        raise InputError(f"'{name}' is not a row of this table. Give one of {', '.join(dict.fromkeys(labels))}.")
    return rows


def find_row(entries: list[Json], name: str) -> int:
    """The one row of a plan that `dfr`, `dfr[lr=0.01]` or `dfr@resnet50` names."""
    named, backbone = rows_called([entry["method"] for entry in entries], name), name.partition("@")[2].strip()
    rows = [row for row in named if not backbone or short_name(entries[row]["backbone"]) == short_name(backbone)]
    if len(rows) != 1:
        choices = ", ".join(f"'{entries[row]['method']}@{entries[row]['backbone']}'" for row in named)
        raise InputError(f"'{name}' is not one row of this table. Give one of {choices}.")
    return rows[0]


def tabulate(manifest: Manifest, plan: Json, runs: list[Json], against: str | None) -> tuple[list[Json], list[str]]:
    """A table for each metric of the protocol, and the notes on its published rows and its test.

    A row has a cell for each task and one for their mean: None, or the mean and sample deviation over seeds.
    A cell stays empty until all its runs are in.
    """
    tasks = [manifest.task(task) for task in plan["tasks"]]
    protocol = plan["open_set"], plan["known"], plan["shots"]
    published = [
        row for row in manifest.published if (row.known is not None, parse_known(row.known), row.shots) == protocol
    ]
    scores = {(run["row"], run["task"], run["seed"]): run["metrics"] for run in runs}
    metrics = [*_OPEN_SET] if plan["open_set"] and all("hos" in run["metrics"] for run in runs) else []
    metrics += [] if metrics and plan["known"] else [manifest.metric]
    baseline = None if against is None else find_row(plan["methods"], against)
    tables, notes = [], [] if baseline is None else [_test_note(plan, baseline)]
    for metric in metrics:
        rows, grids = [], []
        for row, entry in enumerate(plan["methods"]):
            grid = [[scores.get((row, task, seed), {}).get(metric) for seed in plan["seeds"]] for task in plan["tasks"]]
            means = [None if None in column else statistics.fmean(column) for column in zip(*grid, strict=True)]
            cells = [*map(_over_seeds, [*grid, means])]
            rows.append(_row(entry["method"], entry["backbone"], entry["training"], None, cells))
            grids.append(grid)
        for row, grid in enumerate(grids if baseline is not None else []):
            rows[row]["test"] = None if row == baseline else paired_test(grid, grids[baseline or 0])
        for paper in published:
            if any(cells := _published_cells(manifest, paper, metric, tasks)):
                rows.append(_row(paper.method, paper.backbone, paper.training, paper.source, cells))
                notes += [f"{paper.method}: {paper.note}"] if paper.note else []
        columns = [*map(manifest.heading, tasks), "Mean"]
        tables.append({"metric": metric, "title": METRICS[metric], "columns": columns, "rows": rows})
    return tables, list(dict.fromkeys(notes))


def paired_test(ours: list[list[Any]], theirs: list[list[Any]]) -> Json | None:
    """The mean difference of two (tasks, seeds) grids, and a two-sided paired t-test's p-value, if it has one.

    The pairs are tasks, since a task's seeds share its images. A single task's are its seeds.
    """
    from scipy.stats import t

    if any(None in scores for scores in (*ours, *theirs)):
        return None
    by_seed = np.array(ours) - np.array(theirs)
    differences = by_seed.mean(1) if len(by_seed) > 1 else by_seed[0]
    test = {"difference": float(differences.mean()), "p_value": None}
    if np.ptp(differences) > 1e-9:
        error = differences.std(ddof=1) / len(differences) ** 0.5
        test["p_value"] = float(2 * t.sf(abs(differences.mean()) / error, len(differences) - 1))
    return test


def _test_note(plan: Json, baseline: int) -> str:
    entry, pairs = plan["methods"][baseline], "tasks" if len(plan["tasks"]) > 1 else "seeds"
    return (
        f"Gain is over {entry['method']} on {entry['backbone']}; p is that of a two-sided paired t-test over the "
        f"{len(plan[pairs])} {pairs}, not corrected for the number of rows."
    )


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


def _setting(record: Json) -> str:
    known = record["known"]
    if known:
        return (
            f"open set with {known} known classes"
            if isinstance(known, int)
            else f"open set with {some(known, 8)} known"
        )
    if record.get("same_classes", True):
        return "closed set"
    return "open set with the domains as they are" if record["open_set"] else "closed set on each task's shared classes"


def caption(record: Json) -> str:
    """The benchmark and its protocol, in a line."""
    parts = [record["title"], _setting(record)]
    if shots := record["shots"]:
        labelled = f"{shots} of the source labelled" if shots.endswith("%") else f"{shots}-shot"
        parts.append(labelled + (" by fixed lists" if record["fixed_lists"] else ""))
    seeds = record["seeds"]
    parts.append(f"mean ± deviation over {len(seeds)} seeds" if len(seeds) > 1 else f"seed {seeds[0]}")
    return ", ".join(parts)


def _lines(table: Json, plain: Callable[[str], str], bold: Callable[[str], str]) -> Iterator[list[str]]:
    """The header and the rows. Where several were measured, each column's best of those is bold."""
    measured = [row for row in table["rows"] if not row["source"]]
    tested = any("test" in row for row in measured)
    columns = zip(*(row["cells"] for row in measured), strict=True)
    best = [max((round(cell["mean"], 1) for cell in column if cell), default=None) for column in columns]
    yield list(map(plain, ["Method", "Backbone", *table["columns"], *(["Gain", "p"] if tested else [])]))
    for row in table["rows"]:
        line = [
            plain(row["method"] + (" (published)" if row["source"] else "")),
            plain(f"{row['backbone']}, {row['training']}"),
        ]
        competes = len(measured) > 1 and not row["source"]
        for cell, top in zip(row["cells"], best, strict=True):
            text = plain(cell_text(cell))
            line.append(bold(text) if competes and cell and round(cell["mean"], 1) == top else text)
        yield line + (list(map(plain, test_texts(row))) if tested else [])


def test_texts(row: Json) -> tuple[str, str]:
    """A row's gain over the row that it is tested against, and the p-value."""
    if not (test := row.get("test")):
        return "-", "-"
    p_value = test["p_value"]
    return f"{test['difference']:+.1f}", "-" if p_value is None else f"{p_value:.3f}" if p_value >= 0.001 else "<0.001"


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
        return re.sub(r"([\\|<>`]|(?<=\])\()", r"\\\1", words)

    blocks = [text(caption(record))]
    for table in record["tables"]:
        header, *rows = _lines(table, text, "**{}**".format)
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = [header, ["-" * width for width in widths], *rows]
        blocks.append(f"{table['title']} (%)")
        blocks.append("\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines))
    blocks.append("\n".join(f"- {text(note)}" for note in footnotes(record)))
    return "\n\n".join(blocks).strip() + "\n"


def latex(record: Json) -> str:
    """A `table` environment for each metric, shrunk to the line if it is wider. It needs booktabs and graphicx."""
    marks = str.maketrans(_LATEX)
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    lines += [f"% {' '.join(note.split())}" for note in footnotes(record)]
    for table in record["tables"]:
        cells = list(_lines(table, lambda text: text.translate(marks), r"\textbf{{{}}}".format))
        header, *rows = (" & ".join(line) + r" \\" for line in cells)
        if (measured := sum(not row["source"] for row in table["rows"])) < len(rows):
            rows.insert(measured, r"\midrule")
        title = f"{table['title']} (%). {caption(record)}.".translate(marks)
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{title}}}", _AT_MOST_LINE_WIDTH + "{%"]
        lines += [rf"\begin{{tabular}}{{ll{'c' * (len(cells[0]) - 2)}}}", r"\toprule", header, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
    return "\n".join(lines) + "\n"


def csv_rows(record: Json) -> Iterator[list[Any]]:
    """A row for each filled cell, under CSV_HEADER."""
    for table in record["tables"]:
        for row in table["rows"]:
            about = [table["metric"], row["method"], row["backbone"], row["training"], row["source"] or "measured"]
            seeds = None if row["source"] else len(record["seeds"])
            for task, cell in zip([*record["tasks"], "mean"], row["cells"], strict=True):
                if cell:
                    test = (row.get("test") if task == "mean" else None) or {}
                    figures = round(cell["mean"], 4), cell["std"] and round(cell["std"], 4)
                    yield [*about, task, *figures, seeds, test.get("difference"), test.get("p_value")]


def per_class_rows(record: Json) -> Iterator[list[Any]]:
    """A row for each class of each run that kept its details, under PER_CLASS_HEADER."""
    for run in record["runs"]:
        about = [run["method"], record["methods"][run["row"]]["backbone"], run["task"], run["seed"]]
        for scores in run.get("per_class", []):
            yield [
                *about,
                scores["class"],
                scores["known"],
                scores["images"],
                round(scores["recall"], 4),
                run["predictions"],
            ]
