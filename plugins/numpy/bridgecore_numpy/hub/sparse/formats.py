"""Whether buffers suit a framework as they are, and new ones that do."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bridgecore import LossError, SizeError
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub.dtypes import NumpyDType, dtype_of, name_of
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.hub.memory import Array, address_of, allocate, view_memory
from bridgecore_numpy.hub.sparse.checks import Sparse
from bridgecore_numpy.sparse import Format
from bridgecore_numpy.tensors.sparse import CooTensor

# complex128 faults in vector instructions at any other address.
_ELEMENT_ALIGNMENT = 16
_INT32_MAX = 2**31 - 1


def index_arrays(tensor: Sparse) -> Sequence[Array]:
    """Return every buffer but the values."""
    return tensor.coords if isinstance(tensor, CooTensor) else (tensor.indices, tensor.indptr)


def fits(tensor: Sparse, buffers: Format) -> bool:
    """Return whether the framework can wrap all of the tensor's buffers."""
    indices, values = index_arrays(tensor), tensor.data
    dtype, name = indices[0].dtype, name_of(indices[0].dtype)
    if any(array.dtype != dtype for array in indices) or name not in buffers.index_dtypes():
        return False
    if max(*tensor.shape, tensor.nnz) > NUMERIC[name].high:
        return False
    if values.dtype == bool and values.view(np.uint8).max(initial=0) > 1:
        return False
    if isinstance(tensor, CooTensor) and buffers.coords != "apart":
        block = coords_block(tensor, buffers.coords)
        if block is None:
            return False
        indices = [block]
    return all(_is_plain(array, buffers.alignment) for array in (values, *indices))


def _is_plain(array: Array, alignment: int) -> bool:
    boundary = max(alignment, min(array.itemsize, _ELEMENT_ALIGNMENT))
    placed = not array.size or not address_of(array) % boundary
    return placed and array.flags.c_contiguous and array.dtype.isnative


def coords_block(tensor: CooTensor, order: str) -> Array | None:
    """Return the one array whose "rows" or "columns" the coordinates are, if there is one."""
    coords, count = tensor.coords, tensor.nnz
    first, rank = coords[0], len(coords)
    size = first.itemsize
    between, along = (count * size, size) if order == "rows" else (size, rank * size)
    address = address_of(first)
    for axis, indices in enumerate(coords if count else ()):
        placed = not axis or address_of(indices) == address + axis * between
        if not placed or (count > 1 and indices.strides[0] != along):
            return None
    shape = (rank, count) if order == "rows" else (count, rank)
    whole: Any = first.base
    is_like = type(whole) is np.ndarray and (whole.shape, whole.dtype) == (shape, first.dtype)
    # A block that fills its own memory can hold the coordinates in only one place.
    if is_like and whole.base is None and whole.flags.carray and first.flags.writeable:
        return whole  # type: ignore[no-any-return]
    return view_memory(address, shape, first.dtype, coords, writable=first.flags.writeable)


def index_dtype(current: NumpyDType, largest: int, buffers: Format) -> NumpyDType:
    """Return the source's index dtype if it will do, or else the closest that holds `largest`."""
    allowed = buffers.index_dtypes()
    if largest <= _INT32_MAX and allowed[0] in ("int32", "int64"):
        largest = _INT32_MAX  # All such sizes have one answer.
    return _index_dtype(current.itemsize, largest, allowed, buffers.narrows)


@lru_cache(maxsize=256)
def _index_dtype(width: int, largest: int, allowed: tuple[str, ...], narrows: bool) -> NumpyDType:
    roomy = [dtype_of(name) for name in allowed if largest <= NUMERIC[name].high]
    if not roomy:
        raise LossError(
            f"Indices up to {largest} do not fit the target's {allowed[-1]}. Turn on its 64-bit "
            "setting (x64 in JAX), or convert a smaller slice."
        )
    if narrows:
        return roomy[0]
    return next((dtype for dtype in roomy if dtype.itemsize >= width), roomy[-1])


def check_lines(shape: tuple[int, ...], buffers: Format) -> None:
    """Raise if the framework's objects for a matrix's columns cannot fit in memory."""
    try:
        check_size(buffers.bytes_per_column * shape[-1] * (len(shape) == 2))
    except SizeError:
        raise SizeError(
            f"Shape {shape} has too many columns: the target keeps an array for each, even an "
            "empty one. Transpose it, drop the empty columns, or convert to 'scipy'."
        ) from None


def new_coords(rank: int, count: int, dtype: NumpyDType, order: str, alignment: int) -> Array:
    """Return uninitialised coordinates, by axis, that are the "rows" or "columns" of a block."""
    if order == "columns":
        return allocate((count, rank), dtype, alignment).T
    return allocate((rank, count), dtype, alignment)
