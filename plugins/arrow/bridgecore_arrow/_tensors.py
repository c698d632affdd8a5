"""Shortcuts between a table and its columns as tensors, for numbers and text without nulls.

They save the cost of describing each column, which is most of the time for a batch.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from bridgecore import Attribute, BridgeError, Example, Schema, convert
from bridgecore.plugin import traits_of
from bridgecore_tables import arrow

_NUMBERS = {
    name: pa.from_numpy_dtype(np.dtype(name))
    for name in (*(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)), "float32", "float64")
}
_MOST_SORTS = 256
_plain_sorts: set[tuple[type, object]] = set()
"""The classes and dtypes that have been found to be tensors of such numbers."""


def from_mapping(wrapped: Any, like: object) -> Any:
    """Return the table for a dict of tensors, which may have lists among them."""
    columns = getattr(wrapped, "columns", None)
    if like is not None or type(columns) is not dict or {*map(type, columns)} != {str}:
        return None
    tensors = [value for value in columns.values() if type(value) is not list]
    try:
        if not tensors or not all(map(_is_plain, tensors)):
            return None
        arrays = [
            arrow.from_python(v) if type(v) is list else _of_tensor(v) for v in columns.values()
        ]
        if any(array is None for array in arrays):
            return None
        return pa.Table.from_arrays(arrays, list(columns))
    except (AttributeError, BridgeError, pa.ArrowException, OverflowError, TypeError, ValueError):
        return None


def _is_plain(value: Any) -> bool:
    """Return whether the value is a tensor of numbers, with no mask or unit."""
    if not hasattr(cls := type(value), "__dlpack__") or not hasattr(value, "shape"):
        return False
    if (cls, value.dtype) not in _plain_sorts:
        is_subclass = cls is not np.ndarray and issubclass(cls, np.ndarray)
        if is_subclass or traits_of(value).dtype not in _NUMBERS:
            return False
        if len(_plain_sorts) < _MOST_SORTS:
            _plain_sorts.add((cls, value.dtype))
    return True


def _of_tensor(value: Any) -> Any:
    copy = convert(value, "numpy", copy=True)
    if type(copy) is not np.ndarray or not (copy.ndim and copy.size):
        raise TypeError("The general way takes it.")
    datatype = pa.from_numpy_dtype(copy.dtype)
    array = pa.Array.from_buffers(datatype, copy.size, [None, pa.py_buffer(copy)])
    for length in copy.shape[:0:-1]:
        array = pa.FixedSizeListArray.from_arrays(array, length)
    return array


def to_example(table: Any, like: object) -> Example | None:
    """Return an Example over the table's memory."""
    if like is not None or not (table.num_rows and table.is_cpu):
        return None
    if (schema := _schema_for(table.schema)) is None:
        return None
    columns = {}
    for (name, attribute), data in zip(schema.items(), table.columns, strict=True):
        values = _texts(data) if attribute.dtype == "string" else arrow.plain_view(data)
        if values is None:
            return None
        columns[name] = values
    return Example.unchecked(columns, schema)


@arrow.by_schema
def _schema_for(schema: Any) -> Schema | None:
    if b"pandas" in (schema.metadata or ()) or len({*schema.names}) != len(schema):
        return None
    attributes = []
    for name, datatype in zip(schema.names, schema.types, strict=True):
        shape = []
        while types.is_fixed_size_list(datatype) and datatype.list_size:
            shape.append(datatype.list_size)
            datatype = datatype.value_type
        is_text = not shape and (types.is_string(datatype) or types.is_large_string(datatype))
        if not (is_text or datatype in _NUMBERS.values()):
            return None
        attributes.append(Attribute(name, arrow.fixed_dtype(datatype) or "string", tuple(shape)))
    return Schema(attributes)


def _texts(data: Any) -> Any:
    try:
        return None if data.null_count else data.to_numpy()
    except pa.ArrowException:  # It is no valid UTF-8.
        return None
