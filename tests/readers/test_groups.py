"""`columns=` as a mapping, struct fields, frames inside a mapping, and columns that ride along."""

import decimal
import pickle

import numpy as np
import pytest

from bridgecore import ArgumentError, Example, LossError, NoRouteError, convert
from bridgecore.streams import TableReader
from support.readers import column, write

COLUMNS = {"x": ["age", "height"], "y": "label"}


def people(rows=10):
    ids = np.arange(rows)
    return {"label": ids % 3, "height": ids / 4, "age": ids.astype("int32"), "other": ids}


def first(source, **options):
    return TableReader(source, 100, **options).read_example()


@pytest.fixture(params=["memory", "stream", pytest.param("file", marks=pytest.mark.needs("arrow"))])
def source(request, tmp_path):
    table = people()
    if request.param == "file":
        return write(tmp_path / "a.parquet", {"row_group_size": 4}, **table)
    halves = [{name: c[at : at + 5] for name, c in table.items()} for at in (0, 5)]
    return table if request.param == "memory" else halves


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_group_is_one_matrix_and_a_name_renames(source, shuffle):
    reader = TableReader(source, 4, columns=COLUMNS, shuffle=shuffle, dtype="float32")
    reader = pickle.loads(pickle.dumps(reader))
    schema = reader.read_schema()
    assert [(a.name, a.dtype, a.shape) for a in schema.values()] == [
        ("x", "float32", (2,)),
        ("y", "int64", ()),
    ]
    batches = list(reader)
    assert all(b["x"].flags.c_contiguous and b["x"].dtype == "float32" for b in batches)
    rows = [(*x, y) for b in batches for x, y in zip(b["x"].tolist(), b["y"], strict=True)]
    assert sorted(rows) == [(n, n / 4, n % 3) for n in range(10)]


def test_workers_and_ranks_divide_a_table_with_groups():
    reader = TableReader(people(23), 2, columns=COLUMNS, last_batch="pad")
    parts = [reader.split((rank, 2), (worker, 3), 0) for rank in range(2) for worker in range(3)]
    rows = [x for part in parts for batch in part for x in batch["x"][batch["valid"]].tolist()]
    assert sorted(rows) == [[n, n / 4] for n in range(23)]


def test_no_column_of_a_batch_shares_memory(source):
    columns = {"a": "age", "b": "age", "c": ["age"]}
    reader = TableReader(source, 5, columns=columns)
    for batch in reader:
        batch["a"][:] = batch["c"][:] = -1
        assert batch["b"].min() >= 0
    assert column(reader, "c") == [[n] for n in range(10)]


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (None, ["float64", "int32", "int64"]),
        ("float16", ["float16", "int32", "int64"]),
        ({"ints": "float32", "y": "uint8"}, ["float64", "float32", "uint8"]),
        ({"height": "float32", "age": "int8", "label": "int16"}, ["float32", "int8", "int16"]),
    ],
)
def test_dtype_names_a_group_or_a_column(dtype, expected):
    batch = first(
        people(), columns={"x": ["age", "height"], "ints": ["age"], "y": "label"}, dtype=dtype
    )
    assert [batch[name].dtype.name for name in batch] == expected
    assert [a.dtype for a in batch.schema.values()] == expected


def test_other_options_use_the_names_of_the_source():
    table = {
        "size": ["S", "L", None],
        "price": [1.5, None, 3.0],
        "vector": np.arange(12).reshape(3, 2, 2),
        "ids": [[1], [2, 3], []],
    }
    options = {"categories": {"size": ["S", "L"]}, "pad_values": {"ids": 0}, "fill": {"size": "S"}}
    columns = {"x": ["size", "price", "vector"], "tokens": "ids", "code": "size"}
    batch = next(iter(TableReader(table, 4, columns=columns, last_batch="pad", **options)))
    assert list(batch) == list(batch.schema) == ["x", "tokens", "tokens_mask", "code", "valid"]
    assert batch["x"][:2].tolist() == [[0, 1.5, 0, 1, 2, 3], [1, None, 4, 5, 6, 7]]
    assert batch["tokens"].tolist() == [[1, 0], [2, 3], [0, 0], [0, 0]]
    assert batch.schema["code"].categories == ("S", "L")
    reader = TableReader(table, 2, columns={"tokens": "ids"}, layout={"ids": "ragged"})
    assert (reader.ragged, column(reader, "tokens")) == (("tokens",), table["ids"])


