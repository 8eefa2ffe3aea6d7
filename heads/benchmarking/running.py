"""`heads bench`: methods over a benchmark's tasks and several seeds, beside the published results."""

import importlib.metadata
import logging
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import featcache
from featcache import InputError, Progress, choose_device, claim, silent

from ..fitting.engine import threads
from ..fitting.workers import executor_for, results
from ..method import Method
from ..problems.problem import load_problem
from ..runs.code_version import code_version
from ..runs.finetune_loop import solve_with_finetuning
from ..runs.records import FORMAT, difference, folder_kind, is_whole, publishing, read_record, write_json
from ..runs.training import check_seed
from . import tables as bench_tables
from .data import Copy
from .manifests import Manifest, load_manifest
from .plan import Job, jobs_for, method_entry, methods_for, protocol_for

log = logging.getLogger(__name__)

RECORD = "bench.json"
BENCH = folder_kind("a benchmark", RECORD)
_RUN_FILE = re.compile(r"[0-9a-f]{32}\.json")


@dataclass(frozen=True)
class Bench:
    """A benchmark's folder, and the contents of its bench.json."""

    path: Path
    record: dict[str, Any]

    @property
    def markdown(self) -> str:
        return bench_tables.markdown(self.record)

    def mean(self, method: str, metric: str | None = None) -> float:
        """A method's mean over tasks and seeds, by the protocol's main metric or the one named."""
        for table in self.record["tables"]:
            for row in table["rows"] if metric in (None, table["metric"]) else ():
                if row["method"] == method and not row["source"] and row["cells"][-1]:
                    return row["cells"][-1]["mean"]
        raise InputError(f"{self.path} holds no finished {metric or 'result'} of {method}.")


