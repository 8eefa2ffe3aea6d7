"""The cores and the memory that this process may use, which in a container or a Slurm job are not the host's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_MEMBERSHIPS = Path("/proc/self/cgroup")
_CGROUPS = Path("/sys/fs/cgroup")
# By controller, which cgroups v2 leaves unnamed: the limit's file, the usage's, and the reclaimable part's key.
_MEMORY_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) or None if text.isdecimal() else None


def allowed_cores() -> int:
    """The cores that affinity, a container's quota and a Slurm job leave this process."""
    from loky import cpu_count

    cores = cpu_count()
    return min(cores, _number("SLURM_CPUS_PER_TASK") or _number("SLURM_CPUS_ON_NODE") or cores)


def available_memory() -> int:
    """The bytes that can still be taken before the host, a container or a Slurm job runs out."""
    import psutil

    room = [psutil.virtual_memory().available, *_room_in_cgroups()]
    megabytes = _number("SLURM_MEM_PER_NODE") or (_number("SLURM_MEM_PER_CPU") or 0) * allowed_cores()
    if megabytes:
        room.append((megabytes << 20) - psutil.Process().memory_info().rss)
    return max(0, min(room))


def _room_in_cgroups() -> Iterator[int]:
    """What is left in each cgroup above this process. Slurm limits the job, some levels above the task."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in _MEMORY_FILES:
            continue
        limit, usage, reclaimable = _MEMORY_FILES[controller]
        group = PurePosixPath(path.lstrip("/"))
        for folder in (_CGROUPS / controller / level for level in (group, *group.parents)):
            with suppress(OSError, ValueError):  # A level that a container cannot see, or the limit "max".
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                used = int((folder / usage).read_text()) - int(counts.get(reclaimable, 0))
                yield int((folder / limit).read_text()) - used
