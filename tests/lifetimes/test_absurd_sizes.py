"""A copy that cannot fit is refused at once, before the kernel can kill the process for it."""

import numpy as np
import pytest

from bridgecore import SizeError, concat, convert, explain, stack
from support.checks import refused
from support.environment import ASKED, ROOT
from support.frameworks import FRAMEWORKS, NAMES

MIB = 1 << 20
LIMITS = {
    "the machine": {"proc/meminfo": "MemTotal: 102400 kB\nSwapTotal: 0 kB"},
    "cgroup v2": {"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/memory.max": 100 * MIB},
    "cgroup v1": {
        "proc/self/cgroup": "4:memory:/a",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 100 * MIB,
    },
    "what it holds": {"proc/self/status": "RssAnon:\t  946176 kB\nRssFile:\t 999999 kB"},
}


@pytest.mark.parametrize(
    "left_out", [("tensorflow", "jax"), pytest.param((), marks=pytest.mark.long)]
)
def test_views_of_2_to_the_50_under_a_memory_cap(python, left_out):
    code = f"""
        import sys
        sys.path.insert(0, {str(ROOT / "tests")!r})
        from support.absurd import faults
        print(*faults(), sep="\\n")
    """
    names = " ".join(name for name in ASKED if name not in left_out)
    assert python(code, BRIDGECORE_TEST_FRAMEWORKS=names) == ""


@pytest.mark.parametrize("limit", LIMITS)
def test_each_limit_on_memory(machine, limit):
    machine({"proc/meminfo": "MemTotal: 1048576 kB"} | LIMITS[limit])
    assert convert(np.broadcast_to(np.int8(1), 99 * MIB), copy=True).all()
    refused(SizeError, "105,906,176 bytes", np.broadcast_to(np.int8(1), 101 * MIB), copy=True)


def test_swap_counts_as_memory(machine):
    machine({"proc/meminfo": "MemTotal: 102400 kB\nSwapTotal: 4096 kB"})
    assert convert(np.broadcast_to(np.int8(1), 101 * MIB), copy=True).all()


@pytest.mark.parametrize("name", NAMES)
def test_copies_that_malloc_would_grant(machine, name):
    x = FRAMEWORKS[name].make(np.ones(1, "int8"))
    x = convert(np.zeros(40 * MIB, "int8"), like=x)
    machine(LIMITS["the machine"])
    for target in [*NAMES, "tensor", "example"]:
        refused(SizeError, "slices", x, target, dtype="float32")
        assert not explain(x, target, copy=True).zero_copy
    for join in (stack, concat):
        with pytest.raises(SizeError, match="slices"):
            join([x, x, x])
