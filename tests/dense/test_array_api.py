"""Modules as targets, and array API libraries that have no plugin."""

import importlib
import operator
import pickle
from types import ModuleType

import array_api_strict as xp
import numpy as np
import pytest

from bridgecore import (
    ArgumentError,
    CopyRequiredError,
    DeviceError,
    LossError,
    NoRouteError,
    Pad,
    bridge,
    collate,
    concat,
    convert,
    explain,
    framework_of,
    stack,
)
from bridgecore.streams import Stream, TableReader
from support.checks import refused
from support.frameworks import NAMES, read

STRICT = type(xp.ones(1))
VALUES = np.int32([[1, 2], [3, 4]])
OTHER = xp.Device("device1")


def host(x):
    assert type(x) is STRICT
    return np.from_dlpack(x)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        pytest.param(module, name, marks=pytest.mark.needs(name))
        for module, name in [
            ("numpy", "numpy"),
            ("numpy.ma", "numpy"),
            ("torch", "torch"),
            ("tensorflow", "tensorflow"),
            ("jax", "jax"),
            ("jax.numpy", "jax"),
            ("scipy.sparse", "scipy"),
            ("pandas", "pandas"),
            ("pyarrow", "arrow"),
            ("polars", "polars"),
            ("mxnet", "mxnet"),
            ("xarray", "xarray"),
            ("mlx.core", "mlx"),
        ]
    ],
)
def test_a_module_is_a_target(module, name):
    result = convert({"x": [VALUES]} if name in NAMES else VALUES, importlib.import_module(module))
    result = result["x"][0] if name in NAMES else result
    assert framework_of(result) == name
    assert isinstance(result, np.ma.MaskedArray) == (module == "numpy.ma")
    assert convert(result, np).tolist() == VALUES.tolist()


@pytest.mark.needs("torch")
def test_a_module_serves_streams_and_bridge():
    import torch

    dataset = convert(TableReader({"x": VALUES}, 2), torch)
    assert isinstance(dataset, torch.utils.data.IterableDataset)
    stream = pickle.loads(pickle.dumps(Stream([VALUES]).convert(xp)))
    assert [host(batch).tolist() for batch in stream] == [VALUES.tolist()]
    negative = pickle.loads(pickle.dumps(bridge(np)(operator.neg)))
    assert host(negative(xp.asarray(VALUES))).tolist() == (-VALUES).tolist()
    assert bridge(xp)(xp.abs)(torch.tensor([-1])).tolist() == [1]


def test_a_module_without_arrays_is_refused():
    refused(ArgumentError, "module pytest is no target", VALUES, pytest)


@pytest.mark.parametrize("name", NAMES)
def test_there_and_back(name):
    there = convert(xp.asarray(VALUES), name)
    assert read(there).tolist() == VALUES.tolist()
    for back in (convert(there, xp), convert(there, like=xp.ones(1))):
        assert (host(back).tolist(), back.dtype) == (VALUES.tolist(), xp.int32)


def test_it_shares_what_may_be_written():
    values = VALUES.copy()
    assert np.shares_memory(host(convert(values, xp)), values)
    assert np.shares_memory(host(convert(values, xp, copy=False)), values)
    assert not np.shares_memory(host(convert(values, xp, copy=True)), values)
    assert host(convert(values.astype(">i4")[::-1], xp)).tolist() == [[3, 4], [1, 2]]
    values.flags.writeable = False
    convert(values, xp)[0, 0] = 9
    assert values[0, 0] == 1
    refused(CopyRequiredError, "float32", values, xp, dtype="float32", copy=False)


def test_its_dtypes_are_not_compared_with_numpys():
    for dtype in (np.dtype("int16"), xp.int16, np.dtype("int16"), xp.int16):
        assert convert(np.ones(1, "int8"), "numpy", dtype=dtype).dtype == "int16"  # It would warn.


def test_it_keeps_its_kind_and_device_without_a_target():
    x = xp.asarray(VALUES, device=OTHER)
    assert convert(x) is convert(x, xp) is convert(x, like=x) is convert(x, dtype=xp.int32) is x
    results = [
        convert(x, copy=True),
        convert([x], dtype="int8")[0],
        stack([x])[0, ...],
        concat([x]),
    ]
    for result in results:
        assert (host(result).tolist(), result.device) == (VALUES.tolist(), OTHER)
        result[0, 0] = 9
    assert host(x).tolist() == VALUES.tolist()
    refused(LossError, "300", xp.asarray([300]), None, dtype="int8")
    assert host(convert(xp.asarray([2 + 0j]), dtype="float32")).tolist() == [2]


