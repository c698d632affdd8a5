"""MLX's lazy arrays, its reuse of memory, and its narrow and wide floats."""

from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest

from bridgecore import CopyRequiredError, LossError, NoRouteError, concat, convert, stack
from bridgecore.documents import Document, DocumentArray
from bridgecore_mlx import MlxArray, _ops
from support.checks import refused
from support.frameworks import NAMES, read


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("dtype", [mx.int32, mx.float32, mx.bfloat16], ids=str)
def test_there_and_back(name, dtype):
    x = (mx.arange(6).reshape(2, 3).astype(dtype) + 1).T
    there = convert(x, name)
    assert read(there).tolist() == x.tolist()
    back = convert(there, like=x)
    widened = name == "numpy" and dtype == mx.bfloat16
    assert (back.tolist(), back.dtype) == (x.tolist(), mx.float32 if widened else dtype)


def test_float64_is_not_rounded():
    assert convert(np.array([0.1]), "mlx", device=mx.cpu).tolist() == [0.1]
    assert convert(np.array([0.5 + 1j]), "mlx").dtype == mx.complex64
    refused(LossError, "no complex128", np.array([0.1j]), "mlx")


def test_float64_must_be_exact_where_the_default_device_lacks_it(monkeypatch):
    monkeypatch.setattr(_ops.mx, "default_device", lambda: mx.Device(mx.gpu))
    assert convert(np.array([0.5]), "mlx").dtype == mx.float32
    refused(LossError, "default device is mx.cpu", np.array([0.1]), "mlx")


def test_a_cast_rounds_once_and_keeps_the_gradient():
    x = mx.array(np.array([1 + 2**-11 + 2**-30, 65519.999999]), mx.float64)
    assert convert(x, dtype=mx.float16).tolist() == [1 + 2**-10, 65504]
    for source in (x, mx.ones(2)):
        for options in ({"dtype": "bfloat16"}, {"copy": True}):
            function = lambda x, options=options: convert(x, **options)  # noqa: E731
            assert mx.grad(lambda x, f=function: f(x).sum())(source).tolist() == [1, 1]
            assert mx.jvp(function, [source], [mx.ones_like(source)])[1][0].tolist() == [1, 1]
    refused(LossError, "300", mx.array([300]), None, dtype="int8")


def test_a_view_outlives_assignments_and_cannot_be_written():
    x = mx.arange(4.0)
    view = convert(x, "numpy", copy=False)
    x[0] = 9
    x += 1
    assert (x.tolist(), view.tolist()) == ([10, 2, 3, 4], [0, 1, 2, 3])
    assert not view.flags.writeable
    refused(CopyRequiredError, "memory of its own", view, "mlx", copy=False)


def test_a_later_write_does_not_reach_a_pending_computation():
    values = np.ones(4, "f4")
    pending = convert(values, "mlx", readonly=True) * 2
    values[:] = 0
    assert pending.tolist() == [2] * 4


def test_results_can_leave_their_thread():
    def work():
        x = mx.ones(2) + 1
        return convert(x, dtype="float16"), convert(x, copy=True), concat([x]), x + 1

    with ThreadPoolExecutor(1) as pool:
        *results, pending = pool.submit(work).result()
    assert [(x + 1).tolist() for x in results] == [[3, 3]] * 3
    with pytest.raises(NoRouteError, match="another thread"):
        convert(pending, "numpy")


@pytest.mark.parametrize("transform", [mx.compile, mx.vmap])
def test_traced_arrays(transform):
    x = mx.ones((2, 2), mx.float16)
    assert transform(lambda x: convert(x, dtype="float32"))(x).dtype == mx.float32
    for options in ({"to": "numpy"}, {"dtype": "int8"}):
        with pytest.raises(NoRouteError, match=r"outside mx\.compile"):
            transform(lambda x, options=options: convert(x, **options))(x)


def test_joins_keep_the_gradient():
    assert mx.grad(lambda x: concat([stack([x, x]), x[None]]).sum())(mx.ones(2)).tolist() == [3, 3]


def test_documents():
    class Point(Document):
        position: MlxArray[2]

    batch = DocumentArray[Point](Point(position=np.float32([i, -i])) for i in range(3)).stack()
    before = mx.array(batch.position)
    batch[0] = Point(position=batch[2].position)
    assert batch.position.tolist() == [[2, -2], [1, -1], [2, -2]]
    assert before[0].tolist() == [0, 0]


def test_without_the_plugin_it_is_an_array_api_library(python):
    code = """
        import sys
        sys.modules["bridgecore_mlx"] = None
        import mlx.core as mx, numpy as np
        from bridgecore import convert
        x = mx.ones(1, mx.bfloat16)
        print(convert(x, "numpy"), convert(x, dtype="int8"), convert([True], like=x))
    """
    assert python(code) == "[1.] array([1], dtype=int8) array([True], dtype=bool)"


def test_an_axis_that_is_too_long_is_refused():
    refused(NoRouteError, r"2\*\*31", np.empty((2**31, 0), "f4"), "mlx")
