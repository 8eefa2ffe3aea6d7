"""`heads bench`: methods over a benchmark's tasks and several seeds, beside the published results."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import featcache
from featcache import InputError, Known, Progress, choose_device, claim, silent

from ..fitting.workers import executor_for, results
from ..problems.renaming import Renames, read_renames
from ..runs.code_version import code_version
from ..runs.records import FORMAT, difference, folder_kind, is_whole, publishing, read_record, write_json
from ..runs.training import check_seed
from . import tables as bench_tables
from .data import Copy
from .manifests import Manifest, load_manifest
from .plan import Job, extractions_for, jobs_for, protocol_for, row_entry
from .scoring import PREDICTION_COLUMNS, problem_of, solve_job
from .variants import Named, Variant, changed_settings, variants_for

log = logging.getLogger(__name__)

RECORD = "bench.json"
BENCH = folder_kind("a benchmark", RECORD)
_RUN_FILE = re.compile(r"[0-9a-f]{32}\.(json|csv)")


@dataclass(frozen=True)
class Bench:
    """A benchmark's folder, and the contents of its bench.json."""

    path: Path
    record: dict[str, Any]

    @property
    def markdown(self) -> str:
        return bench_tables.markdown(self.record)

    def mean(self, method: str, metric: str | None = None) -> float:
        """The mean over tasks and seeds of a row, named as for `against`, by the main metric or the one named."""
        row = bench_tables.find_row(self.record["methods"], method)
        for table in self.record["tables"]:
            if metric in (None, table["metric"]) and (cell := table["rows"][row]["cells"][-1]):
                return cell["mean"]
        raise InputError(f"{self.path} holds no finished {metric or 'result'} of {method}.")


