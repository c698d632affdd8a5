"""A table as tf.data batches. Both sides start from the same Arrow table and time a whole epoch."""

import numpy as np
import pyarrow as pa
import tensorflow as tf

from bridgecore.streams import TableReader
from bridgecore_tensorflow import make_tf_dataset
from harness import Row, Table, race

BATCHES = {64: 2000, 4096: 200}
TARGETS = {64: 4, 4096: 1}


def training_table(rows):
    random = np.random.default_rng(0)
    features = pa.FixedSizeListArray.from_arrays(random.random(rows * 32, np.float32), 32)
    return pa.table({"x": features, "weight": random.random(rows), "y": np.arange(rows)})


def from_generator(table, size):
    """The peer at its best: it slices NumPy views that were made beforehand."""
    arrays = {name: table[name].to_numpy() for name in ("weight", "y")}
    arrays["x"] = table["x"].chunk(0).values.to_numpy().reshape(-1, 32)

    def batches():
        for start in range(0, len(table), size):
            yield {name: array[start : start + size] for name, array in arrays.items()}

    spec = {name: tf.TensorSpec((None, *a.shape[1:]), a.dtype) for name, a in arrays.items()}
    return tf.data.Dataset.from_generator(batches, output_signature=spec)


def tf_data_batches():
    rows = []
    for size, count in BATCHES.items():
        table = training_table(size * count)
        ours, peer = make_tf_dataset(TableReader(table, size)), from_generator(table, size)
        for mine, theirs in zip(ours, peer, strict=True):
            assert all(np.array_equal(mine[name], theirs[name]) for name in table.column_names)
        epochs = ("for _ in ours: pass", "for _ in peer: pass")
        times = race(*epochs, rounds=5, ours=ours, peer=peer)
        rows.append(Row(f"{count:,} batches of {size:,}", *times))
    table = Table("A table to tf.data batches", "from_generator", rows, "4x at 64, 1x at 4,096")
    table.met = all(row.speedup >= need for row, need in zip(rows, TARGETS.values(), strict=True))
    return table


BENCHMARKS = [tf_data_batches]
