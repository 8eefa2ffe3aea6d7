"""`heads report`: one self-contained page for a run, a sweep or a benchmark."""

import importlib.metadata
import json
from pathlib import Path
from typing import Any

import jinja2

from featcache import InputError, OutputKind, claim, content_hash, counted, sampled, write_bytes

from ..runs.records import REPORT, REPORT_MARK, read_record, report_mark


def report(
    result: Any,
    out: str | Path | None = None,
    *,
    root: str | Path | None = None,
    thumbnails: bool = True,
    overwrite: bool = False,
) -> Path:
    """Write an HTML page that opens offline, and return its path. Parts whose caches or images have gone are left out.

    Args:
        result: A `Run`, `Sweep` or `Bench`, or its folder.
        out: The page; by default report.html in that folder, which is removed when the result is replaced.
        root: Where the target's paths start, if its images have moved or its features were imported.
        thumbnails: Whether the page holds pictures of the images.
        overwrite: Replace the report of another result at `out`.
    """
    folder = Path(getattr(result, "path", result)).expanduser()
    kind, record = _record_in(folder)
    if root is not None and not Path(root).is_dir():
        raise InputError(f"--root {root} is not a folder. Give the one where the target's paths start.")
    identity = content_hash(json.dumps(record).encode()).hex()[:12]
    mark = REPORT_MARK + f" of {identity} -->".encode()
    page = folder / REPORT if out is None else out
    with claim(page, OutputKind("a report", report_mark), overwrite or out is None) as output:
        output.can_reuse(lambda earlier: None if earlier == mark else "the report of another result")
        content = _content(kind, folder, record, None if root is None else Path(root), thumbnails)
        content |= {"name": folder.resolve().name, "identity": identity}
        write_bytes(output.path, mark + b"\n" + _render(kind, content).encode(errors="backslashreplace"))
    return output.path


def _render(kind: str, content: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["commas"] = "{:,}".format
    templates.filters |= {"counted": counted, "sampled": sampled}
    return templates.get_template(f"{kind}.html").render(content, version=importlib.metadata.version("featcache"))


def _record_in(folder: Path) -> tuple[str, dict[str, Any]]:
    for kind in ("run", "sweep", "bench"):
        if record := read_record(folder / f"{kind}.json"):
            return kind, record
    raise InputError(
        f"{folder} is not a run, a sweep or a benchmark. Give the --out folder of `heads train`, `sweep` or `bench`."
    )


def _content(kind: str, folder: Path, record: dict[str, Any], root: Path | None, thumbnails: bool) -> dict[str, Any]:
    from ..runs.run import open_run
    from .evidence import Evidence
    from .run_page import run_page

    trials = {}
    if kind != "run":
        from ..sweeps.sweeping import open_sweep
        from .comparisons import bench_page, sweep_page

        if kind == "bench":
            return bench_page(record)
        trials = sweep_page(open_sweep(folder))
    return run_page(Evidence(open_run(folder), root, thumbnails)) | trials
