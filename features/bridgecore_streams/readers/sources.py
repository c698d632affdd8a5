"""Row sources whose length is known. Each gives one process its rows for an epoch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain
from operator import countOf
from typing import Any

import numpy as np

from bridgecore import BridgeError, LossError
from bridgecore.extend import located, type_name
from bridgecore_streams.checksums import SAMPLE_ROWS, checksum_of
from bridgecore_streams.readers.batches import blocks_of
from bridgecore_streams.readers.conform import Conformer
from bridgecore_streams.readers.flow import regrouped
from bridgecore_streams.readers.opening import Opened
from bridgecore_streams.readers.order import as_array, ascending, deal
from bridgecore_streams.readers.packed import for_shuffling
from bridgecore_streams.readers.plan import BLOCK_BYTES, EpochPlan, Quota
from bridgecore_streams.readers.recognise import PROBE_ROWS, fetch
from bridgecore_streams.readers.rows import Positions, Rows, joined
from bridgecore_streams.readers.sizes import bytes_in, fitting
from bridgecore_tables.example import Example, Schema

_BLOCK_ROWS = 1 << 17
# A block of this size is still in the cache when its batches are used. Wide ones need more.
_CACHED_BYTES, _COLUMN_BYTES = 4 << 20, 64 << 10
_STRING_BYTES = 128
# The most rows that are asked for at once, where only fetching them shows how large they are.
_UNMEASURED_ROWS = 1024


class RowSource(ABC):
    """Where a reader's rows come from.

    Attributes:
        kind: What a state calls it. Sources of one kind have one order.
        total: The number of rows, if it is known.
        stream: The source, if it is read from start to end.
        sample: The first row. It is kept for a stream, and as the model for padding.
    """

    kind: str
    total: int | None = None
    stream: object = None
    sample: Rows | None = None

    def __init__(self, conformer: Conformer) -> None:
        self.conformer = conformer

    def schema(self, epoch: int) -> Schema:
        """Return what batches hold. `epoch` is the one that comes next."""
        return Schema() if self.conformer.schema is None else self.conformer.schema

    def checksum(self) -> int:
        """Return what tells the data from other data. A stream has one only in each epoch."""
        return 0

    def window(self, plan: EpochPlan) -> int | None:
        """Return the `window` that decides the order, if one does."""
        return None if plan.seed is None else plan.window

    def runs(self, workers: int) -> int:
        """Return into how many runs that many workers cut a rank's rows."""
        return 1

    @abstractmethod
    def chunks(self, plan: EpochPlan, quota: Quota, *, large: bool) -> Iterator[Rows]:
        """Yield the process's rows in their final order and in new memory, and set the quota.

        Each chunk but the last holds whole batches. `large` asks for few, large chunks.
        """

    def blocks(self, plan: EpochPlan, *, large: bool) -> Iterator[Example]:
        """Yield the process's blocks for an epoch, with the last rows as `last_batch` says."""
        size, quota, done = plan.batch_size, Quota(), 0
        for rows in self.chunks(plan, quota, large=large):
            if plan.last_batch == "short":
                yield from blocks_of(rows, self.conformer, size)
                continue
            count = rows.length // size
            if plan.last_batch == "drop" and quota.batches is not None:
                count = min(count, quota.batches - quota.skipped - done)
            yield from blocks_of(rows.view(0, count * size), self.conformer, size)
            done += count
            if plan.last_batch == "pad" and count * size < rows.length:
                yield from self._padded(rows.view(count * size, rows.length), size)
                done += 1
        if plan.last_batch == "pad" and self.sample is not None:
            for _ in range(done, (quota.batches or 0) - quota.skipped):
                yield from self._padded(self.sample.view(0, 0), size)

    def _padded(self, rows: Rows, size: int) -> Iterable[Example]:
        rows.check_batch(size)
        padding = size - rows.length
        return blocks_of(joined([rows, rows.blank(padding)]), self.conformer, size, padding)

    def conformed(
        self, table: object, label: str | None = None, start: int = 0, *, copy: bool = False
    ) -> Rows:
        """Return a table's rows. For messages, it begins at row `start` of what `label` names."""
        conformer = self.conformer
        try:
            opened = table if isinstance(table, Opened) else conformer.open(table)
            rows = conformer.read(opened, copy=copy)
        except BridgeError as error:
            if label is None:
                raise
            where = f"In {label}, counting from its row {start}" if start else f"In {label}"
            raise located(error, where) from error.__cause__
        if self.sample is None and (conformer.marks_padding or self.stream is not None):
            self.sample = rows.take(range(min(rows.length, 1)))
        return rows


