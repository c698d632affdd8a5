"""A checksum of a few values, by which a state tells its data from other data.

A state stores it, so it must not change within a format version.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from bridgecore import BridgeError, convert
from bridgecore.extend import attributes_of, borrower, current_graph
from bridgecore_tables.example import Example

SAMPLE_ROWS = 32
_DEEPEST, _MOST_ITEMS, _MOST_ELEMENTS = 4, 1024, 256
_PLAIN = (type(None), bool, int, float, complex)


def checksum_of(*values: object) -> int:
    """Return a checksum of a batch or of columns. It reads little, and nothing that is lazy."""
    total = 0
    for buffer in islice(chain.from_iterable(map(_buffers, values)), _MOST_ITEMS):
        total = zlib.crc32(buffer, total)
    return total


def _buffers(value: Any, depth: int = _DEEPEST) -> Iterator[bytes]:
    if isinstance(value, (np.ndarray, np.generic)):
        step = value.size // _MOST_ELEMENTS + 1
        value = value if type(value) is np.ndarray else np.asarray(np.ma.filled(value))
        if value.flags.c_contiguous:
            some = value.ravel()[::step]
        else:
            some = value[np.unravel_index(np.arange(0, value.size, step), value.shape)]
        if some.dtype.kind in "biufcmM" and some.dtype.char not in "gG":
            yield some.tobytes()
        else:
            yield from _buffers(some[:SAMPLE_ROWS].tolist(), depth)
    elif isinstance(value, (str, bytes)):
        yield ascii(value[:_MOST_ELEMENTS]).encode()
    elif isinstance(value, _PLAIN):
        yield ascii(value).encode()
    elif depth:
        for child in _children(value):
            yield from _buffers(child, depth - 1)


def _children(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return value[:SAMPLE_ROWS]
    if isinstance(value, (dict, Example)):  # Other mappings may load each value that is asked for.
        return [value[key] for key in sorted(value.keys(), key=str)]
    kind = current_graph().leaf_kind(value)
    if kind is None:
        return () if callable(value) else attributes_of(value).values()
    with suppress(BridgeError):
        if kind.role == "target" and kind.layout == "table":
            return [convert(value[:SAMPLE_ROWS], "example", readonly=True)]
        # Reading a GPU's memory would wait for it.
        if kind.role == "target" and kind.family.is_dense and kind.describe(value).device == "cpu":
            return [borrower(current_graph())(value)]
    return ()
