"""How much memory rows take. Every row is measured, as sizes can vary widely."""

from __future__ import annotations

import math
import sys
from operator import length_hint
from typing import Any

import numpy as np

from bridgecore_numpy.hub import Array

Sizes = int | Array
"""The bytes in each row, or one number if it is the same for all."""

_TEXT_BYTES = 64  # What Python takes for a string beside its characters.
_SCALARS = frozenset({int, float, bool, complex})
_SCALAR_BYTES = 32


def fitting(sizes: Sizes, positions: range | Array, nbytes: int) -> int:
    """Return how many of the rows at these positions, from the first, fit in that many bytes."""
    if isinstance(sizes, int):
        return max(0, min(len(positions), nbytes // max(1, sizes)))
    return int(_at(sizes, positions).cumsum().searchsorted(nbytes, "right"))


def bytes_in(sizes: Sizes, positions: range | Array) -> int:
    """Return the bytes in the rows at these positions."""
    return sizes * len(positions) if isinstance(sizes, int) else int(_at(sizes, positions).sum())


def _at(sizes: Array, positions: range | Array) -> Array:
    return sizes[
        slice(positions.start, positions.stop) if isinstance(positions, range) else positions
    ]


def sizes_of(values: Array, dtype: str) -> Array:
    """Return the bytes in each row of an array of Python objects."""
    items, width = values.ravel().tolist(), math.prod(values.shape[1:])
    if dtype in ("string", "bytes"):
        sizes = np.fromiter(map(length_hint, items), np.int64, len(items)) + _TEXT_BYTES
    else:
        sizes = np.fromiter(map(deep_size, items), np.int64, len(items))
    return sizes.reshape(len(values), width).sum(axis=1)  # type: ignore[no-any-return]


def estimate(nbytes: int, rows: int) -> int:
    """Return the bytes in a row as a power of two, which seldom depends on Python's version."""
    return 1 << int(nbytes // max(1, rows)).bit_length()


def deep_size(value: Any) -> int:
    """Return the bytes in a value, with all that its containers hold."""
    total, seen, pending = 8, set(), [value]
    while pending:
        value = pending.pop()
        if isinstance(value, (str, bytes)):
            total += len(value) + _TEXT_BYTES
        elif id(value) not in seen:
            seen.add(id(value))
            total += max(sys.getsizeof(value), _buffer_size(value))
            if isinstance(value, dict):
                pending += value.values()
            elif isinstance(value, (list, tuple, set)):
                if {*map(type, value)} <= _SCALARS:
                    total += _SCALAR_BYTES * len(value)
                else:
                    pending += value
    return total


def _buffer_size(value: Any) -> int:
    """Return the size of an array's or an image's memory, which `getsizeof` leaves out."""
    if hasattr(type(value), "getbands"):  # PIL would copy the pixels to describe them.
        return math.prod(value.size) * len(value.getbands())
    nbytes = getattr(value, "nbytes", 0)
    return nbytes if isinstance(nbytes, int) else 0
