"""Arrays on disk are read by parts, in whole chunks, and travel to workers as references."""

import pickle
import tracemalloc
from collections import Counter

import h5py
import numpy as np
import pytest

from bridgecore import ArgumentError, BridgeError, LossError, NoRouteError, convert
from bridgecore.streams import TableReader
from support.readers import check_resumes, column

ECOSYSTEM = pytest.mark.needs("ecosystem")
FORMS = ["memmap", "view", "hdf5", "contiguous"]
FORMS += [pytest.param(form, marks=ECOSYSTEM) for form in ("zarr", "dask", "xarray")]


def stored(form, folder, array, chunk=100):
    path, chunks = folder / f"{len(list(folder.iterdir()))}", (chunk, *array.shape[1:])
    if form in ("memmap", "view"):
        with open(path, "wb") as file:
            np.save(file, array if form == "memmap" else np.concatenate([array[:3], array])[::-1])
        mapped = np.load(path, "r")
        return mapped if form == "memmap" else np.asarray(mapped)[::-1][3:]
    if form in ("hdf5", "contiguous"):
        with h5py.File(path, "w") as file:
            options = {"chunks": chunks, "maxshape": (None, *chunks[1:])} if form == "hdf5" else {}
            file.create_dataset("x", data=array, **options)
        return h5py.File(path)["x"]
    import dask.array
    import xarray
    import zarr

    zarr.create_array(path, data=array, chunks=chunks, compressors=None)
    if form == "zarr":
        return zarr.open_array(path, mode="r")
    return (
        dask.array.from_zarr(path)
        if form == "dask"
        else xarray.DataArray(dask.array.from_zarr(path))
    )


def numbered(rows, width):
    return np.arange(rows, dtype="float64").repeat(width).reshape(rows, width)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr("bridgecore_streams.readers.on_disk._PIECE_ROWS", 8)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.usefixtures("small_pieces")
