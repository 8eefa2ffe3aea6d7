"""`featcache prune`: freeing the space under FEATCACHE_HOME. Only names that featcache gives are ever removed."""

import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..atomic import PARTIAL_PREFIX, partial_path
from ..backbones.weights import sha256
from ..errors import InputError
from ..home_folder import CACHES, LEASES, families_file, gate, home, is_ours

DAYS = 30
"""How long an unused cache is kept by default."""

LEFTOVERS = "leftovers of stopped commands"
FEATURES = "caches"
ROUNDS = "weights of fine-tuning rounds"
GIVEN_WEIGHTS = "copies of --weights files"
CHECKPOINTS = "unfinished fine-tuning"
DERIVED = "compiled networks, embedded texts and receipts"
RUN_NOTES = "notes of where runs lie"

CONSEQUENCES = {
    FEATURES: "They are extracted again when needed. Runs still predict; to review one, repeat its command first.",
    ROUNDS: "A run keeps its last round's as backbone.safetensors. Of earlier rounds these are the only copies.",
    GIVEN_WEIGHTS: "These may be the only copies. A cache made with them needs --weights FILE before it can grow.",
}
"""What removing each kind of entry costs."""

IN_USE = "in use"
RECENT = "used recently"
RUN_EXISTS = "still of use"
ONLY_COPY = "perhaps the only copy"

_KINDS = {
    rf"{CACHES}/[^/]+-[0-9a-f]{{12}}/[^/]*-[0-9a-f]{{16}}": FEATURES,
    r"weights/finetuned-[0-9a-f]{32}\.safetensors": ROUNDS,
    r"weights/(from-)?[0-9a-f]{64}\.safetensors": GIVEN_WEIGHTS,
    r"finetuning/[0-9a-f]{32}": CHECKPOINTS,
    r"receipts/[0-9a-f]{32}\.run": RUN_NOTES,
    r"(compiled|receipts|texts)/[0-9a-f]{32}(\.xml|\.bin|\.npy)?": DERIVED,
    rf"(.*/)?{re.escape(PARTIAL_PREFIX)}[0-9a-f]{{8}}[^/]*|(finetuning/tmp|bench-)[a-z0-9_]{{8}}": LEFTOVERS,
}
_FOLDERS = (CACHES, "weights", "finetuning", "compiled", "receipts", "texts")


@dataclass(frozen=True)
class Entry:
    """A file or folder under FEATCACHE_HOME. `kept` says why it stays, and is None if it goes."""

    path: Path
    kind: str
    size: int
    """Its share of the bytes that only FEATCACHE_HOME holds: a file that a run links to counts for nothing."""
    kept: str | None


@dataclass(frozen=True)
class Pruned:
    """What `prune` removed, or would remove, and what it left. `processes` are the ids of running commands."""

    home: Path
    removed: list[Entry]
    kept: list[Entry]
    processes: list[int]

    @property
    def freed(self) -> int:
        return sum(entry.size for entry in self.removed)

    @property
    def consequences(self) -> dict[str, str]:
        """What the removal costs, by kind of entry."""
        return {entry.kind: CONSEQUENCES[entry.kind] for entry in self.removed if entry.kind in CONSEQUENCES}


