"""What a process uses, as the kernel tells it."""

from __future__ import annotations

import contextlib
import os
import resource
import time
from collections.abc import Iterable
from pathlib import Path


def children(parent: int) -> list[int]:
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == parent:
                found.append(int(pid))
    return found


def name_of(pid: int) -> str | None:
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return None


def cpu_seconds(pids: Iterable[int]) -> float:
    # The id that clock_getcpuclockid(3) gives. It counts nanoseconds, where /proc counts ticks.
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)


def machine_ticks() -> tuple[int, int]:
    """The time of all cores, and the part of it that a virtual machine's host took."""
    ticks = [int(column) for column in Path("/proc/stat").read_text().split()[1:9]]
    return sum(ticks), ticks[-1]


def resident_mib(pid: int) -> dict[str, float]:
    """`total` includes the program's own pages, which its processes share. `private` does not."""
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    names = {"total": "VmRSS", "private": "RssAnon"}
    return {ours: int(fields[theirs].split()[0]) / 1024 for ours, theirs in names.items()}


def descriptors(pid: int) -> int:
    # Only root may list a handler's. Since Linux 6.2, the folder's size is their number.
    folder = f"/proc/{pid}/fd"
    return os.stat(folder).st_size or len(os.listdir(folder))


def raise_descriptor_limit() -> int:
    """Returns this process's new limit."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    return most