def test_rows_stay_with_the_columns_in_memory(form, tmp_path):
    table = {
        "id": range(50),
        "x": stored(form, tmp_path, numbered(50, 3), 7),
        "y": stored(form, tmp_path, np.arange(50), 32),
        "half": [*range(49), 49.5],
        "word": [None, *map(str, range(1, 50))],
        "ids": [None, *([n] * (n % 3) for n in range(1, 50))],
    }
    options = {"dtype": "float32", "pad_values": {"ids": -1}}
    reader = TableReader(table, 8, **options)
    loaded = table | {"x": numbered(50, 3), "y": np.arange(50)}
    expected = TableReader(loaded, 8, **options)
    assert (len(reader), reader.read_schema()) == (7, expected.read_schema())
    for name in reader.read_schema():
        assert column(reader, name) == column(expected, name)
    seen = []
    for rank in range(3):
        shard = TableReader(table, 4, shuffle=True, shard=(rank, 3), **options)
        for batch in pickle.loads(pickle.dumps(shard)):
            ids = batch["id"].tolist()
            assert batch["x"][:, 2].tolist() == batch["y"].tolist() == ids
            assert batch["word"].tolist() == [table["word"][n] for n in ids]
            assert batch["ids_mask"].sum(axis=1).tolist() == [n % 3 for n in ids]
            batch["x"][:] = batch["y"][:] = -1
            seen += ids
    assert seen != sorted(seen) == column(reader, "y") == [*range(50)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("is_streamed", [False, True])
def test_an_array_is_never_loaded_or_pickled_whole(form, is_streamed, tmp_path):
    table = {"x": stored(form, tmp_path, numbered(6000, 1024), 250)}
    tracemalloc.start()
    try:
        reader = TableReader(iter([table]) if is_streamed else table, 100, dtype="float32")
        total = sum(batch["x"][:, 0].sum(dtype=float) for batch in reader)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert total == sum(range(6000))
    assert peak < 20 << 20
    assert is_streamed or len(pickle.dumps(reader)) < 1 << 16


@pytest.mark.parametrize("form", ["memmap", "hdf5"])
def test_bare_arrays_tuples_lists_and_no_rows(form, tmp_path):
    matrix = stored(form, tmp_path, numbered(5, 2).astype(">f4"))
    records = stored(form, tmp_path, np.array([(1, 2.5), (3, 4.5)], [("a", "i2"), ("b", "f8")]))
    assert column(TableReader(matrix, 2), "1") == [*range(5)]
    assert column(TableReader((matrix, np.arange(5)), 2), "0") == numbered(5, 2).tolist()
    assert column(TableReader(records, 1, columns={"x": ["b", "a"]}), "x") == [[2.5, 1], [4.5, 3]]
    assert column(TableReader({"r": records}, 1, columns="r.b"), "r.b") == [2.5, 4.5]
    several = TableReader([{"x": matrix, "file": [n] * 5} for n in range(3)], 4, shuffle=True)
    assert (len(several), Counter(column(several, "file"))) == (4, {0: 5, 1: 5, 2: 5})
    empty = TableReader({"x": stored(form, tmp_path, numbered(0, 2))}, 2, shuffle=True)
    assert (list(empty), empty.read_schema()["x"].shape) == ([], (2,))


@pytest.mark.parametrize("form", ["memmap", "hdf5"])
@pytest.mark.parametrize("options", [{}, {"pad_values": {"x": 0}}])
def test_wide_columns_in_memory_count_for_the_size_of_a_read(form, options, tmp_path):
    table = {"x": numbered(6000, 1024), "y": stored(form, tmp_path, np.arange(6000))}
    tracemalloc.start()
    try:
        assert column(TableReader(table, 100, **options), "y") == [*range(6000)]
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_records_may_hold_the_rows_of_a_memory_map(tmp_path):
    rows = [{"x": row, "y": 1} for row in stored("memmap", tmp_path, numbered(3, 2))]
    assert column(TableReader(rows, 2), "x") == numbered(3, 2).tolist()


def test_a_memory_map_is_shuffled_in_full(tmp_path):
    tables = {"x": np.arange(100_000)}, {"x": stored("memmap", tmp_path, np.arange(100_000))}
    assert len({tuple(column(TableReader(t, 999, shuffle=True), "x")) for t in tables}) == 1


@pytest.mark.parametrize("chunk", [300, 5000])
def test_shuffling_reads_each_chunk_once(tmp_path, monkeypatch, chunk):
    table = {
        "x": stored("hdf5", tmp_path, numbered(20_000, 64), chunk),
        "y": stored("hdf5", tmp_path, np.arange(20_000), 20_000),
    }
    reads, original = Counter(), h5py.Dataset.__getitem__

    def counted(dataset, rows):
        size = dataset.chunks[0]
        reads.update((size, n) for n in range(rows.start // size, -(-rows.stop // size)))
        return original(dataset, rows)

    reader = TableReader(table, 128, shuffle=True)
    monkeypatch.setattr(h5py.Dataset, "__getitem__", counted)
    assert sorted(column(reader, "y")) == [*range(20_000)]
    assert reads == {(chunk, n): 1 for n in range(-(-20_000 // chunk))}


def test_an_hdf5_file_is_a_mapping(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["n"], file["more/text"], file["other"] = [1, 2, 300], ["a", "b", "é"], 5
        reader = TableReader(file, 2, columns=["more.text", "n"])
        assert column(reader, "more.text") == [b"a", b"b", "é".encode()]
        text = TableReader({"text": file["more/text"].asstr()}, 2)
        assert column(text, "text") == ["a", "b", "é"]
        assert column(pickle.loads(pickle.dumps(text)), "text") == ["a", "b", "é"]
        with pytest.raises(ArgumentError, match=r"Did you mean 'more\.text'"):
            TableReader(file, 2, columns=["n", "more.txt"])
        with pytest.raises(LossError, match=r"on disk.*'n'.*300"):
            TableReader(file, 2, columns="n", dtype="int8")
        with pytest.raises(LossError, match="one length"):
            TableReader({"n": file["n"], "y": [1]}, 2)
    with pytest.raises(BridgeError, match="Keep its file open"):
        list(reader)


@pytest.mark.parametrize("form", ["memmap", "hdf5"])
@pytest.mark.parametrize("how", ["deleted", "replaced"])
@pytest.mark.parametrize("before", ["the reader", "pickling", "loading"])
def test_a_worker_never_reads_another_file(tmp_path, form, how, before):
    def change(when):
        if when == before:
            (tmp_path / "0").unlink() if how == "deleted" else (tmp_path / "1").replace(
                tmp_path / "0"
            )

    array, _ = stored(form, tmp_path, np.arange(9)), stored(form, tmp_path, -np.arange(9))
    change("the reader")
    reader = TableReader({"x": array}, 4)
    change("pickling")
    sent = pickle.dumps(reader)
    change("loading")
    reader = pickle.loads(sent)
    if before == "loading":
        with pytest.raises(BridgeError, match="Keep its file open and unchanged"):
            list(reader)
        return
    for batch in reader:
        batch["x"][:] = 0
    assert column(pickle.loads(pickle.dumps(reader)), "x") == [*range(9)]


@pytest.mark.usefixtures("small_pieces")
def test_a_dataset_that_shrinks_loses_no_row_in_silence(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("x", data=np.arange(20), chunks=(8,))
        reader = TableReader({"x": dataset}, 4)
        dataset.resize((18,))
        with pytest.raises(LossError, match="could be read"):
            list(reader)


@ECOSYSTEM
@pytest.mark.parametrize("layout", ["dense", "csr", "csc"])
@pytest.mark.usefixtures("small_pieces")
@pytest.mark.filterwarnings("ignore")
def test_a_backed_anndata(tmp_path, layout):
    import anndata
    import pandas as pd
    from scipy import sparse

    values = numbered(40, 5) * np.eye(5)[np.arange(40) % 5]
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        x = values if layout == "dense" else sparse.csr_matrix(values).asformat(layout)
        anndata.io.write_elem(file, "X", x)
        for name, count in (("obs", 40), ("var", 5)):
            labels = pd.Index([*map(str, range(count))], dtype=object)
            anndata.io.write_elem(file, name, pd.DataFrame({"id": range(count)}, labels))
    data = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    kinds = pd.Series(pd.Categorical.from_codes(np.arange(40) // 39, ["T", "B"]))
    table = {"x": data.X, "id": data.obs["id"], "kind": kinds, "obs": data.obs}
    if layout == "csc":
        with pytest.raises(NoRouteError, match="Store it as CSR"):
            TableReader(table, 8)
        return
    reader = pickle.loads(pickle.dumps(TableReader(table, 6, shuffle=True, dtype="float32")))
    schema = reader.read_schema()
    assert (schema["x"].sparse, schema["kind"].categories) == (layout == "csr", ("T", "B"))
    for batch in reader:
        dense = convert(batch["x"], "numpy", layout="dense")
        assert (dense.dtype, dense.tolist()) == ("float32", values[batch["id"]].tolist())
        assert batch["kind"].tolist() == (batch["obs"][:, 0] // 39).tolist()
    assert sorted(column(reader, "id")) == [*range(40)]
    check_resumes(lambda shard: TableReader(table, 6, shuffle=True, shard=shard), rows=40)
    assert layout == "dense" or TableReader(data.X, 8).read_example()["0"].shape == (8, 5)


@ECOSYSTEM
def test_zarr_groups_and_uneven_dask_chunks(tmp_path):
    import dask.array
    import zarr

    group = zarr.open_group(tmp_path / "group")
    group["b"], group["a"] = np.arange(5), numbered(5, 2)
    assert list(TableReader(group, 2).read_example()) == ["a", "b"]
    source = np.arange(30_000)
    uneven = dask.array.from_array(source, ((9000, 0, 1, 20_999),))
    masked = dask.array.ma.masked_equal(uneven, 7)
    reader = TableReader({"x": uneven, "m": masked}, 4096, shuffle=True, fill=7)
    assert sorted(column(reader, "x")) == sorted(column(reader, "m")) == source.tolist()
    with pytest.raises(NoRouteError, match="compute_chunk_sizes"):
        TableReader({"x": uneven[uneven > 3]}, 2)


@pytest.mark.needs("ecosystem", "torch")
@pytest.mark.new_process
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_read_their_own_parts(tmp_path, start):
    import anndata
    from scipy import sparse
    from torch.utils.data import DataLoader

    from bridgecore_torch import make_torch_dataset

    forms, ids = ("memmap", "hdf5", "zarr", "dask"), np.arange(30_000)
    table = {form: stored(form, tmp_path, ids, 5000) for form in forms}
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        anndata.io.write_elem(file, "X", sparse.csr_matrix(ids[:, None]))
    table["sparse"] = anndata.io.sparse_dataset(h5py.File(tmp_path / "a.h5ad")["X"])
    dataset = make_torch_dataset(TableReader(table, 1000, shuffle=True))
    batches = list(DataLoader(dataset, None, num_workers=2, multiprocessing_context=start))
    found = [n for batch in batches for n in batch["sparse"].to_dense()[:, 0].tolist()]
    assert all(column(batches, form) == found for form in forms)
    assert sorted(found) == ids.tolist()


@pytest.mark.parametrize("form", FORMS[:-1])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.usefixtures("small_pieces")
def test_resuming(form, shuffle, tmp_path):
    table = {"id": stored(form, tmp_path, np.arange(100), 7), "half": np.arange(100) / 2}
    options = {"columns": {"id": "id", "x": ["id", "half"]}, "shuffle": shuffle}
    check_resumes(lambda shard: TableReader(table, 6, shard=shard, **options))
