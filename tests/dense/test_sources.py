"""Values that have no plugin."""

import array
import ctypes
import gc
import weakref
from decimal import Decimal
from fractions import Fraction

import h5py
import numpy as np
import pytest
import xarray
from PIL import Image

from bridgecore import (
    CopyRequiredError,
    LossError,
    NoRouteError,
    SizeError,
    convert,
    explain,
    framework_of,
)
from support.checks import refused
from support.exporters import Exporter
from support.frameworks import NAMES, read, same_bits

VALUES = np.arange(12, dtype="u1").reshape(3, 4)
every_target = pytest.mark.parametrize("target", NAMES)


class Interface:
    def __init__(self, values):
        self.values, self.__array_interface__ = values, values.__array_interface__


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


class Loader:
    def __init__(self, values):
        self.values, self.loads = values, 0

    def __array__(self, dtype=None, copy=None):
        self.loads += 1
        return self.values


def as_ctypes(values):
    return (ctypes.c_uint8 * 4 * 3).from_buffer(values)


SHARERS = [Interface, Exporter, OldExporter, Loader, memoryview, xarray.DataArray, as_ctypes]


@every_target
@pytest.mark.parametrize("wrap", [*SHARERS, Image.fromarray])
def test_protocols(wrap, target):
    values = VALUES.copy()
    source = wrap(values)
    assert framework_of(source) is None or wrap is xarray.DataArray  # It may have its plugin.
    assert same_bits(read(convert(source, target)), VALUES)
    assert same_bits(read(convert(source, target, dtype="float32")), VALUES.astype("f4"))
    snapshots = [convert(source, target, copy=True)]
    if target not in ("numpy", "torch"):
        snapshots.append(convert(source, target))
    values += 1
    assert all(same_bits(read(snapshot), VALUES) for snapshot in snapshots)


@pytest.mark.parametrize("wrap", SHARERS)
def test_protocols_share_and_keep_their_owner(wrap):
    values = VALUES.copy()
    alive = weakref.ref(values)
    result = convert(wrap(values), "numpy", copy=False)
    values += 1
    del values
    gc.collect()
    assert alive() is not None
    assert same_bits(result, VALUES + 1)
    del result
    gc.collect()
    assert alive() is None


def test_buffers():
    assert convert(b"ab\0").tolist() == [97, 98, 0]
    assert convert(b"ab").flags.writeable
    assert not convert(b"ab", copy=False).flags.writeable
    assert same_bits(convert(array.array("h", [1, -2])), np.int16([1, -2]))
    assert convert(memoryview(bytearray(b"abcd"))[::-2]).tolist() == [100, 98]


def test_an_image_has_nothing_to_share():
    with pytest.raises(CopyRequiredError, match="new array each time"):
        convert(Image.new("RGB", (4, 4)), "numpy", copy=False)
    assert convert(Image.new("RGB", (4, 4)), "numpy").flags.writeable
    assert convert(Image.new("1", (4, 4), 1), "numpy").view("u1").sum() == 16


@every_target
def test_read_only_memmap(tmp_path, target):
    np.save(tmp_path / "values.npy", VALUES)
    mapped = np.load(tmp_path / "values.npy", mmap_mode="r")
    result = convert(mapped, target)
    assert same_bits(read(result), VALUES)
    if target in ("torch", "mxnet"):
        result += 1
    assert same_bits(np.array(mapped), VALUES)
    assert explain(mapped, target, readonly=True).zero_copy


@every_target
def test_hdf5(tmp_path, target):
    with h5py.File(tmp_path / "values.h5", "w") as file:
        dataset = file.create_dataset("values", data=VALUES.astype(">i4"))
        assert read(convert(dataset, target)).tolist() == VALUES.tolist()


@every_target
def test_explain_does_not_load(target):
    source = Loader(VALUES)
    plan = explain(source, target)
    assert plan.zero_copy is (None if target in ("numpy", "torch") else False)
    assert plan.bytes_copied is None
    assert source.loads == 0
    convert(source, target)
    assert source.loads == 1


@every_target
def test_a_loaded_mask_is_not_dropped(target):
    source = Loader(np.ma.array([1, -999], mask=[0, 1], dtype="i4"))
    assert read(convert(source, target, fill=0)).tolist() == [1, 0]


@every_target
@pytest.mark.parametrize(
    "value",
    [3, 2.5, True, [], [[], []], [[1, 2], [3, 4]], (1, 2.5), [True, False], [np.float32(1), 2]],
    ids=repr,
)
def test_python_values(value, target):
    expected, result = np.array(value), read(convert(value, target))
    assert (result.shape, result.tolist()) == (expected.shape, expected.tolist())
    assert result.dtype.kind == expected.dtype.kind
    assert explain(value, target).bytes_copied == result.nbytes
    refused(CopyRequiredError, "Python objects", value, target, copy=False)


