"""One epoch of a `Stream` of small batches, with its set-up. `n` counts batches."""

import queue
import threading

import numpy as np

from bridgecore.streams import Stream  # noqa: F401
from harness import EPOCH
from wide.jobs import Job, floats, integers, torch

COUNTS, TIMED = (4, 200), EPOCH


def batches(n, dtype="f4", rows=32, make=lambda array: array):
    return [
        {"x": make(floats(rows, 64, dtype=dtype) + i), "y": make(integers(rows))} for i in range(n)
    ]


def each(function, source):
    return ({key: function(value) for key, value in batch.items()} for batch in source)


def cast(source, dtype):
    for batch in source:
        yield {"x": torch.from_numpy(batch["x"]).to(dtype), "y": torch.from_numpy(batch["y"])}


def shared(array):
    """Torch would write into a read-only array, and may crash on one that is not aligned."""
    return torch.from_numpy(array) if array.flags.behaved else torch.tensor(array)


def narrowed(source):
    for batch in source:
        with np.errstate(over="raise"):
            x = batch["x"].astype("f4")
        yield {"x": torch.from_numpy(x), "y": shared(batch["y"])}


def halved(source):
    """Look closer only at a batch with a value that bfloat16 may not hold."""
    for batch in source:
        x = batch["x"]
        assert np.vdot(x, x) < 1e38 or not (np.isfinite(x) & (abs(x) > 3.39e38)).any()
        yield {"x": torch.from_numpy(x).bfloat16(), "y": shared(batch["y"])}


def scaled(batch):
    return {"x": batch["x"] * 2, "y": batch["y"]}


def ahead(source, size=2):
    waiting = queue.Queue(size)

    def produce():
        for batch in source:
            waiting.put(batch)
        waiting.put(None)

    thread = threading.Thread(target=produce)
    thread.start()
    while (batch := waiting.get()) is not None:
        yield batch
    thread.join()


def _job(name, data, steps, *peers, **options):
    return Job(name, data, f"iter(Stream(x){steps})", list(peers), **options)


ARRAYS, TENSORS = "batches(n)", "batches(n, make=tensor)"
# Prefetching copies each batch, as its source may reuse a buffer.
COPIED = "each(lambda a: torch.from_numpy(a.copy()), x)"
JOBS = [
    _job("map", ARRAYS, ".map(scaled)", "map(scaled, x)"),
    _job("map three times", ARRAYS, ".map(scaled)" * 3, "map(scaled, map(scaled, map(scaled, x)))"),
    _job(
        "convert dicts to torch",
        ARRAYS,
        ".convert('torch')",
        "each(torch.from_numpy, x)",
        checked=("each(shared, x)",),
    ),
    _job("convert dicts to numpy", TENSORS, ".convert('numpy')", "each(torch.Tensor.numpy, x)"),
    _job(
        "convert tuples to torch",
        "[tuple(batch.values()) for batch in batches(n)]",
        ".convert('torch')",
        "(tuple(map(torch.from_numpy, batch)) for batch in x)",
        checked=("(tuple(map(shared, batch)) for batch in x)",),
    ),
    _job(
        "convert arrays to torch",
        "[batch['x'] for batch in batches(n)]",
        ".convert('torch')",
        "map(torch.from_numpy, x)",
        checked=("map(shared, x)",),
    ),
    _job(
        "convert to torch float32",
        "batches(n, 'f8')",
        ".convert('torch', dtype='float32')",
        "cast(x, torch.float32)",
        checked=("narrowed(x)",),
        narrows=True,
    ),
    _job(
        "convert to torch bfloat16",
        ARRAYS,
        ".convert('torch', dtype='bfloat16')",
        "cast(x, torch.bfloat16)",
        checked=("halved(x)",),
        narrows=True,
    ),
    _job(
        "map, then convert",
        ARRAYS,
        ".map(scaled).convert('torch')",
        "each(torch.from_numpy, map(scaled, x))",
        checked=("each(shared, map(scaled, x))",),
    ),
    _job("prefetch arrays", ARRAYS, ".prefetch()", "ahead(each(np.ndarray.copy, x))"),
    _job("prefetch tensors", TENSORS, ".prefetch()", "ahead(each(torch.clone, x))"),
    _job("convert, then prefetch", ARRAYS, ".convert('torch').prefetch()", f"ahead({COPIED})"),
    _job(
        "convert, then prefetch batches of 1 MiB",
        "batches(n, rows=4096)",
        ".convert('torch').prefetch()",
        f"ahead({COPIED})",
        "ahead(each(torch.tensor, x))",
        counts=(2, 16),
    ),
]
