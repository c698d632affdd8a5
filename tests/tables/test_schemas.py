"""`Schema.of` and `schema=`, and the dtypes that are categorical or a unit of time."""

import datetime as dt
import itertools
import json
import pickle
from collections import OrderedDict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridgecore import (
    ArgumentError,
    Attribute,
    CopyRequiredError,
    Example,
    LossError,
    NoRouteError,
    Pad,
    Schema,
    convert,
    explain,
)
from support.checks import refused
from support.frameworks import read
from support.table_libraries import PARIS, SAMPLES

TRAIN = {"age": ("int64", [30, 40, 50]), "size": ("text", ["S", "L", "M"])}
SIZE = Attribute("size", "int64", categories=("L", "M", "S"))
SCHEMA = Schema([Attribute("age", "int64"), SIZE])
EXTRA = Schema.of({"age": [1, 2, 3], "size": ["S", "L", "M"]}, unknown="extra")


def test_every_split_gets_the_codes_of_training(library, other, target):
    schema = Schema.of(library.frame(**TRAIN))
    assert schema == SCHEMA
    test = other.frame(note=("text", ["a", "b"]), size=("text", ["S", "M"]), age=("int8", [1, 2]))
    assert read(convert(test, target, schema=schema)).tolist() == [[1, 2], [2, 1]]


@pytest.mark.parametrize(
    "size",
    [
        lambda: pd.Series(["S", "M"], dtype="category"),
        lambda: pl.Series(["S", "M"], dtype=pl.Enum(["XL", "S", "M"])),
        lambda: pl.Series(["S", "M"], dtype=pl.Categorical),
        lambda: pa.chunked_array([pa.array([word]).dictionary_encode() for word in "SM"]),
        lambda: np.array(["S", "M"]),
        lambda: ["S", "M"],
    ],
)
def test_a_column_s_own_codes_do_not_count(size):
    assert convert({"size": size()}, "numpy", schema=SIZE)["size"].tolist() == [2, 1]
    assert convert(size(), "numpy", schema=SIZE).tolist() == [2, 1]


def test_only_undeclared_vocabularies_are_sorted():
    words = pa.DictionaryArray.from_arrays([2, 0], ["b", "unused", "a"])
    ranks = pa.DictionaryArray.from_arrays([1, 1], ["low", "high"], ordered=True)
    columns = {"d": pd.Categorical(["a", "b"], ["c", "b", "a"]), "w": words, "r": ranks}
    schema = Schema.of(columns | {"n": pd.Categorical([20, 10])})
    found = [each.categories for each in schema.values()]
    assert found == [("c", "b", "a"), ("a", "b"), ("low", "high"), None]
    assert schema["r"].ordered
    assert convert(pd.Categorical([10, 30]), "numpy", schema=schema["n"]).tolist() == [10, 30]


@pytest.mark.parametrize("kind", sorted(SAMPLES))
def test_a_table_held_to_its_own_schema_is_unchanged(library, other, kind):
    frame = library.frame(x=(kind, SAMPLES[kind]))
    schema = Schema.from_dict(json.loads(json.dumps(Schema.of(frame).to_dict())))
    assert schema == Schema.of(frame) == pickle.loads(pickle.dumps(schema))
    assert other.columns(convert(frame, other.name, schema=schema)) == {"x": SAMPLES[kind]}


def test_a_tensor_goes_back_to_labels_nulls_and_times(library, target):
    columns = {
        "size": ("text", ["S", None, "L"]),
        "n": ("int8", [1, None, 3]),
        "e": ("embedding", SAMPLES["embedding"]),
        "day": ("date", SAMPLES["date"]),
        "ok": ("bool", SAMPLES["bool"]),
    }
    frame = library.frame(**columns)
    schema = Schema.of(frame)
    tensor = convert(frame, target, schema=schema, dtype="float32")
    assert tuple(tensor.shape) == (3, 6)
    back = convert(tensor, library.name, schema=schema)
    assert library.columns(back) == {name: values for name, (_, values) in columns.items()}


