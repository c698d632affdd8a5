"""Joining small tables and reading plain columns directly change no value and no error."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bridgecore import BridgeError, Example, convert
from bridgecore.streams import OwnArrays, TableReader
from support.readers import column

DTYPES = ["bool", "uint8", "int32", "int64", "float16", "float32", "float64", "complex64"]


def outcome(make):
    try:
        return [{n: (c.dtype, repr(c.tolist())) for n, c in batch.items()} for batch in make()]
    except BridgeError as error:
        return type(error)


@settings(max_examples=300)
@given(
    st.sampled_from(DTYPES),
    st.sampled_from([[0, 1], [1, 200], [1, 2**24 + 1], [0.5, 1e30]]),
    st.sampled_from([(2,), (2, 1)]),
    st.booleans(),
    st.sampled_from([None, *DTYPES]),
    st.booleans(),
    st.sampled_from([None, 0, -1, 0.5, True, "text"]),
)
def test_options_follow_the_rules_for_tables(source, values, shape, nulls, dtype, by_name, fill):
    with np.errstate(all="ignore"):
        array = np.array(values).astype(source).reshape(shape)
    table = {"x": np.ma.MaskedArray(array, [True, False]) if nulls else array}
    options = {"dtype": {"x": dtype} if by_name and dtype else dtype, "fill": fill}
    expected = outcome(lambda: [convert(table, Example, **options)])
    assert outcome(lambda: TableReader(table, 2, **options)) == expected
    assert outcome(lambda: TableReader(iter([table]), 2, **options)) == expected


ODD = [
    {"a": np.arange(2), "b": np.ones((2, 3), "f4")},
    {"b": np.zeros((1, 3), "f4"), "a": np.arange(1)},
    {"a": np.arange(0), "b": np.ones((0, 3), "f4")},
    {"a": np.arange(2), "b": np.ones((1, 3), "f4")},
    {"a": np.arange(1), "b": np.ones((2, 3), "f4")},
    {"a": np.arange(2, dtype="i4"), "b": np.ones((2, 3), "f4")},
    {"a": np.arange(2, dtype=">i8"), "b": np.ones((2, 3), "f4")},
    {"a": np.arange(2), "b": np.ones((2, 4), "f4")},
    {"a": np.ma.masked_equal([0, 1], 1), "b": np.ones((2, 3), "f4")},
    {"a": np.arange(2), "c": np.ones((2, 3), "f4")},
    {"a": np.array(1), "b": np.ones((1, 3), "f4")},
    {"a": np.arange(2)},
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(ODD[:3]) | st.sampled_from(ODD), min_size=1, max_size=4))
def test_a_list_of_dicts_reads_as_its_iterator_does(tables):
    assume(tables[0]["a"].ndim)  # A single value in the first makes them records.
    assert outcome(lambda: TableReader(tables, 3)) == outcome(lambda: TableReader(iter(tables), 3))


@pytest.mark.needs("arrow")
@pytest.mark.parametrize("make", ["table", "record_batch"])
@pytest.mark.parametrize("last", [[7], [None], [0.5], ["text"]])
def test_a_list_of_arrow_tables_reads_as_its_iterator_does(make, last):
    import pyarrow as pa

    values = [[n, n + 1] for n in range(300)] + [last]
    tables = [getattr(pa, make)({"n": n, "t": list(map(str, n))}) for n in values]
    assert outcome(lambda: TableReader(tables, 7)) == outcome(lambda: TableReader(iter(tables), 7))


def test_arrays_that_a_source_gives_away_are_not_copied():
    array = np.arange(4)
    kept, cast = (
        TableReader(iter([OwnArrays(x=array)]), 4, dtype=dtype).read_example()["x"]
        for dtype in (None, "int8")
    )
    assert np.shares_memory(kept, array)
    assert (cast.dtype, cast.tolist()) == ("int8", [0, 1, 2, 3])


def test_a_large_window_keeps_rows_together_and_mixes_them():
    number = np.arange(600_000)
    table = {"id": number, "m": np.ma.masked_equal(number, 5)}
    reader = TableReader([table], 1 << 20, shuffle=True)
    (batch,) = reader
    order = batch["id"]
    assert np.array_equal(np.sort(order), number)
    assert np.array_equal(batch["m"].filled(-1), np.where(order == 5, -1, order))
    for one, other in [(order[1:], order[:-1]), (order, number), (order[65536:], order[:-65536])]:
        counts = np.bincount(one % 16 * 16 + other % 16)
        assert ((counts - counts.mean()) ** 2).sum() / counts.mean() < 3000  # In order, 9 million.
    assert (np.abs(np.diff(order)) == 1).mean() < 0.001
    assert column(reader, "id")[200_000:200_010] != order[200_000:200_010].tolist()
