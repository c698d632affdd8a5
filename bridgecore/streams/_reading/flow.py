"""The steps that chunks of rows go through. Each takes chunks that are its own to keep."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator
from typing import Any

from bridgecore._types.dense import service
from bridgecore._types.example import Example
from bridgecore.streams._reading.shares import Pass, Quota

Rows = Any
"""The host hub's rows, with `len`, `view`, `take`, `joined`, `blank` and `row_bytes`."""


def regrouped(chunks: Iterable[Rows], size: int) -> Iterator[Rows]:
    """Yield multiples of `size` rows as soon as they are there, and then what is left."""
    held: list[Rows] = []
    count = 0
    for chunk in filter(len, chunks):
        held.append(chunk)
        count += len(chunk)
        if count >= size:
            rows, whole = held[0].joined(held[1:]), count - count % size
            held = [rows.take(range(whole, count))] if whole < count else []
            count -= whole
            yield rows.view(0, whole)
    if held:
        yield held[0].joined(held[1:])


def dealt(chunks: Iterable[Rows], plan: Pass, quota: Quota) -> Iterator[Rows]:
    """Yield every n-th row of a stream that all n ranks read, and then set the quota."""
    total, (position, among) = 0, plan.rank
    for rows in regrouped(chunks, among):
        total += len(rows)
        # Rows that do not go round could complete a batch on some ranks only.
        if len(rows) >= among or plan.last_batch != "drop":
            yield rows.take(range(position, len(rows), among)) if among > 1 else rows
    quota.batches = plan.batches(total)


def shuffled(chunks: Iterable[Rows], plan: Pass, window: int) -> Iterator[Rows]:
    """Shuffle a window of rows, yield half of it, and fill it up again.

    The order does not depend on where the source happens to cut its chunks.
    """
    permutation, half = service("reader.permutation"), max(1, window // 2)
    key = (plan.seed, plan.epoch, *plan.rank, *plan.worker)
    kept, step = None, 0
    for rows in regrouped(chunks, half):
        for start in range(0, len(rows), half):
            new = rows.view(start, start + half)
            if kept is not None:
                pool, step = kept.joined([new]), step + 1
                order = permutation(len(pool), *key, step)
                new = pool.take(order[half:])
                yield pool.take(order[:half])
            kept = new
    if kept is not None:
        yield kept.take(permutation(len(kept), *key, 0))


def batched(
    chunks: Iterable[Rows], plan: Pass, quota: Quota, conformer: Any, sample: Rows
) -> Generator[Example, None, None]:
    """Yield blocks of whole batches, and deal with the last rows as `last_batch` says."""
    blocks, size, done = service("reader.blocks"), plan.batch_size, 0
    for rows in regrouped(chunks, size):
        padding = -len(rows) % size
        if plan.last_batch == "drop":
            limit = len(rows) // size
            limit = limit if quota.batches is None else min(limit, quota.batches - done)
            rows = rows.view(0, limit * size)
        elif padding and plan.last_batch == "pad":
            rows = rows.joined([rows.blank(padding)])
        done += len(rows) // size
        if len(rows):
            yield from blocks(rows, conformer, size, padding * (plan.last_batch == "pad"))
    if plan.last_batch == "pad":
        for _ in range(done, quota.batches or 0):
            yield from blocks(sample.blank(size), conformer, size, size)
