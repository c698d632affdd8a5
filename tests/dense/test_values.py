"""The dtype and null rules, into every framework."""

import numpy as np
import pytest

from bridgecore import LossError, NoRouteError, SizeError, convert, explain
from support.checks import refused
from support.frameworks import FRAMEWORKS, NAMES, dtype, make, read, same_bits

pytestmark = pytest.mark.parametrize("target", NAMES)

LOSSES = [
    ("int32", 300, "uint8"),
    ("int32", -1, "uint8"),
    ("int32", 2, "bool"),
    ("uint8", 200, "int8"),
    ("int32", 70000, "float16"),
    ("float32", 0.5, "int32"),
    ("float32", np.nan, "int32"),
    ("float32", np.inf, "int32"),
    ("float32", 2.0**31, "int32"),
    ("float32", 1e6, "float16"),
    ("float32", 3.4e38, "bfloat16"),
    ("float32", 1000, "float8_e4m3fn"),
    ("float32", np.inf, "float8_e4m3fn"),
    ("bfloat16", 1e10, "float16"),
    ("complex64", 1j, "float32"),
]
CASTS = [
    ("int32", 255, "uint8"),
    ("int32", 2**24 + 1, "float32"),
    ("float32", -3, "int8"),
    ("float32", 1, "bool"),
    ("float32", 0.1, "float16"),
    ("float32", np.inf, "float16"),
    ("float32", 0.7, "bfloat16"),
    ("float32", 0.7, "float8_e4m3fn"),
    ("float16", 3, "float8_e5m2"),
    ("float8_e4m3fn", 3, "int32"),
    ("float8_e4m3fn", 3, "float8_e5m2"),
    ("float32", 3, "int4"),
    ("bfloat16", 0.7, "float32"),
    ("bool", 1, "float16"),
    ("bool", 1, "bfloat16"),
    ("complex64", 2, "float32"),
    ("complex64", 2, "int32"),
    ("uint8", 2, "complex64"),
]


def shared_by(rows, source, target):
    here, there = FRAMEWORKS[source].dtypes, FRAMEWORKS[target].dtypes
    return [row for row in rows if row[0] in here and row[2] in there]


@pytest.mark.parametrize("source", NAMES)
def test_a_value_that_does_not_survive_is_named(source, target):
    for old, value, new in shared_by(LOSSES, source, target):
        x = make(source, [[1, 1], [value, 1]], old)
        refused(LossError, rf"at index \[1, 0\] does not survive as {new}", x, target, dtype=new)


@pytest.mark.parametrize("source", NAMES)
def test_a_cast_is_one_independent_copy(source, target):
    for old, value, new in shared_by(CASTS, source, target):
        values = np.array([1, value], dtype(old))
        x = make(source, values)
        y = convert(x, target, dtype=new)
        expected = (values.real if old == "complex64" else values).astype("f8").astype(dtype(new))
        FRAMEWORKS[source].overwrite(x)
        assert same_bits(read(y), expected), (old, new)
        FRAMEWORKS[source].overwrite(x)
        if target != "tensorflow" or dtype(new).isbuiltin == 1:
            assert new == "int4" or explain(x, target, dtype=new).bytes_copied == expected.nbytes


def test_large_integers_are_kept_or_refused(target):
    x = np.array([2**40 + 5])
    if target == "jax":
        refused(LossError, r"1099511627781.*x64.*dtype=", x, target)
    else:
        assert same_bits(read(convert(x, target)), x)
    refused(LossError, "does not survive as int32", x, target, dtype="int32")


def test_every_spelling_of_a_dtype(target):
    spellings = ["float16", "f2", "half", ">f2", np.float16, np.dtype("f2")]
    spellings += [make(name, [1], "float16").dtype for name in NAMES]
    if "jax" in NAMES:
        spellings.append(FRAMEWORKS["jax"].jax.numpy.float16)
    for spelling in spellings:
        assert read(convert(np.ones(2), target, dtype=spelling)).dtype == "f2"
    assert read(convert(np.ones(2), target, dtype=bool)).dtype == bool
    refused(NoRouteError, "Did you mean 'float32'", np.ones(2), target, dtype="flaot32")
    refused(NoRouteError, "not a numeric dtype", np.ones(2), target, dtype=dict)


