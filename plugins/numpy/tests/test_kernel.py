"""The copy kernel, against Python's exact arithmetic and NumPy's plain copy."""

import math
import tracemalloc
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridgecore import LossError, convert, explain
from bridgecore.plugin import NUMERIC, holds
from bridgecore_numpy import hub
from bridgecore_numpy.hub import memory
from support.checks import refused
from support.frameworks import DTYPES, dtype, same_bits

NAMES = [*DTYPES, "float6_e2m3fn", "float6_e3m2fn"]
REAL = [name for name in NAMES if "complex" not in name]
EDGES = [
    0.5,
    0.1,
    1e-45,
    1e-300,
    1e300,
    3.39e38,
    3.4e38,
    448,
    460,
    470,
    65504,
    65519,
    65520,
    6.5,
    7.5,
]
EDGES += [
    2**n + d for n in (0, 1, 2, 3, 4, 7, 8, 11, 15, 16, 24, 31, 32, 53, 63, 64) for d in (-1, 0, 1)
]
EDGES += [-value for value in EDGES] + [math.inf, -math.inf, math.nan]


def is_float(name):
    return "float" in name or "complex" in name


def limits(name):
    if name == "bool":
        return 0, 1
    info = ml_dtypes.finfo(dtype(name)) if is_float(name) else ml_dtypes.iinfo(dtype(name))
    number = float if is_float(name) else int
    return number(info.min), number(info.max)


def exact(array):
    """Return the one element as a Python number."""
    return (array.astype("f8") if is_float(array.dtype.name) else array.astype(object))[0]


def edge_values(name):
    low, high = limits(name)
    if is_float(name):
        with np.errstate(all="ignore"):
            return np.unique(
                np.array([*EDGES, low, high], "f8")
                .astype(dtype(name))
                .view(f"u{dtype(name).itemsize}")
            ).view(dtype(name))
    ints = sorted({value for value in EDGES if isinstance(value, int) and low <= value <= high})
    return np.array(ints, "u8" if name == "uint64" else "i8").astype(dtype(name))


@pytest.mark.parametrize("old", REAL)
def test_every_cast_is_right_or_refused(old):
    for x in edge_values(old)[:, None]:
        value = exact(x)
        value = float(value) if is_float(old) else int(value)
        for new in REAL:
            low, high = limits(new)
            try:
                got = exact(convert(x, dtype=new))
            except LossError:
                assert not holds(new, old)
                if not is_float(new):
                    assert not (low <= value <= high and value == int(value)), (value, new)
                elif math.isfinite(value):
                    assert not low <= value <= high, (value, new)
                else:
                    assert not same_bits(
                        np.float64([value]).astype(dtype(new)).astype("f8"), np.float64([value])
                    )
                continue
            if not is_float(new):
                assert int(got) == value, (value, new)
            elif math.isfinite(value) and not holds(new, old):
                info = ml_dtypes.finfo(dtype(new))
                step = max(abs(value) * float(info.eps), float(info.smallest_subnormal))
                assert abs(Fraction(float(got)) - Fraction(value)) <= step, (value, new)
                assert low < 0 or value > 0
            else:
                assert float(got) == value or (math.isnan(got) and math.isnan(value)), (value, new)


@pytest.mark.parametrize("name", REAL)
def test_the_table_of_limits(name):
    assert (NUMERIC[name].low, NUMERIC[name].high) == limits(name)
    assert NUMERIC[name].itemsize == dtype(name).itemsize
    if is_float(name):
        info = ml_dtypes.finfo(dtype(name))
        assert NUMERIC[name].digits == info.nmant + 1
        assert NUMERIC[name].tiny == float(info.smallest_subnormal)


def test_complex_parts():
    refused(LossError, "does not survive", np.array([1e300j]), dtype="complex64")
    refused(LossError, "does not survive", np.array([complex(1, np.nan)]), dtype="float64")
    assert same_bits(convert(np.array([0.1 + 0.1j]), dtype="complex64"), np.complex64([0.1 + 0.1j]))
    assert same_bits(
        convert(np.array([2 + 0j], ">c16"), dtype="bfloat16").astype("f4"), np.float32([2])
    )


@st.composite
def views(draw):
    shape = draw(
        st.sampled_from([(700, 900), (300, 400, 3), (3, 260, 500), (9, 40, 33, 50), (700_000,)])
    )
    kind = draw(st.sampled_from(["u1", "<i4", ">i4", ">f8", "c8"]))
    array = (np.arange(math.prod(shape)) % 101).astype(kind).reshape(shape)
    steps = [draw(st.sampled_from([1, 1, -1, 2, -3])) for _ in shape]
    array = array[tuple(slice(None, None, step) for step in steps)]
    array = array.transpose(draw(st.permutations(range(array.ndim))))
    return np.broadcast_to(array, (2, *array.shape)) if draw(st.booleans()) else array


