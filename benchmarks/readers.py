"""Readers. Every job is one epoch of batches that are dicts of torch tensors, safe to write to."""

import subprocess
import sys
import tempfile
from collections import deque
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    RandomSampler,
    SequentialSampler,
    TensorDataset,
)

from bridgecore.streams import TableReader
from bridgecore_torch import make_torch_dataset
from harness import Row, Table, race

KINDS = ("float32", "float64", "int64", "int32")
ROWS = {64: 100_000, 4096: 1_000_000}


def columns(rows, count=8):
    random = np.random.default_rng(0)
    return {f"c{i}": (random.random(rows) * 1000).astype(KINDS[i % 4]) for i in range(count)}


def polars_slices(frame, size, shuffle):
    if shuffle:
        frame = frame.sample(fraction=1, shuffle=True)
    return (batch.to_torch("dict") for batch in frame.iter_slices(size))


def loader(frame, size, shuffle):
    """The quick way to use a TensorDataset: one look-up for each batch, not for each row."""
    dataset = TensorDataset(*frame.to_torch("dict").values())
    order = (RandomSampler if shuffle else SequentialSampler)(dataset)
    return DataLoader(dataset, None, sampler=BatchSampler(order, size, False))


def torch_batches():
    rows = []
    for size, count in ROWS.items():
        frame = pl.DataFrame(columns(count))
        for shuffle in (False, True):
            ours = make_torch_dataset(TableReader(frame, size, shuffle=shuffle))
            names = {"ours": ours, "loader": loader(frame, size, shuffle), "deque": deque}
            names["slices"] = lambda f=frame, s=size, mix=shuffle: polars_slices(f, s, mix)
            seen = torch.cat([batch["c2"] for batch in ours])
            assert torch.equal(seen.sort().values, frame["c2"].sort().to_torch())
            jobs = (f"deque({each}, 0)" for each in ("ours", "slices()", "loader"))
            time, *peers = race(*jobs, rounds=5, **names)
            fastest = ("Polars slices", "DataLoader")[peers.index(min(peers))]
            job = f"{count:,} x 8 in batches of {size:,}, {'shuffled' if shuffle else 'in order'}"
            rows.append(Row(job, time, min(peers), fastest))
    table = Table("A table to torch batches", "the fastest peer", rows, "2x for each", note="peer")
    table.met = table.worst >= 2
    return table


EPOCH = """
import sys, time
import pyarrow.dataset
from bridgecore.streams import TableReader

folder, way = sys.argv[1:]
start = time.perf_counter()
if way == "peer":
    table = pyarrow.dataset.dataset(folder).to_table()
    for batch in table.to_batches(4096):
        [column.to_numpy(writable=True, zero_copy_only=False) for column in batch.columns]
else:
    for batch in TableReader(folder, 4096, shuffle=way == "shuffled"):
        pass
seconds = time.perf_counter() - start
print(seconds, next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def epoch(folder, way):
    """Return the seconds and the peak MiB of one epoch in a new process."""
    command = [sys.executable, "-c", EPOCH, str(folder), way]
    seconds, kib = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return float(seconds), int(kib) / 1024


def parquet_memory():
    rows, peaks = [], {}
    table = pa.table(columns(500_000))
    with tempfile.TemporaryDirectory() as root:
        for files in (4, 40):
            folder = Path(root, str(files))
            folder.mkdir()
            for index in range(files):
                pq.write_table(table, folder / f"{index}.parquet", row_group_size=125_000)
            peer, peer_peak = epoch(folder, "peer")
            for way in ("in order", "shuffled"):
                seconds, peaks[way, files] = epoch(folder, way)
                note = f"{peaks[way, files]:.0f} MiB, against {peer_peak:.0f}"
                rows.append(Row(f"{files * len(table):,} x 8, {way}", seconds, peer, note))
    target = "ten times the rows in the same peak memory, within 10%"
    table = Table(
        "An epoch of Parquet files", "loading them whole", rows, target, note="peak memory"
    )
    table.met = all(peaks[way, 40] <= 1.1 * peaks[way, 4] for way in ("in order", "shuffled"))
    return table


BENCHMARKS = [torch_batches, parquet_memory]
