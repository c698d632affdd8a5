"""The step that collates single rows into batches."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from bridgecore import BridgeError, collate
from bridgecore.extend import located
from bridgecore_streams.steps import Convert, Epoch, Later, Pick


@dataclass(eq=False)
class Batch(Later):
    """Calls `collate` with `options` on each `size` rows. With `drops`, fewer make no batch."""

    size: int
    drops: bool
    options: dict[str, Any]
    lasts = True

    def __post_init__(self) -> None:
        options = dict(self.options)
        Convert(self.before, options.pop("to", None), options)  # It raises for a wrong option.

    def __str__(self) -> str:
        return f"{self.before}.batch({self.size})"

    @property
    def takes(self) -> int:
        """How many of the source's items make one result."""
        return self.size * self.before.takes

    def length(self, items: int) -> int:
        """Return how many batches that many items of the source make."""
        rows = self.before.length(items)
        return rows // self.size if self.drops else -(-rows // self.size)

    def epoch(self, *, lasting: bool = False, defers: bool = False) -> Epoch:
        """Iterate once. The rows have to last, as several are held before any is joined."""
        with closing(Pick(self.before, None).epoch(lasting=True)) as rows:
            while len(held := list(islice(rows, self.size))) >= (self.size if self.drops else 1):
                try:
                    batch = collate(held, **self.options)
                except BridgeError as error:
                    raise located(error, f"In batch({self.size})") from error.__cause__
                held.clear()
                yield batch