def bench(
    benchmark: str | Path,
    data: str | Path,
    out: str | Path,
    *,
    methods: Sequence[str | Method | type[Method]] = ("auto",),
    settings: Mapping[str, Any] | None = None,
    seeds: Sequence[int] = (0, 1, 2),
    tasks: Sequence[str] | None = None,
    open_set: bool | None = None,
    known: int | None = None,
    shots: int | str | None = None,
    split_seed: int | None = None,
    lists: str | Path | None = None,
    extraction: Mapping[str, Any] | None = None,
    finetune_rounds: int = 0,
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
        methods: As for `train`.
        settings: Each goes to the methods that have it; "dfr.lr" goes to that method alone.
        seeds: Seeds of the methods and, unless `split_seed` is given, of the shots.
        tasks: Such as "amazon:dslr"; by default all.
        open_set, known, shots, split_seed: As in `Inputs`. `open_set` alone takes the benchmark's own `known`.
        lists: A folder of fixed splits such as amazon_labeled_3.txt, in place of drawing the shots.
        extraction: Options of `featcache.extract`. The crop is the papers' central one unless given.
        finetune_rounds: As for `train`.
        part: (i, n) does the i-th of n shares of the runs, counting from 1. Shares may run at once.
        overwrite: Replace another command's result, keeping the runs in common; or this one's, keeping none.
        device, executor, progress: Where the work runs, and who is told.
    """
    manifest, out, seeds = load_manifest(benchmark), Path(out).expanduser(), list(dict.fromkeys(seeds))
    chosen = methods_for([methods] if isinstance(methods, str) else methods, settings or {})
    protocol = protocol_for(manifest, chosen, open_set, known, shots, split_seed, lists)
    pairs = list(dict.fromkeys(map(manifest.task, tasks))) if tasks else manifest.tasks
    _check(seeds, part)
    choose_device(device)
    with claim(out, BENCH):  # A wrong --out is refused before any image is extracted.
        pass
    copy = Copy(manifest, Path(data), [name for name in manifest.domains if any(name in pair for pair in pairs)])
    asked = {name: value for name, value in (extraction or {}).items() if value is not None}
    jobs, entries = [], []
    for method in chosen:
        caches = copy.caches(asked, method.extraction, progress, device=device, executor=executor)
        jobs += jobs_for(manifest, protocol, method, caches, pairs, seeds, asked, finetune_rounds)
        entries.append(method_entry(method, caches, finetune_rounds))
    plan = {
        "benchmark": manifest.name,
        "methods": entries,
        "tasks": [":".join(pair) for pair in pairs],
        "seeds": seeds,
        **{name: getattr(protocol, name) for name in ("open_set", "known", "shots", "split_seed")},
        "fixed_lists": protocol.lists and sorted({job.inputs.sources[0].fingerprint for job in jobs}),  # type: ignore[union-attr]
        "finetune_rounds": finetune_rounds,
        "code": code_version(),
    }
    notes = [*filter(None, [manifest.note]), *copy.notes, *_crop_notes(entries)]

    # Parts run at once, so each holds the folder only while it writes.
    with claim(out, BENCH, overwrite) as output:
        output.can_reuse(partial(difference, plan))
        # Under --overwrite, an unfinished run of the same command goes on: it may be another part's work.
        afresh = overwrite and bool(
            output.earlier and output.earlier["complete"] and not difference(plan, output.earlier)
        )
        waiting = [job for job in jobs[part[0] - 1 :: part[1]] if afresh or _stored(out, job) is None]
        for job in {(job.method.name, job.task): job for job in waiting}.values():
            load_problem(job.inputs, job.method, device)  # Faults show before anything is changed.
        _forget(out, set() if afresh else {job.key for job in jobs})
        _summarise(out, manifest, plan, notes, jobs)
    try:
        _run(out, waiting, finetune_rounds, device, executor, progress)
    finally:
        with claim(out, BENCH):
            if difference(plan, read_record(out / RECORD) or {}):
                raise InputError(f"Another command has replaced {out} meanwhile. Give each its own --out.")
            record = _summarise(out, manifest, plan, notes, jobs)
    return Bench(out, record)


def _check(seeds: list[int], part: tuple[int, int]) -> None:
    if not seeds:
        raise InputError("There are no seeds. Give --seeds one or more, such as 0,1,2.")
    for seed in seeds:
        check_seed(seed)
    if not 1 <= part[0] <= part[1]:
        raise InputError(f"--part {part[0]}/{part[1]}: parts count from 1. Give I/N with I from 1 to N.")


def _crop_notes(entries: list[dict[str, Any]]) -> list[str]:
    whole = [entry["method"] for entry in entries if entry["recipe"] and entry["recipe"]["crop"] != "center"]
    return [f"{', '.join(whole)}: on the whole frame, where the papers take a centre crop."] if whole else []


def _stored(out: Path, job: Job) -> dict[str, Any] | None:
    return read_record(out / "runs" / f"{job.key}.json")


def _forget(out: Path, kept: set[str]) -> None:
    featcache.delete_partial_files(out / "runs")
    for file in (out / "runs").glob("*.json"):
        if _RUN_FILE.fullmatch(file.name) and file.stem not in kept:
            file.unlink(missing_ok=True)


def _run(
    out: Path,
    jobs: list[Job],
    rounds: int,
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
        work = [(job, executor is not None, how) for job in jobs]
        for done, (key, run) in enumerate(results(pool, _solve, work), 1):
            with claim(out, BENCH):
                write_json(out / "runs" / f"{key}.json", run)
            progress("Runs", done, len(jobs))


def _solve(job: Job, on_cluster: bool, how: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    with threads(featcache.worker_threads()) if on_cluster else nullcontext():
        problem = load_problem(job.inputs, job.method, how["device"])
        result = solve_with_finetuning(problem, job.method, job.seed, **how)
        return job.key, {
            "featcache_format": FORMAT,
            "method": job.method.name,
            "task": job.task,
            "seed": job.seed,
            "metrics": result.scores,
            "steps": result.classifier.notes.get("steps", 0),
            "seconds": round(result.seconds, 2),
            "device": str(result.task.device),
            "version": importlib.metadata.version("featcache"),
        }


def _summarise(
    out: Path, manifest: Manifest, plan: dict[str, Any], notes: list[str], jobs: list[Job]
) -> dict[str, Any]:
    """Write the record and the tables of all stored runs."""
    runs = [run for job in jobs if (run := _stored(out, job))]
    tables, published_notes = bench_tables.tabulate(manifest, plan, runs)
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
            (folder / "results.md").write_text(bench_tables.markdown(record), encoding="utf-8")
            (folder / "results.tex").write_text(bench_tables.latex(record), encoding="utf-8")
    return record
