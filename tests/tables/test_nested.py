"""Lists, maps, structs, unions and dictionaries, whole and in slices."""

import datetime as dt
import io
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from bridgecore import Example, LossError, convert, explain
from support.checks import refused

TABLES = ["pandas", "arrow", "polars", "example"]
WORDS = pa.array([f"{at:040}" for at in range(2000)])
EACH = np.arange(len(WORDS) + 1, dtype="i4")
DAY = dt.date(2024, 2, 29)
POOLS = []  # A pool must outlive what it has allocated.
MAP = pa.map_(pa.string(), pa.int32())


def lists_of(items):
    return pa.ListArray.from_arrays(np.arange(len(items) + 1, dtype="i4"), items)


def rows(value):
    table = convert(value, "arrow")
    table.validate(full=True)
    return table["s"].to_pylist()


FORMS = {
    "text": WORDS,
    "views": WORDS.cast(pa.string_view()),
    "lists": lists_of(WORDS),
    "lists of views": lists_of(WORDS.cast(pa.string_view())),
    "list views": pa.ListViewArray.from_arrays(EACH[:-1], np.ones(len(WORDS), "i4"), WORDS),
    "fixed lists": pa.FixedSizeListArray.from_arrays(WORDS.cast(pa.string_view()), 1),
    "structs": pa.StructArray.from_arrays([WORDS, WORDS.cast(pa.string_view())], ["a", "b"]),
    "maps": pa.MapArray.from_arrays(EACH, WORDS, WORDS.cast(pa.string_view())),
    "runs": pc.run_end_encode(WORDS),
    "dense": pa.UnionArray.from_dense(pa.array(EACH[1:] * 0, "i1"), pa.array(EACH[:-1]), [WORDS]),
    "sparse": pa.UnionArray.from_sparse(pa.array(EACH[1:] * 0, "i1"), [WORDS]),
}


def slices(array, step=40):
    return pa.chunked_array([array[at : at + step] for at in range(0, len(array), step)])


def allocated(call):
    before = pa.total_allocated_bytes()
    result = call()
    return result, pa.total_allocated_bytes() - before


@pytest.mark.parametrize("array", FORMS.values(), ids=FORMS)
def test_a_copy_of_a_slice_leaves_its_parent_out(array):
    part = convert(array[1000:1010], copy=True)
    assert (part.type, part.to_pylist()) == (array.type, array[1000:1010].to_pylist())
    assert part.get_total_buffer_size() < 2000
    old = [(b.address, b.address + b.size) for b in array.buffers() if b is not None]
    new = [b.address for b in part.buffers() if b is not None]
    assert not any(low <= at < high for at in new for low, high in old)
    assert explain(array[:0], copy=True).bytes_copied is not None


@pytest.mark.parametrize("target", ["pandas", "arrow", "polars"])
@pytest.mark.parametrize("form", ["text", "views", "lists", "lists of views", "structs", "runs"])
def test_many_slices_cost_their_rows(form, target):
    table = pa.table({"s": slices(FORMS[form])})
    result, size = allocated(lambda: convert(table, target, copy=True))
    assert size < 3 * FORMS[form].get_total_buffer_size()
    assert rows(result) == table["s"].to_pylist()


@pytest.mark.parametrize("target", TABLES)
@pytest.mark.parametrize("nest", [lambda words: words, lists_of], ids=["plain", "in lists"])
def test_chunks_that_share_a_dictionary_pay_for_it_once(nest, target):
    table = pa.table({"s": slices(nest(WORDS.dictionary_encode()), 4)})
    pool, usual = pa.proxy_memory_pool(pa.default_memory_pool()), pa.default_memory_pool()
    POOLS.append(pool)
    pa.set_memory_pool(pool)
    try:
        result, size = allocated(lambda: convert(table, target, copy=True))
    finally:
        pa.set_memory_pool(usual)
    assert max(size, pool.max_memory()) < 20 * WORDS.nbytes
    assert rows(result) == table["s"].to_pylist()


class Narrow(pa.ExtensionType):
    """Like Hugging Face's arrays, it claims 32-bit offsets whatever storage it is given."""

    def __init__(self):
        super().__init__(pa.list_(pa.int64()), "tests.narrow")

    def __arrow_ext_serialize__(self):
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, _storage, _serialized):
        return cls()


class Producer:
    def __init__(self, source):
        self.source = source

    def __arrow_c_stream__(self, requested_schema=None):
        return self.source.__arrow_c_stream__()


@pytest.fixture
def narrow():
    pa.register_extension_type(Narrow())
    yield pa.ExtensionArray.from_storage(Narrow(), pa.array([[1], [2, 3]]))
    pa.unregister_extension_type("tests.narrow")


@pytest.mark.parametrize("target", TABLES)
def test_an_extension_type_is_read_as_it_is_stored(narrow, target):
    frame = pl.from_arrow(pa.table({"s": narrow}))
    for source in (frame, Producer(frame)):
        assert rows(convert(source, target)) == [[1], [2, 3]]
    inside = pl.from_arrow(pa.table({"s": pa.StructArray.from_arrays([narrow], ["x"])}))
    assert rows(convert(inside, target)) == [{"x": [1]}, {"x": [2, 3]}]
    assert convert(Producer(pa.table({"s": narrow})), "arrow")["s"].type == Narrow()


