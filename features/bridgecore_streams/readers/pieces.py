"""Reads files by their pieces, and shuffles them so that a batch draws on ten of them.

A shuffled lane is cut into *tracks* of whole pieces, which are read side by side. Each window of
rows takes an equal fraction of every track, so it is known where any window begins in each.
"""

from __future__ import annotations

import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Protocol

import numpy as np

from bridgecore import LossError
from bridgecore_streams.checksums import SAMPLE_ROWS, checksum_of
from bridgecore_streams.readers.conform import Conformer
from bridgecore_streams.readers.flow import WINDOW_BYTES, WINDOW_ROWS, regrouped
from bridgecore_streams.readers.opening import Opened
from bridgecore_streams.readers.order import interleavings
from bridgecore_streams.readers.plan import EpochPlan, Lane, Part, Quota, cutter
from bridgecore_streams.readers.rows import Rows, joined, reordered
from bridgecore_streams.readers.sizes import bytes_in
from bridgecore_streams.readers.sources import RowSource

_TRACKS = 10

Chunks = Iterator[Rows | None]
"""The wanted rows of a part, with None for each table before them."""


class Pieces(Protocol):
    """What a plugin gives for files. See `Registry.table_source`.

    Several pieces may be read at once. It may have more attributes:

    - `read_all(pieces, at_once)` yields `(count, tables)`, in which `tables` has the rows of the
      next `count` pieces. `at_once` of them are in use together.
    - `empty()` returns a table without rows that has the columns' final types, or None.
    - `nbytes` has the size of each piece.
    - `checksum()` tells the data from other data, without reading it.
    """

    sizes: Sequence[int]

    def read(self, piece: int) -> Iterable[object]:
        """Yield the piece's rows as tables."""

    def label(self, piece: int) -> str:
        """Return where the piece is, for messages."""


