"""Shortcuts that look at an Arrow type or schema, and describe no column."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub import Array
from bridgecore_tables.arrow.decimals import nearest_floats
from bridgecore_tables.arrow.flat import fixed_dtype, flat_values
from bridgecore_tables.column import Chunk

T = TypeVar("T")

_SCHEMAS_KEPT = 16
_NUMBERS = (pa.IntegerArray, pa.FloatingPointArray)
_LISTS = (pa.FixedSizeListArray, pa.ListArray, pa.LargeListArray)
# More rows than this are joined as they are cast, which needs no second copy of them all.
_MOST_JOINED = 1 << 21


def by_schema(decide: Callable[..., T]) -> Callable[..., T]:
    """Cache a function of a Schema. Further arguments may help it, but not change its answer.

    Comparing schemas is quick, and hashing one is not.
    """
    known: deque[tuple[Any, T]] = deque(maxlen=_SCHEMAS_KEPT)

    def cached(schema: Any, *helps: Any) -> T:
        for other, answer in tuple(known):
            if schema.equals(other, True):
                return answer
        known.appendleft((schema, answer := decide(schema, *helps)))
        return answer

    return cached


def plain_view(data: Any) -> Array | None:
    """Return a view of one chunk of numbers, or of lists of them of one length, with no null."""
    if type(data) is pa.ChunkedArray:
        data = data.chunk(0) if data.num_chunks == 1 else None
    if isinstance(data, _NUMBERS):
        return data.to_numpy() if data.is_cpu and not data.null_count else None
    if type(data) not in _LISTS or not data.is_cpu or data.null_count or not (rows := len(data)):
        return None
    if type(data) is pa.FixedSizeListArray:
        size = data.type.list_size
        start = data.offset * size
    else:
        ends = data.offsets.to_numpy()
        start, size = ends.item(0), ends.item(1) - ends.item(0)
        if ends.item(-1) != start + rows * size or np.count_nonzero(ends[1:] - ends[:-1] != size):
            return None
    items = data.values
    items = plain_view(items if len(items) == rows * size else items.slice(start, rows * size))
    return None if items is None else items.reshape(rows, size, *items.shape[1:])


def plain_values(data: Any, *, rounds: bool) -> Chunk | None:
    """Return `Table.values` for numbers with nulls or in chunks, booleans and decimals."""
    if not (data.is_cpu and (rows := len(data))):
        return None
    is_whole = type(data) is not pa.ChunkedArray or data.num_chunks == 1
    if (dtype := fixed_dtype(datatype := data.type)) in NUMERIC:
        if data.null_count or dtype == "bool":
            return flat_values(data, copy=False) if is_whole or rows <= _MOST_JOINED else None
        values = None if is_whole or rows > _MOST_JOINED else data.to_numpy()
        return Chunk(values) if values is not None and values.flags.writeable else None
    if not (rounds and is_whole and pa.types.is_decimal(datatype)) or data.null_count:
        return None
    chunk = data.chunk(0) if type(data) is pa.ChunkedArray else data
    floats = nearest_floats(chunk, None, exact=False)
    return None if floats is None else Chunk(floats)


def without_columns(rows: int) -> Any:
    """Return a RecordBatch that has only a length."""
    return pa.record_batch([pa.nulls(rows)], ["rows"]).select([])
