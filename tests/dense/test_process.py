"""What the library does to the process around it."""

import gc
import tracemalloc

import numpy as np
import pytest

from bridgecore import concat, convert, explain
from support.frameworks import NAMES

LOADED = f"print(*(name for name in {NAMES} if name in sys.modules))"


@pytest.mark.parametrize("target", [name for name in NAMES if name != "tensorflow"])
def test_only_the_target_is_imported(python, target):
    loaded = python(f"import sys, bridgecore; bridgecore.convert([1], {target!r}); {LOADED}")
    assert set(loaded.split()) == {"numpy", target}


def test_threads_race_on_first_use(python):
    code = f"""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        from bridgecore import convert
        gate = threading.Barrier(8)
        def work(index):
            gate.wait()
            return convert(convert([index], {NAMES[-1]!r}), "numpy").item()
        print(list(ThreadPoolExecutor(8).map(work, range(8))))
    """
    assert python(code) == str(list(range(8)))


def test_large_copies_in_a_forked_child_and_at_exit(python):
    code = """
        import atexit, os, threading
        import numpy as np
        from bridgecore import convert
        def total():
            return int(convert(np.ones(1 << 22), dtype="int8").sum())
        assert total() == 1 << 22 and threading.active_count() == 1
        if (child := os.fork()) == 0:
            os._exit(total() != 1 << 22)
        assert os.waitpid(child, 0)[1] == 0
        atexit.register(lambda: print(total()))
    """
    assert python(code) == str(1 << 22)


def test_a_copy_that_does_not_fit_in_memory(python):
    code = """
        import resource
        import numpy as np
        from bridgecore import SizeError, convert
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        try:
            convert(np.broadcast_to(1.0, (1 << 31,)), copy=True)
        except SizeError as error:
            print(error)
    """
    assert "does not fit in memory" in python(code)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: convert(x, "tensor", dtype="int8"),
        lambda x: convert({"a": [x]}, "tensor"),
        lambda x: explain({"a": [x]}, "tensor"),
        lambda x: convert(convert(x, "tensor", layout="csr"), "numpy"),
        lambda x: convert(convert({"a": x}, "example"), "numpy"),
        lambda x: concat([{"a": x}, {"a": x}]),
    ],
)
def test_no_cycle_keeps_an_array_alive(call):
    call(np.ones((1024, 1024)))
    gc.disable()
    tracemalloc.start()
    try:
        call(np.ones((1024, 1024)))
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()
        gc.enable()
