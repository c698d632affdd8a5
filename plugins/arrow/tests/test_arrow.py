import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from bridgecore import BridgeError, LossError, convert, explain
from bridgecore_arrow import as_arrow, to_arrow
from support.checks import refused
from support.exporters import ArrowStream
from support.table_libraries import LIBRARIES

TABLE = pa.table({"a": [1, 2, 3], "b": [0.5, None, 1.5]})


class OneArray:
    def __init__(self, source):
        self.source = source

    def __arrow_c_array__(self, requested_schema=None):
        return self.source.__arrow_c_array__(requested_schema)


def addresses(array):
    nested = addresses(array.dictionary) if pa.types.is_dictionary(array.type) else set()
    return nested | {buffer.address for buffer in array.buffers() if buffer and buffer.size}


def test_each_class_is_already_arrow():
    for value in (TABLE, TABLE.to_batches()[0], TABLE["a"], TABLE["a"].chunk(0)):
        assert convert(value, "pyarrow") is value
        assert type(convert(value, copy=True)) is type(convert([1], like=value)) is type(value)
    assert convert(TABLE, pa.RecordBatch).equals(TABLE.to_batches()[0])
    assert convert(np.arange(2), pa.ChunkedArray).to_pylist() == [0, 1]


@pytest.mark.parametrize("name", LIBRARIES)
def test_chunked_dictionaries_keep_their_nulls(name):
    chunks = [pa.array(words).dictionary_encode() for words in (["x", None], ["y", "x"])]
    column = pa.chunked_array(
        [*chunks, pa.DictionaryArray.from_arrays([0, 1], ["z", None])[1:].cast(chunks[0].type)]
    )
    assert LIBRARIES[name].columns(convert({"c": column}, name)) == {
        "c": ["x", None, "y", "x", None]
    }
    assert convert(column, "numpy", fill="").tolist() == ["x", "", "y", "x", ""]


def test_chunks_of_unequal_lengths():
    values = np.arange(200_000)
    cuts = {"a": [1, 1, 70_000], "b": [150_001], "c": []}
    table = pa.table({n: pa.chunked_array(np.split(values, at)) for n, at in cuts.items()})
    np.testing.assert_array_equal(
        convert(table, "numpy", dtype="float32"), np.c_[values, values, values]
    )


@pytest.mark.parametrize("wrap", [ArrowStream, OneArray])
def test_a_sliced_struct_array_gives_the_slice(wrap):
    rows = TABLE.to_struct_array().combine_chunks()[1:2]
    source = wrap(pa.chunked_array([rows]) if wrap is ArrowStream else rows)
    assert convert(source, "arrow").to_pydict() == {"a": [2], "b": [None]}


def test_explain_leaves_a_stream_unread():
    reader = pa.RecordBatchReader.from_batches(TABLE.schema, TABLE.to_batches(max_chunksize=1))
    assert explain(reader, "pandas").zero_copy is None
    assert convert(reader, "numpy", fill=0).tolist() == [[1, 0.5], [2, 0], [3, 1.5]]
    assert convert(ArrowStream(TABLE["a"]), "pandas").tolist() == [1, 2, 3]


def test_a_failing_stream_is_an_error():
    def batches():
        yield TABLE.to_batches()[0]
        raise OSError("the disk is gone")

    with pytest.raises(BridgeError, match="the disk is gone"):
        convert(pa.RecordBatchReader.from_batches(TABLE.schema, batches()), "numpy")


@pytest.mark.needs("polars")
@pytest.mark.parametrize("name", LIBRARIES)
def test_duckdb(name):
    import duckdb

    query = duckdb.connect().sql(
        "select 9007199254740993 as n, 'é' as t union all select null, null"
    )
    assert explain(query, name).zero_copy is None
    assert LIBRARIES[name].columns(convert(query, name)) == {
        "n": [2**53 + 1, None],
        "t": ["é", None],
    }


def test_a_pandas_index_is_never_a_value():
    frame = pd.DataFrame({"a": [1, 2, 3]}, index=[2, 0, 7])
    for table in (pa.table(frame), convert(frame, "arrow"), pa.table(frame.rename_axis("id"))):
        assert convert(table, "numpy").tolist() == [[1], [2], [3]]
    assert list(convert(pa.table(frame), "example")) == ["a"]
    pd.testing.assert_frame_equal(convert(pa.table(frame), "pandas"), frame)


def test_duplicate_names_stay_in_arrow_and_pandas():
    table = pa.Table.from_arrays([pa.array([0.5]), pa.array([2])], ["a", "a"])
    assert convert(table, dtype="float32").column_names == ["a", "a"]
    assert convert(table, "pandas").values.tolist() == [[0.5, 2]]


def test_nan_and_null_stay_apart():
    column = pa.array([np.nan, None])
    np.testing.assert_array_equal(convert(column, "numpy", fill=0), [np.nan, 0])
    assert convert(convert(column, "pandas"), "arrow").is_null().to_pylist() == [False, True]


ODD = [
    pa.array(["a long string, outside its view", None], pa.string_view()),
    pa.array(["a", "b"]).dictionary_encode(),
    pa.array([{"x": 1}, None]),
    pa.array([[("k", 1)], None], pa.map_(pa.string(), pa.int8())),
    pa.array([dt.time(1, 2, 3), None]),
    pa.array([dt.date(2020, 1, 2), None], pa.date64()),
    pa.array([[1, None], None, [3, 4]], pa.list_(pa.int8(), 2)),
    pa.array([["a"], ["b"]]),
    pa.array([True, False, None]),
    pa.array([None, None]),
    pa.array(np.float16([0.5, 1])),
    pa.array([None, None], pa.list_(pa.int8())),
    pa.DictionaryArray.from_arrays([0, 0], pa.array([[1]])),
    pa.RunEndEncodedArray.from_arrays([2, 3], [7, None]),
    pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(8).reshape(2, 2, 2)),
]


@pytest.mark.parametrize("array", ODD, ids=lambda array: str(array.type))
def test_a_copy_shares_no_buffer(array):
    result = to_arrow(array)
    assert result.equals(array)
    assert addresses(result).isdisjoint(addresses(array))


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.parametrize("array", ODD[:-1], ids=lambda array: str(array.type))
def test_odd_types_come_back(name, array):
    assert convert(convert(array, name), "arrow").to_pylist() == array.to_pylist()


@pytest.mark.parametrize("target", ["arrow", "numpy"])
def test_cycles_never_reach_arrow(target):
    ring, loop, box = [], {}, np.empty(1, object)
    ring.append(ring)
    loop["a"], box[0] = loop, box
    for item in (ring, loop, box):
        column = np.empty(1, object)
        column[0] = item
        refused(LossError, "Column 'c'.*row 0", pd.DataFrame({"c": column}, dtype=object), target)


def test_fixed_shapes_are_shared():
    assert convert(ODD[-1][1:], "numpy", copy=False).tolist() == [[[4, 5], [6, 7]]]
    matrix = np.arange(4.0).reshape(2, 2)
    assert np.shares_memory(convert(as_arrow({"e": matrix})["e"], "numpy"), matrix)


@pytest.mark.parametrize(
    "values",
    [
        [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.timezone.utc)],
        [dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 12)],
        [pd.Timestamp(0), pd.Timestamp(1)],
        [0.5, 2**53 + 1],
        ["a", b"b"],
        ["a", "\ud800"],
    ],
    ids=ascii,
)
def test_objects_that_arrow_would_change_are_refused(values):
    refused(LossError, "Column 'c'.*row 1", {"c": values}, "arrow")
