"""Each shortcut for tables gives the results, errors and sharing of the general way."""

import datetime
from contextlib import contextmanager, suppress
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import strategies as st

from bridgecore import BridgeError, convert, explain
from bridgecore_tables import casting, gather
from bridgecore_tables.arrow import objects, read
from bridgecore_tables.column import Column
from bridgecore_tables.writer import Writer
from generated import table_results as results
from generated import table_sources as sources
from generated.sparse_and_table_numbers import same
from support.generated import run_cases

pytestmark = pytest.mark.needs("pandas", "arrow")

TO_TENSORS = [{}, {"dtype": "float32"}, {"dtype": "float64"}, {"fill": 0}, {"dtype": "int64"}]
TO_TENSORS += [{"dtype": "float32", "fill": 0.1}, {"dtype": "float16", "fill": 2**53}]


@contextmanager
def without_shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gather, "in_bulk", lambda table, cast: None)
        patch.setattr(read, "joined", lambda data: data.chunks)
        patch.setattr(read.ArrowColumn, "as_floats", Column.as_floats)
        patch.setattr(casting, "_decimals", lambda column: None)
        patch.setattr(objects, "_lists_of_numbers", lambda rows: None)
        if "polars" in sources.LIBRARIES:
            patch.setattr("bridgecore_polars._read._as_arrow", lambda frame: None)
        writers = [Writer]
        for writer in writers:
            writers += writer.__subclasses__()
            patch.setattr(writer, "hand_over", lambda *_: None)
        yield


def outcome(x, target, options):
    try:
        return convert(x, target, **options)
    except BridgeError as error:
        return error


def shared(result, x):
    memory = [part for _, found in results.columns_of(x) for part in found.memory]
    return [
        any(a < d and c < b for a, b in found.memory for c, d in memory)
        for _, found in results.columns_of(result)
    ]


def _rows(table):
    if isinstance(table, pd.DataFrame):
        return table.to_numpy(object).tolist()
    return table.to_pylist() if isinstance(table, (pa.Table, pa.RecordBatch)) else table.rows()


def compare(x, target, options, *, nested=False):
    convert(pa.table({"a": [1]}), target)  # This loads the target's writer.
    quick = outcome(x, target, options)
    with without_shortcuts():
        general = outcome(x, target, options)
    assert type(quick) is type(general), (quick, general)
    if isinstance(general, BridgeError):
        assert str(quick) == str(general)
        return "refused"
    if target == "numpy":
        assert (quick.dtype, quick.shape) == (general.dtype, general.shape)
        assert repr(quick.tolist()) == repr(general.tolist())
        return "tensor"
    if isinstance(general, pd.DataFrame):
        assert quick.index.identical(general.index)
        assert quick.columns.identical(general.columns)
        assert (list(quick.dtypes), quick.attrs) == (list(general.dtypes), general.attrs)
    elif isinstance(general, pa.Table):
        assert quick.schema.equals(general.schema, check_metadata=True)
    else:
        assert getattr(quick, "schema", None) == getattr(general, "schema", None)
    if nested:  # The oracles do not read structs.
        assert str(_rows(quick)) == str(_rows(general))
        return "table"
    for (name, one), (other_name, other) in zip(
        results.columns_of(quick), results.columns_of(general), strict=True
    ):
        assert (name, one.words, one.ordered) == (other_name, other.words, other.ordered)
        assert same(one.values, other.values)
    assert shared(quick, x) == shared(general, x)
    return "table"


def case(random):
    source = sources.source(random)
    while source.library not in sources.LIBRARIES or source.whole == "stream":
        source = sources.source(random)
    if source.cuts and source.rows:
        source = replace(source, cuts=sorted(source.cuts * 2))
    if random.choice([False, True]):
        return source, "numpy", random.choice(TO_TENSORS)
    options = random.choice([{}, {}, {}, {"copy": True}, {"readonly": True}])
    return source, random.choice(sources.LIBRARIES), options