@pytest.mark.parametrize("dtype", [None, "float16", "float32", "int16", "bfloat16"])
@pytest.mark.parametrize("stored", [["f4"], ["f8", "i8"], ["i1", "?"], ["u8", "i2"]])
@pytest.mark.parametrize("last", [1, 2**53 + 1])
def test_a_wide_group_is_what_convert_makes_of_its_columns(dtype, stored, last):
    from bridgecore import convert

    values = np.append(np.arange(5000) % 100, last)
    table = {str(n): np.roll(values, n).astype(stored[n % len(stored)]) for n in range(20)}
    options = {"columns": {"x": list(table)}, "dtype": {"x": dtype}}
    try:
        expected = convert(convert(table, "numpy.table", readonly=True), "numpy", dtype=dtype)
    except LossError:
        with pytest.raises(LossError, match="In the group 'x'"):
            list(TableReader(table, 6000, **options))
        return
    (batch,) = TableReader(table, 6000, **options)
    assert (batch["x"].dtype, batch["x"].tobytes()) == (expected.dtype, expected.tobytes())


def test_a_group_rounds_only_when_asked_and_never_codes():
    table = {"id": np.array([2**53 + 1]), "f": np.array([0.5]), "d": [decimal.Decimal("0.1")]}
    with pytest.raises(LossError, match=r"In the group 'x'.*'id'.*float dtype="):
        first(table, columns={"x": ["id", "f"]})
    batch = first(table, columns={"x": ["id", "f", "d"]}, dtype="float64")
    assert batch["x"].tolist() == [[2.0**53, 0.5, 0.1]]
    words = {"categories": {"w": [str(n) for n in range(3000)]}, "dtype": {"x": "float16"}}
    with pytest.raises(LossError, match="'w' holds codes"):
        first({"w": ["2049"]}, columns={"x": ["w"]}, **words)


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        ({"x": ["n", "text"]}, {}, LossError, "categories="),
        ({"x": ["n", "time"]}, {}, LossError, r"dtype=\{'time': 'datetime64\[s\]'\}"),
        ({"x": ["ids"]}, {"pad_values": {"ids": 0}}, LossError, "ragged or padded"),
        ({"x": ["n", "txet"]}, {}, ArgumentError, "Did you mean 'text'"),
        ({"x": []}, {}, ArgumentError, "has no names"),
        ({}, {}, ArgumentError, "has no names"),
        ({"x": {"y": "n"}}, {}, ArgumentError, "a list of them"),
        ({"x": ["n"]}, {"dtype": {"z": "int8"}}, ArgumentError, "'z'"),
        ({"x": ["n"]}, {"fill": {"x": 0}}, ArgumentError, "Choose from 'n'"),
        ({"a": "n", "b": "n"}, {"dtype": {"b": "int8"}}, ArgumentError, "Name only 'n'"),
        ({"valid": "n"}, {"last_batch": "pad"}, LossError, "adds the column 'valid'"),
    ],
)
def test_bad_groups_are_refused(columns, options, error, message):
    table = {"n": [1, 2], "text": ["a", "b"], "time": np.zeros(2, "M8[s]"), "ids": [[1], []]}
    with pytest.raises(error, match=message):
        TableReader(table, 2, columns=columns, **options)


POINTS = [{"x": 1.0, "tag": {"n": 7}}, None, {"x": 3.0, "tag": {"n": 9}}]


@pytest.mark.needs("arrow", "pandas", "polars")
@pytest.mark.parametrize(
    "form", ["lists", "arrow", "column", "pandas", "polars", "lazy", "file", "scan", "batches"]
)
def test_a_structs_fields_are_columns(form, tmp_path):
    import polars as pl
    import pyarrow as pa
    import pyarrow.dataset as ds

    lists = {"pos": POINTS, "id": [0, 1, 2]}
    table = pa.table(lists)
    source = {
        "lists": lambda: lists,
        "arrow": lambda: table,
        "column": lambda: lists | {"pos": table["pos"]},
        "pandas": table.to_pandas,
        "polars": lambda: pl.from_arrow(table),
        "lazy": lambda: pl.from_arrow(table).lazy(),
        "file": lambda: write(tmp_path / "a.parquet", **lists),
        "scan": lambda: ds.dataset(table),
        "batches": lambda: table.to_batches(2),
    }[form]()
    batch = first(source, columns=["pos.tag.n", "id", "pos.x"], fill={"pos.tag.n": -1})
    assert {name: batch[name].tolist() for name in batch} == {
        "pos.tag.n": [7, -1, 9],
        "id": [0, 1, 2],
        "pos.x": [1.0, None, 3.0],
    }
    assert first(source, columns={"v": ["id", "pos.x"]})["v"][2].tolist() == [2, 3]
    with pytest.raises(ArgumentError, match=r"Did you mean 'pos\.x'"):
        first(source, columns="pos.xx")


