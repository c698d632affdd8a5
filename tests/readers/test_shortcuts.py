"""Joining small tables and reading plain columns directly change no value and no error."""

from itertools import pairwise
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bridgecore import Attribute, BridgeError, Example, Pad, Schema, convert
from bridgecore.streams import OwnArrays, TableReader
from bridgecore_streams.readers import order
from support.readers import column, write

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
    ids = batch["id"]
    assert np.array_equal(np.sort(ids), number)
    assert np.array_equal(batch["m"].filled(-1), np.where(ids == 5, -1, ids))
    for one, other in [(ids[1:], ids[:-1]), (ids, number), (ids[65536:], ids[:-65536])]:
        counts = np.bincount(one % 16 * 16 + other % 16)
        assert ((counts - counts.mean()) ** 2).sum() / counts.mean() < 3000  # In order, 9 million.
    assert (np.abs(np.diff(ids)) == 1).mean() < 0.001
    assert column(reader, "id")[200_000:200_010] != ids[200_000:200_010].tolist()


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([*ODD, {"a": [1], "b": [[0.5, 1.0, None]]}]), min_size=1, max_size=3),
    st.sampled_from([{}, {"dtype": "float32"}, {"dtype": "float64"}, {"fill": 0}, {"dtype": "i4"}]),
)
def test_a_planned_schema_is_the_one_that_the_columns_readers_find(tables, options):
    def read():
        reader = TableReader(iter([ODD[0], *tables]), 3, **options)
        return reader.read_schema(), outcome(lambda: reader)

    planned = read()
    with mock.patch("bridgecore_streams.readers.conform._planned", return_value=None):
        assert read() == planned


@pytest.mark.parametrize("count", [1, 2, 15, 16])
def test_any_number_of_columns_with_any_names(count):
    table = {f"{n}'}}, v0 \n": np.arange(5) + n for n in range(count)}
    batches = [{name: values[at : at + 2] for name, values in table.items()} for at in (0, 2, 4)]
    assert [[*batch] for batch in TableReader(table, 2)] == [[*table]] * 3
    assert outcome(lambda: TableReader(table, 2)) == outcome(lambda: batches)


@pytest.mark.needs("arrow")
@pytest.mark.parametrize("cuts", [(0, 8), (0, 0, 8), (0, 8, 8), (0, 4, 8), (0, 0, 3, 8)])
def test_joined_arrow_batches_share_nothing_with_their_source(cuts):
    import pyarrow as pa

    values = np.arange(8)
    whole = pa.record_batch({"x": values})
    (batch,) = TableReader([whole[start:stop] for start, stop in pairwise(cuts)], 8)
    assert batch["x"].tolist() == values.tolist()
    assert batch["x"].flags.writeable
    assert not np.shares_memory(batch["x"], values)


@settings(max_examples=100)
@given(
    st.lists(st.lists(st.integers(1, 9), max_size=5), min_size=1, max_size=9),
    st.sampled_from(
        [0, Pad(-1, side="left"), Pad(multiple=4), Pad(length=4), Pad(length=3, truncate=True)]
    ),
    st.sampled_from(["short", "pad"]),
)
def test_a_blocks_batches_are_padded_as_each_alone_is(lists, pad, last_batch):
    lists = [[1], *lists]
    table = {"a": lists, "n": np.arange(len(lists)), "b": lists[::-1]}
    options = {"pad_values": {"a": pad, "b": 0}, "last_batch": last_batch}
    alone = (
        Example({name: values[at : at + 2] for name, values in table.items()})
        for at in range(0, len(lists), 2)
    )
    expected = outcome(lambda: TableReader(alone, 2, **options))
    found = outcome(lambda: TableReader(table, 2, **options))
    assert repr(found) == repr(expected)  # This compares the columns' order too.


@pytest.mark.parametrize("dtype", [None, "float64"])
def test_wide_rows_are_mixed_as_narrow_ones_are(dtype):
    ids = np.arange(600)
    table = {"id": ids, "wide": np.repeat(ids, 64).reshape(600, 4, 16).astype("f4")}

    class Source:
        sizes, label = [50] * 12, staticmethod(str)

        def read(self, piece):
            yield {name: values[50 * piece : 50 * piece + 50] for name, values in table.items()}

    batches = list(TableReader(Source(), 32, shuffle=True, window=100, dtype=dtype))
    assert sorted(column(batches, "id")) == ids.tolist() != column(batches, "id")
    assert all((batch["id"] == batch["wide"].T).all() for batch in batches)


@pytest.mark.parametrize("count", [1, 7, 5000, 1 << 17])
def test_one_track_has_the_order_that_sorting_gives(count, monkeypatch):
    direct = order.interleavings(3, 1, 0)((count,), 2)
    monkeypatch.setattr(order, "_LARGEST_UNTIED", 0)
    assert np.array_equal(order.interleavings(3, 1, 0)((count,), 2), direct)


@pytest.mark.parametrize("key", [(), (0, 0), (None, 1), (2**70, 12, 345)])
def test_a_key_seeds_as_the_integer_of_its_text(key):
    random = np.random.default_rng(int.from_bytes(repr(key).encode(), "big"))
    assert np.array_equal(order.permutation(99, *key), random.permutation(99))


@pytest.mark.needs("arrow")
@pytest.mark.parametrize("kind", ["string", "large_string"])
@pytest.mark.parametrize("words", [["b", "", "é", "a"], ["b", None, "a"], [None]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True},
        {"fill": {"t": "none"}},
        {"categories": {"t": ["a", "b", "", "é"]}},
        {"categories": {"t": ["a"]}},
        {"schema": Schema.of({"t": ["a", "b", "", "é"]})},
        {"schema": Schema([Attribute("t", "string")])},
        {"columns": {"one": "t", "other": "t"}},
        {"dtype": {"t": "int64"}},
    ],
)
def test_parquet_text_that_is_read_as_codes(tmp_path, monkeypatch, kind, words, options):
    import pyarrow as pa

    from bridgecore_arrow import _chunks

    monkeypatch.setattr(_chunks, "_may_swell", lambda _: True)
    text = pa.array([*words * 100, *map(str, range(len(words) * 100 * (not options)))], kind)
    path = write(tmp_path / "a.parquet", {"row_group_size": len(words) * 100}, t=text)
    monkeypatch.setattr("bridgecore_arrow._pieces._JOINED_ROWS", 0)
    with mock.patch.object(_chunks, "opened", wraps=_chunks.opened) as opened:
        found = outcome(lambda: TableReader(path, 64, **options))
    assert isinstance(found, type) or any(call.kwargs for call in opened.mock_calls)
    monkeypatch.setattr(_chunks, "_coded", lambda *_: [])
    assert outcome(lambda: TableReader(path, 64, **options)) == found


@pytest.mark.needs("arrow")
@pytest.mark.parametrize("rows", [[[1, 2], [3, 4]], [[1, None], [3, 4]], [[None, None]] * 2])
@pytest.mark.parametrize(
    "options",
    [{}, {"dtype": {"x": "float32"}}, {"fill": 0, "layout": {"x": "ragged"}}, {"shuffle": True}],
)
def test_a_files_schema_tells_what_its_first_embeddings_would(tmp_path, rows, options):
    import pyarrow as pa

    path = write(tmp_path / "a.parquet", x=pa.array(rows, pa.list_(pa.int16(), 2)))

    def read():
        reader = TableReader(path, 2, **options)
        return reader.state_dict(), reader.read_schema(), [str(b["x"].tolist()) for b in reader]

    found = read()
    with mock.patch("bridgecore_arrow._parquet._empty", return_value=None):
        assert read() == found
