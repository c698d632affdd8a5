"""Columns as Arrow arrays, for every library that is built on them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa

from bridgecore.plugin import NUMERIC, Cast, Sharing
from bridgecore_numpy.hub import Array
from bridgecore_tables.adjust import adjusted, filled
from bridgecore_tables.arrow.flat import of_numbers, timestamp_type
from bridgecore_tables.arrow.nested import bitmap, copied, parts
from bridgecore_tables.arrow.objects import REFUSALS, from_python, inferred, refusal
from bridgecore_tables.arrow.read import from_arrow
from bridgecore_tables.column import TEXT, Column
from bridgecore_tables.table import Table
from bridgecore_tables.writer import Writer, memory_obstacle

_ROWS_PER_SCAN = 1 << 14


class ArrowWriter(Writer):
    """The base for libraries whose columns are made through Arrow."""

    contiguous = True

    def adjusted(self, column: Column, cast: Cast, *, check: bool) -> Column:
        """Also fill the keys that some dicts lack, as they become nulls in Arrow."""
        column = adjusted(column, cast, check=check)
        is_objects = column.native is None or isinstance(column.native, np.ndarray)
        if (
            cast.fill is None
            or column.dtype != "object"
            or column.arrow is not None
            or not is_objects
        ):
            return column
        made = from_arrow(column.name, to_arrow(column, copy=True))
        if any(map(pa.types.is_struct, parts(made.arrow.type))):
            made = filled(made, cast.fill)
        return made.replaced(obstacle=column.obstacle, fresh=True)

    def only_array(self, vector: Table, sharing: Sharing) -> Any:
        """Return a vector's `arrow_columns`, or None if it has to be described."""
        vector = vector if sharing.owed else vector.pinned()
        (array,) = vector.arrow_columns(copy=bool(sharing.owed)) or [None]
        return array

    def completed(
        self, table: Table, arrays: list[Any], cast: Cast, sharing: Sharing
    ) -> dict[int, Column]:
        """Replace each None among `table.arrow_columns()`, and return the columns that took."""
        positions = [at for at, array in enumerate(arrays) if array is None]
        if not positions:
            return {}
        columns, made = self.write_some(table, [*map(table.column, positions)], cast, sharing)
        for at, array in zip(positions, made, strict=True):
            arrays[at] = array
        return dict(zip(positions, columns, strict=True))

    def obstacle(self, column: Column) -> str | None:
        """Return why Arrow cannot share the column's values. A bitmap of nulls is not counted."""
        if column.arrow is not None:
            return None
        if column.dtype in ("bool", "datetime64[D]"):
            return "Arrow packs booleans and dates more tightly"
        if column.dtype in TEXT:
            return "its text is encoded"
        if column.vocabulary is not None:
            return "its categories are encoded"
        return column.obstacle or memory_obstacle(column, contiguous=True)

    def check(self, column: Column) -> None:
        """Raise what `to_arrow` would."""
        if column.arrow is not None or column.dtype in NUMERIC:
            return
        if column.vocabulary is not None:
            self.check(_vocabulary(column))
        elif column.dtype in TEXT:
            values, nulls = column.whole()
            for low in range(0, len(values), _ROWS_PER_SCAN):
                rows = slice(low, low + _ROWS_PER_SCAN)
                _text(
                    column,
                    values[rows].ravel(),
                    None if nulls is None else nulls[rows].ravel(),
                    low,
                )
        elif not column.is_time or column.dtype == "datetime64[D]" or column.zone is not None:
            to_arrow(column, copy=False)  # Only Arrow can tell what it makes of these.


def to_arrow(column: Column, *, copy: bool) -> Any:
    """Return the column as a ChunkedArray."""
    if column.arrow is not None:
        return copied(column.arrow) if copy else column.arrow
    if column.dtype == "object" and hasattr(column.native, "__arrow_array__"):
        array = pa.chunked_array([pa.array(column.native)])
        return copied(array)
    is_listed = column.dtype == "string" and isinstance(column.native, (list, tuple))
    if is_listed and (array := from_python(column.native, str)) is not None:
        return _chunked(array)
    values, nulls = column.whole(copy=copy and column.storage().kind not in "Ob")
    if column.vocabulary is not None:
        words = to_arrow(_vocabulary(column), copy=True).combine_chunks()
        codes = of_numbers(values, nulls)
        return pa.chunked_array(
            [pa.DictionaryArray.from_arrays(codes, words, None, column.ordered)]
        )
    mask = None if nulls is None else nulls.ravel()
    array = _flat(column, values.ravel(), mask)
    masks = column.null_axes(nulls) if nulls is not None and column.shape else []
    for axis in range(values.ndim - 1, 0, -1):
        rows = math.prod(values.shape[:axis])
        gone = bitmap(masks[axis - 1].ravel()) if axis <= len(masks) else None
        datatype = pa.list_(array.type, values.shape[axis])
        array = pa.Array.from_buffers(datatype, rows, [gone], children=[array])
    return _chunked(array)


def _chunked(array: Any) -> Any:
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _vocabulary(column: Column) -> Column:
    assert column.vocabulary is not None
    column.vocabulary.name = column.name
    return column.vocabulary


def _flat(column: Column, values: Array, nulls: Array | None) -> Any:
    if column.dtype in TEXT:
        return _text(column, values, nulls, 0)
    if column.dtype in NUMERIC:
        return of_numbers(values, nulls)
    if not column.is_time:
        return inferred(column, values, nulls)
    counts = values.astype(column.dtype, copy=False).view(np.int64)  # In the machine's byte order.
    unit = np.datetime_data(values.dtype)[0]
    if unit == "D":
        days = counts.astype(np.int32)
        if (lost := (days != counts) & (True if nulls is None else ~nulls)).any():
            raise refusal(column, int(lost.argmax()), "a date beyond Arrow's range")
        return of_numbers(days, nulls, pa.date32())
    try:
        datatype = (
            timestamp_type(unit, column.zone) if values.dtype.kind == "M" else pa.duration(unit)
        )
    except REFUSALS as error:
        raise refusal(column, 0, f"the time zone {column.zone!r}") from error
    return of_numbers(counts, nulls, datatype)


def _text(column: Column, values: Array, nulls: Array | None, start: int) -> Any:
    try:
        return pa.array(values, pa.string() if column.dtype == "string" else pa.binary(), nulls)
    except UnicodeError as error:
        bad = getattr(error, "object", None)
        row = next((i for i, text in enumerate(values) if isinstance(text, str) and text == bad), 0)
        raise refusal(column, start + row, "text that is not valid Unicode") from error
