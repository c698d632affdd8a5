"""Tables. A job that ends in a tensor gives row-major float32 in torch, with the checks on."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import torch

from bridgecore import convert
from harness import Row, Table, race

KINDS = ("float64", "float32", "int64", "int32")
NAMES = {"np": np, "pl": pl, "torch": torch, "convert": convert}
OURS = 'convert(x, "torch", dtype="float32")'
# Each library's own ways to the result. The fastest of them is the peer.
PEERS = {
    "pandas": ["torch.from_numpy(np.ascontiguousarray(x.to_numpy(np.float32)))"],
    "Polars": [
        "x.to_torch(dtype=pl.Float32).contiguous()",
        'torch.from_numpy(x.cast(pl.Float32).to_numpy(order="c", writable=True))',
    ],
    "Arrow": [
        "torch.from_numpy(x.to_batches()[0].to_tensor().to_numpy().astype(np.float32))",
        "torch.from_numpy(np.array(x.cast(floats).to_batches()[0].to_tensor()))",
    ],
}
if hasattr(pa.Table, "to_tensor"):
    PEERS["Arrow"].append("torch.from_numpy(x.to_tensor().to_numpy().astype(np.float32))")


def mixed(rows, columns):
    random = np.random.default_rng(0)
    data = {f"c{i}": (random.random(rows) * 1000).astype(KINDS[i % 4]) for i in range(columns)}
    return {"pandas": pd.DataFrame(data), "Polars": pl.DataFrame(data), "Arrow": pa.table(data)}


def beside_each_library(rows, columns):
    floats = pa.schema([(f"c{i}", pa.float32()) for i in range(columns)])
    for library, frame in mixed(rows, columns).items():
        names = {"x": frame, "floats": floats, **NAMES}
        peers = [call.replace("cast(floats)", "cast(floats, False)") for call in PEERS[library]]
        assert all(torch.equal(eval(call, names), eval(OURS, names)) for call in peers)
        ours, *theirs = race(OURS, *peers, **names)
        yield Row(f"{library}, {rows:,} x {columns:,}", ours, min(theirs))


def tall_tables():
    rows = list(beside_each_library(500_000, 32))
    table = Table("Mixed tables to a tensor", "the library's own call", rows, "2x for each")
    table.met = table.worst >= 2
    return table


def wide_and_short_tables():
    rows = [*beside_each_library(100, 10_000), *beside_each_library(1, 32)]
    table = Table("10,000 columns, or 1 row", "the library's own call", rows, "none slower")
    table.met = table.worst >= 1
    return table


def other_tables():
    rows = [*beside_each_library(3001, 1000), *beside_each_library(100_003, 3)]
    for shape in ((500_000, 32), (100, 3000)):
        x = mixed(*shape)["Arrow"]
        times = race('convert(x, "pandas")', "x.to_pandas()", x=x, **NAMES)
        rows.append(Row("Arrow to pandas, {:,} x {:,}".format(*shape), *times))
    return Table("Other table jobs", "the library's own call", rows)


def embeddings():
    rows = []
    for length in (64, 384):
        values = np.random.default_rng(0).random((50_000, length), np.float32)
        series = pd.Series([row.copy() for row in values])
        peer = "torch.from_numpy(np.stack(x.to_numpy()))"
        times = race('convert(x, "torch")', peer, x=series, **NAMES)
        rows.append(Row(f"50,000 rows of {length} float32", *times))
    table = Table("A Series of embeddings to a tensor", "np.stack", rows, "2x")
    table.met = table.worst >= 2
    return table


BENCHMARKS = [tall_tables, embeddings, wide_and_short_tables, other_tables]
