"""Arrow's everyday types as pandas' arrays, planned once for each schema.

A maker takes a ChunkedArray. It returns None for values that need the general way, which
describes the column and names the row of a loss.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import types

from bridgecore_numpy.hub.tiling import in_parallel
from bridgecore_numpy.tables import Column, Table, has_nat
from bridgecore_pandas import _arrays
from bridgecore_pandas._blocks import is_masked
from bridgecore_pandas._internals import zoned_array
from bridgecore_tables import arrow

Maker = Callable[[Any], Any]

_LARGE_TEXT = pa.large_string()
# Joining the chunks of all columns at once takes memory, so a larger table goes column by column.
_MOST_JOINED = 1 << 22
_FIRST_ROWS = 16
# Below this many entries no thread would be started.
_FEW_ENTRIES = 1 << 16


class _Plan(NamedTuple):
    """A maker for each column, and about how many bytes of a row they write."""

    makers: list[Maker]
    row_bytes: int


def arrays_of(table: Table, data: Any, *, shares: bool) -> list[Any]:
    """Return each column of the table's `as_arrow()`, or None for one that has to be described.

    A vector of NumPy's is still to be copied into a block. Any other array is ready. With
    `shares`, it may share the memory that pandas keeps in Arrow.
    """
    data = data if type(data) is pa.Table else pa.Table.from_batches([data])
    (makers, row_bytes), columns, rows = _plan(data.schema, table), data.columns, data.num_rows
    makers = makers if shares else [_described if m in _SHARING else m for m in makers]
    entries = rows * len(makers)
    if entries <= _FEW_ENTRIES:
        return [make(column) for make, column in zip(makers, columns, strict=True)]
    arrays: list[Any] = [None] * len(makers)

    def work(run: Sequence[int]) -> None:
        for at in run:
            if makers[at] is not _numbers or entries <= _MOST_JOINED or columns[at].num_chunks == 1:
                arrays[at] = makers[at](columns[at])

    joins = sum(8 for column in columns if column.num_chunks > 1)
    in_parallel(work, range(len(makers)), rows * (row_bytes + joins))
    return arrays


def listed_text(items: Sequence[str | None]) -> Any:
    """Return a list of text as pandas' array, or None if some of it is not valid Unicode."""
    if (data := arrow.from_python(items, str)) is None:
        return None
    return _text(data if type(data) is pa.ChunkedArray else pa.chunked_array([data]))


@arrow.by_schema
def _plan(schema: Any, table: Table) -> _Plan:
    makers = [_maker(table.column(at), datatype) for at, datatype in enumerate(schema.types)]
    return _Plan(makers, 16 * sum(map(types.is_string_view, schema.types)))


def _maker(column: Column, datatype: Any) -> Maker:
    own = column.pandas_dtype or ""
    if column.is_index or own.endswith("[pyarrow]") or own == "string":
        return _described
    if (dtype := arrow.fixed_dtype(datatype)) == "float16":
        return _described
    if dtype and column.is_time:
        return _time_maker(dtype, column.zone)
    if dtype:
        return _masked if is_masked(column) else _booleans if dtype == "bool" else _numbers
    if types.is_dictionary(datatype):
        return _categories if _is_text(datatype.value_type) else _described
    if _is_text(datatype):
        return _text
    if arrow.without_views(datatype) != datatype:
        return _described
    if types.is_list(datatype) or types.is_large_list(datatype):
        return _ragged
    is_kept = types.is_struct(datatype) or types.is_decimal(datatype)
    return pd.arrays.ArrowExtensionArray if is_kept else _described


def _is_text(datatype: Any) -> bool:
    return _arrays.TEXT_IS_ARROW and datatype in (pa.string(), _LARGE_TEXT, pa.string_view())


def _time_maker(dtype: str, zone: Any) -> Maker:
    try:
        zoned = None if zone is None else pd.DatetimeTZDtype(np.datetime_data(dtype)[0], zone)
    except (KeyError, ValueError, TypeError):
        return _described
    return partial(_times, zoned)


def _described(_data: Any) -> None:
    return None


def _numbers(data: Any) -> Any:
    if not data.null_count:
        return data.to_numpy()
    return _arrays.numbers(*arrow.flat_values(data, copy=True))


def _booleans(data: Any) -> Any:
    return _arrays.numbers(*arrow.flat_values(data, copy=True))


def _masked(data: Any) -> Any:
    return _arrays.masked(*arrow.flat_values(data, copy=True))


def _times(zoned: Any, data: Any) -> Any:
    values, nulls = arrow.flat_values(data, copy=True)
    if has_nat(values):
        return None
    if nulls is not None:
        values[nulls.nonzero()] = "NaT"
    if zoned is not None:
        return zoned_array(values, zoned)
    return (_arrays.dates(values) if values.dtype == "M8[D]" else values)[None]


def _text(data: Any) -> Any:
    return _arrays.TEXT.__from_arrow__(arrow.recast(data, _LARGE_TEXT))


def _categories(data: Any) -> Any:
    if data.num_chunks != 1:
        return None
    chunk = data.chunk(0)
    words = arrow.recast(pa.chunked_array([pa.concat_arrays([chunk.dictionary])]), _LARGE_TEXT)
    if words.null_count or not 0 < len(words) == len(words.unique()):
        return None
    codes, nulls = arrow.flat_values(chunk.indices, copy=False)
    return _arrays.categorical(codes, nulls, _text(words), ordered=chunk.type.ordered)


def _ragged(data: Any) -> Any:
    """Keep lists whose first rows differ in length. Those of one length may be embeddings."""
    chunk = data.chunk(0)
    ends = chunk.slice(0, _FIRST_ROWS).offsets.to_pylist() if len(chunk) else []
    if chunk.null_count or len({*map(int.__sub__, ends[1:], ends)}) < 2:
        return None
    return pd.arrays.ArrowExtensionArray(data)


_SHARING = (_text, _ragged, pd.arrays.ArrowExtensionArray)