def test_fields_of_records_and_mappings_and_a_name_with_a_dot():
    records = np.array([(1, 2.0)], [("a", "i2"), ("b", "f4")])
    table = {"r": records, "m": {"a": [5], "b": [6]}, "m.b": [7]}
    batch = first(table, columns=["r.b", "m.a", "m.b"])
    assert [batch[name].tolist() for name in batch] == [[2.0], [5], [7]]
    with pytest.raises(NoRouteError, match="choose fields"):
        first(table, columns="m")


@pytest.mark.needs("pandas", "arrow", "polars")
@pytest.mark.parametrize("library", ["pandas", "arrow", "polars"])
def test_a_frame_in_a_mapping_is_one_matrix(library):
    from bridgecore import convert

    frame = convert({"a": [1, 2**60 + 1], "b": [0.5, None]}, library)
    batch = first({"x": frame, "y": [0, 1]}, dtype="float32", fill={"x": -1})
    assert (batch["x"].dtype, batch["x"].tolist()) == ("float32", [[1, 0.5], [2.0**60, -1]])
    assert first({"x": frame}, columns={"a": "x.a"})["a"].tolist() == [1, 2**60 + 1]
    with pytest.raises(LossError, match=r"In the frame 'x'.*'a'"):
        first({"x": frame})


@pytest.mark.needs("pandas")
def test_later_frames_have_the_first_ones_columns_and_codes():
    import pandas as pd

    frame = pd.DataFrame({"a": [1], "size": pd.Categorical(["L"], ["S", "L"])})
    assert column(TableReader([{"x": frame}] * 2, 2), "x") == [[1, 1], [1, 1]]
    for other in (frame[["size", "a"]], frame.assign(size=pd.Categorical(["L"]))):
        with pytest.raises(LossError, match="differ from the first frame's"):
            list(TableReader([{"x": frame}, {"x": other}], 2))


def with_riders():
    import pyarrow as pa

    times = np.array([0, 86_400, "NaT"], "M8[s]")
    return pa.table(
        {
            "id": [0, 1, 2],
            "time": times,
            "zoned": pa.array(times).cast(pa.timestamp("s", "Asia/Tokyo")),
            "pos": POINTS,
            "marks": [[{"at": 1}], [], None],
        }
    )


def check_riders(batches):
    expected = list(TableReader(with_riders(), 2))
    for name in ("time", "zoned", "pos", "marks"):
        assert column(batches, name) == column(expected, name)
        assert batches[0][name].dtype == expected[0][name].dtype


@pytest.mark.needs("arrow")
@pytest.mark.parametrize("to", ["numpy", pytest.param("jax", marks=pytest.mark.needs("jax"))])
def test_what_a_target_cannot_hold_rides_along(to):
    from bridgecore import BridgeError, Example, convert, framework_of

    reader = TableReader(with_riders(), 2)
    batches = list(reader.converted(to, dtype="float32"))
    assert framework_of(batches[0]["id"]) == to
    check_riders(batches)
    check_riders([convert(batch, to) for batch in reader])
    copied = convert(Example({"pos": POINTS}), to, copy=True)["pos"]
    assert list(copied) == POINTS
    assert to == "numpy" or copied[0] is not POINTS[0]
    for name in ("time", "zoned", "pos"):
        with pytest.raises(BridgeError, match=name):
            list(reader.converted(to, dtype={name: "float32"}))


@pytest.mark.needs("jax")
@pytest.mark.parametrize("values", [[[1], [2, 3]], [1, {"a": 2}]])
def test_numbers_never_ride_along(values):
    from bridgecore import Example, convert

    with pytest.raises(LossError, match="'x'"):
        convert(Example({"x": values}), "jax")


@pytest.mark.needs("arrow", "torch")
def test_riders_come_through_a_data_loader():
    from torch.utils.data import DataLoader

    from bridgecore.streams import Stream
    from bridgecore_torch import make_torch_dataset

    reader = TableReader(with_riders(), 2)
    for source in (reader, Stream(reader).prefetch()):
        batches = list(DataLoader(make_torch_dataset(source), batch_size=None))
        check_riders(pickle.loads(pickle.dumps(batches)))


@pytest.mark.needs("polars", "torch")
def test_copy_reaches_a_column_that_rides_along():
    import polars as pl

    times = pl.Series(np.arange(3).astype("M8[us]"))
    copied = convert(Example({"at": times}), "torch", copy=True)["at"]
    assert copied.equals(times)
    assert not np.shares_memory(copied.to_numpy(), times.to_numpy())


@pytest.mark.needs("tensorflow")
def test_an_empty_column_of_objects_takes_a_text_fill():
    assert convert(Example({"x": np.array([], object)}), "tensorflow", fill="")["x"].shape == (0,)
