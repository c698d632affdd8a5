"""Row sources that can only be read from start to end."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Generator, Iterator
from itertools import chain, islice
from typing import Any

from bridgecore import BridgeError, NoRouteError
from bridgecore.extend import type_name
from bridgecore_streams.checksums import SAMPLE_ROWS, checksum_of
from bridgecore_streams.readers.conform import Conformer
from bridgecore_streams.readers.flow import dealt, in_batches, resumed
from bridgecore_streams.readers.on_disk import by_parts
from bridgecore_streams.readers.opening import Opened
from bridgecore_streams.readers.plan import ALONE, EpochPlan, Quota
from bridgecore_streams.readers.recognise import has_one_pass, recognised, tables_of
from bridgecore_streams.readers.rows import Rows, joined
from bridgecore_streams.readers.sources import RowSource
from bridgecore_streams.snapshot import snapshot
from bridgecore_streams.stream import Stream
from bridgecore_tables.example import Example, Schema

_REOPEN = "Pass a function that opens a new one."


class Streamed(RowSource):
    """A stream of tables, or a function that opens one.

    Args:
        source: What the reader was given.
        adapted: What a plugin reads in its place, or else the source again.
        is_function: The source is called for each epoch.
    """

    kind = "stream"
    stream: Any

    def __init__(
        self, conformer: Conformer, source: object, adapted: object, *, is_function: bool
    ) -> None:
        super().__init__(conformer)
        self.stream, self._is_function = source, is_function
        self._has_one_pass = not is_function and has_one_pass(source, adapted)
        # An open query may hold a connection. Other sources may not repeat their first rows.
        self._stays_open = self._has_one_pass or (adapted is source and not is_function)
        self._process = os.getpid()
        self._used: Callable[[], object] | None = None
        self._had_rows = False
        # The pass that showed the schema goes on as the next epoch: process, epoch and rows.
        self._begun: tuple[int, int, Iterator[Rows]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        if self._has_one_pass:
            raise cannot_travel(self.stream)
        return self.__dict__ | {"_begun": None, "_used": None}

    def schema(self, epoch: int) -> Schema:
        """Return what batches hold, which the first table with rows shows."""
        if self.conformer.schema is None and self._begun is None:
            rows = self._begin(epoch)
            if self._stays_open:
                self._begun = os.getpid(), epoch, rows
        return super().schema(epoch)

    def blocks(self, plan: EpochPlan, *, large: bool) -> Iterator[Example]:
        """Return the rank's blocks. Each worker would read every row, so only the first reads."""
        if plan.worker == ALONE:
            return super().blocks(plan, large=large)
        if plan.worker.position:
            return iter(())
        return super().blocks(plan._replace(worker=ALONE), large=large)

    def chunks(self, plan: EpochPlan, quota: Quota, *, large: bool) -> Iterator[Rows]:
        """Return the rank's rows."""
        rows = None
        # A fork leaves its parent's pass alone: closing it would disturb the parent.
        if self._begun is not None and self._begun[0] == os.getpid():
            (_, epoch, rows), self._begun = self._begun, None
            if epoch != plan.epoch and _epoch_setter(self.stream):
                rows = None
        rows = self._begin(plan.epoch) if rows is None else rows
        if plan.saw:
            rows = _with_checksum(rows, min(SAMPLE_ROWS, plan.batch_size), plan.saw)
        rows = in_batches(dealt(plan.witness(rows) if plan.witness else rows, plan, quota), plan)
        return resumed(rows, plan, quota) if plan.legs[-1].steps else rows

    def _begin(self, epoch: int) -> Iterator[Rows]:
        """Open the source, and read as far as its first rows."""
        if self._has_one_pass and self._process != os.getpid():
            raise cannot_travel(self.stream)
        source = self.stream() if self._is_function else self.stream
        name = type_name(type(source))
        if self._used is not None and source is self._used():
            raise BridgeError(f"This {name} can be read only once, and has been. {_REOPEN}")
        if set_epoch := _epoch_setter(source):
            set_epoch(epoch)
        kind, adapted = recognised(source, self.conformer.columns)
        self._used = _reference(source) if has_one_pass(source, adapted) else None
        rows = self._rows(
            by_parts(tables_of(source, kind, adapted), self.conformer), f"this {name}"
        )
        if (first := next(rows, None)) is None and self._had_rows:
            raise BridgeError(f"This {name} had rows before, and now has none. {_REOPEN}")
        self._had_rows = first is not None
        return rows if first is None else chain([first], rows)

    def _rows(self, tables: Iterator[object], label: str) -> Iterator[Rows]:
        start, empty = 0, None
        try:
            held = self._previewed(tables, label) if self.conformer.schema is None else []
            for opened in chain(iter(held), (self._open(table, label) for table in tables)):
                held = []
                # A table with no rows has no lists to measure, and may have lost its types.
                if not opened.length:
                    empty = opened
                    continue
                rows = self.conformed(opened, label, start, copy=True)  # It may reuse its buffer.
                start += rows.length
                yield rows
        finally:
            if isinstance(tables, Generator):
                tables.close()
        if self.conformer.schema is None and empty is not None:
            self.conformed(empty, label)

    def _previewed(self, tables: Iterator[object], label: str) -> list[Opened]:
        """Return the first tables, up to the one by which each column has shown its type."""
        held: list[Opened] = []
        for table in tables:
            if self.conformer.preview(opened := self._open(table, label)):
                return [*held, opened]
            # The source may reuse its buffer.
            held.append(self._open(snapshot(table), label) if opened.length else opened)
        return held

    def _open(self, table: object, label: str) -> Opened:
        try:
            return self.conformer.open(table)
        except NoRouteError as error:
            raise type(error)(
                f"In {label}: {error} If it gives single rows, batch them first."
            ) from None


def _with_checksum(
    chunks: Iterator[Rows], count: int, saw: Callable[[int], None]
) -> Iterator[Rows]:
    """Yield the chunks, once `saw` has the checksum of their first `count` rows."""
    held = [*islice(chunks, 1)]
    while held and sum(map(len, held)) < count and (rows := next(chunks, None)) is not None:
        held.append(rows)
    firsts = [rows.view(0, count) for rows in held]
    saw(checksum_of(*joined(firsts).view(0, count).arrays()) if firsts else 0)
    del firsts
    while held:
        yield held.pop(0)
    yield from chunks


def cannot_travel(stream: object) -> BridgeError:
    """Return the error for sending a source with one pass to another process."""
    return BridgeError(
        f"This {type_name(type(stream))} can be read only once, so it cannot go to another "
        f"process. {_REOPEN}"
    )


def _epoch_setter(stream: object) -> Callable[[int], object] | None:
    """Return the `set_epoch` of the stream or, for a `Stream`, of its source."""
    source: Any = stream.source if isinstance(stream, Stream) else stream
    return source.set_epoch if hasattr(type(source), "set_epoch") else None


def _reference(value: object) -> Callable[[], object]:
    try:
        return weakref.ref(value)
    except TypeError:
        return lambda: value