@settings(max_examples=150)
@given(views(), st.sampled_from([None, "int8", "float32", "bfloat16"]), st.booleans())
def test_any_view_is_copied_whole(array, name, masked):
    kind = dtype(name) if name else array.dtype.newbyteorder("=")
    expected = array.real.astype(kind, order="C")
    if masked:
        expected[array == 7] = 120
        array = np.ma.array(array, mask=array == 7)
    result = np.asarray(convert(array, "tensor", dtype=name, copy=True, fill=120))
    assert same_bits(result, expected)
    assert result.flags.c_contiguous
    assert result.ctypes.data % 64 == 0


@pytest.mark.parametrize("view", [np.asarray, np.transpose, np.flipud])
@pytest.mark.parametrize("index", [(0, 0), (1234, 777), (1999, 1999)])
def test_one_bad_value_in_millions_is_found(view, index):
    array = view(np.zeros((2000, 2000)))
    array[index] = 1e300
    refused(LossError, rf"1e\+300 at index \[{index[0]}, {index[1]}\]", array, dtype="float32")


def test_the_caller_s_floating_point_settings_do_not_matter():
    with np.errstate(all="raise"):
        assert convert(np.full(1 << 20, 1e-300), dtype="float32").max() == 0


@pytest.mark.parametrize("view", [np.asarray, np.transpose])
def test_memory_is_the_result_and_a_few_tiles(view):
    array = view(np.zeros((4096, 4096)))
    convert(array[:2], dtype="int32")
    tracemalloc.start()
    try:
        explain(array, dtype="int32")
        scanning = tracemalloc.get_traced_memory()[1]
        result = convert(array, dtype="int32")
        copying = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert scanning < 0.2 * result.nbytes
    assert copying < 1.2 * result.nbytes


def test_addresses():
    for array in (np.ones(5)[1:], np.ones((3, 3))[::-1], np.ma.ones(2), np.array(1)):
        assert hub.address_of(array) == array.ctypes.data


def test_masked_arrays_as_a_target():
    x = np.ma.array([1, -999, 3], mask=[0, 1, 0])
    assert convert(x) is x
    for result in (convert(x, dtype="uint8"), convert(x, np.ma.MaskedArray, copy=True)):
        assert result.tolist() == [1, None, 3]
        assert not np.shares_memory(result.mask, x.mask)
    assert convert(x, fill=0).tolist() == [1, 0, 3]
    assert type(convert(np.ones(2), like=x)) is np.ma.MaskedArray
    whole = np.ma.array([1, 2], mask=[0, 0])
    assert np.shares_memory(convert(whole, "numpy", copy=False), whole)


def test_addresses_are_read_the_public_way_if_the_trial_fails(monkeypatch):
    monkeypatch.setattr(memory, "_DATA_FIELD", memory._DATA_FIELD + 8)
    array = np.arange(4)[1:]
    assert memory._fastest_address()(array) == array.ctypes.data


def test_a_pool_reuses_only_memory_that_nothing_views():
    pool, byte = memory.Pool(least=1000, most=2500), np.dtype("u1")
    first = pool.allocate((10, 100), byte)
    address, part = hub.address_of(first), first[3:].view("i1")
    del first
    second = pool.allocate((1000,), byte)
    assert not np.shares_memory(second, part)
    del part
    assert hub.address_of(pool.allocate((125,), np.dtype("f8"))) == address


def test_few_freed_copies_are_kept():
    array = np.ones(2**23, "f4")
    tracemalloc.start()
    try:
        copies = [convert(array, copy=True) for _ in range(6)]
        assert len({hub.address_of(copy) for copy in copies}) == 6
        del copies
        assert tracemalloc.get_traced_memory()[0] < 97 << 20
    finally:
        tracemalloc.stop()


def _outcome(values, dtype, count):
    try:
        return convert(np.resize(values, count).astype(values.dtype), dtype=dtype)[:3].tobytes()
    except LossError as error:
        return str(error)


@pytest.mark.parametrize("old", ["?", "i1", ">i4", "u2", "i8", ">u8", "f2", ">f4", "f8", "c16"])
def test_a_small_cast_in_one_call_is_that_of_a_large_one(old):
    for odd in (1, -1, 300, 2**31, 2**53 + 1, 0.1, 7e4, 1e39, 1e-46, np.nan, -np.inf):
        with np.errstate(all="ignore"):
            values = np.array([0, odd, 1]).astype(old)
        for new in ("bool", "uint8", "int32", "uint64", "float16", "float32", "complex64"):
            with np.errstate(all="raise"):
                assert _outcome(values, new, 3) == _outcome(values, new, 5000)
