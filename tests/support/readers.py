"""Sources of numbered rows for the readers' tests. Spawned workers import them from here."""

import json
from itertools import islice

import numpy as np

from bridgecore import DataReader, Example

SOURCES = ["memory", "indexed", "pieces", "stream"]


def ids(batch):
    """Return the numbers of a batch's rows, without its padding."""
    numbers = batch["id"]
    return (numbers[batch["valid"]] if "valid" in batch else numbers).tolist()


def column(reader, name):
    """Return one column of an epoch as a list."""
    return [row for batch in reader for row in batch[name].tolist()]


def check_resumes(make, ranks=3, rows=100):
    """Check that `make(shard)` resumes its rows exactly, and on that many ranks."""
    batches = iter(reader := make(None))
    taken = column(islice(batches, 5), "id")
    state, resumed = json.loads(json.dumps(reader.state_dict())), make(None)
    resumed.load_state_dict(state)
    assert column(resumed, "id") == column(batches, "id")
    for rank in range(ranks):
        (shard := make((rank, ranks))).load_state_dict(state)
        taken += column(shard, "id")
    assert sorted(taken) == [*range(rows)]


def write(path, options=None, /, **columns):
    """Write a Parquet file, with the folders above it, and return its path."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options or {})
    return path


class Indexed:
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return self.rows

    def __getitem__(self, positions):
        return {"id": np.array(positions, np.int64)}


class Pieces:
    """What a plugin gives for files: pieces of known sizes."""

    def __init__(self, tables):
        self.tables, self.sizes = tables, [len(table["id"]) for table in tables]

    def label(self, piece):
        return f"piece {piece}"

    def read(self, piece):
        return [{"id": part} for part in np.array_split(self.tables[piece]["id"], 2)]


def source_of(kind, rows):
    if kind == "memory":
        return {"id": np.arange(rows)}
    if kind == "indexed":
        return Indexed(rows)
    tables = [{"id": part} for part in np.split(np.arange(rows), [3, 3, 4, 11, 17, 30])]
    return tables if kind == "stream" else Pieces(tables)


class Counting(DataReader):
    """A user's reader, which counts its epochs in `reset`."""

    def __init__(self):
        self.epoch, self.at = -1, 0

    def read_schema(self):
        return Example({"id": np.arange(1), "epoch": np.arange(1)}).schema

    def peek_example(self):
        columns = {"id": np.arange(self.at, self.at + 2), "epoch": np.full(2, self.epoch)}
        return Example(columns) if self.at < 10 else None

    def read_example(self):
        example = self.peek_example()
        self.at += 2
        return example

    def reset(self):
        self.epoch, self.at = self.epoch + 1, 0
