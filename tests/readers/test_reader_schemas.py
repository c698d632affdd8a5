"""A reader under `schema=`, a categorical dtype or a unit of time."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from bridgecore import (
    ArgumentError,
    Attribute,
    Example,
    LossError,
    NoRouteError,
    Schema,
    convert,
    explain,
)
from bridgecore.streams import Stream, TableReader
from support.checks import refused
from support.readers import column

TRAIN = {
    "size": ["S", "L", "M"],
    "age": np.int16([1, 2, 3]),
    "t": np.array([1, 2, 3], "M8[s]"),
    "ids": [[1], [2, 3], []],
}
SCHEMA = Schema.of(TRAIN, unknown="extra")
FLAT = SCHEMA[["size", "age", "t"]]
TEST = {
    "t": np.array([5000, 6000], "M8[ms]"),
    "note": ["a", "b"],
    "age": [7, 8],
    "size": ["XL", "S"],
}


@pytest.mark.parametrize(
    "source",
    [
        dict,
        pd.DataFrame,
        pa.table,
        lambda columns: pa.table(columns).to_pylist(),
        lambda columns: pa.table(columns).to_batches(1),
        lambda columns: TableReader(columns, 1),
        lambda columns: TableReader(columns, 1, schema=FLAT),
    ],
)
def test_batches_have_the_schema_and_the_values_that_convert_gives(source):
    reader = pickle.loads(pickle.dumps(TableReader(source(TEST), 2, schema=FLAT)))
    (batch,) = reader
    assert reader.read_schema() == batch.schema == FLAT
    expected = convert(TEST, "example", schema=FLAT)
    for name in FLAT:
        assert (batch[name].tolist(), batch[name].dtype) == (
            expected[name].tolist(),
            expected[name].dtype,
        )
    assert convert(batch, "arrow")["size"].to_pylist() == [None, "S"]


@pytest.mark.parametrize("table", [Example, pa.table, pd.DataFrame])
def test_a_column_that_a_stream_s_table_lacks_is_null(table):
    tables = [table({"other": [0]}), table({"age": [4.0]}), table(TRAIN)]
    reader = TableReader(tables, 5, schema=SCHEMA, pad_values={"ids": 0})
    (batch,) = reader
    assert batch["size"].tolist() == [None, None, 2, 0, 1]
    assert (batch["age"].tolist(), batch["age"].dtype) == ([None, 4, 1, 2, 3], "int16")
    assert np.isnat(batch["t"]).tolist() == [True, True, False, False, False]
    assert (batch["ids_mask"].sum(1).tolist(), batch["ids"].dtype) == ([0, 0, 1, 2, 0], "int64")


def test_other_options_apply_after_the_schema():
    reader = TableReader(
        TEST | {"size": [None, "S"]},
        2,
        schema=SCHEMA,
        columns={"x": ["age", "size", "t"], "y": "size"},
        dtype="float32",
        fill={"size": "M"},
    )
    assert column(reader, "x") == [[7, 1, 5], [8, 2, 6]]
    assert reader.read_schema()["y"].categories == ("L", "M", "S")


@pytest.mark.parametrize(
    ("options", "error", "match"),
    [
        ({"schema": SCHEMA}, ArgumentError, "schema= names 'ids', which is no column"),
        ({"schema": FLAT, "columns": ["note"]}, ArgumentError, "no column of the schema"),
        ({"schema": FLAT, "categories": {"size": ["S"]}}, ArgumentError, "in one place"),
        ({"schema": FLAT.to_dict()}, ArgumentError, "Schema.from_dict"),
        ({"schema": Schema.of({"size": ["S"]})}, LossError, "'XL' in row 0"),
        ({"schema": Attribute("note", "int64")}, LossError, "holds string, where int64"),
        ({"dtype": {"size": "category"}}, ArgumentError, "lists no categories"),
        ({"dtype": {"tt": "datetime64[s]"}}, ArgumentError, "names 'tt'"),
        ({"dtype": {"t": "datetime64[D]"}}, LossError, "does not survive"),
    ],
)
def test_what_does_not_fit_is_refused(options, error, match):
    with pytest.raises(error, match=match):
        TableReader(TEST, 2, **options)


def test_a_categorical_dtype_and_a_unit():
    dtype = {"size": pd.CategoricalDtype(["S", "XL"]), "t": "datetime64[s]", "age": "int8"}
    (batch,) = TableReader(TEST, 2, dtype=dtype)
    assert (batch["size"].tolist(), batch.schema["size"].categories) == ([1, 0], ("S", "XL"))
    assert (batch["t"].dtype, batch["age"].dtype) == ("M8[s]", "int8")


def test_a_reader_rounds_no_code():
    options = {"categories": {"n": range(2050)}, "dtype": {"n": "float16"}}
    with pytest.raises(LossError, match="never rounded"):
        TableReader({"n": [2049]}, 1, **options)


@pytest.mark.parametrize(
    "to", [pytest.param(name, marks=pytest.mark.needs(name)) for name in ("torch", "tensorflow")]
)
@pytest.mark.parametrize(
    "dataset",
    [
        lambda to: convert(TableReader(TEST, 2, schema=FLAT), to),
        lambda to: convert(TableReader(TEST, 2), to, schema=FLAT),
        lambda to: convert(Stream([TEST]), to, schema=FLAT),
    ],
)
def test_a_stream_is_converted_under_a_schema(dataset, to):
    (batch,) = dataset(to)
    found = {name: np.asarray(each).tolist() for name, each in batch.items()}
    assert found == {"size": [3, 2], "age": [7, 8], "t": [5, 6]}


def test_a_schema_is_made_from_a_reader_without_its_padding():
    reader = TableReader(TRAIN, 2, columns=["size"], last_batch="pad")
    assert Schema.of(reader)["size"].categories == ("L", "M", "S")


def test_records_are_a_table_with_a_length():
    reader = TableReader([{"a": 1, "ids": [1, 2]}, {"ids": [3, 4]}], 2, shuffle=True)
    assert len(reader) == 1
    assert sorted(column(reader, "ids")) == [[1, 2], [3, 4]]


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
@pytest.mark.parametrize("shuffle", [False, True])
def test_files_whose_columns_drift(tmp_path, write, shuffle):
    write(pa.table({"age": np.int8([4]), "dropped": ["x"]}), tmp_path / "0")
    write(pa.table({"dropped": ["x"]}), tmp_path / "1")
    write(pa.table(TEST), tmp_path / "2")
    write(pa.table(TRAIN), tmp_path / "3")
    with pytest.raises(LossError, match="column"):
        TableReader(tmp_path, 7)
    reader = TableReader(
        tmp_path,
        7,
        schema=SCHEMA,
        pad_values={"ids": 0},
        shuffle=shuffle,
        fill=-1,
        columns=["age", "size", "ids"],
    )
    (batch,) = reader
    rows = zip(batch["age"], batch["size"], batch["ids_mask"].sum(1), strict=True)
    expected = [(4, -1, 0), (-1, -1, 0), (7, 3, 0), (8, 2, 0), (1, 2, 1), (2, 0, 2), (3, 1, 0)]
    assert sorted(rows) == sorted(expected)
    (batch,) = TableReader(tmp_path, 7, schema=FLAT)
    assert (batch.schema, np.isnat(batch["t"]).sum()) == (FLAT, 2)


def test_convert_reads_the_files_that_a_reader_does(tmp_path):
    (tmp_path / "year=2024").mkdir()
    path = tmp_path / "year=2024" / "a.parquet"
    pq.write_table(pa.table(TRAIN), path, row_group_size=2)
    for source in (path, ds.dataset(path), ds.dataset(path).scanner(), pq.ParquetFile(path)):
        assert (
            convert(source, "arrow").to_pydict()
            == pq.read_table(path, partitioning=None).to_pydict()
        )
        assert convert(source, "numpy", schema=SCHEMA[["size"]]).tolist() == [[2], [0], [1]]
        assert Schema.of(source)["size"].categories == ("L", "M", "S")
    assert convert(tmp_path, "pandas")["year"].tolist() == [2024] * 3
    assert convert(path, "numpy", schema=SCHEMA[["ids"]], pad=0)["ids"].shape == (3, 2)
    assert explain(tmp_path / "absent", "pandas").copies is None
    assert convert({"path": path}, "numpy")["path"] is path
    refused(NoRouteError, "pathlib.Path", str(path), "pandas")


def test_convert_reads_only_the_schema_s_columns_of_files(tmp_path):
    pq.write_table(pa.table({"age": [1], "size": ["S"]}), tmp_path / "1.parquet")
    pq.write_table(pa.table({"size": ["L"], "age": [2], "t": [0.5]}), tmp_path / "2.parquet")
    assert convert(tmp_path, "numpy", schema=SCHEMA[["size", "age"]]).tolist() == [[2, 1], [0, 2]]
    with pytest.raises(LossError, match="column 't'"):
        convert(tmp_path, "numpy", schema=FLAT)