def bench(
    benchmark: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    methods: Sequence[Named] | None = None,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    grid: Mapping[str, Any] | None = None,
    sweeps: Sequence[str | Path] = (),
    backbones: Sequence[str] = (),
    against: str | None = None,
    details: bool = False,
    seeds: Sequence[int] = (0, 1, 2),
    tasks: Sequence[str] | None = None,
    open_set: bool | None = None,
    known: Known = None,
    rename: Renames | None = None,
    shots: int | str | None = None,
    split_seed: int | None = None,
    use_names: bool = True,
    lists: str | Path | None = None,
    extraction: Mapping[str, Any] | None = None,
    finetune_rounds: int = 0,
    teacher: str | None = None,
    part: tuple[int, int] = (1, 1),
    overwrite: bool = False,
    device: str | None = None,
    executor: Executor | None = None,
    progress: Progress = silent,
) -> Bench:
    """Run each method on each task with each seed, and write the tables to the folder `out`.

    Every finished run is kept, so the same call again goes on where it stopped.

    Args:
        benchmark: A name from `manifest_names`, or the path of a manifest.
        data: A folder that holds the domains, as images or as caches.
        out: The result's folder.
        methods: As for `train`, or with settings, as in "dfr[registration=false]". By default `auto`.
        preset: As for `train`, for each method that has it; "dfr[preset=paper]" gives it to one row.
        settings: Each goes to the methods that have it; "dfr.lr" goes to that method alone.
        grid: Lists of values, by setting. Each combination is a row.
        sweeps: Folders of sweeps, each of which adds a row with its chosen settings.
        backbones: Each method runs on each. "own" is a method's own choice. By default all share one.
        against: The row that the others are tested against: "dfr", "dfr[lr=0.01]" or "dfr@resnet50".
        details: Also keep each run's predictions and its scores by class.
        seeds: Seeds of the methods and, unless `split_seed` is given, of the shots.
        tasks: Such as "amazon:dslr"; by default all.
        open_set, known, rename, shots, split_seed, use_names: As in `Inputs`. `open_set` alone takes the
            benchmark's own `known`.
        lists: A folder of fixed splits such as amazon_labeled_3.txt, in place of drawing the shots.
        extraction: Options of `featcache.extract`. The crop is the papers' central one unless given.
        finetune_rounds, teacher: As for `train`.
        part: (i, n) does the i-th of n shares of the runs, counting from 1. Shares may run at once.
        overwrite: Replace another command's result, keeping the runs in common; or this one's, keeping none.
        device, executor, progress: Where the work runs, and who is told.
    """
    manifest, out, seeds = load_manifest(benchmark), Path(out).expanduser(), list(dict.fromkeys(seeds))
    named = [methods] if isinstance(methods, str) else methods or ([] if sweeps else ["auto"])
    variants = variants_for(named, settings or {}, grid, sweeps, preset)
    pairs = list(dict.fromkeys(map(manifest.task, tasks))) if tasks else manifest.tasks
    _check(seeds, part)
    choose_device(device)
    with claim(out, BENCH):  # A wrong --out is refused before any image is extracted.
        pass
    domains = [name for name in manifest.domains if any(name in pair for pair in pairs)]
    copy = Copy(manifest, Path(data), domains, read_renames(rename))
    protocol = protocol_for(copy, variants, open_set, known, shots, split_seed, lists)
    protocol = replace(protocol, use_names=use_names, teacher=teacher)
    variants = [variant.in_table(protocol.open_set) for variant in variants]
    if against is not None:
        bench_tables.rows_called([variant.label for variant in variants], against)
    options = {name: value for name, value in (extraction or {}).items() if value is not None}
    backbones = list(dict.fromkeys([*backbones, *([options.pop("backbone")] if "backbone" in options else [])]))
    jobs, entries = [], []
    for row, (variant, asked, preferred) in enumerate(extractions_for(copy, variants, backbones, options)):
        caches = copy.caches(asked, preferred, progress, device=device, executor=executor)
        jobs += jobs_for(copy, protocol, row, variant, caches, pairs, seeds, asked, finetune_rounds)
        entries.append(row_entry(variant, caches, finetune_rounds, teacher))
    _refuse_twins(entries)
    plan = {
        "benchmark": manifest.name,
        "methods": entries,
        "tasks": [":".join(pair) for pair in pairs],
        "seeds": seeds,
        **{name: getattr(protocol, name) for name in ("open_set", "known", "shots", "split_seed", "use_names")},
        "fixed_lists": protocol.lists and sorted({job.inputs.sources[0].fingerprint for job in jobs}),  # type: ignore[union-attr]
        "same_classes": copy.same_classes,
        "rename": {name: renames for name, renames in copy.renames.items() if any(renames)},
        "finetune_rounds": finetune_rounds,
        "code": code_version(),
    }
    notes = [*filter(None, [manifest.note]), *copy.notes, *copy.class_notes(pairs), *_crop_notes(entries)]
    notes += _setting_notes(variants)
    summarise = partial(_summarise, out, manifest, plan, notes, jobs, against)
    if against is not None:
        bench_tables.find_row(entries, against)

    # Parts run at once, so each holds the folder only while it writes.
    with claim(out, BENCH, overwrite) as output:
        output.can_reuse(partial(difference, plan))
        # Under --overwrite, an unfinished run of the same command goes on: it may be another part's work.
        afresh = overwrite and bool(
            output.earlier and output.earlier["complete"] and not difference(plan, output.earlier)
        )
        distinct = list({job.key: job for job in jobs}.values())
        waiting = [job for job in distinct[part[0] - 1 :: part[1]] if afresh or not _is_done(out, job, details)]
        for job in {(job.row, job.task): job for job in waiting}.values():
            problem_of(job, device)  # Faults show before anything is changed.
        _forget(out, set() if afresh else {job.key for job in jobs})
        summarise()
    try:
        _run(out, waiting, finetune_rounds, details, device, executor, progress)
    finally:
        with claim(out, BENCH):
            if difference(plan, read_record(out / RECORD) or {}):
                raise InputError(f"Another command has replaced {out} meanwhile. Give each its own --out.")
            record = summarise()
    return Bench(out, record)


def _check(seeds: list[int], part: tuple[int, int]) -> None:
    if not seeds:
        raise InputError("There are no seeds. Give --seeds one or more, such as 0,1,2.")
    for seed in seeds:
        check_seed(seed)
    if not 1 <= part[0] <= part[1]:
        raise InputError(f"--part {part[0]}/{part[1]}: parts count from 1. Give I/N with I from 1 to N.")


def _refuse_twins(entries: list[dict[str, Any]]) -> None:
    rows = Counter(f"{entry['method']} on {entry['backbone']}" for entry in entries)
    if twins := [row for row, count in rows.items() if count > 1]:
        raise InputError(f"The table would have two rows for {twins[0]}. Give each method or variant once.")


