"""Prefetching, beside the time of one side alone."""

import time

import numpy as np

from bridgecore.streams import Stream
from harness import Row, Table, race

WAIT = 0.005
BATCHES = 50


def waiting(batch):
    for _ in range(BATCHES):
        time.sleep(WAIT)
        yield batch


def consume(batches):
    for _ in batches:
        time.sleep(WAIT)


def prefetching():
    rows = []
    for size in (64, 4096):
        batch = {"x": np.ones((size, 32), "float32"), "y": np.ones(size, "int64")}
        stream = Stream(lambda batch=batch: waiting(batch)).convert("torch").prefetch()
        both, one = race(
            "consume(stream)", "consume(range(BATCHES))", rounds=5, stream=stream, **globals()
        )
        rows.append(Row(f"{BATCHES} batches of {size:,} rows to torch", both, one))
    table = Table("A producer and a consumer that each wait 5 ms", "the consumer alone", rows)
    table.target, table.met = "at most 1.1x the time of one side", table.worst >= 1 / 1.1
    return table


BENCHMARKS = [prefetching]
