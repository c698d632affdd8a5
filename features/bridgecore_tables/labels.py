"""What the `label` functions of table kinds share."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bridgecore.extend import Kind
from bridgecore_numpy.hub import Array
from bridgecore_tables.example import Example

_COMMON = frozenset(map(np.dtype, ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")))
_SMALL = 1 << 15


def indexes_of(source: Any) -> list[Any]:
    """Return the pandas indexes that a value, or the columns of a mapping, bring for their rows."""
    if isinstance(source, Mapping) and not hasattr(source, "nnz"):
        return [index for column in dict(source).values() for index in indexes_of(column)]
    if hasattr(type(source), "iloc") and hasattr(source.index, "equals"):
        return [source.index]
    if hasattr(type(source), "dims") and hasattr(type(source), "indexes"):  # As in xarray.
        return [source.indexes[dim] for dim in source.dims[:1] if dim in source.indexes]
    return []


def has_labels(index: Any) -> bool:
    """Return whether a pandas index says more than the positions."""
    is_range = index.name is None and hasattr(index, "step")
    return not (is_range and (index.start, index.step) == (0, 1))


def is_small(array: Array) -> bool:
    """Return whether a plain copy of the array is the fastest, in a dtype that every table has."""
    return type(array) is np.ndarray and array.dtype in _COMMON and 0 < array.size <= _SMALL


def label_example(result: Example, like: Example, _source: object, named: bool) -> Example:
    """Return an Example with the names of `like=`, if it has none and the same shape."""
    if named or (result.num_rows, len(result)) != (like.num_rows, len(like)):
        return result
    pairs = zip(result.schema.values(), like, strict=True)
    schema = [replace(attribute, name=name) for attribute, name in pairs]
    return Example(dict(zip(like, result.values(), strict=True)), schema)


def is_named(kind: Kind, value: object) -> bool:
    """Return whether a table or column has names of its own."""
    return kind.layout == "table" or getattr(value, "name", None) not in (None, "")
