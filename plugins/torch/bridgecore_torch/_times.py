"""Lets a batch's times through a DataLoader, which fails to make a tensor of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np


class Times(np.ndarray[Any, Any]):
    """Dates, times or durations. A DataLoader converts only arrays of NumPy's own class."""


def shielded(batches: Iterator[Any]) -> Iterator[Any]:
    """Yield the batches, with each array of times in a dict viewed as `Times`."""
    try:
        for batch in batches:
            for name, column in batch.items() if type(batch) is dict else ():
                if type(column) is np.ndarray and column.dtype.kind in "mM":
                    batch[name] = column.view(Times)
            yield batch
    finally:
        getattr(batches, "close", tuple)()
