"""The copy threads stay within what the process may use."""

import os
import threading

import numpy as np
import pytest

from bridgecore import convert


@pytest.fixture
def threads(machine, monkeypatch):
    """Return how many threads make a large copy, on a machine of 64 CPUs with these files."""

    def count(files, cpus=64):
        machine(files)
        started, start = [], threading.Thread.start
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cpus)))
        monkeypatch.setattr(threading.Thread, "start", lambda t: started.append(t) or start(t))
        assert convert(np.broadcast_to(1.0, 1 << 22), dtype="int8").all()
        return 1 + len(started)

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return count


def v2(path, **limits):
    files = {f"sys/fs/cgroup/{f.replace('_', '/')}/cpu.max": text for f, text in limits.items()}
    return {"proc/self/cgroup": f"0::{path}", **files}


def v1(folder, quota):
    return {
        "proc/self/cgroup": "5:cpuset:/other\n4:cpu,cpuacct:/docker/a:b\n0::/",
        f"sys/fs/cgroup/cpu/{folder}/cpu.cfs_quota_us": quota,
        f"sys/fs/cgroup/cpu/{folder}/cpu.cfs_period_us": 100000,
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        (v2("/", _="max 100000"), 8),
        (v2("/", _="200000 100000"), 2),
        (v2("/", _="250000 100000"), 3),
        (v2("/", _="10000 100000"), 1),
        (v2("/pod/job", pod="300000 100000", pod_job="max 100000"), 3),
        (v2("/pod/job", pod="300000 100000", pod_job="100000 50000"), 2),
        (v2("/pod/job", other="100000 100000"), 8),
        (v2("/", _=""), 8),
        (v1("docker/a:b", 400000), 4),
        (v1("", 200000), 2),
        (v1("", -1), 8),
        (v1("other", 100000), 8),
    ],
)
def test_the_cgroup_quota(threads, files, expected):
    assert threads(files) == expected


def test_the_affinity(threads):
    assert threads(v2("/", _="400000 100000"), cpus=3) == 3


@pytest.mark.parametrize(
    ("asked", "expected"),
    [("1", 1), (" 2 ", 2), ("3,1", 3), ("99", 4), ("0", 4), ("", 4), ("-1", 4), ("many", 4)],
)
def test_omp_num_threads(threads, monkeypatch, asked, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    assert threads({}, cpus=4) == expected
