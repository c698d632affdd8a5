"""How an epoch's rows are split between ranks, and a rank's batches between its workers."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple


class Share(NamedTuple):
    """One of several readers of the same source."""

    position: int
    among: int

    def of(self, total: int) -> range:
        """Return its part of that many things. Parts differ in size by one at most."""
        return range(total * self.position // self.among, total * (self.position + 1) // self.among)


ALONE = Share(0, 1)


@dataclass(frozen=True)
class Pass:
    """All that decides which rows one process gets in an epoch, and in what order.

    Attributes:
        seed: None if the rows stay in order.
        window: How many rows of a stream are shuffled together, if the caller chose.
    """

    batch_size: int
    last_batch: str
    seed: int | None
    window: int | None
    rank: Share = ALONE
    worker: Share = ALONE
    epoch: int = 0

    def batches(self, total: int) -> int:
        """Return how many batches the rank gets, from a source of that many rows."""
        per_round = self.batch_size * self.rank.among
        if self.last_batch == "drop":
            return total // per_round
        if self.last_batch == "pad":
            return -(-total // per_round)
        return -(-len(self.rank.of(total)) // self.batch_size)


@dataclass
class Quota:
    """How many batches a process owes. On a stream, that is known only at the end."""

    batches: int | None = None
