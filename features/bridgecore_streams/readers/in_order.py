"""A table with column groups that is read in order."""

from __future__ import annotations

from bridgecore import BridgeError
from bridgecore.extend import located
from bridgecore_streams.readers.conform import Conformer
from bridgecore_streams.readers.groups import Groups
from bridgecore_streams.readers.rows import Positions, Rows
from bridgecore_streams.readers.sources import InMemory, RowSource


class JoinedByBlock(InMemory):
    """Joining a block's groups is the block's only copy. Joining all first would add another."""

    def __init__(self, conformer: Conformer, groups: Groups, table: object) -> None:
        RowSource.__init__(self, conformer)
        self._groups, self._apart = groups, conformer.read(conformer.open(table), joins=False)
        self.total, width = len(self._apart), self.take(range(0)).sizes(text=False)
        self._sizes = width if isinstance(width, int) else self._apart.sizes(text=False)
        if conformer.marks_padding:
            self.sample = self.take(range(min(self.total, 1)))

    def fitting(self, positions: Positions, nbytes: int) -> int:
        """Return how many rows fit beside a scratch of their size, so that both are recycled."""
        return super().fitting(positions, nbytes // 2)

    def take(self, positions: Positions) -> Rows:
        """Return the rows in new memory."""
        if isinstance(positions, range) and positions.step == 1:
            rows = self._apart.view(positions.start, positions.stop)
            where = f"Counting from row {positions.start}"
        else:
            rows, where = self._apart.take(positions), f"In {len(positions):,} of the rows"
        try:
            return self._groups.apply(rows, copy=True)
        except BridgeError as error:
            raise located(error, where) from error.__cause__