def test_generated_tables():
    def check(made):
        source, target, options = made
        return compare(sources.build(source), target, options)

    endings = run_cases(check, st.randoms(use_true_random=True).map(case), quick=500, share=0.3)
    assert min(endings[how] for how in ("table", "tensor", "refused")) > 0


def nested_and_marked():
    points = pa.array([{"x": 1, "y": 0.5}, None, {"x": None, "y": 2.0}] * 3)
    lists = pa.array([[1], None, [2, None, 3]] * 3)
    table = pa.table({"n": np.arange(9), "at": points, "ids": lists, "text": ["a" * 20] * 9})
    table = table.append_column("wide", lists.cast(pa.large_list(pa.int64())))
    yield table
    yield table.slice(2, 5)
    yield from (table.to_batches()[0], table.to_batches()[0].select(["n"]), table.select(["at"]))
    yield pa.concat_tables([table.slice(1, 2)] * 4)
    yield table.add_column(1, "size", pa.array(["S", "M", None] * 3).dictionary_encode())
    for names in (["", "b", "c", "d", "e"], ["a\0b", "a", "c", "d", "e"], [*"aabcd"]):
        yield table.rename_columns(names)
    marked = pa.field("n", pa.int64(), metadata={"ARROW:extension:name": "some.unit"})
    yield table.cast(table.schema.set(0, marked))
    for words in (["a", "b", "a"], ["a", None, "b"]):
        codes = pa.array(np.int8([2, 0, 100, 1]), mask=np.array([False, False, True, False]))
        yield pa.table({"n": [1, 2, 3, 4], "size": pa.DictionaryArray.from_arrays(codes, words)})
    for rows in ([[1], [], [2, 3]], [[0.5], [np.nan, 1.0]], [[1], [2**63, 1]], [[1], [0.5, 2]]):
        yield pd.DataFrame({"lists": rows, "vectors": [np.float32(row) for row in rows]})
    frame = pd.DataFrame({"a": pd.array([1, 2]), "b": [3, 4], 5: [0.5, 1.5]})
    for index in (pd.Index([7, 9]), pd.Index([7, 9], name="key"), pd.RangeIndex(4, 6)):
        yield convert(frame.set_axis(index), "arrow")


@pytest.mark.parametrize("target", sources.LIBRARIES)
def test_nested_columns_odd_names_and_metadata(target):
    for table in nested_and_marked():
        compare(table, target, {}, nested=True)
        if "polars" in sources.LIBRARIES and not isinstance(
            x := outcome(table, "polars", {}), Exception
        ):
            compare(x, target, {}, nested=True)


def everyday_columns(rows):
    gaps = np.arange(rows) % 3 == 1
    counts = np.arange(rows) % 5
    for mask in (None, gaps):
        for kind in ("bool", "int8", "uint64", "float32", "date32", "duration[ms]", "string"):
            yield pa.array(counts.astype("i4" if kind == "date32" else "i8"), mask=mask).cast(kind)
        for zone in (None, "UTC", "Europe/Paris", "+05:30"):
            yield pa.array(counts, pa.timestamp("us", zone), mask=mask)
        yield pa.array(np.where(counts == 2, np.nan, counts), mask=mask)
        yield pa.array(counts, mask=mask).cast("string").dictionary_encode()
        yield pa.array(counts, mask=mask).cast(pa.decimal128(30, 2))


@pytest.mark.parametrize("rows", [7, 3000])
@pytest.mark.parametrize("target", sources.LIBRARIES)
def test_everyday_types_together_whole_sliced_and_in_chunks(target, rows):
    table = pa.table({f"c{at}": column for at, column in enumerate(everyday_columns(rows))})
    known = [field.name for field in table.schema if "+05:30" not in str(field.type)]
    for part in (table, table[2:], pa.concat_tables([table[:3], table[:0], table[3:]])):
        part = part.select(known) if target == "polars" else part
        frame = convert(part, "pandas")
        assert compare(part, target, {}, nested=True) == "table"
        for each in (frame, frame[::2], frame[frame["c1"] > 0]):
            assert compare(each, target, {}, nested=True) == "table"


