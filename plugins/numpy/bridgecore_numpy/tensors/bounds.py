"""Refuses sparse buffers that a framework would read out of bounds."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from bridgecore import LossError, SizeError, convert
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub import Array, name_of
from bridgecore_numpy.hub.casting import largest_unsigned

_MAX_LENGTH = 2**63 - 1
_FIX = "Correct the indices or the shape."


def buffers(data: object, indices: Iterable[object], copy: bool) -> tuple[Array, list[Array]]:
    """Return a constructor's arguments as flat host arrays."""
    if not isinstance(indices, (list, tuple)):
        indices = np.atleast_2d(_host(indices, copy))
    values, positions = _flat(data, copy), []
    if values.dtype.kind not in "biufc" and name_of(values.dtype) not in NUMERIC:
        raise LossError(
            f"Sparse values of dtype {name_of(values.dtype)} are not numbers. Encode them."
        )
    for item in indices:
        if (array := _flat(item, copy)).dtype.kind not in "iu":
            if array.size:
                raise LossError(
                    f"Indices of dtype {array.dtype} are not integers. Cast them first."
                )
            array = np.empty(0, np.int64)
        positions.append(array)
    return values, positions


def _flat(value: Any, copy: bool) -> Array:
    array = value if type(value) is np.ndarray and not copy else _host(value, copy)
    if array.ndim != 1:
        raise LossError("A sparse tensor's values and indices are flat. Pass arrays of rank 1.")
    return array


def _host(value: Any, copy: bool) -> Array:
    if type(value) is np.ndarray and not copy:
        return value
    return np.asarray(convert(value, "tensor", copy=bool(copy)))


def check(tensor: Any) -> None:
    """Raise `LossError` if an index or pointer is out of its bounds."""
    shape, count, layout = tensor.shape, len(tensor.data), tensor.layout
    if shape and max(shape) > _MAX_LENGTH:
        raise SizeError(f"Shape {shape} is beyond 64-bit indices. Pass a smaller one.")
    if layout == "coo":
        coords = tensor.coords
        if not shape or len(coords) != len(shape):
            raise LossError(
                f"Shape {shape} comes with {len(tensor.coords)} index arrays. "
                "A sparse tensor has at least one axis, and one array for each."
            )
        for axis, indices in enumerate(coords):
            _check_indices(indices, count, shape[axis], axis)
        return
    if len(shape) != 2:
        raise LossError(f"Shape {shape} is no matrix, as {tensor.layout} needs. Use a CooTensor.")
    major, pointers = layout == "csc", tensor.indptr
    if len(pointers) != shape[major] + 1:
        raise LossError(
            f"Shape {shape} needs {shape[major] + 1} pointers, not {len(pointers)}. {_FIX}"
        )
    if pointers.item(0) != 0 or pointers.item(-1) != count:
        raise LossError(
            f"The pointers run from {pointers[0]} to {pointers[-1]}, and must run from 0 to the "
            f"{count} entries. {_FIX}"
        )
    falls = pointers[1:] < pointers[:-1]
    if shape[major] and falls.item(first := falls.argmax()):
        raise LossError(f"The pointers fall after position {first}. {_FIX}")
    _check_indices(tensor.indices, count, shape[1 - major], 1 - major)


def _check_indices(indices: Array, count: int, length: int, axis: int) -> None:
    if len(indices) != count:
        raise LossError(f"There are {count} values and {len(indices)} indices. {_FIX}")
    if not count:
        return
    top = largest_unsigned(indices)
    if top >= length or (top >> (8 * indices.itemsize - 1) and indices.dtype.kind == "i"):
        entry = int(indices.argmin() if indices.min() < 0 else indices.argmax())
        raise LossError(
            f"Entry {entry} has index {indices[entry]} on axis {axis}, of length {length}. {_FIX}"
        )


def major_axis(layout: str) -> int:
    """Return the axis that the layout sorts by first."""
    return 1 if layout == "csc" else 0
