"""Moves through an epoch a batch at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import chain

from bridgecore import BridgeError
from bridgecore_streams.bookmark import Tally
from bridgecore_streams.readers.batches import batches_of
from bridgecore_tables.example import Example


class Cursor:
    """Moves through one epoch, for `read_example` and `peek_example`.

    Attributes:
        start: Where it was made.
        tally: Counts the batches that have been read.
        is_started: A batch has been read, and not only looked at, or the epoch has failed.
    """

    def __init__(self, blocks: Iterator[Example], size: int, tally: Tally) -> None:
        self._blocks, self._size, self.tally = blocks, size, tally
        self.start = tally.start
        self._block: list[Example] = []
        self._batches: Iterator[Example] = iter(())
        self._next: Example | None = None
        self._failure: BaseException | None = None
        self.is_started, self.process = False, os.getpid()

    def peek(self) -> Example | None:
        """Return the next batch, or None at the end."""
        if self._next is None:
            self._next = next(self._batches, None)
        if self._next is None and (block := self._next_block()) is not None:
            self._block, self._batches = [block], iter(batches_of(block, self._size))
            self._next = next(self._batches)
        return self._next

    def read(self) -> Example | None:
        """Return the next batch, and move past it."""
        batch, self._next = self.peek(), None
        self.tally.taken += batch is not None
        self.tally.is_over = batch is None
        return batch

    def blocks(self) -> Iterator[Example]:
        """Return the whole epoch of a cursor that is not started."""
        block, self._block, self._batches, self._next = self._block, [], iter(()), None
        return chain(iter(block), self._blocks) if block else self._blocks

    def _next_block(self) -> Example | None:
        if self._failure is not None:  # A generator that has raised would look finished.
            raise BridgeError(
                f"This epoch has failed ({type(self._failure).__name__}: {self._failure}). "
                "Call reset() to start another."
            ) from self._failure
        try:
            return next(self._blocks, None)
        except BaseException as error:
            self._failure, self.is_started = error, True
            raise
