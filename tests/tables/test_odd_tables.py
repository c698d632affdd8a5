"""Indexes, extreme times and nested columns: what each library's own calls change in silence."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bridgecore import LossError, convert, explain
from support.checks import refused

INDEXES = {
    "shuffled": pd.Index([7, 2, 5]),
    "named": pd.Index(["x", "y", "z"], name="id"),
    "named as a column": pd.Index([0.5, 1.5, 2.5], name="a"),
    "zoned": pd.DatetimeIndex(["2024-01-01", None, "2024-03-01"], tz="Asia/Tokyo", name="t"),
    "categories": pd.CategoricalIndex(["b", "a", "b"]),
    "periods": pd.period_range("2024-01", periods=3, freq="M"),
    "levels": pd.MultiIndex.from_arrays([[1, 1, 2], ["x", "y", "x"]], names=["k", None]),
    "range": pd.RangeIndex(10, 4, -2),
    "named range": pd.RangeIndex(3, name="row"),
}


@pytest.mark.parametrize("index", INDEXES.values(), ids=INDEXES)
@pytest.mark.parametrize("to", [pa.Table, pa.RecordBatch])
def test_an_index_survives_arrow_and_is_no_value(index, to):
    frame = pd.DataFrame({"a": [1, 2, 3]}, index)
    explain(frame, to)
    table = convert(frame, to, dtype="int64", fill=0)
    pd.testing.assert_frame_equal(convert(table, "pandas"), frame, check_freq=False)
    assert table.to_pandas().index.equals(index)
    assert table.to_pandas().index.names == index.names
    assert convert(table, "numpy").tolist() == [[1], [2], [3]]
    assert convert(frame, "polars").columns == ["a"]


@pytest.mark.parametrize(
    "index", [None, [1, "a"], [1j, 2j], pd.Index([(1, 2), (3, 4)], tupleize_cols=False)], ids=str
)
def test_arrow_gets_no_default_index_and_none_that_it_cannot_hold(index):
    table = convert(pd.DataFrame({"a": [1, 2]}, index), "arrow")
    assert table.equals(pa.table({"a": [1, 2]}), check_metadata=True)


def test_a_stored_range_is_ignored_once_rows_are_gone():
    table = convert(pd.DataFrame({"a": [1, 2]}, range(5, 7)), "arrow")
    assert list(convert(table[1:], "pandas").index) == [0]


def test_a_write_to_the_source_of_an_index_leaves_arrow_alone():
    labels = np.array([5, 3, 4])
    table = convert(pd.DataFrame({"a": 0}, labels), "arrow")
    labels[0] = 9
    assert table.column(1).to_pylist() == [5, 3, 4]


@pytest.mark.parametrize("method", ["__arrow_c_stream__", "__arrow_c_array__"])
def test_an_index_in_any_producers_stream_is_no_value(method):
    batch = pa.record_batch(pd.DataFrame({"a": [1, 2, 3]}, [9, 3, 4]))
    producer = type("Producer", (), {method: lambda _: getattr(batch, method)()})()
    assert convert(producer, "numpy").tolist() == [[1], [2], [3]]
    assert list(convert(producer, "pandas").index) == [9, 3, 4]


def test_runs_of_text_reach_pandas():
    runs = pa.RunEndEncodedArray.from_arrays([2, 3], ["a", "b"])
    assert convert(runs, "pandas").tolist() == ["a", "a", "b"]


@pytest.mark.parametrize("to", ["arrow", pa.RecordBatch, "polars"])
def test_a_frame_without_columns_keeps_its_rows(to):
    assert convert(pd.DataFrame(index=range(3)), to).shape == (3, 0)


@pytest.mark.parametrize("kind", [pa.timestamp("ns"), pa.duration("us")], ids=str)
@pytest.mark.parametrize("to", ["pandas", "numpy", "example", "numpy.records"])
def test_the_smallest_time_is_not_taken_for_nat(kind, to):
    column = pa.chunked_array([[0, None], [-(2**63)]], kind)
    table = pa.table({"t": column})
    for source in (table, pl.from_arrow(table), pa.table({"t": column.dictionary_encode()})):
        refused(LossError, "'t'.*row 2.*NaT", source, to)
    assert convert(convert(table, "polars"), "arrow").equals(table)


def test_nat_under_a_null_is_a_null():
    frame = pd.DataFrame({"t": pd.to_datetime(["2024-01-01", None])})
    pd.testing.assert_frame_equal(convert(convert(frame, "arrow"), "pandas"), frame)


NOON = dt.datetime(2024, 1, 1, 12)


@pytest.mark.parametrize(
    "rows",
    [
        [[NOON.date()], [NOON, None]],
        [[NOON], [NOON.replace(tzinfo=dt.timezone.utc), None]],
        [[], [pd.Timestamp(1)]],
        [{"k": b"a"}, {"k": "b"}],
        [np.array([1]), np.ma.array([1, -999], mask=[0, 1])],
        [[0.5], np.uint64([2**64 - 1, 1])],
        [[], [np.datetime64("2024-01-01"), np.int64(1)]],
    ],
    ids=["time of day", "zone", "nanosecond", "text", "mask", "wrap-around", "crash"],
)
@pytest.mark.parametrize("to", ["arrow", "polars"])
def test_nested_objects_that_arrow_would_change_are_refused(rows, to):
    refused(LossError, "'c'.*row 1", pd.DataFrame({"c": pd.Series(rows, dtype=object)}), to)


def test_nested_objects_that_arrow_keeps():
    rows = [{"at": [NOON], "ok": True, "v": [0.5]}, {"at": [], "ok": None, "v": None}]
    assert convert({"c": rows}, "arrow")["c"].to_pylist() == rows


def test_nested_seconds_do_not_overflow_in_polars():
    kind = pa.struct({"at": pa.list_(pa.timestamp("s"))})
    table = pa.table({"c": pa.array([{"at": [1]}, {"at": [2**62]}, None], kind)})
    refused(LossError, "'c'.*row 1", table, "polars")
    assert convert(table[:1], "polars")["c"].to_list() == table["c"][:1].to_pylist()


@pytest.mark.parametrize(
    "column",
    [pa.array([1000, 1], pa.time64("ns")), pa.array([[0], [2**62]], pa.list_(pa.timestamp("s")))],
    ids=["fine", "far"],
)
@pytest.mark.parametrize("to", ["example", "numpy.records"])
def test_times_that_no_python_object_holds_are_refused(column, to):
    refused(LossError, "'c'.*row 1", pa.table({"c": column}), to)


@pytest.mark.parametrize("inner", [pl.String, pl.Categorical])
def test_nested_polars_text_is_usable_in_pandas(inner):
    frame = convert(pl.DataFrame({"c": [["a"], ["b", "c"]]}, {"c": pl.List(inner)}), "pandas")
    assert frame.iloc[[1, 0]]["c"].tolist() == [["b", "c"], ["a"]]


def test_polars_copies_the_types_that_arrow_lacks():
    frame = pl.DataFrame({"c": pl.Series([2**100], dtype=pl.Int128)})
    assert not explain(frame, copy=True).zero_copy
    assert convert(frame, copy=True).equals(frame)


@pytest.mark.parametrize("values", [np.float16([1, 2]), np.array([0.0, -0.0])], ids=str)
def test_floats_that_are_no_pandas_categories_are_decoded(values):
    series = convert(pa.array(values).dictionary_encode(), "pandas")
    assert series.to_numpy().tobytes() == values.tobytes()


def test_an_empty_name_does_not_collide_unseen_in_records():
    refused(LossError, "both be named 'f0'", pd.DataFrame({"": [1], "f0": [2]}), "numpy.records")


@pytest.mark.parametrize("order", ["C", "F"])
def test_many_embeddings_are_joined_in_order(order):
    values = np.arange(4000 * 300, dtype="f4").reshape(4000, 300).copy(order)
    np.testing.assert_array_equal(convert(pd.Series(list(values)), "numpy"), values, strict=True)


def test_one_unlike_embedding_among_many_is_noticed():
    rows = [np.ones(300, "f4")] * 4000
    for odd in (np.ones(300, "i4"), np.ones(300, ">f4")):
        assert (convert(pd.Series([*rows[:3001], odd, *rows]), "numpy") == 1).all()
    for odd in (np.ones(299, "f4"), np.ones((300, 1), "f4")):
        refused(LossError, "row 3001", pd.Series([*rows[:3001], odd, *rows]), "numpy")


@pytest.mark.parametrize("rows", [3, 600])
def test_short_chunked_and_sliced_arrow_tables_become_row_major(rows):
    values = np.arange(2 * rows).reshape(rows, 2)
    table = pa.table({"a": values[:, 0], "b": values[:, 1].astype("f4")})
    result = convert(pa.concat_tables([table[1:], table[:1]]), "numpy")
    assert result.flags.c_contiguous
    np.testing.assert_array_equal(result, np.roll(values, -1, axis=0))


@pytest.mark.parametrize("levels", [2, 3, 4])
@pytest.mark.parametrize("to", ["pandas", "polars", "example"])
def test_dictionaries_of_dictionaries_keep_their_values(levels, to):
    column = pa.array(["a", "b", None]).dictionary_encode()
    for _ in range(levels - 1):
        column = pa.DictionaryArray.from_arrays([1, 2, 0, 1], column)
    for table in (pa.table({"s": column}), pa.table({"s": pa.chunked_array([column, column[1:]])})):
        back = convert(convert(table, to), "arrow")
        assert back["s"].to_pylist() == table["s"].to_pylist()
    assert convert(column, "numpy", fill="?").tolist() == [v or "?" for v in column.to_pylist()]