@pytest.mark.needs("ecosystem")
def test_hugging_face_arrays_in_polars():
    import datasets

    values = np.arange(12).reshape(3, 2, 2)
    features = datasets.Features({"s": datasets.Array2D((2, 2), "int64")})
    frame = pl.from_arrow(datasets.Dataset.from_dict({"s": values}, features).data.table)
    assert [row.tolist() for row in convert(frame["s"], "pandas")] == values.tolist()
    assert convert(frame["s"], "numpy").tolist() == values.tolist()


def test_a_name_with_a_nul_is_kept_or_refused():
    for values in ([{"a\0b": 1}], [[{"a\0b": 1}]], [{"x": {"a\0b": 1, "a\0c": 2}}]):
        for source in ({"s": values}, pa.table({"s": values})):
            refused(LossError, "Rename the field", source, "polars")
        assert rows(pl.DataFrame({"s": values})) == values
    table = pa.table({"a\0b": [{"c\0d": 1}]})
    assert convert(table.to_reader(), "arrow").to_pydict() == table.to_pydict()


def test_a_struct_with_one_name_twice():
    table = pa.table({"s": pa.StructArray.from_arrays([WORDS, WORDS], ["a", "a"])})
    for target in ("polars", "example"):
        refused(LossError, "Column 's'.*named 'a'", table, target)


FILLS = {
    "text": ([["a", None], [], None], "?", [["a", "?"], [], None]),
    "ragged": ([[1, None], [None], None], 7, [[1, 7], [7], None]),
    "deep": ([[["a", None], None], [[None]]], "?", [[["a", "?"], None], [["?"]]]),
    "struct": ([{"a": None}, {"a": 0.5}, None], 0.25, [{"a": 0.25}, {"a": 0.5}, None]),
    "hidden": ([{"a": [1, None], "b": "x"}, None], 0, [{"a": [1, 0], "b": "x"}, None]),
    "bytes": ([[b"a", None], []], b"", [[b"a", b""], []]),
    "decimal": ([[Decimal("1.5"), None], []], 2, [[Decimal("1.5"), Decimal(2)], []]),
    "date": ([[DAY, None], []], "2024-02-29", [[DAY, DAY], []]),
}
MAKERS = {"dict": dict, "pandas": pd.DataFrame, "arrow": pa.table, "polars": pl.DataFrame}


@pytest.mark.parametrize("target", TABLES)
@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
@pytest.mark.parametrize(("values", "fill", "expected"), FILLS.values(), ids=FILLS)
def test_fill_reaches_nested_values(values, fill, expected, make, target):
    source = make({"s": pickle.loads(pickle.dumps(values))})
    assert rows(convert(source, target, fill={"s": fill})) == expected
    assert rows(source) == values
    assert not explain(source, target, fill=fill).zero_copy


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_a_fill_that_does_not_fit_nested_values(make):
    for values, fill in (
        ([["a"], ["b", None]], 0),
        ([[1], [2, None]], 0.5),
        ([[1], [2, None]], ""),
    ):
        refused(LossError, "'s' has a null inside row 1", make({"s": values}), "pandas", fill=fill)
    whole = make({"s": [["a"], [], None]})
    assert rows(convert(whole, "arrow", fill=0)) == [["a"], [], None]


def test_fill_reaches_maps_dictionaries_and_arrays():
    words = pa.array(["a", None, "b"])
    for items in (
        words.dictionary_encode(),
        words.cast(pa.string_view()),
        pc.run_end_encode(words),
    ):
        table = pa.table({"s": lists_of(items)})[1:]
        assert rows(convert(table, fill="?")) == [["?"], ["b"]]
    maps = pa.table({"s": pa.array([[("a", None)], None, [("b", 1)]], MAP)})
    for source in (maps, convert(maps, "example")):
        assert rows(convert(source, "arrow", fill=0)) == [[("a", 0)], None, [("b", 1)]]
    read = pa.table({"s": [["a", None], ["b"]]}).to_pandas()
    assert rows(convert(read, fill="?")) == [["a", "?"], ["b"]]
    assert convert(Example({"s": [["a", None], []]}), "numpy", fill="?")["s"][0] == ["a", "?"]
    masked = {"s": [np.ma.array([1, 2], mask=[0, 1]), np.arange(3)]}
    assert rows(convert(masked, "arrow", fill=9)) == [[1, 9], [0, 1, 2]]


def test_fill_reaches_lacking_keys_unions_and_pandas_own_nulls():
    for target in ("arrow", "polars"):
        result = convert({"s": [{"a": 1}, {"b": 1}]}, target, fill=0)
        assert rows(result) == [{"a": 1, "b": 0}, {"a": 0, "b": 1}]
    union = pa.UnionArray.from_sparse(pa.array([0, 1], "i1"), [pa.array([None, 1]), WORDS[:2]])
    assert convert(union, fill=0)[0].as_py() == 0
    gathered = pd.DataFrame({"s": [["a", np.nan], [pd.NA]]})
    assert rows(convert(gathered, fill="?")) == [["a", "?"], ["?"]]