@pytest.mark.parametrize("box", [list, lambda items: np.array(items, object)])
@pytest.mark.parametrize(
    ("items", "options", "expected"),
    [
        ([2**63, 1], {}, np.uint64([2**63, 1])),
        ([2**53 + 1, 2.0], {"dtype": "int64"}, np.int64([2**53 + 1, 2])),
        ([2**53 + 1, 0.5], {"dtype": "float64"}, np.float64([2**53, 0.5])),
        ([2**60, 0.5], {}, np.float64([2**60, 0.5])),
        ([2**70], {"dtype": "float32"}, np.float32([2**70])),
        ([2**53 + 1, None], {"fill": 0}, np.int64([2**53 + 1, 0])),
        ([0.5, None], {}, np.float64([0.5, np.nan])),
        ([None], {}, np.float64([np.nan])),
        ([1j, 2], {}, np.complex128([1j, 2])),
        ([np.uint64(2**62 + 1), np.int64(-1)], {}, np.int64([2**62 + 1, -1])),
        ([Decimal("0.5"), Fraction(1, 4)], {}, np.float64([0.5, 0.25])),
        ([Decimal("0.1")], {"dtype": "float64"}, np.float64([0.1])),
    ],
)
def test_python_numbers_stay_exact(box, items, options, expected):
    assert same_bits(convert(convert(box(items), "tensor", **options), "numpy"), expected)


def _cycle():
    items = []
    items += [items, items]
    return items


@pytest.mark.parametrize(
    ("value", "match"),
    [
        ([2**53 + 1, 0.5], r"9007199254740993 at index \[0\]"),
        ([2**63, -1], r"-1 at index \[1\]"),
        ([2**70], "does not survive"),
        ([10**5000], "does not survive"),
        ([Decimal("0.1")], "does not survive"),
        ([1, None], r"null at index \[1\]"),
        ([[1, 2], [3]], r"ragged: the item at index \[1\] has length 1"),
        ([[1, 2], [3, [4]]], r"ragged: the item at index \[1, 1\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_python_values_that_do_not_fit(value, match):
    refused(LossError, match, value, "numpy")


def test_lists_without_end():
    refused(LossError, "cycle", _cycle(), "numpy")
    refused(SizeError, "slices", [[[[0] * 1000] * 1000] * 1000] * 1000, "numpy")


def test_text_among_numbers():
    refused(LossError, r"str at index \[1\]", np.array([1, "2"], object), "tensor")


@pytest.mark.parametrize("value", ["text", None, object(), {1, 2}, iter([1]), np.ndarray], ids=type)
def test_unknown_values(value):
    assert framework_of(value) is None
    with pytest.raises(NoRouteError, match="not an array"):
        convert(value, "numpy")


def test_device_memory_without_a_plugin_is_refused():
    class OnDevice:
        __cuda_array_interface__ = None

    with pytest.raises(NoRouteError, match="Move it to the host"):
        convert(OnDevice(), "numpy")


@pytest.mark.without("mxnet")
def test_copy_false_reaches_a_dlpack_producer():
    class Copier(Exporter):
        def __dlpack__(self, *, copy=None, **options):
            if copy is False:
                raise BufferError("it is compressed")
            return self.values.copy().__dlpack__(**options)

    assert explain(Copier(VALUES), "numpy").zero_copy is None
    assert same_bits(convert(Copier(VALUES), "numpy"), VALUES)
    with pytest.raises(CopyRequiredError, match="it is compressed"):
        convert(Copier(VALUES), "numpy", copy=False)


def test_the_array_protocol_serves_where_dlpack_cannot():
    class Both(Exporter, Loader):
        loads = 0

    class Proxy:
        def __getattr__(self, name):
            return getattr(VALUES, name)

    assert convert(Both(VALUES.astype(">i4")), "numpy").tolist() == VALUES.tolist()
    assert convert(Proxy(), "numpy").tolist() == VALUES.tolist()


@every_target
def test_a_load_is_not_blamed_on_a_rare_dtype(target):
    assert "dtype" not in str(explain(Loader(VALUES), target))


@pytest.mark.parametrize("target", ["tensor", *(n for n in NAMES if n in ("numpy", "torch"))])
def test_bytes_that_were_made_for_the_call_are_not_copied_again(target):
    class Decoder:
        @property
        def __array_interface__(self):
            data = bytes(range(12))
            self.address = np.frombuffer(data, "u1").ctypes.data
            return {"version": 3, "shape": (12,), "typestr": "u1", "data": data}

    source = Decoder()
    result = np.asarray(convert(source, target))
    assert (result.ctypes.data, result.flags.writeable) == (source.address, True)
    assert not convert(Image.new("RGB", (4, 4)), "numpy").flags.owndata


def test_bytes_that_their_owner_keeps_are_never_written():
    source = Interface(VALUES)
    source.__array_interface__["data"] = VALUES.tobytes()
    convert(source, "numpy")[...] = 0
    assert source.__array_interface__["data"] == VALUES.tobytes()
