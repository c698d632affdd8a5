"""The shortcuts between a table and tensors give what the general way gives."""

import itertools

import numpy as np
import pyarrow as pa
import pytest

from bridgecore import BridgeError, Example, convert
from bridgecore.plugin import traits_of
from bridgecore_arrow import _tensors
from support.frameworks import NAMES, make

pytestmark = pytest.mark.needs("arrow")

# No shortcut serves a call with an option, even one that changes nothing here.
GENERAL = {"keep": slice}
BLOCK = np.arange(24).reshape(2, 3, 4)
LISTS = [["a", "é"], ["a", None], ["a", "\ud800"], [1, 2**63], [1, -2], [1, True], [0.5, np.nan]]
LISTS += [
    [1, 0.5],
    [True, False],
    [],
    ["a"],
    [[1], [2]],
    [b"a", b"b"],
    [[1], [2, 3]],
    [None, 1],
    [None, None],
]


def outcome(x, to, describe, **options):
    try:
        return describe(convert(x, to, **options))
    except BridgeError as error:
        return type(error), str(error)


def of_table(table):
    table.validate(full=True)
    return table.schema.to_string(), table.schema.metadata, repr(table.to_pydict())


def of_example(example):
    columns = [
        (name, type(c), c.dtype, c.shape, c.flags.writeable, traits_of(c), repr(c.tolist()))
        for name, c in example.items()
    ]
    return columns, list(example.schema.values()), example.padding


def assert_both_agree(x, to, describe):
    assert outcome(x, to, describe) == outcome(x, to, describe, **GENERAL)


@pytest.mark.parametrize("name", NAMES)
def test_mappings(name):
    dtypes = ["bool", "uint8", "int32", "float16", "bfloat16", "float32"]
    shapes = [BLOCK, BLOCK[:, 0, 0], BLOCK[:, :0], BLOCK[:0], BLOCK[0, 0, 0], BLOCK[0]]
    for values, dtype in itertools.product(shapes, dtypes):
        assert_both_agree({"x": make(name, values, dtype), "y": ["a", "b"]}, "arrow", of_table)


def test_odd_columns_and_names():
    plain = BLOCK[:, 0]
    arrays = [BLOCK[:, ::-1], np.asfortranarray(BLOCK), BLOCK.astype(">u2"), BLOCK.astype("U2")]
    arrays += [np.ma.masked_equal(plain, 1), np.broadcast_to(1.0, (2, 2)), pa.array([1, None])]
    for other in (*LISTS, *arrays, BLOCK.astype("M8[s]"), (1, 2), range(2), 5):
        assert_both_agree({"x": plain, "y": other}, "arrow", of_table)
    for key in ("", "a\0b", "\ud800", 1, ("a", "b")):
        assert_both_agree({key: plain, "a": plain}, "arrow", of_table)


def test_a_table_does_not_see_later_writes():
    values = BLOCK.copy()
    table = _tensors.from_mapping(type("Map", (), {"columns": {"x": values}}), None)
    values[...] = 0
    assert table["x"].to_pylist() == BLOCK.tolist()


def test_tables():
    pairs = pa.list_(pa.list_(pa.int8(), 2), 1)
    columns = [
        pa.array([1, 2, 3], "uint64"),
        pa.array([1, None, 3], "float32"),
        pa.array(np.ones(3, "f2")),
        pa.array([True, False, True]),
        pa.array([[[1, 2]], [[3, 4]], [[5, 6]]], pairs),
        pa.array([[[1, None]], [[3, 4]], [[5, 6]]], pairs),
        pa.array([None, [[3, 4]], [None]], pairs),
        pa.array([[]] * 3, pa.list_(pa.int8(), 0)),
        pa.array([["a"]] * 3, pa.list_(pa.string(), 1)),
        pa.array(["a", "", "é"], pa.large_string()),
        pa.array([None, "b", "c"]),
        pa.array([b"a", b"\xff", b"c"]).view(pa.string()),
        pa.chunked_array([["a"], ["b", "c"]]),
        pa.chunked_array([[1], [2, 3]]),
    ]
    assert _tensors.to_example(pa.table({"a": columns[4], "b": columns[9]}), None)
    for column, names in itertools.product(columns, (["a", "b"], ["a", "a"], ["", "b"])):
        table = pa.table([column, pa.array([0.5] * 3)], names)
        for part in (table, table[1:], table[1:2], table[:0], table.select([])):
            assert_both_agree(part, Example, of_example)
