"""The everyday blocks of a frame as Arrow arrays, with no column described."""

from __future__ import annotations

from collections.abc import Callable
from datetime import date
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bridgecore_numpy.hub import Array
from bridgecore_numpy.tables import has_nat
from bridgecore_pandas._internals import blocks_of, counts_of, masked_parts, values_of
from bridgecore_tables.arrow import from_python, over_values, timestamp_type

_TYPES = {
    np.dtype(code): pa.from_numpy_dtype(np.dtype(code))
    for code in ("?", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}
_ENCODED = (pa.DictionaryType, pa.RunEndEncodedType, pa.BaseExtensionType)
# Of a smaller block, one pass finds out whether it has a NaN at all.
_SMALL_BLOCK = 1 << 16
# This many objects stay in the cache between the look at their classes and their conversion.
_RUN = 1 << 13


def arrays_of(frame: Any, pin: object) -> list[Any]:
    """Return each column's array, or None for one that has to be described. They keep `pin`."""
    arrays: list[Any] = [None] * len(frame.columns)
    for block in blocks_of(frame):
        values = block.values
        cls: type = type(values)
        if make := _maker(cls):
            made = make(values, pin)
            for position, array in zip(block.mgr_locs.as_array.tolist(), made, strict=False):
                arrays[position] = array
    return arrays


def array_of(values: Any, pin: object) -> list[Any]:
    """Return what `arrays_of` does, for the values of a Series."""
    cls: type = type(values)
    make = _maker(cls)
    return make(values[None] if cls is np.ndarray else values, pin) if make else []


@lru_cache(maxsize=64)
def _maker(cls: type) -> Callable[[Any, object], list[Any]] | None:
    if issubclass(cls, pd.arrays.ArrowExtensionArray):
        return _in_arrow
    if cls in (pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray):
        return _masked
    if cls in (pd.arrays.DatetimeArray, pd.arrays.TimedeltaArray):
        return _times
    if cls is pd.Categorical:
        return _categories
    return _numbers if cls is np.ndarray else None


def _in_arrow(array: Any, _pin: object) -> list[Any]:
    data = array.__arrow_array__()
    return [] if isinstance(data.type, _ENCODED) else [data]


def _numbers(block: Array, pin: object) -> list[Any]:
    if (datatype := _TYPES.get(block.dtype)) is None:
        return [*map(_objects, block)] if block.dtype.hasobject else []
    block = block if block.strides[1] == block.itemsize else np.ascontiguousarray(block)
    if block.dtype.kind != "f" or (block.size < _SMALL_BLOCK and not _has_nan(block.ravel("K"))):
        return [over_values(row, None, datatype, pin) for row in block]
    return [over_values(row, row != row if _has_nan(row) else None, datatype, pin) for row in block]


def _objects(values: Array) -> Any:
    """Return text, dates or ragged lists. Among numbers, pandas would take NaN for a null."""
    if (cls := type(values[0])) is not date or len(values) <= _RUN:
        return from_python(values.tolist()) if cls in (str, date, list) else None
    runs = [from_python(values[at : at + _RUN].tolist()) for at in range(0, len(values), _RUN)]
    is_dates = all(run is not None and run.type == runs[0].type for run in runs)
    return pa.concat_arrays(runs) if is_dates else None


def _has_nan(values: Array) -> bool:
    smallest = values[values.argmin()]  # That is the first NaN, if there is one.
    return bool(smallest != smallest)


def _masked(array: Any, pin: object) -> list[Any]:
    values, nulls = masked_parts(array)
    datatype = _TYPES.get(values.dtype)
    return [] if datatype is None else [over_values(values, nulls, datatype, pin)]


def _categories(array: Any, _pin: object) -> list[Any]:
    """Return a copy of codes and of their text, if pandas holds that in Arrow."""
    words, codes = values_of(array.categories), array.codes
    if type(words) is not pd.arrays.ArrowStringArray or not len(words):
        return []
    nulls = codes < 0 if codes[codes.argmin()] < 0 else None
    indices = over_values(codes.copy(), nulls, _TYPES[codes.dtype])
    words = pa.concat_arrays(words.__arrow_array__().chunks)
    return [pa.DictionaryArray.from_arrays(indices, words, ordered=bool(array.ordered), safe=False)]


def _times(array: Any, pin: object) -> list[Any]:
    try:
        is_span = type(array) is pd.arrays.TimedeltaArray
        datatype = pa.duration(array.unit) if is_span else timestamp_type(array.unit, array.tz)
    except (pa.ArrowException, TypeError, ValueError):
        return []
    rows = counts_of(array).reshape(-1, array.shape[-1])
    return [over_values(r, r == -(2**63) if has_nat(r) else None, datatype, pin) for r in rows]