class _RandomAccess(RowSource):
    kind = "table"
    total: int

    def checksum(self) -> int:
        return checksum_of(*self.spread(SAMPLE_ROWS).arrays())

    def spread(self, count: int) -> Rows:
        """Return about that many rows from all over the source."""
        step = max(1, self.total // count)
        return self.take(range((self.total - 1) % step, self.total, step))

    def window(self, plan: EpochPlan) -> None:
        return None

    def chunks(self, plan: EpochPlan, quota: Quota, *, large: bool) -> Iterator[Rows]:
        size, workers = plan.batch_size, plan.worker.among
        parts, quota.batches = plan.positions(self.total)
        # A loader takes a batch from each worker in turn, which restores the order.
        if workers > 1 and parts:
            positions = parts[0] if len(parts) == 1 else np.concatenate([*map(as_array, parts)])
            parts = [deal(positions, size, workers)]
        nbytes = BLOCK_BYTES
        if not large and plan.seed is None:
            count = len(self.conformer.readers or self.conformer.schema or ())
            nbytes = min(nbytes, max(_CACHED_BYTES, _COLUMN_BYTES * count))
        if len(parts) == 1:
            return self.taken(parts[0], size, nbytes)
        return regrouped(chain.from_iterable(self.taken(p, size, nbytes) for p in parts), size)

    def taken(self, positions: Positions, size: int, nbytes: int) -> Iterator[Rows]:
        """Yield the rows at these positions, in multiples of `size` that take about `nbytes`."""
        most = _BLOCK_ROWS
        while len(positions):
            count = self.fitting(positions[:most], nbytes)
            if count < len(positions):
                count = max(1, count // size) * size
            yield self.take(positions[:count])
            positions, most = positions[count:], min(_BLOCK_ROWS, 4 * count)

    @abstractmethod
    def fitting(self, positions: Positions, nbytes: int) -> int:
        """Return how many of these rows to take at once."""

    @abstractmethod
    def take(self, positions: Positions) -> Rows:
        """Return the rows in new memory."""


class InMemory(_RandomAccess):
    """A table, which is checked and cast once."""

    def __init__(self, conformer: Conformer, table: object, *, shuffles: bool) -> None:
        super().__init__(conformer)
        rows = self.conformed(table)
        # Copying a reference to a string brings the string into the cache too.
        texts = countOf(rows.dtypes.values(), "string")
        self.total, self._sizes = rows.length, rows.sizes(text=False) + texts * _STRING_BYTES
        self._rows = for_shuffling(rows) if shuffles else rows

    def fitting(self, positions: Positions, nbytes: int) -> int:
        """Return how many of these rows fit in that many bytes."""
        return fitting(self._sizes, positions, nbytes)

    def take(self, positions: Positions) -> Rows:
        """Return the rows in new memory."""
        return self._rows.take(positions)


class Indexed(_RandomAccess):
    """Anything with `len` that answers a list of positions with a table.

    It may have `row_bytes()`, the size of a row where they are largest, or None if that is unknown.
    """

    def __init__(self, conformer: Conformer, source: Any) -> None:
        super().__init__(conformer)
        self._source, self.total = source, len(source)
        self._count, self._unmeasured = PROBE_ROWS, _UNMEASURED_ROWS
        if hasattr(type(source), "row_bytes") and (nbytes := source.row_bytes()):
            self._unmeasured = min(_BLOCK_ROWS, max(_UNMEASURED_ROWS, BLOCK_BYTES // nbytes))
        self.take(range(min(self.total, PROBE_ROWS)))

    def checksum(self) -> int:
        """Leave out the columns that a second request changes, as random transforms do."""
        one, other = (
            [checksum_of(*rows.only(name).arrays()) for name in rows.values]
            for rows in map(self.spread, [SAMPLE_ROWS // 2] * 2)
        )
        sums = zip(one, other, strict=True)
        return checksum_of(np.array([first for first, second in sums if first == second], "<i8"))

    def fitting(self, positions: Positions, nbytes: int) -> int:
        """Return how many rows like the last ones make a large block, as each request is slow."""
        return self._count

    def take(self, positions: Positions) -> Rows:
        """Return the rows in new memory."""
        wanted, back = ascending(positions)
        name = type_name(type(self._source))
        rows = self.conformed(fetch(self._source, wanted), f"{len(wanted):,} rows of this {name}")
        if len(rows) != len(wanted):
            raise LossError(
                f"This {name} gave {len(rows):,} rows for {len(wanted):,} positions. "
                "Make source[[i, j]] return columns with one row for each."
            )
        sizes = rows.sizes()
        fit = BLOCK_BYTES * len(rows) // max(1, bytes_in(sizes, range(len(rows))))
        self._count = min(fit, _BLOCK_ROWS if isinstance(sizes, int) else self._unmeasured)
        return rows.take(back, moves=rows.owns_objects)