def test_nulls(target):
    ints = np.ma.array([1, -999, 3], mask=[0, 1, 0], dtype="i4")
    refused(LossError, r"null at index \[1\].*fill=", ints, target)
    assert same_bits(read(convert(ints, target, fill=0)), np.int32([1, 0, 3]))
    assert same_bits(read(convert(ints, target, dtype="uint8", fill=7)), np.uint8([1, 7, 3]))
    nans = np.float32([1, np.nan, 3])
    assert same_bits(read(convert(ints, target, dtype="float32")), nans)
    assert same_bits(read(convert(ints.astype("f4"), target)), nans)
    assert same_bits(read(convert(ints.astype("f4"), target, fill=0.1)), np.float32([1, 0.1, 3]))
    assert same_bits(read(convert(nans, target, fill=0)), nans)
    for fill in (0.5, 2**40, "zero", np.nan):
        refused(LossError, "fill=.* does not fit int32", ints, target, fill=fill)
    assert ints.data.tolist() == [1, -999, 3]


@pytest.mark.parametrize("options", [{}, {"readonly": True}, {"copy": True}])
def test_booleans_stored_as_other_bytes_count_once(target, options):
    x = np.uint8([0, 4, 200] * 64).view(bool)
    for source in (x, convert(x, "tensor")):
        y = convert(source, target, **options)
        assert read(convert(y, dtype="int32")).sum() == 128
        if target not in ("numpy", "torch"):
            assert read(y).view("u1").sum() == 128


def test_numpy_oddities(target):
    assert read(convert(np.array([7], np.ulonglong), target)).tolist() == [7]
    assert read(convert(np.array([7], np.longlong), target)).tolist() == [7]
    assert read(convert(np.array([0.5], np.longdouble), target)).tolist() == [0.5]
    assert same_bits(read(convert(np.float32(2), target)), np.float32(2))
    with pytest.warns(PendingDeprecationWarning):
        matrix = np.matrix([[1, 2]], "i4")
    assert same_bits(read(convert(matrix, target)), np.int32([[1, 2]]))
    assert type(convert(matrix, target)) is not np.matrix
    first, _ = np.broadcast_arrays(np.float32([1, 2]), np.ones((2, 2)))
    assert read(convert(first, target)).tolist() == [[1, 2], [1, 2]]


@pytest.mark.parametrize("values", [np.array([3], "M8[10s]"), np.zeros(2, "V8"), np.array(["a"])])
def test_values_that_are_not_numbers(target, values):
    if target == "numpy":
        assert convert(values, target) is values
        assert same_bits(convert(values, target, copy=True), values)
    elif (target, values.dtype.kind) != ("tensorflow", "U"):
        refused(LossError, "Encode them as numbers", values, target)
    refused(LossError, "Encode them as numbers", values, target, dtype="float32")


def test_an_absurd_copy_is_refused(target):
    huge = np.broadcast_to(np.float32(1), (2**25, 2**25))
    if target == "mxnet":
        refused(NoRouteError, "more elements than this MXNet build", huge, target)
    else:
        refused(SizeError, "slices", huge, target, copy=True)


def test_none_in_a_masked_array_of_objects(target):
    x = np.ma.array([5, None, 3], mask=[0, 0, 1])
    assert read(convert(x, target, fill=0)).tolist() == [5, 0, 0]
    refused(LossError, r"null at index \[1\]", np.ma.array([5, None]), target, dtype="int32")
    assert read(convert(np.array([1, None], object), target, fill=0)).tolist() == [1, 0]
    assert convert([1, None], np.ma.MaskedArray).tolist() == [1, None]


def test_explain_gives_no_reason_that_does_not_apply(target):
    assert ("rounds it to float32" in str(explain([0.1], target))) is (target == "jax")
