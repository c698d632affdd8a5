"""Arrow IPC files, `ParquetFile`, globs, URLs and filesystems, and refused text files."""

import datetime
import glob
import io
import pickle
import re
import uuid

import numpy as np
import pytest

from bridgecore import ArgumentError, BridgeError, LossError
from bridgecore.streams import TableReader
from support.readers import check_resumes, column, write

pytestmark = pytest.mark.needs("arrow")


def ids(source, **options):
    return column(TableReader(source, 4, **options), "id")


def write_ipc(path, rows=3, *, stream=False, compression=None, **columns):
    import pyarrow as pa

    table, options = pa.table(columns), pa.ipc.IpcWriteOptions(compression=compression)
    path.parent.mkdir(parents=True, exist_ok=True)
    new = pa.ipc.new_stream if stream else pa.ipc.new_file
    with new(str(path), table.schema, options=options) as writer:
        writer.write_table(table, rows)
    return path


@pytest.mark.parametrize("compression", [None, "lz4"])
@pytest.mark.parametrize("stream", [False, True])
def test_a_folder_of_arrow_files(tmp_path, compression, stream):
    options = {"stream": stream, "compression": compression}
    write_ipc(tmp_path / "k=1/a.arrow", text=[None] * 4, id=range(4), **options)
    write_ipc(tmp_path / "k=1/b.arrow", text=[], id=np.arange(0), **options)
    write_ipc(tmp_path / "k=2/a.arrow", id=range(4, 10), text=list("abcdef"), **options)
    reader = pickle.loads(pickle.dumps(TableReader(tmp_path, 4)))
    assert column(reader, "text") == [None] * 4 + list("abcdef")
    assert column(reader, "k") == [1] * 4 + [2] * 6
    assert column(TableReader(tmp_path, 4, columns="k"), "k") == column(reader, "k")
    assert ids(tmp_path, columns="id") == sorted(ids(tmp_path, shuffle=True)) == [*range(10)]
    assert stream or len(reader) == 3
    write_ipc(tmp_path / "k=2/b.arrow", id=[10], **options)
    with pytest.raises(LossError, match=r"b\.arrow lacks column 'text'"):
        ids(tmp_path)


@pytest.mark.parametrize("rows", [1000, 40_000])
def test_shards_of_an_arrow_file_have_each_row_once(tmp_path, rows):
    path = write_ipc(tmp_path / "a", rows, id=np.arange(100_000), x=np.ones(100_000))
    shards = [TableReader(path, 4096, shuffle=True, shard=(n, 3)) for n in range(3)]
    assert sorted(n for shard in shards for n in column(shard, "id")) == [*range(100_000)]


