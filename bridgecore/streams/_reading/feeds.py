"""Sources whose length is known. Each gives one process its rows for an epoch."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

from bridgecore._errors import BridgeError, LossError, type_name
from bridgecore._types.dense import service
from bridgecore._types.example import Example, Schema
from bridgecore.streams._reading.flow import Rows, batched, shuffled
from bridgecore.streams._reading.shares import Pass, Quota

# A block is large enough to spread the cost of each call, and to be given huge pages.
_BLOCK_BYTES, _BLOCK_ROWS = 16 << 20, 1 << 17
_WINDOW_BYTES, _WINDOW_ROWS = 64 << 20, 1 << 17
PROBE_ROWS = 256


class Feed:
    """What all sources have in common.

    Attributes:
        total: The number of rows, if it is known.
        stream: The source, if it is read from start to end.
    """

    total: int | None = None
    stream: Any = None

    def __init__(self, conformer: Any) -> None:
        self.conformer = conformer
        self._nothing: Rows = None
        self._row_bytes = 1

    def schema(self, epoch: int) -> Schema:
        """Return what batches hold. `epoch` is the one that comes next."""
        schema: Schema | None = self.conformer.schema
        return Schema() if schema is None else schema

    def blocks(self, plan: Pass) -> Generator[Example, None, None]:
        """Yield the process's batches for an epoch, several at a time."""
        quota = Quota()
        yield from batched(self.chunks(plan, quota), plan, quota, self.conformer, self._nothing)

    def chunks(self, plan: Pass, quota: Quota) -> Iterator[Rows]:
        """Yield the process's rows in their final order and in new memory, and set the quota."""
        raise NotImplementedError

    def conformed(self, table: object, where: str | None = None) -> Rows:
        """Return a table's rows. The first table fixes the schema."""
        try:
            rows = self.conformer(table)
        except BridgeError as error:
            if where is None:
                raise
            raise type(error)(f"In {where}: {error}") from error.__cause__
        if self._nothing is None:
            self._nothing, self._row_bytes = rows.blank(0), rows.row_bytes()
        return rows

    def mixed(self, chunks: Iterator[Rows], plan: Pass) -> Iterator[Rows]:
        """Return chunks that arrive in order as shuffled ones, if the plan asks for that."""
        if plan.seed is None:
            return chunks
        # A power of two hardly depends on which rows were measured.
        rows = min(_WINDOW_ROWS, _WINDOW_BYTES >> (self._row_bytes - 1).bit_length())
        return shuffled(chunks, plan, plan.window or max(rows, 4 * plan.batch_size))


class _RandomAccess(Feed):
    total: int

    def chunks(self, plan: Pass, quota: Quota) -> Iterator[Rows]:
        size, batches, own = plan.batch_size, plan.batches(self.total), plan.rank.of(self.total)
        positions: Any = range(self.total)
        if plan.seed is not None:
            positions = service("reader.permutation")(self.total, plan.seed, plan.epoch)
        positions = positions[own.start : own.stop][: batches * size]
        # A loader takes a batch from each worker in turn, which restores the order.
        quota.batches = len(range(plan.worker.position, batches, plan.worker.among))
        if plan.worker.among > 1:
            positions = service("reader.deal")(positions, size, *plan.worker)
        step = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // self._row_bytes) // size) * size
        for start in range(0, len(positions), step):
            yield self.take(positions[start : start + step])

    def take(self, positions: Any) -> Rows:
        raise NotImplementedError


class InMemory(_RandomAccess):
    """A table, which is checked and cast once."""

    def __init__(self, conformer: Any, table: object, *, shuffles: bool) -> None:
        super().__init__(conformer)
        rows = self.conformed(table)
        self.total = len(rows)
        self._rows = service("reader.for_shuffling")(rows) if shuffles else rows

    def take(self, positions: Any) -> Rows:
        """Return the rows in new memory."""
        return self._rows.take(positions)


class Indexed(_RandomAccess):
    """Anything with `len` that answers a list of positions with a table."""

    def __init__(self, conformer: Any, source: Any) -> None:
        super().__init__(conformer)
        self._source, self.total = source, len(source)
        self.take(range(min(self.total, PROBE_ROWS)))

    def take(self, positions: Any) -> Rows:
        """Return the rows in new memory."""
        wanted, back = service("reader.ascending")(positions)
        name = type_name(type(self._source))
        rows = self.conformed(fetch(self._source, wanted), f"{len(wanted):,} rows of this {name}")
        if len(rows) != len(wanted):
            raise LossError(
                f"This {name} gave {len(rows):,} rows for {len(wanted):,} positions. "
                "Make source[[i, j]] return columns with one row for each."
            )
        return rows.take(back)


def fetch(source: Any, positions: list[int]) -> Any:
    """Return the table that an indexed source has for these positions."""
    try:
        return source[positions]
    except TypeError as error:
        raise BridgeError(
            f"This {type_name(type(source))} did not take a list of positions ({error}). Make "
            "source[[i, j]] return columns, or pass something that iterates over its batches."
        ) from error


class InPieces(Feed):
    """Files whose pieces have known sizes, so that each process reads only its own.

    The source has `sizes`, `read(piece)`, which yields tables, and `label(piece)`.
    """

    total: int

    def __init__(self, conformer: Any, source: Any) -> None:
        super().__init__(conformer)
        self._source, self.total = source, sum(source.sizes)
        first = next((piece for piece, size in enumerate(source.sizes) if size), 0)
        self.conformed(next(iter(source.read(first))), source.label(first))

    def chunks(self, plan: Pass, quota: Quota) -> Iterator[Rows]:
        """Give the rank a run of the rows, and each of its workers a run of whole batches."""
        own, size, count = plan.rank.of(self.total), plan.batch_size, plan.batches(self.total)
        batches = plan.worker.of(count)
        quota.batches = len(batches)
        # The rows to drop are left to the shuffle, or they would be the same in every epoch.
        stop = None if batches.stop == count and plan.seed is not None else batches.stop * size
        rows = own[batches.start * size : stop] if batches else range(0)
        return self.mixed(self._read(rows, plan), plan)

    def _read(self, wanted: range, plan: Pass) -> Iterator[Rows]:
        source, end = self._source, 0
        pieces = range(len(source.sizes))
        if plan.seed is not None:
            pieces = service("reader.permutation")(len(pieces), plan.seed, plan.epoch).tolist()
        for piece in pieces:
            first, end = end, end + source.sizes[piece]
            if max(first, wanted.start) >= min(end, wanted.stop):
                continue
            at = first
            for table in source.read(piece):
                rows = self.conformed(table, counted(source.label(piece), at - first))
                own = range(len(rows))[max(0, wanted.start - at) : wanted.stop - at]
                yield rows.take(own)
                at += len(rows)
                if at >= wanted.stop:
                    return
            if at != end:
                raise LossError(
                    f"Only {at - first:,} of the {end - first:,} rows in {source.label(piece)} "
                    "could be read. Restore the file."
                )


def counted(label: str, start: int) -> str:
    """Return where a table lies, so that its own row numbers can be found in the source."""
    return f"{label}, counting from its row {start}" if start else label