def test_maps_come_back_from_pandas_objects():
    table = pa.table({"s": OBJECTS["map"]})
    assert rows(table.to_pandas()) == table["s"].to_pylist()
    refused(LossError, "Column 's'", {"s": [{b"key": 1}]}, "arrow")


def test_a_list_of_nulls_is_no_null_list():
    values = [[None, None], None, [1, None]]
    for source in ({"s": values}, pa.table({"s": values})):
        for target in ("arrow", "polars", "pandas"):
            assert rows(convert(source, target, dtype="int32")) == values
    deep = [[[1, 2], None], [[None, None], [3, 4]], None]
    assert rows(convert(pa.table({"s": deep}), dtype="int32")) == deep


OBJECTS = {
    "map": pa.array([[("a", 1), ("a", None)], [], None], MAP),
    "pairs of numbers": pa.array([[(1, 2)], [(3, 4)]], pa.map_(pa.int8(), pa.int8())),
    "no pairs": pa.array([[], []], MAP),
    "only nulls": pa.array([None], MAP),
    "maps inside": pa.array([{"m": [[("a", 1)]]}], pa.struct([("m", pa.list_(MAP))])),
    "intervals": pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
    "narrow lists": pa.array([[0.5], [float("inf"), 2]], pa.list_(pa.float32())),
    "decimals": pa.array([Decimal("1.50")], pa.decimal128(20, 2)),
    "no dates": pa.array([None, []], pa.list_(pa.date32())),
    "null dates": pa.array([None, [None]], pa.list_(pa.date32())),
    "null lists": pa.array([None, [None]], pa.list_(pa.list_(pa.int8()))),
}


@pytest.mark.parametrize("array", OBJECTS.values(), ids=OBJECTS)
def test_objects_come_back_from_an_example_in_their_type(array):
    table = pa.table({"s": array})
    example = convert(table, "example")
    again = Example(example, pickle.loads(pickle.dumps(example.schema)))
    for each in (example, again, convert(example, copy=True)):
        assert convert(each, "arrow").equals(table)


def test_objects_that_no_longer_fit_their_type_get_another():
    example = convert(pa.table({"s": OBJECTS["narrow lists"]}), "example")
    example["s"][0].append(0.1)
    assert rows(example)[0] == [0.5, 0.1]


DAYS = pa.array([dt.date(2024, 2, 29), None], pa.date64())
CODED = pa.array(["a", None]).dictionary_encode()
TWICE_CODED = pa.DictionaryArray.from_arrays([1, 0, 0], CODED)
FOR_POLARS = {
    "date64": DAYS,
    "date64 in a list": lists_of(DAYS),
    "date64 in a struct": pa.StructArray.from_arrays([DAYS], ["d"]),
    "date64 in a dictionary": lists_of(DAYS.dictionary_encode()),
    "dictionaries": pa.DictionaryArray.from_arrays(pa.array([1, None, 0]), lists_of(CODED)),
    "unsigned codes twice": pa.DictionaryArray.from_arrays(
        [1, None, 0], pa.DictionaryArray.from_arrays(pa.array([0, 1], pa.uint8()), ["a", "b"])
    ),
    "coded twice in a list": lists_of(TWICE_CODED),
    "coded twice in a struct": pa.StructArray.from_arrays([TWICE_CODED], ["d"]),
    "null words": lists_of(pa.DictionaryArray.from_arrays([0, 1, 2], pa.array(["a", None, "a"]))),
    "runs": lists_of(pc.run_end_encode(pa.array([1, 1, None]))),
    "list views": pa.array([[1], None, [2, None]], pa.list_view(pa.int8())),
    "decimal256": lists_of(pa.array([Decimal("1.5")], pa.decimal256(38, 1))),
}


@pytest.mark.parametrize("array", FOR_POLARS.values(), ids=FOR_POLARS)
def test_polars_gets_nested_types_that_it_has_in_another_form(array):
    for part in (
        array,
        array[1:],
        pa.chunked_array([array, array]),
        pa.chunked_array([], array.type),
    ):
        assert convert(part, "polars").to_list() == part.to_pylist()


@pytest.mark.parametrize("shape", [(3, 2, 2), (1, 1, 3), (2, 3, 1, 2)])
def test_tensors_come_back_from_parquet_through_pandas(shape):
    values = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    pq.write_table(convert({"s": values}, "arrow"), file := io.BytesIO())
    frame = pd.read_parquet(file)
    for back in (convert(frame["s"], "numpy"), convert(frame, "example")["s"]):
        np.testing.assert_array_equal(back, values, strict=True)
    assert convert(frame, "numpy").shape == (len(values), values[0].size)
    gappy = frame.reindex([*frame.index, 9])
    assert rows(gappy) == [*values.tolist(), None]


def test_float16_keeps_nan_apart_from_null_in_pandas():
    table = pa.table({"s": pa.array(np.array([np.nan, 1], "f2"), mask=np.array([False, True]))})
    assert convert(convert(table, "pandas"), "arrow")["s"].is_null().to_pylist() == [False, True]
