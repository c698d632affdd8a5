"""Regroups, divides and shuffles chunks of rows. Each function may keep the chunks that it gets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from bridgecore_streams.place import ended_early
from bridgecore_streams.readers.order import permutation, permutations
from bridgecore_streams.readers.plan import ALONE, EpochPlan, Quota
from bridgecore_streams.readers.rows import Rows, joined, mixed
from bridgecore_streams.readers.sizes import bytes_in, fitting

# The default limits of a shuffling window.
WINDOW_BYTES, WINDOW_ROWS = 64 << 20, 1 << 17
_HALF_BYTES, _HALF_ROWS = WINDOW_BYTES // 2, WINDOW_ROWS // 2


def regrouped(chunks: Iterable[Rows], size: int) -> Iterator[Rows]:
    """Yield multiples of `size` rows as soon as they are there, and then what is left.

    Only a group that spans several chunks is copied.
    """
    held: list[Rows] = []
    count = 0
    for chunk in chunks:
        start, stop = 0, chunk.length
        if held and count + stop >= size:
            start = size - count
            yield joined([*held, chunk.view(0, start)])
            held, count = [], 0
        cut = stop - (stop - start) % size
        if cut > start:
            yield chunk.view(start, cut)
        if cut < stop:
            # A view would keep the whole chunk alive.
            held.append(chunk.take(range(cut, stop), moves=True) if cut else chunk)
            count += stop - cut
    if held:
        yield joined(held)


def dealt(chunks: Iterable[Rows], plan: EpochPlan, quota: Quota) -> Iterator[Rows]:
    """Yield every n-th row of a stream that all n ranks read, and then set the quota."""
    total, (position, among) = 0, plan.rank
    for rows in regrouped(chunks, among) if among > 1 else chunks:
        total += rows.length
        if among == 1:
            yield rows
        # The last rows do not reach every rank, and could complete a batch on only some.
        elif rows.length >= among or plan.last_batch != "drop":
            yield rows.take(range(position, rows.length, among), moves=True)
    quota.batches = plan.batches(total)


def in_batches(chunks: Iterable[Rows], plan: EpochPlan) -> Iterator[Rows]:
    """Return chunks that arrive in order as whole batches, shuffled if the plan asks for that."""
    return regrouped(chunks if plan.seed is None else _shuffled(chunks, plan), plan.batch_size)


def resumed(chunks: Iterable[Rows], plan: EpochPlan, quota: Quota) -> Iterator[Rows]:
    """Yield a stream's rows without those of the steps that have been taken."""
    steps = quota.skipped = plan.legs[-1].steps
    rows_left = steps * plan.batch_size
    for rows in chunks:
        if rows_left < rows.length:
            yield rows.view(rows_left, rows.length)
        rows_left = max(0, rows_left - rows.length)
    # The rank that saved the state may have had one batch more.
    if (quota.batches or 0) + (plan.rank.among > 1) < steps:
        raise ended_early(quota.batches or 0, steps)


def _shuffled(chunks: Iterable[Rows], plan: EpochPlan) -> Iterator[Rows]:
    """Shuffle a window of rows, yield half of it, and fill it up again.

    The order does not depend on where the source happens to cut its chunks.
    """
    key = (plan.seed, plan.epoch, *plan.rank, *ALONE)
    kept, next_order = None, permutations(*key)
    for parts in _halves(chunks, plan):
        if kept is None:
            kept = joined(parts)
        else:
            order = next_order(len(kept) + sum(map(len, parts)))
            parts[:] = mixed([kept, *parts], order, len(kept))
            kept = parts.pop()
            yield parts.pop()  # This frame keeps no reference while the rows are in use.
        parts.clear()
    if kept is not None:
        yield kept.take(permutation(len(kept), *key, 0), moves=True)


def _halves(chunks: Iterable[Rows], plan: EpochPlan) -> Iterator[list[Rows]]:
    """Yield the parts of each half window. By default, it ends where the rows' bytes fill it."""
    least = plan.window // 2 if plan.window else plan.batch_size
    most = least if plan.window else max(_HALF_ROWS, 2 * least)
    held: list[Rows] = []
    count = spent = 0
    for rows in chunks:
        sizes, start = 0 if plan.window else rows.sizes(), 0
        while start < len(rows):
            left = range(start, min(len(rows), start + most - count))
            fit = max(fitting(sizes, left, _HALF_BYTES - spent), least - count)
            taken = left[:fit]
            held += [rows.view(start, taken.stop)] if taken else []
            count, spent, start = count + len(taken), spent + bytes_in(sizes, taken), taken.stop
            if count == most or len(taken) < len(left):
                yield held
                held, count, spent = [], 0, 0
    if held:
        yield held