@pytest.mark.parametrize("target", sources.LIBRARIES[1:])
def test_an_odd_object_among_dates_text_or_lists_is_seen(target, monkeypatch):
    monkeypatch.setattr("bridgecore_pandas._to_arrow._RUN", 2)
    day, moment = datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 3)
    for usual in (day, "a", [1, 2]):
        for odd in (usual, None, np.nan, pd.NA, pd.NaT, moment, 1, b"a", "\ud800", [3], [0.5]):
            for items in ([usual, usual, usual, odd], [usual, usual, odd, odd]):
                frame = pd.Series(items, dtype=object).to_frame("a")
                compare(frame, target, {}, nested=True)


@pytest.mark.parametrize("rows", [7, 20_000])
@pytest.mark.parametrize("target", sources.LIBRARIES[1:])
def test_writes_to_pandas_reach_neither_its_source_nor_its_result(target, rows):
    columns = [column for column in everyday_columns(rows) if "+05:30" not in str(column.type)]
    table = pa.table({f"c{at}": column for at, column in enumerate(columns)})
    source, before = convert(table, target), str(_rows(table[:7]))
    frame = convert(source, "pandas")
    vectors = [convert(source[name], "pandas") for name in table.column_names]
    whole, parts = convert(frame, target), [convert(vector, target) for vector in vectors]
    expected = str(_rows(whole[:7])), [str(part[:7]) for part in parts]
    for at, vector in enumerate(vectors):
        frame.iloc[0, at] = vector.iloc[0] = vector.iloc[3]
    assert str(_rows(table[:7])) == before
    assert (str(_rows(whole[:7])), [str(part[:7]) for part in parts]) == expected


def test_a_result_shares_no_names_with_the_next():
    table = pa.table({"a": [1], "b": [2]})
    first = convert(table, "pandas")
    first.columns.name = "changed"
    with suppress(ValueError):  # The array may be read-only.
        first.columns.values[0] = "changed"
    assert convert(table, "pandas").columns.identical(pd.Index(["a", "b"]))


@pytest.mark.needs("polars")
def test_explain_tells_which_nested_columns_polars_shares():
    table = next(nested_and_marked())
    for name in ("at", "wide"):
        x = table.select([name])
        result = convert(x, "polars")
        leaves = [pa.table(each)[name].chunk(0).buffers()[-1].address for each in (x, result)]
        assert (leaves[0] == leaves[1]) == explain(x, "polars").zero_copy


@pytest.mark.parametrize("dtype", [None, "float64", "float32", "int64"])
def test_decimals_become_the_nearest_floats(dtype):
    random = np.random.default_rng(0)
    edges = [0, 1, -1, 2**53, 2**53 + 1, -(2**53) - 1, -(2**63), 2**64, 2**64 + 1, 25, 5**22]
    for kind in (pa.decimal128, pa.decimal256):
        for scale in (0, 2, 9, 22, 23):
            usual = random.integers(-(2**53), 2**53, 20).tolist()
            for units in (usual, *([4 * 5**scale, None, edge] for edge in edges)):
                values = [None if n is None else Decimal(f"{n}e-{scale}") for n in [3, *units]]
                compare(pa.array(values, kind(38, scale))[1:], "numpy", {"dtype": dtype})
                compare(pd.Series(values), "numpy", {"dtype": dtype})


@pytest.mark.parametrize("band", [1 << 26, 1_200_000])
@pytest.mark.parametrize("width", [3, 30])
def test_tiles_across_uneven_chunks_nulls_and_embeddings(width, band, monkeypatch):
    monkeypatch.setattr(gather, "_BAND_BYTES", band)
    random, rows = np.random.default_rng(0), 2_000_000 // width // 4
    values = random.integers(0, 1000, (rows, width + 2))
    nulls = random.random((rows, width + 2)) < np.arange(width + 2) % 3 / 10
    nulls[:, width:] = False
    columns = {}
    for at in range(width):
        array = pa.array(values[:, at].astype(["f8", "i4", "i8"][at % 3]), mask=nulls[:, at])
        ends = [0, *sorted(random.integers(0, rows, [0, 2, 300][at % 4 % 3])), rows]
        columns[str(at)] = pa.chunked_array(map(array.slice, ends, np.diff(ends)))
    columns["pair"] = pa.FixedSizeListArray.from_arrays(values[:, width:].ravel(), 2)
    for dtype in ("float32", "int32"):
        result = convert(pa.table(columns), "numpy", dtype=dtype, fill=-1)
        np.testing.assert_array_equal(result, np.where(nulls, -1, values))


