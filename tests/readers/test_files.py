"""Which Parquet files a reader finds, and what it makes of open, rewritten and encrypted ones."""

import base64
import gzip
import io
import os
import pickle
import tempfile
import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridgecore import BridgeError, LossError, NoRouteError
from bridgecore.streams import TableReader
from support.readers import column, write

pytestmark = pytest.mark.needs("arrow")


def ids(source, **options):
    return column(TableReader(source, 4, **options), "id")


@pytest.mark.parametrize("pattern", ["", "*", "**", "**/*", "**/*.parquet", "**/**", "k*/**"])
def test_a_writer_s_own_files_are_skipped(tmp_path, pattern):
    root = tmp_path / "_hidden itself" / ".out"
    write(root / "k=1/part-0.parquet", id=[0, 1])
    write(root / "k=2/part-0.parquet", id=[2])
    for copy in (
        "_temporary/0/k=1/part-0.parquet",
        "k=1/_temporary/0/_temporary/attempt_1/part-0.parquet",
        ".spark-staging-1/k=1/part-0.parquet",
        "k=1/.part-0.parquet.inprogress",
        "k=1/part-0.parquet.tmp",
        "k=1/part-0.parquet._COPYING_",
        "_metadata",
    ):
        write(root / copy, id=[0, 1])
    for note in ("_SUCCESS", "k=1/.part-0.parquet.crc", "k=1/part-0.parquet.crc", "k=2_$folder$"):
        (root / note).write_text("note")
    assert ids(root / pattern) == [0, 1, 2]


def test_a_pattern_can_ask_for_hidden_names(tmp_path):
    write(tmp_path / "a/_old/x.parquet", id=[1])
    write(tmp_path / "a/_x.parquet", id=[2])
    assert (ids(tmp_path / "*/_old/*"), ids(tmp_path / "a/_*.parquet")) == ([1], [2])
    assert ids(tmp_path / "*/_old") == [1]


def test_a_key_may_start_with_an_underscore(tmp_path):
    write(tmp_path / "_day=1/x.parquet", id=[1])
    assert column(TableReader(tmp_path, 1), "_day") == [1]


def test_overlapping_sources_give_each_file_once(tmp_path):
    first = write(tmp_path / "v1/a.parquet", id=[0])
    write(tmp_path / "v1/b.parquet", id=[1])
    (tmp_path / "latest").symlink_to(tmp_path / "v1")
    for sources in (
        tmp_path,
        [tmp_path / "v1/a*", tmp_path / "v1/*.parquet"],
        [first, tmp_path / "v1", f"file://{tmp_path}/v1"],
        [tmp_path / "v1", first, first],
    ):
        assert ids(sources) == [0, 1]
    assert ids([first, first]) == [0, 0]


def test_a_link_without_its_file_is_not_passed_over(tmp_path):
    write(tmp_path / "a.parquet", id=[0])
    (tmp_path / "b.parquet").symlink_to(tmp_path / "gone")
    with pytest.raises(BridgeError, match=r"b\.parquet could not be read"):
        ids(tmp_path)


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/00001-a.metadata.json", "Iceberg"),
        ("_spark_metadata/0", "Spark stream"),
        ("snapshot/snapshot-1", "Paimon"),
    ],
)
def test_a_table_with_a_log_is_refused(tmp_path, log, name):
    table = tmp_path / "table"
    file = write(table / "data/k=1/new.parquet", id=[0])
    (table / log).parent.mkdir()
    (table / log).write_text("{}")
    for source in (table, tmp_path, table / "**/*.parquet", file.parent, f"file://{table}"):
        with pytest.raises(BridgeError, match=f"{name}.*list of them"):
            ids(source)
    assert ids([file]) == [0]


def test_a_folder_that_is_only_named_like_a_log(tmp_path):
    write(tmp_path / "metadata/a.parquet", id=[0])
    assert ids(tmp_path) == [0]


