"""How much of this computer's memory a process may still take."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class _Controller(NamedTuple):
    """Where one version of Linux's control groups keeps its figures."""

    mount: str
    limit: str
    usage: str
    cache: tuple[str, ...]
    """The entries of memory.stat that count as used, although the system gives them up on demand."""


_V1 = _Controller(
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_V2 = _Controller("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable"))


def free_memory(root: Path = Path("/")) -> int:
    """What is free, or what a container or a Slurm job has left if that is less."""
    rooms = [psutil.virtual_memory().available]
    for folder, controller in _groups(root):
        with suppress(OSError, ValueError):  # a group without a limit has no such file, or one that says "max"
            rooms.append(int((folder / controller.limit).read_text()) - _used(folder, controller))
    return max(0, min(rooms))


def _groups(root: Path) -> Iterator[tuple[Path, _Controller]]:
    """This process's group and all above it. Slurm limits the job, not the step; a container sees only the top."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, names, path = line.split(":", 2)
        if not names or "memory" in names.split(","):
            controller, group = _V1 if names else _V2, Path(path.lstrip("/"))
            yield from ((root / controller.mount / each, controller) for each in (group, *group.parents))


def _used(folder: Path, controller: _Controller) -> int:
    used = 0
    with suppress(OSError):  # some sandboxes show the limit alone
        used = int((folder / controller.usage).read_text())
        entries = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
        used -= sum(int(entries.get(name, 0)) for name in controller.cache)
    return max(0, used)


def return_memory() -> None:
    """Give what this process has freed back to the system. glibc keeps all that lies below a block in use."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
