"""Shortcuts that look at an Arrow type or schema, and describe no column."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import pyarrow as pa

from bridgecore_numpy.hub import Array

T = TypeVar("T")

_SCHEMAS_KEPT = 16
_NUMBERS = (pa.IntegerArray, pa.FloatingPointArray)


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
    """Return a view of one chunk of numbers, or of fixed-size lists of them, that has no null."""
    if isinstance(data, pa.ChunkedArray):
        data = data.chunk(0) if data.num_chunks == 1 else None
    if (
        not isinstance(data, (*_NUMBERS, pa.FixedSizeListArray))
        or not data.is_cpu
        or data.null_count
    ):
        return None
    if isinstance(data, _NUMBERS):
        return data.to_numpy()  # type: ignore[no-any-return]
    rows, size = len(data), data.type.list_size
    items = plain_view(data.values.slice(data.offset * size, rows * size))
    return None if items is None else items.reshape(rows, size, *items.shape[1:])


def without_columns(rows: int) -> Any:
    """Return a RecordBatch that has only a length."""
    return pa.record_batch([pa.nulls(rows)], ["rows"]).select([])