def test_open_files_and_bytes(tmp_path):
    import pyarrow as pa

    path = write(tmp_path / "a.parquet", id=range(10))
    with open(path, "rb") as plain:
        assert ids(plain) == [*range(10)]
    data = path.read_bytes()
    (tmp_path / "a.gz").write_bytes(gzip.compress(data))
    with (
        open(path, "rb") as plain,
        gzip.open(tmp_path / "a.gz") as packed,
        tempfile.NamedTemporaryFile() as temporary,
        pa.memory_map(str(path)) as mapped,
    ):
        temporary.write(data)
        plain.seek(3)
        sources = [plain, packed, temporary, mapped, io.BytesIO(data), data, pa.py_buffer(data)]
        readers = [TableReader(source, 4, shuffle=True) for source in sources]
        assert plain.tell() == 3
        assert ids([plain, path]) == [*range(10)] * 2
    for reader in readers:
        assert len(reader) == 3
        for each in (reader, reader, pickle.loads(pickle.dumps(reader))):
            assert sorted(column(each, "id")) == [*range(10)]
    with pytest.raises(BridgeError, match="could not be read"):
        ids(plain)


def test_other_open_files_are_refused(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("id\n1\n")
    for mode in ("r", "rb"):
        with open(path, mode) as file, pytest.raises(BridgeError, match="open_csv"):
            ids(file)
    with pytest.raises(NoRouteError, match="paths as a list"):
        ids(path for path in tmp_path.glob("*"))


@pytest.mark.parametrize("how", ["in place", "replaced", "with its old time", "in another order"])
@pytest.mark.parametrize("when", ["before", "during", "between"])
def test_a_rewritten_file_is_refused(tmp_path, how, when):
    options = {"row_group_size": 4, "compression": "none", "use_dictionary": False}
    path = write(tmp_path / "a.parquet", options, id=np.arange(8))
    reader, old = TableReader(path, 4), path.stat()
    batches = iter(reader)
    if when != "before":
        next(batches) if when == "during" else list(batches)
    rows = [1, 0, 2, 3, 5, 4, 6, 7] if how == "in another order" else np.arange(8) + 8
    write(tmp_path / "new" if how == "replaced" else path, options, id=rows)
    if how == "replaced":
        (tmp_path / "new").replace(path)
    if how == "with its old time":
        os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert path.stat().st_size == old.st_size
    with pytest.raises(BridgeError, match=r"a\.parquet has changed"):
        list(pickle.loads(pickle.dumps(reader)) if when == "between" else batches)


def test_an_old_file_that_is_rewritten_with_its_size_and_time(tmp_path):
    options = {"compression": "none", "use_dictionary": False}
    old = (path := write(tmp_path / "a.parquet", options, id=np.arange(8))).stat()
    time.sleep(0.06)  # From now on, the file's status alone shows that it is unchanged.
    reader = TableReader(path, 4)
    assert column(reader, "id") == [*range(8)]
    write(path, options, id=np.arange(8) + 8)
    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))
    with pytest.raises(BridgeError, match="has changed"):
        list(reader)


def test_files_of_numbers_are_read_without_importing_pandas(tmp_path, python):
    path = write(tmp_path / "a.parquet", id=np.arange(8))
    code = f"""
        import sys
        from bridgecore.streams import TableReader
        print(len(list(TableReader({str(path)!r}, 4, shuffle=True))), "pandas" in sys.modules)
    """
    assert python(code).split() == ["2", "False"]


def test_a_file_that_is_rewritten_within_a_row_group(tmp_path):
    options = {"compression": "none", "use_dictionary": False}
    path = write(tmp_path / "a.parquet", options, id=np.arange(600_000))
    batches = iter(TableReader(path, 1024))
    next(batches)
    write(path, options, id=-np.arange(600_000))
    with pytest.raises(BridgeError, match="has changed"):
        list(batches)


@pytest.mark.parametrize("form", ["parquet", "ipc"])
def test_a_scanned_file_that_is_rewritten_during_an_epoch(tmp_path, form):
    import pyarrow as pa
    import pyarrow.dataset as ds

    options = {"format": form, "max_rows_per_file": 4, "max_rows_per_group": 4}
    ds.write_dataset(pa.table({"id": range(8)}), tmp_path, **options)
    batches = iter(TableReader(ds.dataset(tmp_path, format=form).filter(ds.field("id") >= 0), 4))
    next(batches)
    os.utime(min(tmp_path.iterdir()), (0, 0))
    with pytest.raises(BridgeError, match="changed during this epoch"):
        list(batches)


