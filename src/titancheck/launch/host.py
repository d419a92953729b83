"""The cores and memory that this process may use, which in a container are not the machine's."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def usable_cores(membership: Path = MEMBERSHIP, root: Path = CGROUPS) -> tuple[int, ...]:
    cores = sorted(os.sched_getaffinity(0))
    for group in _groups("cpu", membership, root):
        limit = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(limit) == 2:  # a quota and its period; "max" and -1 are no numbers here
            del cores[max(1, math.floor(limit[0] / limit[1])) :]
    return tuple(cores)


def usable_megabytes(membership: Path = MEMBERSHIP, root: Path = CGROUPS) -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _groups("memory", membership, root):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            limits += _numbers(group / name)
    return min(limits) >> 20


def _groups(controller: str, membership: Path, root: Path) -> Iterator[Path]:
    """Our control group and those above it, in version 1 or 2: the limit of each one binds."""
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = root / controller if controllers else root
            own = Path(path.lstrip("/"))
            yield from (top / group for group in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in _read(path).split() if word.isdecimal()]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