def prune(*, older_than: float = DAYS, weights: bool = False, dry_run: bool = False) -> Pruned:
    """Remove from FEATCACHE_HOME what stopped commands left, fine-tuning rounds' weights, and what is long unused.

    While another process uses the folder, only caches that it has not opened are removed.

    Args:
        older_than: The days since its last use after which an entry goes.
        weights: Also remove the copies of `--weights` files, which may be the only ones.
        dry_run: Remove nothing.
    """
    if not older_than >= 0:
        raise InputError(f"--older-than {older_than}: give a number of days, or 0 for everything.")
    folder = home().absolute()
    with gate(folder) as locked:
        if not locked:
            raise InputError(
                f"{folder} is read-only or has no file locks, so what is in use cannot be told. "
                "Delete its contents by hand while no command runs."
            )
        leases = _running(folder, forget_others=not dry_run)
        families = {family for lease in leases for family in _families(lease)}
        oldest = time.time() - older_than * 86400

        def reason_to_keep(path: Path, kind: str) -> str | None:
            if path.parent.name in families if kind == FEATURES else leases:
                return IN_USE
            if kind == RUN_NOTES:
                is_recent = path.stat().st_mtime > oldest
                return RUN_EXISTS if is_recent or Path(os.fsdecode(path.read_bytes())).exists() else None
            if kind == GIVEN_WEIGHTS:
                return None if weights else ONLY_COPY
            return RECENT if kind not in (LEFTOVERS, ROUNDS) and _last_use(path) > oldest else None

        kinds = _kinds_in(folder)
        reasons = {path: reason_to_keep(path, kind) for path, kind in kinds.items()}
        for cache in [path for path, kind in kinds.items() if kind == FEATURES and reasons[path]]:
            for path in cache.rglob(f"{PARTIAL_PREFIX}*"):
                kinds[path], reasons[path] = LEFTOVERS, IN_USE if reasons[cache] == IN_USE else None
        sizes = _sizes(list(kinds))
        entries = [Entry(path, kind, sizes[path], reasons[path]) for path, kind in kinds.items()]
        removed = [entry for entry in entries if not entry.kept]
        for entry in () if dry_run else removed:
            _remove(entry.path)
    processes = sorted(int(lease.name.partition("-")[0]) for lease in leases)
    return Pruned(folder, removed, [entry for entry in entries if entry.kept], processes)


def _running(folder: Path, forget_others: bool) -> list[Path]:
    """The leases of other processes that are alive. A lock ends with its process, however that ends."""
    import filelock

    alive = []
    for lease in [lease for lease in (folder / LEASES).glob("[0-9]*-*.lock") if not is_ours(lease)]:
        try:
            filelock.FileLock(lease, timeout=0, fallback_to_soft=False).acquire().lock.release()
        except (filelock.Timeout, PermissionError):
            alive.append(lease)
        else:
            for file in (lease, families_file(lease)) if forget_others else ():
                file.unlink(missing_ok=True)
    return alive


def _families(lease: Path) -> list[str]:
    try:
        return families_file(lease).read_text(encoding="utf-8").splitlines()
    except FileNotFoundError:
        return []


def _kinds_in(folder: Path) -> dict[Path, str]:
    found = [*folder.glob("*"), *folder.glob(f"{CACHES}/*/*")]
    found += [path for name in _FOLDERS for path in (folder / name).glob("*")]
    kinds = {
        path: kind
        for path in sorted(found)
        for pattern, kind in _KINDS.items()
        if re.fullmatch(pattern, path.relative_to(folder).as_posix()) and not path.is_symlink()
    }
    # A round's weights are stored a second time, under their hash.
    twins = [path.with_stem(sha256(path)) for path, kind in kinds.items() if kind == ROUNDS]
    return kinds | {twin: ROUNDS for twin in twins if twin in kinds}


def _last_use(path: Path) -> float:
    """Opening a cache touches its folder. A folder's access time would only tell of the last prune."""
    status = path.stat()
    return status.st_mtime if path.is_dir() else max(status.st_mtime, status.st_atime)


def _sizes(paths: list[Path]) -> dict[Path, int]:
    listed = set(paths)

    def files(path: Path) -> Iterator[os.stat_result]:
        for file in [file for file in path.rglob("*") if file not in listed] if path.is_dir() else [path]:
            try:
                if not file.is_dir():
                    yield file.lstat()
            except FileNotFoundError:  # A running command has renamed it.
                continue

    held = {path: list(files(path)) for path in paths}
    links = Counter(file.st_ino for inside in held.values() for file in inside)
    return {
        path: sum(file.st_size // file.st_nlink for file in inside if links[file.st_ino] >= file.st_nlink)
        for path, inside in held.items()
    }


def _remove(path: Path) -> None:
    """A folder is renamed first, so that an interruption never leaves half a cache under its name."""
    if path.is_dir():
        shutil.rmtree(path.rename(partial_path(path)))
    else:
        path.unlink(missing_ok=True)
