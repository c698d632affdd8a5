"""Many conversions leave memory and reference counts where they were."""

import ctypes
import gc
import sys
from functools import partial

import numpy as np
import pytest

from bridgecore import (
    CooTensor,
    CopyRequiredError,
    DeviceError,
    LossError,
    NoRouteError,
    SizeError,
    convert,
)
from support.routes import LIBC, ROUTES, matrix, resident_bytes, settle

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
COUNTS = [100, pytest.param(100_000, marks=pytest.mark.long)]
REFUSALS = {
    "loss": (LossError, np.array([0.5]), {"dtype": "int8"}),
    "null": (LossError, np.ma.array([1, 2], mask=[0, 1]), {"to": "tensor"}),
    "leaf": (LossError, {"a": np.ones(1), "b": np.array([0.5])}, {"dtype": "int8"}),
    "copy": (CopyRequiredError, np.ones(2), {"dtype": "int8", "copy": False}),
    "target": (NoRouteError, np.ones(2), {"to": "nunpy"}),
    "device": (DeviceError, np.ones(2), {"device": "cuda:99"}),
    "size": (SizeError, np.broadcast_to(1.0, 1 << 50), {"copy": True}),
    "index": (LossError, CooTensor.unchecked((2,), np.ones(1), [np.array([5])]), {"to": "numpy"}),
}


@pytest.fixture(autouse=True)
def _quick_collections():
    gc.freeze()
    yield
    gc.unfreeze()


def growth(call, count, watched):
    """Return what keeps growing. A leak shows in every round, and a cache or an arena does not."""

    def gauges(calls):
        for _ in range(calls):
            call()
        settle()
        sys._clear_type_cache()  # It holds on to attribute names.
        return [resident_bytes(), sys.getallocatedblocks(), *map(sys.getrefcount, watched)]

    half, readings = count // 2, [gauges(5)]
    while True:
        readings.append(gauges(half))
        resident, blocks, *references = np.diff(readings, axis=0).min(axis=0)
        found = {
            "resident size": resident > (256 << 10) + 16 * half,  # malloc's least is 32 bytes.
            "Python blocks": blocks > 25 + half // 100,
            "references": max(references) > 0,
        }
        # pandas clears out its dead weak references only when it has 500.
        if len(readings) > (12 if any(found.values()) else 2):
            return [name for name, grows in found.items() if grows]


def refuse(error, function, *arguments, **options):
    try:
        function(*arguments, **options)
    except error:
        return
    pytest.fail("The conversion was not refused.")


@pytest.mark.parametrize("route", ROUTES, ids=str)
@pytest.mark.parametrize("count", COUNTS)
def test_each_route(route, count):
    x = route.source.make(matrix(4))
    watched = [x, np.dtype("f4")]  # Not classes: every TensorFlow op leaks a reference to one.
    assert growth(partial(route.run, x), count, watched) == []
    failing = partial(refuse, LossError, route.run, x, dtype="int8")
    assert growth(failing, max(100, count // 100), watched) == []
    assert np.array_equal(route.target.read(route.run(x)), matrix(4))


@pytest.mark.parametrize("name", REFUSALS)
@pytest.mark.parametrize("count", COUNTS)
def test_each_refusal(name, count):
    error, x, options = REFUSALS[name]
    assert growth(partial(refuse, error, convert, x, **options), count, [x, error]) == []


def test_the_gauges_see_each_kind_of_leak():
    x, kept = object(), []
    assert growth(lambda: kept.append(x), 100, [x]) == ["references"]
    assert growth(lambda: kept.append(object()), 100, [x]) == ["Python blocks"]
    strdup = partial(ctypes.CFUNCTYPE(None, ctypes.c_char_p)(("strdup", LIBC)), b"x" * 20_000)
    assert growth(strdup, 200, [x]) == ["resident size"]