@pytest.mark.parametrize(
    "items",
    [
        [1, 2],
        [1, None],
        [2**53 + 1, None],
        [2**63, 1],
        [0.5, None, np.nan],
        [True, None],
        [None],
        ["a", None],
        ["a", "\ud800"],
        [np.float32(1)],
        [1, 0.5],
        [b"a"],
        [],
    ],
    ids=ascii,
)
@pytest.mark.parametrize("target", [*sources.LIBRARIES, "example"])
def test_a_list_gives_what_an_array_of_its_objects_gives(items, target):
    expected = outcome({"a": np.array(items, object)}, target, {})
    for found in (outcome({"a": items}, target, {}), outcome(items, target, {})):
        assert isinstance(found, BridgeError) == isinstance(expected, BridgeError)
        if not isinstance(expected, BridgeError):
            ((_, one),), ((_, other),) = map(results.columns_of, (found, expected))
            assert one.dtype == other.dtype
            assert same(one.values, other.values)


@pytest.mark.parametrize("target", sources.LIBRARIES)
def test_lists_are_handed_over_as_they_would_be_described(target):
    flat = [[1, -2], [2**63, 1], [2**63, None], [2**63 - 1, None], [0.5, None, np.nan], [None]]
    flat += [[True, None], [True, False], ["a", None], ["a", "\ud800"], [1, 0.5], [np.int8(1)]]
    nested = [[[1], [2, 3], []], [[1], [0.5, 3]], [[1, 2], [3, 4]], [[], [True]], [[1], None]]
    for items in (each * times for each in flat + nested for times in (1, 200)):
        compare({"a": items, 1: np.arange(len(items))}, target, {}, nested=True)
        quick = outcome(items, target, {})
        with without_shortcuts():
            general = outcome(items, target, {})
        assert (type(quick), str(quick)) == (type(general), str(general))
        assert getattr(quick, "type", None) == getattr(general, "type", None)


@pytest.mark.parametrize("options", TO_TENSORS, ids=str)
def test_everyday_vectors_become_the_same_tensors(options):
    lists = pa.array([[1, 2], [3, 4], [5, 6], [7, 8], [9], [0, 1, 2]])
    for column in (*everyday_columns(7), lists, lists[:4], lists[2:]):
        for data in (column, column[1:], pa.chunked_array([column[:3], column[:0], column[3:]])):
            for library in sources.LIBRARIES:
                if not isinstance(x := outcome(data, library, {}), Exception):
                    compare(x, "numpy", options)
            compare(data, "numpy", options)


@pytest.mark.parametrize("target", sources.LIBRARIES)
def test_everyday_vectors_are_handed_over_as_they_would_be_described(target):
    for column in everyday_columns(7):
        for data in (column, column[1:], pa.chunked_array([column[:3], column[3:]])):
            made = [outcome(data, library, {}) for library in sources.LIBRARIES]
            for x in [data, *(each for each in made if not isinstance(each, Exception))]:
                named = x.rename("name") if hasattr(x, "rename") else x
                for options in ({}, {"copy": True}, {"readonly": True}):
                    quick = outcome(named, target, options)
                    with without_shortcuts():
                        general = outcome(named, target, options)
                    assert (type(quick), str(quick)) == (type(general), str(general))
                    assert getattr(quick, "type", None) == getattr(general, "type", None)


def test_bands_that_end_with_a_chunk(monkeypatch):
    monkeypatch.setattr(gather, "_BAND_BYTES", 32)
    table = pa.table({"a": pa.chunked_array([[0, 1], [None, 3, 4, 5]]), "b": [True] * 6})
    assert convert(table, "numpy", fill=2).tolist() == [[row, 1] for row in range(6)]
