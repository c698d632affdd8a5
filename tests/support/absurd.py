"""Tries every call on small values with absurd shapes. It caps the memory of its process."""

import faulthandler
import resource
import time
from contextlib import suppress
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path

import numpy as np

from bridgecore import BridgeError, CooTensor, concat, convert, explain, stack
from bridgecore.streams import TableReader
from support.environment import ASKED

N = 1 << 50
FRAMEWORKS = ("numpy", "scipy", "pandas", "arrow", "polars", "torch", "tensorflow", "jax", "mxnet")
TARGETS = ["tensor", "example", "dlpack", *(name for name in FRAMEWORKS if name in ASKED)]
OPTIONS = [
    {},
    {"copy": True},
    {"copy": False},
    {"readonly": True},
    {"device": "cpu"},
    {"fill": 0},
    *({"dtype": name} for name in ("int8", "float32")),
    *({"layout": name} for name in ("dense", "coo", "csr")),
]


def views():
    """Yield the values. JAX, TensorFlow and MXNet have no views that repeat memory."""
    vector = np.broadcast_to(np.int32(1), N)
    square = np.broadcast_to(np.float32(1), (1 << 25, 1 << 25))
    yield "vector", vector
    yield "square", square
    yield "tensor", convert(vector, "tensor", readonly=True)
    for dtype in (bool, "M8[s]", str, object):
        yield f"{np.dtype(dtype)}", np.broadcast_to(np.ones(1, dtype), N)
    for name, null in (("masked", True), ("unmasked", False)):
        yield name, np.ma.array(vector, mask=np.broadcast_to(null, N))
    overlaps = np.lib.stride_tricks.as_strided
    yield "windows", overlaps(np.ones(1 << 19, "i4"), (1 << 17, 1 << 17, 1 << 16), (4, 4, 4))
    yield "coo", CooTensor((N, 4), np.ones(1, "f4"), [np.zeros(1, int)] * 2)
    if "torch" in ASKED:
        torch = import_module("torch")
        yield "torch vector", torch.ones(1, dtype=torch.int32).expand(N)
        yield "torch square", torch.ones(1).expand(square.shape)
    if "pandas" in ASKED:
        yield "series", import_module("pandas").Series(vector, copy=False)
    if "arrow" in ASKED:
        yield "arrow tensor", import_module("pyarrow").Tensor.from_numpy(vector)


def calls(x):
    for function, target in product((convert, explain), TARGETS):
        for options in OPTIONS:
            yield f"{function.__name__} {target} {options}", partial(function, x, target, **options)
        yield f"{function.__name__} {target} in a dict", partial(function, {"a": x}, target)
    for function, target in product((stack, concat), [None, *TARGETS]):
        yield f"{function.__name__} {target}", partial(function, [x, x], target)
    for size, shuffle in product((1, N), (False, True)):
        reader = partial(TableReader, {"a": x}, size, shuffle=shuffle)
        yield f"reader {size} {shuffle=}", lambda reader=reader: reader().read_example()


def faults():
    """Yield each call that is slow, or that ends in anything but a result or a clear refusal."""
    for target in TARGETS:
        with suppress(BridgeError):
            convert(np.ones((2, 2), "f4"), target)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (2 << 30),) * 2)
    for name, x in views():
        for text, call in calls(x):
            faulthandler.dump_traceback_later(30, exit=True)
            start = time.thread_time()
            try:
                call()
            except Exception as error:
                is_clear = isinstance(error, BridgeError) and type(error) is not BridgeError
                if not is_clear:
                    yield f"{name}, {text}: {error!r}"
            if time.thread_time() - start > 2:
                yield f"{name}, {text}: it is slow"