class InPieces(RowSource):
    """Files whose pieces have known sizes, so that each process reads only its own."""

    kind = "files"
    total: int

    def __init__(self, conformer: Conformer, pieces: Pieces) -> None:
        super().__init__(conformer)
        self.pieces, self.total = pieces, sum(pieces.sizes)
        self._first = next((piece for piece, size in enumerate(pieces.sizes) if size), 0)
        # Only rows show whether a column can be padded.
        table = pieces.empty() if hasattr(pieces, "empty") and not conformer.pad_values else None
        label = pieces.label(self._first)
        rows = self.head(self._first) if table is None else self.conformed(table, label)
        self._width = rows.view(0, 0).sizes()

    def head(self, piece: int) -> Rows:
        """Return the piece's first rows."""
        return self.conformed(next(iter(self.pieces.read(piece))), self.pieces.label(piece))

    def checksum(self) -> int:
        """Return a checksum of the pieces' sizes, and of their footers or the first rows."""
        pieces = self.pieces
        if hasattr(pieces, "checksum"):
            found = int(pieces.checksum())
        else:
            found = checksum_of(*self.head(self._first).view(0, SAMPLE_ROWS).arrays())
        return zlib.crc32(np.asarray(pieces.sizes, "<i8").tobytes(), found)

    def window(self, plan: EpochPlan) -> int | None:
        """Return how many rows are shuffled together. It is known before any of them is read."""
        if plan.seed is None or plan.window:
            return plan.window
        # The open pieces take the other half. A power of two hides small changes in the estimate.
        fitting = max(1, WINDOW_BYTES // 2 // max(1, self._row_bytes))
        return max(2 * plan.batch_size, min(WINDOW_ROWS, 1 << fitting.bit_length() - 1))

    @cached_property
    def _row_bytes(self) -> int:
        """Rows that vary in size count as the first ones, or as those of the widest piece."""
        if isinstance(self._width, int):
            return self._width
        rows = self.head(self._first).view(0, 16 * SAMPLE_ROWS)
        stored = zip(getattr(self.pieces, "nbytes", ()), self.pieces.sizes, strict=False)
        first = bytes_in(rows.sizes(), range(len(rows))), len(rows)
        return max(nbytes // max(count, SAMPLE_ROWS) for nbytes, count in [first, *stored])

    def runs(self, workers: int) -> int:
        """Each worker reads its own run, or all would decode every piece."""
        return workers

    def chunks(self, plan: EpochPlan, quota: Quota, *, large: bool) -> Iterator[Rows]:
        """Return the rows of the process's run."""
        left, steps = plan.left(self.total)
        quota.batches = len(steps[:: plan.worker.among])
        return regrouped(self._lanes(plan, left), plan.batch_size)

    def _lanes(self, plan: EpochPlan, left: list[tuple[Lane, range]]) -> Iterator[Rows]:
        lanes = plan.pieces(self.pieces.sizes, (lane for lane, _ in left))
        for (lane, wanted), parts in zip(left, lanes, strict=True):
            if plan.seed is not None:
                yield from self._mixed(plan, lane, parts, wanted)
                continue
            with closing(self._read(cutter(parts)(wanted), 1)) as reads:
                for _, chunks in reads:
                    yield from filter(None, chunks)

    def _mixed(
        self, plan: EpochPlan, lane: Lane, parts: list[Part], wanted: range
    ) -> Iterator[Rows]:
        """Yield the wanted rows of a shuffled lane, a window at a time."""
        size = self.window(plan) or 0
        tracks, count = _tracks(parts, min(_TRACKS, size)), -(-len(lane.run) // size)
        bounds = [partial(_bound, sum(len(rows) for _, rows in each), count) for each in tracks]

        def start_of(window: int) -> int:
            return sum(bound(window) for bound in bounds)

        windows = range(count + 1)
        first = bisect_right(windows, wanted.start, key=start_of) - 1
        last = bisect_left(windows, wanted.stop, key=start_of)
        # Pieces are decoded ahead, so they are listed in the order in which windows ask for them.
        due: list[tuple[int, int, Part]] = []
        for number, (track, bound) in enumerate(zip(tracks, bounds, strict=True)):
            at = bound(first)
            for part in cutter(track)(range(at, bound(last))):
                when = 0 if at == bound(first) else bisect_right(windows, at, key=bound)
                due.append((when, number, part))
                at += len(part[1])
        due.sort(key=lambda each: each[:2])
        order_of = interleavings(plan.seed, plan.epoch, lane.run.start)
        with closing(self._read([part for *_, part in due], len(tracks))) as reads:
            opened = _one_by_one(reads)
            feeds = [_Feed(opened) for _ in tracks]
            # The tracks take turns, so that several threads decode the rows that are passed over.
            waiting = [feeds[number] for when, number, _ in due if not when]
            while waiting := [feed for feed in waiting if not feed.has_begun()]:
                pass
            for window in range(first, last):
                sizes = tuple(bound(window + 1) - bound(window) for bound in bounds)
                start = start_of(window)
                if own := range(sum(sizes))[max(0, wanted.start - start) : wanted.stop - start]:
                    order = order_of(sizes, window)
                    yield reordered(_taken(feeds, sizes), order).view(own.start, own.stop)
            for feed in feeds:
                feed.finish()

    def _read(
        self, parts: list[Part], at_once: int
    ) -> Generator[tuple[list[int], Chunks], None, None]:
        """Yield the lengths of the parts that are read together, and their rows."""
        pieces, done = self.pieces, 0
        order = [piece for piece, _ in parts]
        one_by_one = ((1, pieces.read(piece)) for piece in order)
        with closing(
            pieces.read_all(order, at_once) if hasattr(pieces, "read_all") else one_by_one
        ) as reads:
            for count, tables in reads:
                wanted, size, together = list[range](), 0, parts[done : done + count]
                for piece, own in together:
                    start = size + own.start
                    start = wanted.pop().start if wanted and wanted[-1].stop == start else start
                    wanted.append(range(start, size + own.stop))
                    size += pieces.sizes[piece]
                chunks = self._cut(tables, wanted, size, pieces.label(order[done]))
                yield [len(own) for _, own in together], chunks
                done += count

    def _cut(self, tables: Iterable[object], wanted: list[range], size: int, label: str) -> Chunks:
        """Yield the wanted rows of tables that should have `size` rows in all."""
        at = 0
        for table in tables:
            if at < wanted[0].start:  # Rows that are passed over are not converted.
                table = table if isinstance(table, Opened) else self.conformer.open(table)
                if at + table.length <= wanted[0].start:
                    at += table.length
                    yield None
                    continue
            rows = self.conformed(table, label, at, copy=True)
            for own in wanted:
                if own.start < at + rows.length and at < own.stop:
                    yield rows.view(max(0, own.start - at), own.stop - at)
            at += rows.length
            if at >= wanted[-1].stop and wanted[-1].stop < size:
                return
        if at != size:
            raise LossError(
                f"Only {at:,} of the {size:,} rows in {label} could be read. Restore the file."
            )


def _tracks(parts: list[Part], most: int) -> list[list[Part]]:
    """Return runs of whole parts, with about as many rows in each."""
    count, cuts = min(most, len(parts)), [0]
    starts = [0, *accumulate(len(rows) for _, rows in parts)]
    for left in range(count, 1, -1):
        begun = starts[cuts[-1]]
        ideal = begun + (starts[-1] - begun) // left
        cut = bisect_left(starts, ideal)
        cut -= cut > 0 and starts[cut] - ideal > ideal - starts[cut - 1]
        cuts.append(max(cuts[-1] + 1, min(cut, len(parts) - left + 1)))
    return [parts[start:stop] for start, stop in pairwise([*cuts, len(parts)])]


def _bound(rows: int, windows: int, window: int) -> int:
    """Return where a window begins in a track. Windows of one shape share an order, which is fast.

    A few odd rows go to the last window, and more are spread over the first ones.
    """
    each, odd = divmod(rows, windows)
    return rows if window == windows else each * window + min(window, odd) * (8 * odd > each)


def _one_by_one(reads: Iterable[tuple[list[int], Chunks]]) -> Iterator[Chunks]:
    """Yield each part's rows. Parts that are read together are small, and may go to two tracks."""
    for lengths, chunks in reads:
        if len(lengths) == 1:
            yield chunks
            continue
        rows = joined([*filter(None, chunks)])
        yield from (iter([rows.view(*ends)]) for ends in pairwise([0, *accumulate(lengths)]))


def _taken(feeds: list[_Feed], sizes: Iterable[int]) -> list[Rows]:
    return [rows for feed, size in zip(feeds, sizes, strict=True) for rows in feed.take(size)]


class _Feed:
    """The rows of one track. It opens its next part only when it needs a row of it."""

    def __init__(self, opened: Iterator[Chunks]) -> None:
        self._opened = opened
        self._chunks: Chunks | None = None
        self._rest: Rows | None = None

    def has_begun(self) -> bool:
        """Read one table of its first part, and return whether that had a wanted row."""
        self._chunks = self._chunks or next(self._opened)
        self._rest = next(self._chunks)
        return self._rest is not None

    def take(self, count: int) -> Iterator[Rows]:
        if self._rest and len(self._rest) < count:  # A copy frees its chunk before the next comes.
            self._rest = self._rest.take(range(len(self._rest)), moves=True)
        while count:
            while (rows := self._rest or next(filter(None, self._chunks or ()), None)) is None:
                self._chunks = next(self._opened)
            self._rest = rows.view(count, len(rows)) if count < len(rows) else None
            yield rows.view(0, count)
            count -= min(count, len(rows))

    def finish(self) -> None:
        """Let the last part check that its file has not changed."""
        next(self._chunks or iter(()), None)
