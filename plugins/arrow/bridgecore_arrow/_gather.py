"""Rows by position from a table of many chunks, which `Table.take` would join for each call."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from bridgecore_numpy.hub import Array

BLOCK_BYTES = 64 << 20
"""A table up to this size is joined once. A larger one may be a file, and stays where it is."""
_FEW_ROWS = 3


class Chunks:
    """A table's record batches, and where each starts."""

    def __init__(self, table: Any) -> None:
        self._table, self._is_small = table, table.get_total_buffer_size() <= BLOCK_BYTES
        self._split(table)

    def _split(self, table: Any) -> None:
        batches = [batch for batch in table.to_batches() if len(batch)]
        self._parts = batches, np.cumsum([0, *map(len, batches)])

    def take(self, positions: Array) -> Any:
        """Return the rows, in this order, as a table of one chunk."""
        if not len(positions):
            return self._table.slice(0, 0)
        steps = np.diff(positions)
        if (steps == 1).all():
            return self._run(int(positions[0]), len(positions))
        if self._is_small and len(self._parts[0]) > 1:
            self._split(self._table.combine_chunks())
        batches, starts = self._parts
        if len(batches) == 1:
            return pa.Table.from_batches([batches[0].take(positions)])
        if (steps < 0).any():
            ascending, back = np.unique(positions, return_inverse=True)
            return self.take(ascending).take(back)
        cuts = np.searchsorted(positions, starts)
        inner, parts = positions - np.repeat(starts[:-1], np.diff(cuts)), []
        used = np.flatnonzero(np.diff(cuts))
        for at, low, high in zip(
            *(each.tolist() for each in (used, cuts[used], cuts[used + 1])), strict=True
        ):
            if high - low > _FEW_ROWS:
                parts.append(batches[at].take(inner[low:high]))
            else:  # A slice costs a tenth of a call to `take`.
                parts += [batches[at].slice(row, 1) for row in inner[low:high].tolist()]
        return pa.Table.from_batches(parts).combine_chunks()

    def _run(self, first: int, count: int) -> Any:
        batches, starts = self._parts
        low, high = np.searchsorted(starts, [first + 1, first + count]).tolist()
        table = pa.Table.from_batches(batches[low - 1 : high])
        return table.slice(first - int(starts[low - 1]), count).combine_chunks()
