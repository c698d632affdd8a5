"""How much memory and how many CPUs this process may use."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from bridgecore import SizeError

__all__ = ["check_size", "too_large", "usable_cpus"]

_ROOT = Path("/")
# From this size on, reading the system's limits costs under one percent of the copy.
WORTH_ASKING = 64 << 20
_ADDRESS_SPACE = 1 << 47


def check_size(nbytes: int) -> int:
    """Return the size of a copy, or raise if it cannot fit beside what the process holds.

    Linux may grant such an allocation, and then kill the process as it is written. What other
    processes use is not counted, so that no copy is refused which could have been made.
    """
    if nbytes > WORTH_ASKING and nbytes > _room():
        raise too_large(nbytes)
    return nbytes


def too_large(nbytes: int) -> SizeError:
    """Return the error for a copy of that size."""
    return SizeError(
        f"A copy of {nbytes:,} bytes does not fit in memory. Convert the value in slices, or "
        "share it with readonly=True."
    )


def _room() -> int:
    return _memory_limit() - sum(_sizes("proc/self/status", "RssAnon|VmSwap"))


def _sizes(name: str, keys: str) -> list[int]:
    return [int(size) << 10 for size in re.findall(rf"(?:{keys}):\s+(\d+) kB", _text(_ROOT / name))]


@cache
def _memory_limit() -> int:
    names = ("memory.max", "memory.limit_in_bytes")
    groups = (limit for group in _cgroups("memory") for limit in _numbers(group, *names))
    memory = min([_ADDRESS_SPACE, *_sizes("proc/meminfo", "MemTotal"), *groups])
    return memory + sum(_sizes("proc/meminfo", "SwapTotal"))


def usable_cpus() -> int:
    """Return the least of the CPU affinity, the cgroup's quota and `OMP_NUM_THREADS`.

    torchrun, Ray and joblib set that variable to give each worker its part of a machine.
    """
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [count or 1, *_cpu_quotas()]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        limits.append(int(asked))
    return min(limits)


@cache
def _cpu_quotas() -> list[int]:
    quotas = []
    for group in _cgroups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period] if quota and period:
                quotas.append(math.ceil(quota / period))
    return quotas


def _cgroups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup, v1 or v2, and of those above it.

    A container may see its own group at the top, and none of the folders below.
    """
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = _ROOT / "sys/fs/cgroup" / (controller if controllers else "")
            group = Path(path.lstrip("/"))
            yield from (top / folder for folder in (group, *group.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Return the numbers in those of the files that exist, without "max" and -1 for no limit."""
    words = (word for name in names for word in _text(folder / name).split())
    return [int(word) for word in words if word.isdecimal()]


def _text(file: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""