def test_the_dtypes_that_it_reports_are_checked():
    assert convert(np.float16([0.5]), xp).dtype == xp.float32
    refused(LossError, "array_api_strict has no float16", VALUES, xp, dtype="float16")
    refused(LossError, "Encode them", np.array(["a"]), xp)
    with pytest.raises(LossError, match="null"):
        convert(np.ma.masked_equal(VALUES, 2), xp)


def test_devices():
    assert convert(VALUES, like=xp.ones(1, device=OTHER)).device == OTHER
    moved = convert(xp.asarray(VALUES), device=OTHER)
    assert moved.device == convert(VALUES, xp, device="cpu:1").device == OTHER
    assert convert(moved, "numpy").tolist() == VALUES.tolist()
    refused(DeviceError, "no device 'cpu:9'", VALUES, xp, device="cpu:9")


def test_a_device_with_fewer_dtypes():
    small = xp.ones(1, dtype=xp.int8, device=xp.Device("no_x64"))
    result = convert(np.int64([7]), like=small)
    assert (result.dtype, result.device) == (xp.int32, small.device)
    for value in (np.int64([2**40]), np.float64([0.1]), xp.asarray([0.1])):
        with pytest.raises(LossError, match="array_api_strict on cpu:"):
            convert(value, like=small)


def test_padding_and_batches():
    assert host(convert([[1], [2, 3]], xp, pad=0)).tolist() == [[1, 0], [2, 3]]
    assert host(convert([xp.ones(1), xp.ones(2)], pad=0)).tolist() == [[1, 0], [1, 1]]
    assert host(convert(xp.ones((1, 1)), pad=Pad(length=2))).tolist() == [[1, 0]]
    assert host(convert(xp.ones((1, 2)), layout="ragged").values).tolist() == [1, 1]
    assert host(collate([{"y": 1}, {"y": 2}], xp)["y"]).tolist() == [1, 2]
    assert host(convert([[1], [2, 3]], xp, layout="ragged").offsets).tolist() == [0, 1, 3]


def test_a_dtype_object_is_known_at_the_first_call(python):
    code = """
        import array_api_strict as xp, bridgecore
        print(bridgecore.convert(xp.ones(1), dtype=xp.int8).dtype)
    """
    assert python(code) == "array_api_strict.int8"


def library(name, *, place=1, stores=np.array):
    """Return a namespace of the 2022 standard, whose arrays only `asarray` can make."""
    module = ModuleType(name)
    module.bool, module.int32, module.float64 = "b1", "i4", "f8"

    class Array:
        def __init__(self, values):
            self.values, self.dtype, self.shape = values, values.dtype.str[1:], values.shape

        def __array_namespace__(self):
            return module

        def __dlpack_device__(self):
            return place, 0

        def __dlpack__(self, dl_device=None, **_):
            assert place == 1 or dl_device == (1, 0)
            return self.values.copy().__dlpack__()

    def asarray(values, dtype=None, copy=None):
        if copy is False:
            raise ValueError("It always copies.")
        return Array(stores(values))

    module.asarray = asarray
    return module


@pytest.mark.usefixtures("sandbox")
def test_a_library_that_never_shares_or_breaks_its_word():
    copying = library("copying")
    assert convert(np.int8([1]), copying).dtype == "i4"
    assert explain(VALUES, copying).zero_copy is None
    with pytest.raises(CopyRequiredError, match="always copies"):
        convert(VALUES, copying, copy=False)
    rounding = library("rounding", stores=np.float32)
    with pytest.raises(LossError, match="reports that it has float64, and made f4"):
        convert(np.float64([0.1]), rounding)


@pytest.mark.usefixtures("sandbox")
def test_a_library_on_an_accelerator():
    remote = library("remote", place=14)
    there = convert(VALUES, remote)
    assert "from cpu to xpu:0" in str(explain(VALUES, like=there))
    assert convert(there) is there
    assert convert(there, "numpy").tolist() == VALUES.tolist()


def test_a_wrapper_is_not_replaced_by_what_its_namespace_makes():
    class Wrapper:
        dtype = xp.int32

        def __array_namespace__(self):
            return xp

        def __array__(self, dtype=None, copy=None):
            return VALUES

    assert convert(Wrapper(), "numpy").tolist() == VALUES.tolist()
    for value, options in ((VALUES, {"like": Wrapper()}), (Wrapper(), {"copy": True})):
        with pytest.raises(NoRouteError, match="Array instead"):
            convert(value, **options)


@pytest.mark.needs("ecosystem")
def test_labels_are_not_dropped_without_a_target():
    import dask.dataframe as dd
    import pandas as pd

    lazy = dd.from_pandas(pd.Series([1.0], ["a"]))
    refused(NoRouteError, "has labels", lazy, None, dtype="float32")
    refused(NoRouteError, "has labels", VALUES, None, like=lazy)
    assert convert(lazy, "numpy").tolist() == [1]
