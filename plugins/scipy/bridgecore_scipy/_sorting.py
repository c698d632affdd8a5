"""SciPy's counting sort and scatter, which the hub borrows. NumPy's take several times as long.

SciPy's public methods build and check a new matrix around each pass, and sum duplicates without
noticing overflow. So the compiled passes are called directly, if they pass a trial.
"""

from __future__ import annotations

import importlib
from functools import cache
from typing import Any

import numpy as np

from bridgecore import CooTensor, CscTensor, CsrTensor
from bridgecore_numpy import hub
from bridgecore_numpy.hub.sparse import Sparse

# The passes only move values, so any dtype can travel as another of its size.
_BITS = {np.dtype(code).itemsize: np.dtype(code) for code in ("u1", "u2", "u4", "u8", "c16")}
_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


def compress(tensor: Sparse, axis: int) -> Sparse | None:
    passes = _passes()
    return _compress(passes, tensor, axis) if passes and tensor.dtype.itemsize in _BITS else None


def scatter(out: hub.Array, tensor: Any, values: hub.Array) -> bool:
    passes, rows, columns = _passes(), *out.shape
    indices, pointers = tensor.indices, tensor.indptr
    is_usual = indices.dtype == pointers.dtype in (_INT32, _INT64) and rows + columns < 2**31
    if not (passes and is_usual and values.itemsize <= 8):
        return False
    # The pass adds each value to a zero, which only as an integer keeps all of its bits.
    bits = _BITS[values.itemsize]
    passes.csr_todense(rows, columns, pointers, indices, values.view(bits), out.view(bits))
    return True


def _compress(passes: Any, tensor: Sparse, axis: int) -> Sparse:
    count, lines, others = tensor.nnz, tensor.shape[axis], tensor.shape[1 - axis]
    if isinstance(tensor, CooTensor):
        run, sizes = passes.coo_tocsr, [lines, others, count]
        given = tensor.coords[axis], tensor.coords[1 - axis]
    else:
        run, sizes = passes.csr_tocsc, [others, lines]
        given = tensor.indptr, tensor.indices
    index = _INT32 if given[1].itemsize <= 4 and max(count, lines, others) < 2**31 - 1 else _INT64
    pointers, indices = hub.allocate((lines + 1,), index, 1), hub.allocate((count,), index, 1)
    values, bits = hub.allocate((count,), tensor.dtype, 1), _BITS[tensor.dtype.itemsize]
    inputs = np.ascontiguousarray(given[0], index), np.ascontiguousarray(given[1], index)
    run(*sizes, *inputs, tensor.data.view(bits), pointers, indices, values.view(bits))
    return (CscTensor if axis else CsrTensor).unchecked(tensor.shape, values, [indices, pointers])


@cache
def _passes() -> Any:
    """Return SciPy's non-public module of passes, or None if it does not work as expected."""
    trial = CooTensor((2, 3), np.array([5, 6, 7]), np.array([[1, 0, 1], [2, 2, 0]]), copy=False)
    try:
        passes = importlib.import_module("scipy.sparse._sparsetools")
        result: Any = _compress(passes, _compress(passes, trial, 1), 0)
        dense = np.zeros(trial.shape, trial.dtype)
        passes.csr_todense(*trial.shape, result.indptr, result.indices, result.data, dense)
    except Exception:
        return None
    found = [array.tolist() for array in (result.data, result.indices, result.indptr, dense)]
    return passes if found == [[6, 7, 5], [2, 0, 2], [0, 1, 3], [[0, 0, 6], [7, 0, 5]]] else None
