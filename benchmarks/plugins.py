"""Whether installed plugins slow `convert` down. Each run is a new process."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Row, Table

COUNT = 50
RUNS = 5
# Two processes that run the same code differ by about this much.
NOISE = 0.9

PLUGIN = """
from bridgecore.plugin import c_contiguous, hookimpl

@hookimpl
def bridgecore_register(registry):
    registry.kind("{0}", "{0}:Array")
    registry.as_("{0}", "numpy", "{0}:unwrap")
    registry.as_("numpy", "{0}", "{0}:wrap", requires=[c_contiguous])
"""

MEASURE = """
import json, time, timeit
import numpy as np, torch
from bridgecore import convert

x = np.ones(256, "f4")
start = time.perf_counter()
convert(x, "torch")
first = time.perf_counter() - start
warm = min(timeit.repeat('convert(x, "torch")', globals=globals(), number=5000, repeat=60)) / 5000

from bridgecore._graph.discovery import current_graph
print(json.dumps([warm, first, sum(name.startswith("acme") for name in current_graph().kinds)]))
"""


def _install(folder, name):
    (folder / f"{name}_plugin.py").write_text(PLUGIN.format(name))
    info = folder / f"{name}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[bridgecore]\n{name} = {name}_plugin\n")


def _measure(folder, expected):
    path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    printed = subprocess.check_output(
        [sys.executable, "-c", MEASURE], env=os.environ | {"PYTHONPATH": path}
    )
    *times, found = json.loads(printed)
    if found != expected:
        raise RuntimeError(f"{found} plugins were found, not {expected}.")
    return times


def many_plugins():
    with tempfile.TemporaryDirectory() as folder:
        for index in range(COUNT):
            _install(Path(folder), f"acme{index}")
        laps = [(*_measure(folder, COUNT), *_measure("", 0)) for _ in range(RUNS)]
    warm, first, plain_warm, plain_first = map(min, zip(*laps, strict=True))
    rows = [
        Row("a warm call, numpy to torch", warm, plain_warm),
        Row("the first call, which finds the plugins", first, plain_first),
    ]
    target = "a warm call takes the same time, within 10%"
    return Table(f"{COUNT} more plugins", "without them", rows, target, rows[0].speedup >= NOISE)


BENCHMARKS = [many_plugins]