def test_another_machine_s_copy_may_have_another_time(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", id=[0])
    sent = pickle.dumps(TableReader(path, 1))
    os.utime(path, (0, 0))
    monkeypatch.setattr("platform.node", lambda: "another")
    assert column(pickle.loads(sent), "id") == [0]


def test_datasets_over_buffers_and_open_files(tmp_path):
    import pyarrow as pa
    import pyarrow.dataset as ds

    data, parquet = write(tmp_path / "a", id=range(6)).read_bytes(), ds.ParquetFileFormat()
    for source in (io.BytesIO(data), pa.py_buffer(data)):
        fragment = parquet.make_fragment(source)
        dataset = ds.FileSystemDataset([fragment], fragment.physical_schema, parquet)
        assert ids(dataset) == sorted(ids(dataset, shuffle=True)) == [*range(6)]
    assert len(TableReader(dataset, 4)) == 2


@pytest.mark.parametrize("plaintext_footer", [False, True])
def test_an_encrypted_dataset(tmp_path, plaintext_footer):
    import pyarrow as pa
    import pyarrow.dataset as ds
    import pyarrow.parquet.encryption as pe

    class Keys(pe.KmsClient):
        def wrap_key(self, key, master):
            return base64.b64encode(key)

        def unwrap_key(self, wrapped, master):
            return base64.b64decode(wrapped)

    access = pe.CryptoFactory(lambda config: Keys()), pe.KmsConnectionConfig()
    secret = pe.EncryptionConfiguration(
        footer_key="f", column_keys={"c": ["id"]}, plaintext_footer=plaintext_footer
    )
    options = ds.ParquetFileFormat().make_write_options(
        encryption_config=ds.ParquetEncryptionConfig(*access, secret)
    )
    table = pa.table({"id": range(6), "text": list("abcdef")})
    ds.write_dataset(table, tmp_path, format="parquet", file_options=options)
    keys = ds.ParquetDecryptionConfig(*access, pe.DecryptionConfiguration())
    parquet = ds.ParquetFileFormat(
        default_fragment_scan_options=ds.ParquetFragmentScanOptions(decryption_config=keys)
    )
    dataset = ds.dataset(tmp_path, format=parquet)
    assert ids(dataset) == sorted(ids(dataset, shuffle=True)) == [*range(6)]
    with pytest.raises(BridgeError, match="could not be read"):
        ids(tmp_path)


def test_names_that_pyarrow_s_own_choice_of_columns_confuses(tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    write(tmp_path / "a", **{"a": [{"b": 1, "c": 2}], "a.b": [3]})
    assert column(TableReader(tmp_path / "a", 1, columns="a.b"), "a.b") == [3]
    assert column(TableReader(tmp_path / "a", 1), "a") == [{"b": 1, "c": 2}]
    pq.write_table(pa.table([[1], [2], [3]], names=["x", "x", "id"]), tmp_path / "b")
    assert ids(tmp_path / "b", columns="id") == [3]
    with pytest.raises(LossError, match="two columns named 'x'"):
        ids(tmp_path / "b")


@settings(max_examples=40)
@given(
    st.lists(st.lists(st.integers(0, 6), max_size=5), min_size=1, max_size=3),
    st.integers(1, 5),
    st.integers(1, 3),
    st.booleans(),
)
def test_any_row_groups_give_each_row_once(tmp_path_factory, files, size, ranks, shuffle):
    import pyarrow as pa
    import pyarrow.parquet as pq

    root, total = tmp_path_factory.mktemp("groups"), 0
    schema = pa.schema({"id": pa.int64(), "note": pa.struct({"id": pa.int64()})})
    for number, groups in enumerate(files):
        with pq.ParquetWriter(root / f"{number}.parquet", schema) as writer:
            for count in groups:
                rows = [{"id": n, "note": {"id": n}} for n in range(total, total + count)]
                writer.write_table(pa.Table.from_pylist(rows, schema))
                total += count
    parts = [TableReader(root, size, shuffle=shuffle, shard=(n, ranks)) for n in range(ranks)]
    batches = [b for part in parts for w in range(2) for b in part.split((0, 1), (w, 2), 0)]
    seen = column(batches, "id")
    assert (sorted(seen) if shuffle else seen) == [*range(total)]
    assert column(batches, "note") == [{"id": n} for n in seen]
    assert sum(batch.num_rows != size for batch in batches) <= ranks