def test_predictions_become_labels():
    test = pd.DataFrame({"age": [1, 2], "size": ["S", "S"]}, index=["ann", "bob"])
    codes = np.array([1, 0])
    labels = convert(codes, like=test["size"], schema=SCHEMA)
    assert (labels.name, labels.to_dict()) == ("size", {"ann": "M", "bob": "L"})
    assert convert(codes, "polars", schema=SCHEMA["size"]).to_list() == ["M", "L"]
    assert convert({"size": codes}, "arrow", schema=SCHEMA[["size"]])[0].to_pylist() == ["M", "L"]
    assert convert(test, schema=SCHEMA).index.tolist() == ["ann", "bob"]
    stored = convert(convert(test, "arrow", schema=SCHEMA), "pandas", schema=SCHEMA)
    assert (stored.index.tolist(), list(stored)) == (["ann", "bob"], ["age", "size"])
    refused(LossError, "1 columns, and the schema's take 2", codes, "pandas", schema=SCHEMA)
    refused(LossError, "argmax", np.eye(3), "pandas", schema=SIZE)
    refused(LossError, "code 3 in row 1", np.array([0, 3]), "pandas", schema=SIZE)
    refused(LossError, "code -1 in row 0", np.array([-1]), "pandas", schema=SIZE)
    refused(LossError, "0.5 in row 0.*whole numbers", np.array([0.5]), "pandas", schema=SIZE)


def test_unknown_categories_share_a_code_that_decodes_to_null(library):
    test = library.frame(age=("int64", [1, 2, 3]), size=("text", ["XL", "M", None]))
    refused(LossError, "'XL' in row 0.*unknown='extra'", test, "numpy", schema=SCHEMA)
    tensor = convert(test, "numpy", schema=EXTRA, fill={"size": "S"})
    assert tensor[:, 1].tolist() == [3, 1, 2]
    assert library.columns(convert(tensor, library.name, schema=EXTRA))["size"] == [None, "M", "S"]
    example = convert(test, "example", schema=EXTRA)
    assert (example["size"].tolist(), example.schema) == ([3, 1, None], EXTRA)
    assert library.columns(convert(example, library.name))["size"] == [None, "M", None]
    assert library.columns(convert(example, library.name, fill="L"))["size"] == ["L", "M", "L"]


def test_numbers_never_pass_for_labels():
    rooms = Schema.of({"rooms": ["1", "2", "3+"]}, unknown="extra")
    parsed = pd.DataFrame({"rooms": [1, 2]})
    refused(LossError, "They are string, and the column is int64", parsed, "numpy", schema=rooms)
    refused(LossError, "codes or labels", parsed, "pandas", schema=rooms)
    assert convert(np.array([1, 2]), "pandas", schema=rooms).tolist() == ["2", "3+"]
    coded = Attribute("rooms", "int64", categories=(2, 1))
    assert convert(parsed, "numpy", schema=coded).tolist() == [[1], [0]]


