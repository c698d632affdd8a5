import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from bridgecore import BridgeError, LossError, convert, explain
from bridgecore_polars import as_polars, to_polars
from support.checks import refused


def test_a_sorted_series_outlives_a_write_to_its_source():
    array = np.arange(3)
    series = convert(array, "polars").set_sorted()
    array[0] = 99
    assert (series.max(), series.to_list()) == (2, [0, 1, 2])
    assert as_polars(array)[0] == to_polars(array)[0] == 99


def test_categoricals():
    ordered = pd.Series(pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True))
    assert convert(ordered, "polars").dtype == pl.Enum(["low", "mid", "high"])
    loose = convert(pa.array(["b", None, "a"]).dictionary_encode(), "polars")
    assert (loose.dtype, loose.to_list()) == (pl.Categorical, ["b", None, "a"])
    assert convert(loose, "numpy", fill="").tolist() == ["b", "", "a"]
    assert convert(pd.Series([5, 3], dtype="category"), "polars").to_list() == [5, 3]


def test_chunks_are_left_as_they_are():
    series = pl.concat([pl.Series([1, 2]), pl.Series([None, 4])], rechunk=False)
    assert convert(series, "numpy", fill=0).tolist() == [1, 2, 0, 4]
    assert series.n_chunks() == 2


def test_types_that_arrow_lacks():
    assert convert(pl.Series([2**62], dtype=pl.Int128), "numpy").tolist() == [2**62]
    refused(LossError, "row.*0", pl.Series([2**100 + 1], dtype=pl.Int128), "numpy")
    objects = pl.DataFrame({"o": pl.Series([{1}], dtype=pl.Object)})
    assert convert(objects, "pandas")["o"].tolist() == [{1}]
    assert to_polars(objects)["o"].to_list() == [{1}]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([10**45], pa.decimal256(50, 0)),
        pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]),
        pa.array([2**62], pa.timestamp("s")),
        pa.array([0], pa.timestamp("us", "Nowhere/Land")),
        pd.Series(pd.period_range("2020", periods=1, freq="M")),
    ],
    ids=["decimal256", "union", "seconds", "zone", "period"],
)
def test_what_polars_cannot_hold_is_refused(column):
    refused(LossError, "Column 'c'.*row 0", {"c": column}, "polars")


def test_a_lazy_frame_is_run_by_convert_and_not_by_explain():
    query = pl.LazyFrame({"a": ["1", "x"]}).cast(pl.Int64)
    assert explain(query, "numpy").copies is None
    with pytest.raises(BridgeError, match="LazyFrame failed"):
        convert(query, "numpy")
    assert convert(pl.LazyFrame({"a": [1, 2]}).filter(a=2), "numpy").tolist() == [[2]]
    assert convert(pl.LazyFrame({"a": [1, 2]}).filter(a=3), "arrow").shape == (0, 1)


@pytest.mark.parametrize("rows", [slice(1, None), slice(3), slice(1, 3)], ids=str)
def test_a_slice_of_embeddings_with_a_null(rows):
    values = [[1, 2], None, [5, 6], [7, 8]]
    table = pa.table({"e": pa.array(values, pa.list_(pa.int32(), 2))})[rows]
    assert convert(table, "polars")["e"].to_list() == values[rows]
    assert explain(table, "polars").zero_copy == (not pl.__version__.startswith("1."))
