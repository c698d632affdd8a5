"""Arrow's numbers and times as NumPy's vectors, and back, by their buffers."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from bridgecore_numpy.hub import Array, address_of
from bridgecore_tables.arrow.nested import bitmap, buffer_of, by_type
from bridgecore_tables.column import Chunk

_BYTE, _BOOL = np.dtype(np.uint8), np.dtype(bool)
_IN_ONE_RUN = 0x101  # NumPy's flags for contiguous and aligned.


@by_type
def fixed_dtype(datatype: Any) -> str | None:
    """Return the name of the NumPy dtype for a type of numbers or times."""
    if types.is_boolean(datatype):
        return "bool"
    if types.is_integer(datatype) or types.is_floating(datatype):
        prefix = "float" if types.is_floating(datatype) else str(datatype).rstrip("0123456789")
        return f"{prefix}{datatype.bit_width}"
    if types.is_timestamp(datatype):
        return f"datetime64[{datatype.unit}]"
    if types.is_duration(datatype):
        return f"timedelta64[{datatype.unit}]"
    return "datetime64[D]" if types.is_date(datatype) else None


def flat_values(data: Any, *, copy: bool) -> Chunk:
    """Return the values and nulls of an Array or ChunkedArray whose type has a `fixed_dtype`.

    With `copy`, they are the caller's own.
    """
    chunk = data
    if type(data) is pa.ChunkedArray:
        chunk = data.chunk(0) if data.num_chunks == 1 else data.combine_chunks()
    values = values_of(chunk, fixed_dtype(chunk.type) or "")
    return Chunk(values.copy() if copy and not values.flags.writeable else values, nulls_of(chunk))


def values_of(chunk: Any, dtype: str) -> Array:
    """Return an array's values. They are a read-only view, but for booleans and dates."""
    if not len(chunk):
        return np.empty(0, dtype)
    if dtype == "bool":
        return _bits(chunk.buffers()[1], chunk)
    raw = dtype
    if dtype == "datetime64[D]":
        raw = "int32" if types.is_date32(chunk.type) else "datetime64[ms]"
    values = buffer_of(chunk, 1, raw, len(chunk))
    return values if raw == dtype else values.astype(dtype)


def nulls_of(chunk: Any) -> Array | None:
    """Return an array's mask of nulls, if it has any."""
    if not chunk.null_count:
        return None
    bitmap = chunk.buffers()[0]
    return np.ones(len(chunk), bool) if bitmap is None else _bits(bitmap, chunk, invert=True)


def _bits(buffer: Any, chunk: Any, *, invert: bool = False) -> Array:
    (start, skip), rows = divmod(chunk.offset, 8), len(chunk)
    packed = np.frombuffer(buffer, _BYTE, (skip + rows + 7) // 8, start)
    bits = np.unpackbits(~packed if invert else packed, None, skip + rows, "little").view(_BOOL)
    return bits[skip:] if skip else bits


def over_values(values: Array, nulls: Array | None, datatype: Any, keeps: object = None) -> Any:
    """Return an array of that type over a vector in the machine's byte order.

    It shares the values where Arrow can, and then holds `keeps` too.
    """
    if values.dtype.kind == "b":
        data = np.packbits(values, bitorder="little")
    else:
        data = values if values.flags.num & _IN_ONE_RUN == _IN_ONE_RUN else values.copy()
    buffer = pa.foreign_buffer(address_of(data), data.nbytes, (data, keeps))
    # NumPy packs a mask much faster than `pa.array` does.
    return pa.Array.from_buffers(
        datatype, len(values), [None if nulls is None else bitmap(nulls), buffer]
    )


def of_numbers(values: Array, nulls: Array | None, datatype: Any = None) -> Any:
    """Return `over_values` for any byte order, by default in the values' own type."""
    values = values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    return over_values(values, nulls, datatype or pa.from_numpy_dtype(values.dtype))


def timestamp_type(unit: str, zone: Any) -> Any:
    """Return `pa.timestamp`, which for each zone object tries to import the libraries of zones."""
    return _timestamp_type(unit, zone, repr(zone))


@by_type
def _timestamp_type(unit: str, zone: Any, _spelled: str) -> Any:
    """`_spelled` is the zone's repr, as zones of one offset are equal whatever their names."""
    return pa.timestamp(unit, zone)
