"""The file at `--out`: only one that this product wrote is ever replaced."""

from contextlib import suppress
from pathlib import Path

from featcache import InputError

REPORT = "report.html"
REPORT_MARK = "<!doctype html><!-- featcache report"


def claim_file(out: Path, beginning: str, kind: str) -> bool:
    """Whether `out` holds a file of this `kind`, known by its `beginning`. Anything else there is refused."""
    if not out.exists():
        return False
    if out.is_file():
        with out.open("rb") as file:
            found = file.read(len(beginning))
        if found in (b"", beginning.encode()):
            return bool(found)
    raise InputError(
        f"{out} already holds something other than featcache's {kind}, and is left untouched. "
        "Give --out the name of a new file."
    )


def forget_report(folder: Path) -> None:
    """Remove the report in a folder whose result is being replaced, where it would describe the old one."""
    with suppress(InputError):
        if claim_file(folder / REPORT, REPORT_MARK, "report"):
            (folder / REPORT).unlink(missing_ok=True)