@pytest.mark.parametrize(
    ("columns", "match"),
    [
        ({"size": ["S"]}, "has the column 'age', and this table does not"),
        ({"size": ["S"], "age": ["old"]}, "'age' holds string, where int64"),
        ({"size": ["S"], "age": pd.Categorical(["old"])}, "'age' holds string, where int64"),
        ({"size": ["S"], "age": [[1, 2]]}, r"int64 of shape \(2,\), where int64"),
        ({"size": ["S"], "age": [1.5]}, "1.5 in row 0, which does not survive as int64"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(columns, match):
    refused(LossError, match, pd.DataFrame(columns), "numpy", schema=SCHEMA)


@pytest.mark.parametrize("values", [[2**24 + 1], np.int32([2**24 + 1]), [2**70 + 1]])
def test_a_schema_rounds_no_integer_unless_a_dtype_is_named(values):
    schema, columns = Attribute("x", "float32"), {"x": values}
    refused(LossError, "row 0", columns, "example", schema=schema)
    assert convert({"x": [0.1]}, "example", schema=schema)["x"] == np.float32(0.1)
    if values[0] < 2**63:
        assert convert(columns, "example", schema=schema, dtype={"x": "float32"})["x"] == 2**24
        assert convert(columns, "example", schema=schema, dtype={"x": "int64"})["x"] == values[0]


def test_each_table_of_a_container_is_held_to_the_schema():
    splits = {"train": pd.DataFrame({"size": ["S", "L"]}), "test": pa.table({"size": ["S"]})}
    found = convert(splits, "numpy", schema=SIZE)
    assert (found["train"].tolist(), found["test"].tolist()) == ([[2], [0]], [[2]])
    assert explain(splits, "numpy", schema=SIZE).steps[-1].path == "['test']"


@pytest.mark.parametrize("name", ["key", None])
@pytest.mark.parametrize("options", [{"schema": SIZE}, {"dtype": "category"}])
def test_a_stored_index_stays_an_index(name, options):
    frame = pd.DataFrame({"size": ["S"]}, index=pd.Index(["ann"], name=name))
    table = convert(frame, "arrow")
    for source in (table, convert(table, "arrow", **options)):
        assert convert(source, "pandas", **options).index.identical(frame.index)
    assert convert(table, "polars", schema=SIZE).columns == ["size"]


def test_bad_arguments():
    frame = pd.DataFrame({"age": [1], "size": ["S"]})
    refused(ArgumentError, "Schema.from_dict", frame, "numpy", schema=SCHEMA.to_dict())
    refused(LossError, r"schema=Schema.of\(train\)", frame, "numpy")
    refused(NoRouteError, "names 'szie'", frame, "pandas", dtype={"szie": "category"})
    with pytest.raises(ArgumentError, match="'error' or 'extra'"):
        Schema.of(frame, unknown="ignore")
    with pytest.raises(LossError, match="JSON does not hold"):
        Schema.of({"bin": pd.cut([1, 2], 2)}).to_dict()
    for columns in (None, [{"name": "a"}], [{"name": "a", "dtype": "flaot"}], [{**vars(SIZE)}]):
        with pytest.raises(ArgumentError, match="no stored schema"):
            Schema.from_dict({"version": 1, "columns": columns})


def test_records_are_a_table(library):
    records = [{"size": "M", "age": 3}, {"age": 4.0, "other": [1]}]
    assert convert(records, "numpy", schema=SCHEMA, fill=-1).tolist() == [[3, 1], [4, -1]]
    expected = {"size": ["M", None], "age": [3, 4], "other": [None, [1]]}
    assert library.columns(convert(records, library.name)) == expected
    assert Schema.of(records[:1]) == Schema.of({"size": ["M"], "age": [3]})
    assert convert(records, "numpy") is records
    assert convert([], "numpy", schema=SCHEMA).shape == (0, 2)
    padded = convert([{"n": 1, "ids": [1]}, {"n": 2, "ids": [2, 3]}], "example", pad={"ids": 0})
    assert padded["ids"].tolist() == [[1, 0], [2, 3]]
    refused(NoRouteError, "Item 1 of this list of records", [records[0], 5], library.name)


def test_a_mapping_stays_a_mapping_and_lists_can_be_padded():
    ids, weights = [[1], [2, 3]], np.ones(2)
    train = {"ids": ids, "size": ["S", "L"], "w": weights}
    schema = Schema.of(train)
    assert schema["ids"] == Attribute("ids", "int64", (None,)) == Schema.of(pa.table(train))["ids"]
    for table in (train, pa.table(train), pd.DataFrame(train)):
        batch = convert(table, "numpy", schema=schema, pad={"ids": Pad(mask=True)})
        assert list(batch) == ["ids", "size", "w", "ids_mask"]
        assert (batch["ids"].tolist(), batch["size"].tolist()) == ([[1, 0], [2, 3]], [1, 0])
    others = {"request": 7, "headers": {"a": 1}}
    assert convert(train | others, "numpy", schema=schema[["w"]])["w"] is weights


def test_a_schema_is_made_from_all_batches_of_a_stream():
    batches = [{"n": [1], "s": [None]}, {"n": [0.5], "s": ["b"]}, {"n": [None], "s": ["a"]}]
    schema = Schema.of(map(Example, batches))
    assert (schema["n"].dtype, schema["s"].categories) == ("float64", ("a", "b"))
    with pytest.raises(LossError, match="'n' changes from int64 to int64 codes"):
        Schema.of(iter([{"n": [1]}, {"n": ["a"]}]))


def test_the_sharing_rules_hold():
    values, schema = np.arange(3.0), Schema([Attribute("x", "float64")])
    table = pa.table({"x": values, "s": ["a"] * 3})
    assert np.shares_memory(convert(table, "arrow", schema=schema)[0].to_numpy(), values)
    assert not np.shares_memory(convert({"x": values}, "arrow", schema=schema)[0], values)
    result = convert(table["x"], "numpy", schema=schema)
    assert not (result.flags.writeable and np.shares_memory(result, values))
    refused(CopyRequiredError, "categories", table, "arrow", schema=Schema.of(table), copy=False)
    stream = table.to_reader()
    assert explain(stream, "numpy", schema=schema).copies is None
    assert convert(stream, "numpy", schema=schema).tolist() == [[0], [1], [2]]


@pytest.mark.parametrize("dtype", [pd.CategoricalDtype(["S", "M"]), pl.Enum(["S", "M"])], ids=str)
def test_a_categorical_dtype(library, dtype):
    frame = library.frame(age=("int64", [7, 8]), size=("text", ["M", "S"]))
    for option in (dtype, {"size": dtype}):
        assert convert(frame, "numpy", dtype=option).tolist() == [[7, 1], [8, 0]]
        assert list(convert(frame, "pandas", dtype=option)["size"].cat.categories) == ["S", "M"]
    assert convert(np.array([1, 0]), "pandas", dtype=dtype).tolist() == ["M", "S"]
    refused(LossError, "'L' in row 0", library.vector("text", ["L"]), "numpy", dtype=dtype)


@pytest.mark.parametrize("dtype", ["category", pl.Categorical, pa.dictionary(pa.int8(), pa.utf8())])
def test_a_categorical_dtype_without_categories_gives_no_codes(dtype):
    frame = pd.DataFrame({"size": ["S", "L"]})
    assert list(convert(frame, "pandas", dtype=dtype)["size"].cat.categories) == ["L", "S"]
    refused(ArgumentError, "Schema.of", frame, "numpy", dtype={"size": dtype})


def test_times_are_counted_in_the_unit_that_is_named(library, target):
    when = [dt.datetime(1970, 1, 1, 2, tzinfo=PARIS), dt.datetime(1970, 1, 2, 1, tzinfo=PARIS)]
    frame = library.frame(t=("zoned", when), n=("int8", [1, 2]))
    refused(LossError, r"dtype=\{'t': 'datetime64\[s\]'\}", frame, target)
    tensor = convert(frame, target, dtype={"t": "datetime64[s]"})
    assert read(tensor).tolist() == [[3600, 1], [86400, 2]]
    assert read(convert(frame, target, dtype="datetime64[h]"))[:, 0].tolist() == [1, 24]
    refused(LossError, r"row 0, which does not survive", frame, target, dtype="datetime64[D]")
    times = convert(frame["t"], "numpy", dtype=np.dtype("M8[m]"))
    assert (times.dtype, times.view("i8").tolist()) == ("M8[m]", [60, 1440])


@pytest.mark.parametrize("dtype", ["M8[ms]", pa.timestamp("ms"), pl.Datetime("ms")], ids=str)
def test_a_table_keeps_its_times_in_the_unit_that_is_named(library, other, dtype):
    when = [dt.datetime(2024, 7, 1, 12, tzinfo=PARIS), None]
    result = convert(library.frame(t=("zoned", when)), other.name, dtype={"t": dtype})
    assert other.columns(result) == {"t": when}
    assert Schema.of(result)["t"] == Attribute("t", "datetime64[ms]", zone="Europe/Paris")


@pytest.mark.needs("torch")
def test_times_in_a_mapping_leave_the_other_entries_alone():
    state = {"t": np.array([2, 3], "m8[m]"), "w": np.ones(5), "lr": 0.1}
    for source in (state, Example({"t": state["t"]})):
        counts = convert(source, "torch", dtype={"t": "timedelta64[s]"})["t"]
        assert (str(counts.dtype), counts.tolist()) == ("torch.int64", [120, 180])
    refused(ArgumentError, "goes by name", state, "torch", dtype="timedelta64[s]")
    refused(LossError, "where datetime64", state, "torch", dtype={"t": "datetime64[s]"})
    refused(ArgumentError, "no fixed unit", state, "torch", dtype={"t": "timedelta64"})


def test_a_schema_fixes_the_unit_and_the_zone():
    schema = Schema([Attribute("t", "datetime64[s]", zone="UTC"), Attribute("x", "float64")])
    records = [{"t": dt.datetime(1970, 1, 1, 2, tzinfo=PARIS), "x": 0.5}]
    assert convert(records, "numpy", schema=schema).tolist() == [[3600, 0.5]]
    naive = [{"t": dt.datetime(1970, 1, 1), "x": 0.5}]
    refused(LossError, r"where datetime64\[s\] in UTC", naive, "numpy", schema=schema)
    assert convert([dt.date(1970, 1, 2)], "numpy", dtype="datetime64[s]").view("i8") == 86400
    gaps = pd.DataFrame({"t": np.array(["NaT"], "M8[s]"), "n": [1]})
    filled = convert(gaps, "numpy", dtype="datetime64[s]", fill={"t": "1970-01-02"})
    assert filled.tolist() == [[86400, 1]]
    far = np.array([2**40], "M8[s]")
    refused(LossError, r"datetime64\[ns\]", far, "numpy", dtype="datetime64[ns]")


def test_an_example_remembers_that_its_times_are_to_be_counted(target):
    example = convert({"t": np.array([2], "M8[m]")}, "example", dtype={"t": "datetime64[s]"})
    found = read(convert(pickle.loads(pickle.dumps(example)), target, dtype="float32")["t"])
    assert (found.dtype.kind, found.astype(int).tolist()) == (
        "M" if target == "numpy" else "i",
        [120],
    )


def test_codes_and_counts_are_never_rounded():
    words = pd.Categorical.from_codes([2049], [f"w{code}" for code in range(2050)])
    frame = pd.DataFrame({"w": words, "x": [0.1]})
    for source, to, dtype in [
        (frame, "numpy", "float16"),
        (frame["w"], "numpy", "float16"),
        (frame, "pandas", {"w": "float16"}),
        ({"w": words}, "numpy", {"w": "float16"}),
        (convert(frame, "example"), "numpy", {"w": "float16"}),
    ]:
        with pytest.raises(LossError, match="never rounded"):
            convert(source, to, dtype=dtype)
    times = pd.DataFrame({"t": np.array([2**30 + 1], "M8[s]"), "x": [0.1]})
    refused(LossError, "never rounded", times, "numpy", schema=Schema.of(times), dtype="float32")


@settings(max_examples=60)
@given(*[st.lists(st.none() | st.text("abé", max_size=2), max_size=6)] * 2)
def test_codes_follow_the_sorted_words_of_training(train, test):
    schema = Schema.of(pa.table({"s": pa.array(train, pa.string())}), unknown="extra")
    words = sorted(set(train) - {None})
    expected = [-1 if w is None else words.index(w) if w in words else len(words) for w in test]
    for column in (pa.array(test, pa.string()), pd.Series(test, dtype=object)):
        assert convert(column, "numpy", schema=schema, fill=-1).tolist() == expected
    codes = np.ma.masked_less(np.array(expected, int), 0)
    labels = convert(codes, "arrow", schema=schema).to_pylist()
    assert labels == [word if word in words else None for word in test]


def test_a_frame_s_records_give_what_the_frame_gives():
    frame = pd.DataFrame(
        {
            "size": ["S", None, "L"],
            "t": pd.to_datetime([None, "1970-01-02", "1970-01-03"], utc=True).as_unit("us"),
            "wait": pd.to_timedelta([1, 2, None], "s").as_unit("us"),
        }
    )
    records, schema = frame.to_dict("records"), Schema.of(frame)
    assert Schema.of(records) == schema
    rows = convert(frame, "numpy", schema=schema, fill=-1).tolist()
    for record, row in zip(records, rows, strict=True):
        assert convert([record], "numpy", schema=schema, fill=-1).tolist() == [row]
    assert convert(records, "numpy", schema=schema, fill=-1).tolist() == rows


@pytest.mark.parametrize("make", [dict, pa.table, pl.DataFrame])
@pytest.mark.parametrize("target", ["pandas", "arrow", "polars"])
def test_nan_is_a_null_where_the_schema_has_no_floats(make, target):
    table = make({"age": [np.nan, 3.0], "size": [np.nan, np.nan]})
    held = convert(convert(table, target, schema=SCHEMA), "arrow")
    assert held.to_pydict() == {"age": [None, 3], "size": [None, None]}
    refused(LossError, "null", table, "numpy", schema=SCHEMA)


def test_a_schema_is_made_from_a_list_of_tables(library):
    parts = [library.frame(size=("text", words)) for words in (["S"], ["M", "L"])]
    assert Schema.of(parts) == Schema.of(tuple(parts)) == Schema([SIZE])
    assert Schema.of([Example({"size": ["S", "M"]}), parts[1]]) == Schema([SIZE])
    with pytest.raises(NoRouteError, match="no columns"):
        Schema.of([])
    with pytest.raises(LossError, match=r"declared categories.* as text"):
        Schema.of([pd.DataFrame({"size": pd.Categorical([word])}) for word in "SM"])


def test_a_frame_s_columns_pick_a_schema():
    assert list(SCHEMA[pd.DataFrame(columns=["size", "age"]).columns]) == ["size", "age"]
    refused(ArgumentError, "is a pyarrow.Schema", {"a": [1]}, "numpy", schema=pa.schema([]))


@pytest.mark.parametrize("make", [dict, pa.table, pd.DataFrame])
@pytest.mark.parametrize("rows", [[[1], [2, 3]], [[1], [2]]])
def test_lists_that_become_tensors_get_the_schema_s_dtype(make, rows):
    schema = Schema([Attribute("ids", "int16", (None,)), Attribute("w", "float32", (None,))])
    table, pad = make({"ids": [[1.0], [2.0, 3.0]], "w": rows}), {"ids": 0, "w": 0}
    for options in ({"pad": pad}, {"layout": dict.fromkeys(pad, "ragged")}):
        batch = convert(table, "numpy", schema=schema, **options)
        assert [batch[name].dtype.name for name in schema] == ["int16", "float32"]
    assert convert(table, "numpy", schema=schema, pad=pad, dtype={"w": "int8"})["w"].dtype == "i1"
    with pytest.raises(LossError, match=r"2\.5"):
        convert(make({"ids": [[1.0], [2.5, 3.0]], "w": rows}), "numpy", schema=schema, pad=pad)


@pytest.mark.parametrize("dtype", [None, "float32", "float64", "float16", "int32"])
@pytest.mark.parametrize("fill", [None, 0])
def test_plain_records_give_what_other_records_do(dtype, fill):
    def outcome(x, schema):
        try:
            result = convert(x, "numpy", schema=schema, dtype=dtype, fill=fill)
        except LossError as error:
            return str(error)
        return result.dtype, repr(result.tolist())

    words = [str(number) for number in range(3000)]
    coded = Attribute("w", "int64", categories=words)
    whole = Schema([coded, Attribute("n", "int64"), Attribute("x", "float64")])
    odd = [None, "new", "2049", 3, 0.5, True, np.nan, 2**24 + 1, 2**53 + 1, 2**70, 1e300, [1]]
    for schema in (whole, whole[["w", "n"]]):
        for name, value in itertools.product("wnx", odd):
            first = {"x": 2.0, "w": "7", "n": 1, "other": None}
            for records in ([first | {name: value}], [first, first | {name: value}]):
                general = outcome([*map(OrderedDict, records)], schema)
                assert outcome(records, schema) == general
