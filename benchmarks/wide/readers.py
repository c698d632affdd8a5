"""One epoch of a `TableReader`, with its set-up. `n` counts rows.

A peer copies each column once, and its batches are slices of the copy.
"""

from pathlib import Path

import numpy as np

from bridgecore import convert
from bridgecore.streams import TableReader  # noqa: F401
from harness import EPOCH
from results import epoch, plain
from wide.jobs import Job, floats, numbers, pa, pc, pq, torch, words
from wide.sparse import csr  # noqa: F401

COUNTS, TIMED, SIZE = (1024, 51_200), EPOCH, 256


def table(n, **columns):
    return pa.table(numbers(n, 3) | {"id": np.arange(n)} | columns)


def arrays(n):
    return {"x": floats(n, 32), "id": np.arange(n)}


def mapped(n, folder):
    for name, array in arrays(n).items():
        np.save(Path(folder, name), array)
    return {path.stem: np.load(path, "r") for path in sorted(Path(folder).iterdir())}


def files(source, folder, rows):
    for start in range(0, len(source), rows):
        pq.write_table(source[start : start + rows], Path(folder, f"{start:09}.parquet"))
    return folder


def sliced(columns):
    for start in range(0, len(columns["id"]), SIZE):
        yield {name: column[start : start + SIZE] for name, column in columns.items()}


def copied(columns):
    return {name: np.array(column) for name, column in columns.items()}


def shuffled(columns):
    order = np.random.default_rng(0).permutation(len(columns["id"]))
    return {name: np.asarray(column).take(order, 0) for name, column in columns.items()}


def owned(column):
    if pa.types.is_fixed_size_list(column.type):
        return column.chunk(0).flatten().to_numpy().reshape(len(column), -1).copy()
    return np.require(column.to_numpy(zero_copy_only=False), requirements="W")


def unpacked(source):
    return dict(zip(source.column_names, map(owned, source.columns), strict=True))


def filled(source):
    columns = zip(source.column_names, source.columns, strict=True)
    return {name: owned(c.fill_null(0) if c.null_count else c) for name, c in columns}


def in_torch(columns):
    return ({k: torch.from_numpy(v) for k, v in batch.items()} for batch in sliced(columns))


def padded(source):
    lists = source["ids"].chunk(0)
    offsets, values = lists.offsets.to_numpy(), lists.values.to_numpy()
    for batch in sliced({"id": owned(source["id"]), "start": offsets[:-1], "end": offsets[1:]}):
        start, end = batch["start"], batch["end"]
        mask = np.arange((end - start).max()) < (end - start)[:, None]
        ids = np.zeros(mask.shape, values.dtype)
        ids[mask] = values[start[0] : end[-1]]
        yield {"id": batch["id"], "ids": ids, "ids_mask": mask}


def coded(source, name):
    codes = pc.index_in(source[name], pa.array(LABELS)).cast(pa.int64())
    return source.drop_columns(name).append_column(name, codes)


def by_file(folder):
    for path in sorted(Path(folder).iterdir()):
        yield from sliced(unpacked(pq.ParquetFile(path).read(use_threads=False)))


def streamed(folder):
    for path in sorted(Path(folder).iterdir()):
        for block in pq.ParquetFile(path).iter_batches(64 * SIZE):
            yield from sliced(unpacked(block))


def bounded(folder, text):
    """Read text as a dictionary. As plain text, a few KiB of a file can fill all memory."""
    for path in sorted(Path(folder).iterdir()):
        for block in pq.ParquetFile(path, read_dictionary=[text]).iter_batches(512 * SIZE):
            yield from sliced(unpacked(block))


def any_sparse(batches):
    """View batches whose sparse column may be bridgecore's or SciPy's."""
    return [plain([batch["id"], convert(batch["x"], "scipy")]) for batch in batches]


def _job(name, data, *peers, options="", then=".__iter__()", **more):
    return Job(name, data, f"TableReader(x, SIZE{options}){then}", list(peers), **more)


LABELS = sorted(set(words(1000, 20)))
UNPACKED, FILES = (
    "sliced(unpacked(x))",
    ("by_file(x)", "streamed(x)", "sliced(unpacked(pq.read_table(x)))"),
)
SHUFFLE = {"options": ", shuffle=True", "view": epoch(True), "counts": (2048, 51_200)}
JOBS = [
    _job("arrays", "arrays(n)", "sliced(copied(x))"),
    _job("arrays, shuffled", "arrays(n)", "sliced(shuffled(x))", **SHUFFLE),
    _job("arrays to torch", "arrays(n)", "in_torch(copied(x))", then=".converted('torch')"),
    _job("memmaps", "mapped(n, folder)", "sliced(copied(x))"),
    _job("memmaps, shuffled", "mapped(n, folder)", "sliced(shuffled(x))", **SHUFFLE),
    _job(
        "a pandas frame", "table(n).to_pandas()", "sliced({k: x[k].to_numpy(copy=True) for k in x})"
    ),
    _job(
        "a Polars frame",
        "pl.from_arrow(table(n))",
        "sliced({c.name: c.to_numpy(writable=True) for c in x})",
    ),
    _job("an Arrow table", "table(n)", UNPACKED),
    _job("a text column", "table(n, name=words(n))", UNPACKED, counts=(1024, 20_480)),
    _job(
        "a text column to torch",
        "pa.table({'id': np.arange(n), 'name': words(n)})",
        "sliced({'id': torch.from_numpy(owned(x['id'])), 'name': x['name'].to_numpy().tolist()})",
        then=".converted('torch')",
        counts=(1024, 20_480),
    ),
    _job(
        "a text column as codes",
        "table(n, label=words(n, 20))",
        "sliced(unpacked(coded(x, 'label')))",
        options=", categories={'label': LABELS}",
    ),
    _job("an embedding column", "table(n, x=embeddings(n))", UNPACKED),
    _job(
        "a sparse column",
        "{'id': np.arange(n), 'x': csr(n)}",
        "sliced({'id': x['id'].copy(), 'x': x['x']})",
        view=any_sparse,
        counts=(1024, 10_240),
    ),
    _job(
        "nulls, filled",
        "table(n, a=pa.array(integers(n), mask=gaps(n)), b=pa.array(floats(n), mask=gaps(n)))",
        "sliced(filled(x))",
        options=", fill=0",
    ),
    _job(
        "token ids, padded",
        "pa.table({'id': np.arange(n), 'ids': ragged(n, 100)})",
        "padded(x)",
        options=", pad_values={'ids': 0}",
        counts=(512, 10_240),
    ),
    _job("200 columns", "table(n, **numbers(n, 200))", UNPACKED, counts=(512, 5120)),
    _job(
        "many small Arrow batches",
        "chunked(table(n), 64).to_batches()",
        "sliced(unpacked(pa.Table.from_batches(x)))",
        counts=(1024, 12_800),
    ),
    _job(
        "many small dicts of arrays",
        "[{k: v[i : i + 64] for k, v in a.items()} for a in [arrays(n)] for i in range(0, n, 64)]",
        "sliced({k: np.concatenate([batch[k] for batch in x]) for k in x[0]})",
        counts=(1024, 12_800),
    ),
    _job("a Parquet file", "files(table(n), folder, n)", *FILES),
    _job(
        "a Parquet file with text",
        "files(table(n, name=words(n)), folder, n)",
        *FILES,
        checked=("bounded(x, 'name')",),
        counts=(1024, 20_480),
    ),
    _job("many small Parquet files", "files(table(n), folder, 512)", *FILES, counts=(1024, 10_240)),
]
