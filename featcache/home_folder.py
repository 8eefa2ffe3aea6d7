"""FEATCACHE_HOME: what is kept between commands, and which running commands use it.

A process that touches the folder holds a lease until it ends: a locked file, beside a list of the families of
caches that it has opened. Leases are taken behind a gate, which `prune` holds while it works.
"""

import atexit
import functools
import os
import secrets
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path

import platformdirs

from .outputs import exclusive_lock

LEASES = "in-use"
CACHES = "caches"


def home_path() -> Path:
    """Where `home` is, without using it."""
    return Path(os.environ.get("FEATCACHE_HOME") or platformdirs.user_cache_dir("featcache")).expanduser()


def home() -> Path:
    """The folder for what is kept between commands: FEATCACHE_HOME, or the user's cache directory."""
    folder = home_path()
    _lease(folder.absolute(), os.getpid())
    return folder


def use_cache(cache: Path) -> None:
    """Keep a cache under `home` from being pruned while this process lives, and note when it was last used."""
    folder, cache = home_path().absolute(), cache.resolve()
    if cache.parent.parent != (folder / CACHES).resolve():
        return
    _list_family(_lease(folder, os.getpid()), cache.parent.name)
    with suppress(OSError):
        os.utime(cache)


def gate(folder: Path) -> AbstractContextManager[bool]:
    """The lock under which leases are taken and read."""
    return exclusive_lock(folder / LEASES / "gate", folder)


@functools.cache
def _lease(folder: Path, process: int) -> Path:
    lease, held = folder / LEASES / f"{process}-{secrets.token_hex(4)}.lock", ExitStack()
    with suppress(OSError):  # Nobody prunes a read-only folder.
        lease.parent.mkdir(parents=True, exist_ok=True)
        with gate(folder):
            held.enter_context(exclusive_lock(lease, folder))
        held.callback(families_file(lease).unlink, missing_ok=True)
        atexit.register(held.close)
    return lease


@functools.cache
def _list_family(lease: Path, family: str) -> None:
    """A whole family is listed, since an extraction borrows features from its neighbours."""
    with suppress(OSError), gate(lease.parent.parent), families_file(lease).open("a", encoding="utf-8") as file:
        print(family, file=file)


def families_file(lease: Path) -> Path:
    return lease.with_suffix(".caches")


def is_ours(lease: Path) -> bool:
    """Whether a lease is this process's."""
    return lease == _lease(lease.parent.parent, os.getpid())