def _setting_notes(variants: list[Variant]) -> list[str]:
    """The settings that a row's label does not show."""
    notes = []
    for variant in variants:
        unmarked = [setting for setting in changed_settings(variant.method) if setting not in variant.marks]
        if variant.note or unmarked:
            notes.append(variant.note or f"{variant.label}: with {', '.join(unmarked)}.")
    return notes


def _crop_notes(entries: list[dict[str, Any]]) -> list[str]:
    whole = {entry["method"]: None for entry in entries if entry["recipe"] and entry["recipe"]["crop"] != "center"}
    return [f"{', '.join(whole)}: on the whole frame, where the papers take a centre crop."] if whole else []


def _stored(out: Path, job: Job) -> dict[str, Any] | None:
    return read_record(out / "runs" / f"{job.key}.json")


def _is_done(out: Path, job: Job, details: bool) -> bool:
    run = _stored(out, job)
    return run is not None and (not details or ("per_class" in run and (out / "runs" / f"{job.key}.csv").is_file()))


def _forget(out: Path, kept: set[str]) -> None:
    featcache.delete_partial_files(out / "runs")
    for file in (out / "runs").glob("*"):
        if _RUN_FILE.fullmatch(file.name) and file.stem not in kept:
            file.unlink(missing_ok=True)


def _run(
    out: Path,
    jobs: list[Job],
    rounds: int,
    details: bool,
    device: str | None,
    executor: Executor | None,
    progress: Progress,
) -> None:
    if not jobs:
        return
    size = max(job.feature_bytes for job in jobs)
    progress("Runs", 0, len(jobs))
    # Fine-tuning fills every core by itself.
    with executor_for(executor, device, 1 if rounds else len(jobs), 4 * size) as pool, ExitStack() as stack:
        how: dict[str, Any] = {"rounds": rounds, "device": device}
        if pool is None and rounds:
            featcache.home().mkdir(parents=True, exist_ok=True)
            scratch = stack.enter_context(TemporaryDirectory(dir=featcache.home(), prefix="bench-"))
            how |= {"frozen_outputs": Path(scratch), "progress": progress}
        work = [(job, executor is not None, details, how) for job in jobs]
        for done, (key, run, predictions) in enumerate(results(pool, solve_job, work), 1):
            with claim(out, BENCH):
                if predictions:
                    featcache.write_csv(out / "runs" / f"{key}.csv", PREDICTION_COLUMNS, predictions)
                write_json(out / "runs" / f"{key}.json", run)
            progress("Runs", done, len(jobs))


def _summarise(
    out: Path, manifest: Manifest, plan: dict[str, Any], notes: list[str], jobs: list[Job], against: str | None
) -> dict[str, Any]:
    """Write the record and the tables of all stored runs."""
    runs = [
        {"method": job.variant.label, "row": job.row, **run}
        | ({"predictions": f"runs/{job.key}.csv"} if "per_class" in run else {})
        for job in jobs
        if (run := _stored(out, job))
    ]
    tables, published_notes = bench_tables.tabulate(manifest, plan, runs, against)
    unfinished = [f"Unfinished: {len(runs)} of {len(jobs)} runs are in."] if len(runs) < len(jobs) else []
    record = {
        "featcache_format": FORMAT,
        "title": manifest.title,
        "credit": manifest.credit,
        **plan,
        "complete": not unfinished,
        "notes": [*unfinished, *notes, *published_notes],
        "tables": tables,
        "runs": runs,
    }
    earlier = read_record(out / RECORD)
    if earlier is None or difference(record, earlier) or not is_whole(out, earlier):
        with publishing(out, RECORD, record) as folder:
            featcache.write_csv(folder / "results.csv", bench_tables.CSV_HEADER, bench_tables.csv_rows(record))
            if per_class := list(bench_tables.per_class_rows(record)):
                featcache.write_csv(folder / "per_class.csv", bench_tables.PER_CLASS_HEADER, per_class)
            (folder / "results.md").write_text(bench_tables.markdown(record), encoding="utf-8")
            (folder / "results.tex").write_text(bench_tables.latex(record), encoding="utf-8")
    return record
