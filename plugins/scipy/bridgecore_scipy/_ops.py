"""The calls into SciPy.

Its own conversions trust the indices and tidy the source in place, so the buffers are read
directly. Its constructors may narrow indices into a copy, so the buffers are assigned.
"""

from __future__ import annotations

from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse

from bridgecore import CooTensor, CscTensor, CsrTensor, LossError
from bridgecore.plugin import Traits
from bridgecore_numpy import hub
from bridgecore_numpy.hub.sparse import Sparse, buffers, coords_of


def traits(x: Any) -> Traits:
    return Traits(hub.name_of(x.dtype))


def read(x: Any) -> Sparse:
    """Return the buffers. Every route checks their bounds before it relies on them."""
    return _READERS[x.format](x)


def _read_coo(x: Any) -> Sparse:
    return CooTensor.unchecked(x.shape, *buffers(np.asarray(x.data), x.coords, False))


def _used(x: Any) -> tuple[Any, Any, Any]:
    """Return the values, indices and pointers, without the spare room at their ends."""
    values, indices, pointers = np.asarray(x.data), x.indices, x.indptr
    count = pointers.item(-1) if len(pointers) else 0
    if len(values) == len(indices) == count:
        return values, indices, pointers
    return values[:count], indices[:count], pointers


def _read_compressed(x: Any) -> Sparse:
    values, indices, pointers = _used(x)
    if len(shape := x.shape) == 1:
        row = CsrTensor((1, *shape), values, indices, pointers, copy=False)
        return CooTensor(x.shape, row.data, [row.indices], copy=False)
    cls = CsrTensor if x.format == "csr" else CscTensor
    return cls.unchecked(shape, *buffers(values, [indices, pointers], False))


def _read_bsr(x: Any) -> Sparse:
    blocks, indices, pointers = _used(x)
    count, height, width = blocks.shape
    grid = (x.shape[0] // height, x.shape[1] // width)
    rows, columns = coords_of(CsrTensor(grid, np.empty(count), indices, pointers, copy=False))
    down, across = np.indices((height, width)).reshape(2, -1)
    coords = [
        (outer.astype(np.int64)[:, None] * side + inner).ravel()
        for outer, side, inner in ((rows, height, down), (columns, width, across))
    ]
    return CooTensor(x.shape, blocks.ravel(), coords, copy=False)


def _read_lil(x: Any) -> Sparse:
    pointers = np.cumsum([0, *map(len, x.rows)])
    values, indices = np.array([*chain(*x.data)], x.dtype), np.fromiter(chain(*x.rows), np.int64)
    return CsrTensor(x.shape, values, indices, pointers, copy=False)


def _read_dia(x: Any) -> Sparse:
    # Zeros in a diagonal cannot be told from its padding, so they are not entries.
    diagonals, columns = np.nonzero(x.data)
    rows = columns - x.offsets[diagonals]
    inside = (rows >= 0) & (rows < x.shape[0]) & (columns < x.shape[1])
    values = x.data[diagonals[inside], columns[inside]]
    return CooTensor(x.shape, values, [rows[inside], columns[inside]], copy=False)


def _read_dok(x: Any) -> Sparse:
    coords = np.array(list(x.keys()), np.int64).reshape(-1, len(x.shape))
    return CooTensor(x.shape, np.array(list(x.values()), x.dtype), list(coords.T), copy=False)


_READERS = {
    "coo": _read_coo,
    "csr": _read_compressed,
    "csc": _read_compressed,
    "bsr": _read_bsr,
    "lil": _read_lil,
    "dia": _read_dia,
    "dok": _read_dok,
}


def to_array(tensor: Sparse) -> Any:
    return _wrap(tensor, "array")


def to_matrix(tensor: Sparse) -> Any:
    return _wrap(tensor, "matrix")


def as_coo_matrix(array: Any) -> Any:
    tensor = read(array)
    if len(tensor.shape) > 2:
        raise LossError(
            f"A SciPy matrix cannot have shape {tensor.shape}. Reshape it, or convert to 'scipy'."
        )
    if isinstance(tensor, CooTensor) and len(tensor.shape) == 1:
        (columns,) = tensor.coords
        tensor = CooTensor(
            (1, *tensor.shape), tensor.data, [np.zeros_like(columns), columns], False
        )
    return to_matrix(tensor)


@cache
def _model(layout: str, sort: str) -> tuple[Any, dict[str, Any] | None]:
    """Return the class, and the attributes of a canonical matrix if they serve any `_shape`."""
    cls = getattr(scipy.sparse, f"{layout}_{sort}")
    model, other = cls((1, 1)), cls((2, 3))
    changed = {key for key, item in vars(other).items() if repr(item) != repr(vars(model)[key])}
    model.has_canonical_format = True
    return cls, vars(model) if {"_shape"} <= changed <= {"_shape", "indptr"} else None


def _wrap(tensor: Sparse, sort: str) -> Any:
    (cls, attributes), shape = _model(tensor.layout, sort), tensor.shape
    if attributes is None or len(shape) != 2 or 0 in shape:
        result = cls(shape)
        result.has_canonical_format = True
    else:  # The constructor takes longer than a small copy, and makes a pointer for each row.
        result = object.__new__(cls)
        result.__dict__ = attributes.copy()
        result._shape = int(shape[0]), int(shape[1])
    result.data = tensor.data
    if isinstance(tensor, CooTensor):
        result.coords = tensor.coords
    else:
        result.indices, result.indptr = tensor.indices, tensor.indptr
    return result
