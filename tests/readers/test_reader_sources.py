"""Every kind of source gives the same batches."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import bridgecore
from bridgecore import BridgeError, Example, LossError, NoRouteError, convert
from bridgecore.documents import Document, DocumentArray
from bridgecore.plugin import hookimpl
from bridgecore.streams import Stream, TableReader
from bridgecore_numpy import NdArray
from support.readers import Counting, Indexed, ids

COLUMNS = {"id": np.arange(10), "x": np.arange(10) / 4, "text": list("abcdefghij")}
needs_arrow = pytest.mark.needs("arrow")


def needing(*names):
    return [pytest.param(name, marks=pytest.mark.needs(name)) for name in names]


def check(source, *, length=True, travels=True):
    reader = TableReader(source, 4)
    readers = [reader, reader, *([pickle.loads(pickle.dumps(reader))] if travels else [])]
    for each in readers:
        batches = list(each)
        assert [batch.num_rows for batch in batches] == [4, 4, 2]
        for name, values in COLUMNS.items():
            assert np.concatenate([batch[name] for batch in batches]).tolist() == list(values)
    assert [each.dtype for each in reader.read_schema().values()] == ["int64", "float64", "string"]
    assert not length or len(reader) == 3
    assert list(TableReader(source, 4, columns=["x", "id"]).read_example()) == ["x", "id"]
    with pytest.raises(NoRouteError, match=r"'txet'.*Did you mean 'text'"):
        TableReader(source, 4, columns=["txet"]).read_schema()


@pytest.mark.parametrize("to", ["example", "numpy.records", *needing("pandas", "arrow", "polars")])
def test_tables(to):
    table = convert(COLUMNS, to)
    check(table)
    check([table], length=False)
    check(lambda: table, length=False, travels=False)


def test_documents():
    class Row(Document):
        id: int
        x: NdArray
        text: str

    rows = [Row(id=n, x=np.array(n / 4), text=text) for n, text in enumerate(COLUMNS["text"])]
    check(DocumentArray[Row](rows))


@pytest.mark.parametrize("to", ["numpy", *needing("torch", "tensorflow", "jax", "mxnet")])
def test_any_framework_s_arrays(to):
    arrays = {"id": np.arange(5, dtype="i4"), "image": np.arange(30, dtype="f4").reshape(5, 2, 3)}
    for batch in TableReader(convert(arrays, to), 2, shuffle=True):
        assert batch["id"].dtype == "int32"
        np.testing.assert_array_equal(batch["image"], arrays["image"][batch["id"]], strict=True)


@pytest.mark.needs("torch")
def test_torch_s_own_sources():
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    x, y = torch.arange(10.0).reshape(5, 2).bfloat16(), torch.arange(5)
    for source in [(x, y), TensorDataset(x, y), DataLoader(TensorDataset(x, y), 2)]:
        batch = next(TableReader(source, 5).converted("torch"))
        assert (list(batch), batch["0"].dtype) == (["0", "1"], torch.bfloat16)
        assert torch.equal(batch["0"], x)
    sparse = TableReader({"x": torch.eye(3).to_sparse(), "w": x[:3].clone().requires_grad_()}, 2)
    assert [b["x"].to_dense().tolist() for b in sparse.converted("torch")][1] == [[0, 0, 1]]


def test_a_matrix_has_columns_by_position():
    batch = TableReader(np.eye(3), 2, columns=[2, 0]).read_example()
    assert {name: values.tolist() for name, values in batch.items()} == {"2": [0, 0], "0": [1, 0]}


def test_other_readers_and_streams():
    check(TableReader(COLUMNS, 3), length=False)
    check(Stream(TableReader(COLUMNS, 3)).prefetch(), length=False)
    assert [ids(batch) for batch in TableReader(Counting(), 7)] == [[*range(7)], [7, 8, 9]]
    for wrapped in (lambda inner: inner, lambda inner: Stream(inner).map(dict)):
        outer = TableReader(wrapped(TableReader(COLUMNS, 3, shuffle=True)), 10)
        outer.read_schema()
        outer.set_epoch(4)
        alone = TableReader(COLUMNS, 10, shuffle=True)
        alone.set_epoch(4)
        assert ids(outer.read_example()) == ids(alone.read_example())


@pytest.mark.usefixtures("sandbox")
def test_a_plugin_s_stream_is_opened_once_for_each_epoch():
    class Engine:
        opened = 0

        def tables(self):
            self.opened += 1
            return iter([Example(COLUMNS)])

    class Plugin:
        @hookimpl
        def bridgecore_register(self, registry):
            registry.stream(Engine, Engine.tables)

    bridgecore.register(Plugin())
    engine = Engine()
    reader = TableReader(engine, 4)
    reader.read_schema()
    assert (len([*reader, *reader]), engine.opened) == (6, 2)


def test_reading_the_schema_uses_no_rows_up():
    class Shared:
        rest = iter([{"id": np.arange(2)}, {"id": np.array([2])}])

        def __iter__(self):
            return (table for table in self.rest)

    reader = TableReader(Shared(), 3)
    reader.read_schema()
    assert ids(reader.read_example()) == [0, 1, 2]


def test_a_stream_of_single_rows_is_told_to_batch_them():
    with pytest.raises(NoRouteError, match=r"this generator.*'id'.*batch them first"):
        list(TableReader(({"id": n} for n in range(3)), 2))


def test_an_indexed_source_that_gives_other_rows_raises():
    class Short(Indexed):
        def __getitem__(self, positions):
            return super().__getitem__(positions[1:])

    class ByRow(Indexed):
        def __getitem__(self, position):
            return {"id": [1, 2][position]}

    with pytest.raises(LossError, match="gave 4 rows for 5 positions"):
        TableReader(Short(5), 2)
    with pytest.raises(BridgeError, match="did not take a list of positions"):
        TableReader(ByRow(2), 2)


@pytest.mark.parametrize("source", [None, 3, object(), {"a": 1}, [{"a": 1}, 2], {1, 2}])
def test_what_is_no_source(source):
    with pytest.raises(NoRouteError, match=r"[Pp]ass"):
        list(TableReader(source, 2))


def test_nested_columns_are_refused():
    features = {"x": np.arange(2)}
    for source in ({"features": features, "y": np.arange(2)}, [(features, np.arange(2))]):
        with pytest.raises(NoRouteError, match="one flat mapping"):
            list(TableReader(source, 2))


@pytest.mark.needs("pandas")
def test_pandas_needs_no_pyarrow(python):
    code = """
        import sys
        sys.modules["pyarrow"] = None
        import pandas as pd
        from bridgecore.streams import TableReader
        frame = pd.DataFrame({"t": ["a", "b"], "l": [[1], [2, 3]]}, index=["x", "y"])
        reader = TableReader(frame, 2, categories={"t": ["b", "a"]}, pad_values={"l": 0})
        print([values.tolist() for values in reader.read_example().values()][:2])
        try:
            TableReader("rows.parquet", 2)
        except Exception as error:
            print("bridgecore[arrow]" in str(error))
    """
    assert python(code).splitlines() == ["[[1, 0], [[1, 0], [2, 3]]]", "True"]


@pytest.fixture
def folder(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table, root = pa.table(COLUMNS), tmp_path / "données [1]"
    root.mkdir()
    for name, rows in {"a": table[:7], "b": table[:0], "c": table[7:]}.items():
        pq.write_table(rows, root / f"{name}.parquet", row_group_size=3)
    (root / "_SUCCESS").touch()
    return root


@needs_arrow
def test_parquet(folder, tmp_path):
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    pq.write_table(pq.read_table(folder), tmp_path / "all.parquet")
    files = sorted(folder.glob("*.parquet"))
    for source in [folder, str(folder), files, tmp_path / "all.parquet", tmp_path / "*.parquet"]:
        check(source)
    dataset = ds.dataset(folder)
    check(dataset)
    check(ds.dataset(dataset.to_table()), length=False, travels=False)
    check(dataset.scanner(), length=False, travels=False)
    assert [ids(b) for b in TableReader(dataset.filter(ds.field("id") > 7), 4)] == [[8, 9]]
    empty = TableReader(files[1], 4)
    assert (list(empty), list(empty.read_schema())) == ([], list(COLUMNS))


@needs_arrow
def test_parquet_shards_and_shuffles(folder):
    parts = [TableReader(folder, 2, shuffle=True, shard=(n, 3), last_batch="pad") for n in range(3)]
    epochs = [[row for part in parts for batch in part for row in ids(batch)] for _ in range(2)]
    assert epochs[0] != epochs[1]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(10))


@needs_arrow
def test_partition_folders_are_columns(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table({"id": [0, 1, 2], "year": [2023, 2024, None], "city": ["a b", "c", "c"]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["year", "city"])
    (tmp_path / "_SUCCESS").touch()
    for pattern in ("", "*", "**", "**/*.parquet", "year=*/*/*"):
        (batch,) = TableReader(tmp_path / pattern, 3)
        assert convert(batch, "arrow").to_pylist() == table.to_pylist()
    for below in (tmp_path / "year=2024", f"file://{tmp_path}/year=2024"):
        assert list(TableReader(below, 3).read_schema()) == ["id", "city"]
    assert TableReader(tmp_path, 3, columns="city").read_example()[0].tolist() == ["a b", "c", "c"]


@pytest.mark.needs("polars")
@pytest.mark.parametrize("keys", [[1, 2], ["01", "02"]])
def test_partition_keys_that_are_in_the_files_too(tmp_path, keys):
    import polars as pl

    pl.DataFrame({"id": [0, 1], "key": keys}).write_parquet(tmp_path / "t", partition_by="key")
    assert TableReader(tmp_path / "t", 2).read_example()["key"].tolist() == keys


@needs_arrow
def test_a_file_whose_column_has_no_value_takes_the_others_type(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table({"n": [None], "text": [None], "ids": [[]]}), tmp_path / "a.parquet")
    pq.write_table(pa.table({"n": [1], "text": ["a"], "ids": [[2]]}), tmp_path / "b.parquet")
    batch = TableReader(tmp_path, 2, pad_values={"ids": 0}).read_example()
    assert [each.dtype for each in batch.schema.values()] == ["int64", "string", "int64", "bool"]
    assert [each.tolist() for each in batch.values()][:3] == [[None, 1], [None, "a"], [[0], [2]]]


@pytest.mark.needs("arrow", "pandas")
@pytest.mark.parametrize("labels", [[5, 9, 7], range(5, 8)])
def test_a_named_index_can_be_chosen(tmp_path, labels):
    import pandas as pd

    frame = pd.DataFrame({"x": 1}, pd.Index(labels, name="id"))
    frame.to_parquet(tmp_path / "f.parquet")
    assert list(TableReader(frame, 3).read_schema()) == ["x"]
    for source in (frame, tmp_path / "f.parquet"):
        assert ids(TableReader(source, 3, columns=["id", "x"]).read_example()) == [*labels]


@pytest.mark.needs("arrow", "pandas")
def test_a_frame_s_index_is_no_column_of_its_file(tmp_path):
    import pandas as pd

    pd.DataFrame(COLUMNS, index=np.arange(10)[::-1] ** 2).to_parquet(tmp_path / "f.parquet")
    check(tmp_path / "f.parquet")


@needs_arrow
def test_bad_files_are_named(folder, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    last, reader = folder / "c.parquet", TableReader(folder, 4)
    whole = last.read_bytes()
    for damaged in (whole[:-20], b"", whole[:4] + bytes(60) + whole[64:]):
        last.write_bytes(damaged)
        for attempt in (reader, lambda: TableReader(folder, 4)):
            with pytest.raises(BridgeError, match=r"c\.parquet could not be read"):
                list(attempt() if callable(attempt) else attempt)
    for rows in (2, 5):
        pq.write_table(pa.table(COLUMNS)[:rows], last)
        with pytest.raises(BridgeError, match=r"c\.parquet has changed"):
            list(reader)
    pq.write_table(pa.table(COLUMNS | {"id": COLUMNS["x"]}), last)
    with pytest.raises(LossError, match=r"c\.parquet: Column 'id' changes"):
        list(TableReader(folder, 4))
    pq.write_table(pa.table({"id": [1]}), last)
    with pytest.raises(LossError, match=r"c\.parquet lacks column 'text'"):
        TableReader(folder, 4)
    assert len(list(TableReader(folder, 4, columns=["id"]))) == 2
    with pytest.raises(BridgeError, match=r"no file or folder .*gone\.parquet"):
        TableReader([last, Path("gone.parquet")], 4)
    (tmp_path / "none").mkdir()
    with pytest.raises(BridgeError, match="no Parquet files"):
        TableReader(tmp_path / "none", 4)


@needs_arrow
@pytest.mark.parametrize("shuffle", [False, True])
def test_memory_does_not_grow_with_a_parquet_set(tmp_path, shuffle):
    import gc
    import tracemalloc

    import pyarrow as pa
    import pyarrow.parquet as pq

    def peak(files):
        reader, held = TableReader([path] * files, 500, shuffle=shuffle, window=10_000), 0
        tracemalloc.start()
        try:
            for _ in reader:
                held = max(held, pa.total_allocated_bytes())
            return held + tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    path = tmp_path / "part.parquet"
    pq.write_table(pa.table({"x": np.arange(20_000.0)}), path, row_group_size=10_000)
    gc.collect()  # Arrow counts what earlier tests have left, too.
    peak(30)  # This fills Python's caches.
    assert peak(30) < 1.2 * peak(3)


@needs_arrow
def test_csv(tmp_path):
    import pyarrow as pa
    from pyarrow import csv

    def opened():
        return csv.open_csv(path, csv.ReadOptions(block_size=40))

    path = tmp_path / "rows.csv"
    csv.write_csv(pa.table(COLUMNS), path)
    check(opened, length=False, travels=False)
    once = TableReader(opened(), 4)
    assert (len(once.read_schema()), len(list(once))) == (3, 3)
    with pytest.raises(BridgeError, match="only once"):
        list(once)
    path.write_bytes(path.read_bytes()[:-7])
    with pytest.raises(BridgeError, match=r"could not be read.*Expected 3 columns"):
        list(TableReader(opened, 4))


@pytest.mark.needs("polars")
def test_a_lazy_frame(folder):
    import polars as pl

    query = pl.DataFrame(COLUMNS).lazy()
    check(query, length=False)
    sizes = query.select(size=pl.lit("L").cast(pl.Enum(["S", "L"])))
    assert TableReader(sizes, 1).read_example()["size"].tolist() == [1]
    assert list(TableReader(query.filter(False), 4).read_schema()) == list(COLUMNS)
    with pytest.raises(BridgeError, match=r"(?s)LazyFrame failed.*text"):
        list(TableReader(query.select(pl.col("text").cast(int)), 4))


@pytest.mark.needs("jax")  # Those environments also have DuckDB.
def test_duckdb(tmp_path):
    import duckdb

    with duckdb.connect() as connection:
        query = "select range id, range / 4 x, chr(97 + range::int) as text from range(10)"
        check(connection.sql(query), length=False, travels=False)
        large = TableReader(connection.sql("from range(3000000)"), 4)
        large.read_schema()
        next(iter(large))
        assert connection.sql("select 1").fetchall() == [(1,)]  # No result is left open.


@needs_arrow
def test_a_stream_that_duckdb_1_cuts_short_raises():
    import pyarrow as pa

    class DuckDBPyRelation:
        total = 10**6

        def __arrow_c_stream__(self, requested_schema=None):
            return pa.table({"id": np.zeros(10**6, "i1")}).__arrow_c_stream__()

        def __len__(self):
            return self.total

    relation = DuckDBPyRelation()
    assert len(list(TableReader(relation, 10**6))) == 1
    relation.total += 1
    with pytest.raises(BridgeError, match=r"ended after 1,000,000 of.*cursor"):
        list(TableReader(relation, 10**6))


@pytest.mark.needs("ecosystem")
def test_a_hugging_face_split_has_only_its_own_rows():
    from datasets import Dataset, Features, List, Value

    check(Dataset.from_dict(COLUMNS))
    features = Features({"id": Value("int32"), "input_ids": List(Value("int16"))})
    rows = {"id": range(600), "input_ids": [[n] * (n % 4) for n in range(600)]}
    train = Dataset.from_dict(rows, features).train_test_split(0.25, seed=0)["train"]
    for source in (train, train.with_format("numpy"), train.with_transform(dict)):
        batches = list(TableReader(source, 64, shuffle=True, pad_values={"input_ids": -1}))
        assert sorted(row for batch in batches for row in ids(batch)) == sorted(train["id"])
        assert all((b["input_ids_mask"].sum(axis=1) == b["id"] % 4).all() for b in batches)
    batch = TableReader(train, 8, pad_values={"input_ids": 0}).read_example()
    assert ids(batch) == train[:8]["id"]
    assert (batch["id"].dtype, batch["input_ids"].dtype) == ("int32", "int16")


@pytest.mark.needs("ecosystem")
def test_hugging_face_images_and_arrays():
    from PIL.Image import fromarray

    from datasets import Array2D, Dataset, Features, Image

    pixels = np.arange(36, dtype="u1").reshape(3, 4, 3)
    images = Dataset.from_dict({"x": [fromarray(p) for p in pixels]}, Features({"x": Image()}))
    arrays = Dataset.from_dict({"x": pixels}, Features({"x": Array2D((4, 3), "uint8")}))
    for source in (images, arrays):
        np.testing.assert_array_equal(
            TableReader(source, 3).read_example()["x"], pixels, strict=True
        )