@pytest.mark.parametrize("rows", [50, 5000])
def test_a_batch_draws_on_ten_record_batches_however_well_they_compress(tmp_path, rows):
    path = write_ipc(tmp_path / "a", rows, compression="lz4", id=np.arange(20 * rows) // rows)
    assert len({*TableReader(path, 256, shuffle=True).read_example()["id"].tolist()}) >= 10


@pytest.mark.needs("pandas", "polars")
def test_feather_files_of_pandas_and_polars(tmp_path):
    import pandas as pd
    import polars as pl

    frame = pd.DataFrame({"id": [0, 1], "size": pd.Categorical(["L", "S"], ["S", "L"])}, [5, 9])
    frame.to_feather(tmp_path / "a")
    pl.DataFrame({"id": [0, 1], "text": ["a", None]}).write_ipc(tmp_path / "b")
    frame.to_parquet(tmp_path / "c")
    schemas = [TableReader(tmp_path / name, 2).read_schema() for name in "ac"]
    assert schemas[0] == schemas[1]
    assert column(TableReader(tmp_path / "b", 2), "text") == ["a", None]


def test_the_bytes_of_an_arrow_file_are_not_shared(tmp_path):
    data = bytearray(write_ipc(tmp_path / "a", 8, id=range(8)).read_bytes())
    for source in (data, io.BytesIO(data)):
        reader = TableReader(source, 8)
        next(iter(reader))["id"][:] = -1
        assert column(reader, "id") == [*range(8)]


def test_a_damaged_or_rewritten_arrow_file_is_refused(tmp_path):
    path = write_ipc(tmp_path / "a", id=[0, 1], text=["abc", "defgh"])
    reader, data = TableReader(path, 2), path.read_bytes()
    write_ipc(path, other=[1.5])
    with pytest.raises(BridgeError, match="has changed"):
        list(reader)
    offsets = np.array([0, 3, 8], "<i4").tobytes()
    for damaged in (data[:-9], data.replace(offsets, np.array([0, 2**30, 8], "<i4").tobytes())):
        path.write_bytes(damaged)
        with pytest.raises(BridgeError, match="could not be read as Arrow IPC"):
            ids(path)


def test_parquet_file_objects(tmp_path):
    import pyarrow.parquet as pq

    path = write(tmp_path / "a", {"row_group_size": 3}, id=range(10), other=range(10))
    with pq.ParquetFile(path) as file:
        reader = TableReader(file, 4, shuffle=True, columns="id")
        assert (len(reader), sorted(column(reader, "id"))) == (3, [*range(10)])
        assert ids([file, file], shard=(1, 2)) == [*range(10)]
        with pytest.raises(BridgeError, match="Pass the file's path"):
            pickle.dumps(reader)
    with pytest.raises(BridgeError, match="is closed"):
        list(reader)
    far = [datetime.datetime(3000, 1, 1)]
    write(path, {"use_deprecated_int96_timestamps": True, "store_schema": False}, t=far, id=[0])
    with pytest.raises(LossError, match="wrap around"):
        ids(pq.ParquetFile(path))
    assert ids(pq.ParquetFile(path), columns="id") == [0]
    assert (
        column(TableReader(pq.ParquetFile(path, coerce_int96_timestamp_unit="us"), 1), "t") == far
    )


def test_globs_are_read_in_sorted_order(tmp_path):
    for number in (3, 0, 2, 4, 1):
        write(tmp_path / f"{number}.parquet", id=[number])
    globs = tmp_path.glob("*.parquet"), tmp_path.rglob("*"), tmp_path.iterdir()
    for source in (*globs, glob.iglob(f"{tmp_path}/*")):
        reader = TableReader(source, 2)
        assert (len(reader), column(reader, "id"), column(reader, "id")) == (3, *[[*range(5)]] * 2)
    assert ids(lambda: tmp_path.glob("*")) == [*range(5)]
    with pytest.raises(BridgeError, match="gives no paths"):
        ids(tmp_path.glob("*.other"))


@pytest.fixture
def memory(tmp_path):
    """Return fsspec's filesystem in memory, and a folder that is there and in `tmp_path`."""
    import fsspec

    write(tmp_path / "k=1/a.parquet", {"row_group_size": 2}, id=range(4))
    write(tmp_path / "k=2/deep/b.parquet", id=[4])
    write(tmp_path / "_temporary/k=1/a.parquet", id=[0])
    filesystem, folder = fsspec.filesystem("memory"), uuid.uuid4().hex
    filesystem.put(f"{tmp_path}/", f"/{folder}", recursive=True)
    yield filesystem, folder
    filesystem.rm(folder, recursive=True)


@pytest.mark.needs("ecosystem")
@pytest.mark.parametrize(
    ("pattern", "count"),
    [("", 5), ("*", 5), ("**", 5), ("**/*.parquet", 5), ("k=*/*.parquet", 4), ("*/**/a.*", 4)],
)
def test_urls_and_filesystems(tmp_path, memory, pattern, count):
    import fsspec
    from pyarrow import fs

    filesystem, folder = memory
    for path, given in (
        (f"memory://{folder}", None),
        (f"memory://{folder}", filesystem),
        (folder, filesystem),
        (folder, fs.PyFileSystem(fs.FSSpecHandler(filesystem))),
        (f"file://{tmp_path}", None),
        (tmp_path, fs.LocalFileSystem()),
        (tmp_path, fsspec.filesystem("file")),
        (tmp_path.name, fs.SubTreeFileSystem(str(tmp_path.parent), fs.LocalFileSystem())),
    ):
        reader = pickle.loads(pickle.dumps(TableReader(f"{path}/{pattern}", 2, filesystem=given)))
        assert column(reader, "id") == [*range(count)]
        assert column(reader, "k") == [1, 1, 1, 1, 2][:count]


@pytest.mark.needs("ecosystem")
def test_fsspec_s_open_files_and_changes(tmp_path, memory):
    import fsspec

    filesystem, folder = memory
    url = f"memory://{folder}/k=1/a.parquet"
    for source in (fsspec.open(url), fsspec.open_files(url), filesystem.open(url)):
        assert ids(source) == [0, 1, 2, 3]
    reader = TableReader(url, 2)
    filesystem.pipe(url, write_ipc(tmp_path / "new", id=[7]).read_bytes())
    with pytest.raises(BridgeError, match=r"has changed|could not be read"):
        list(reader)
    assert ids(url) == [7]
    filesystem.pipe(f"{folder}/_delta_log/0.json", b"{}")
    with pytest.raises(BridgeError, match="Delta"):
        ids(f"memory://{folder}")


@pytest.mark.needs("ecosystem")
def test_threads_do_not_share_a_position_in_a_file(tmp_path, memory, monkeypatch):
    monkeypatch.setattr("bridgecore_arrow._pieces.usable_cpus", lambda: 4)
    rows = np.arange(600_000)
    path = write(tmp_path / "large", {"row_group_size": 40_000}, id=rows, other=-rows)
    memory[0].put(str(path), f"{memory[1]}/large")
    batches = TableReader(f"memory://{memory[1]}/large", 50_000)
    assert np.array_equal(np.concatenate([batch["id"] for batch in batches]), rows)


def test_bad_urls_and_filesystems(tmp_path):
    from pyarrow import fs

    with pytest.raises(BridgeError, match=r"package for unheard-of://"):
        ids("unheard-of://data")
    with pytest.raises(ArgumentError, match="pyarrow's or fsspec's"):
        ids(tmp_path, filesystem="local")
    with pytest.raises(ArgumentError, match="is for paths"):
        ids({"id": [0]}, filesystem=fs.LocalFileSystem())
    with pytest.raises(BridgeError, match="no file or folder"):
        ids("none/*", filesystem=fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "id,x\n1,2\n"),
        ("a.csv.gz", "id,x\n1,2\n"),
        ("a.TSV", "id\tx\n1\t2\n"),
        ("it's.jsonl", '{"id": 1}\n'),
    ],
)
def test_text_is_refused_with_the_line_that_opens_it(tmp_path, name, text):
    import pyarrow.csv
    import pyarrow.dataset

    with pyarrow.output_stream(tmp_path / name) as file:
        file.write(text.encode())
    for source in (tmp_path / name, tmp_path):
        with pytest.raises(BridgeError, match="is text") as raised:
            ids(source)
        line = re.search(r"Pass (.*?\)) (or,|for)", str(raised.value))[1]
        assert ids(eval(line, {"pyarrow": pyarrow})) == [1]


def test_arrays_are_refused_with_the_line_that_opens_them(tmp_path):
    import h5py

    np.save(tmp_path / "a.npy", [1, 2])
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = [1, 2]
    for path in tmp_path.iterdir():
        with pytest.raises(BridgeError, match="does not open") as raised:
            ids(path)
        line = re.search(r"Pass (.*\)}?)", str(raised.value))[1]
        assert column(TableReader(eval(line, {"numpy": np, "h5py": h5py}), 2), "x") == [1, 2]


@pytest.mark.parametrize("form", ["ipc", "ParquetFile", "stream"])
@pytest.mark.parametrize("shuffle", [False, True])
def test_resuming(tmp_path, form, shuffle):
    import pyarrow.parquet as pq

    parts = enumerate(np.array_split(np.arange(100), 12))
    if form == "ParquetFile":
        files = [pq.ParquetFile(write(tmp_path / f"{n:02}", id=part)) for n, part in parts]
    else:
        files = [write_ipc(tmp_path / f"{n:02}", id=p, stream=form == "stream") for n, p in parts]
    ranks = 1 if form == "stream" else 3
    check_resumes(lambda shard: TableReader(files, 6, shard=shard, shuffle=shuffle), ranks)
