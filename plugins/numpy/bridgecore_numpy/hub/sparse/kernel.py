"""The sparse copy. It checks, sorts, sums, casts and lays out the buffers for the target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from bridgecore import LossError, SizeError
from bridgecore.plugin import Cast, Preview
from bridgecore_numpy.hub import kernel as dense
from bridgecore_numpy.hub.dtypes import NumpyDType
from bridgecore_numpy.hub.kernel import Job
from bridgecore_numpy.hub.limits import WORTH_ASKING, check_size
from bridgecore_numpy.hub.memory import MALLOC_ALIGNMENT, Array, allocate
from bridgecore_numpy.hub.sparse.checks import Sparse, in_order, is_canonical
from bridgecore_numpy.hub.sparse.formats import check_lines, index_arrays, index_dtype, new_coords
from bridgecore_numpy.hub.sparse.order import coords_of, in_runs
from bridgecore_numpy.hub.sparse.scatter import to_dense
from bridgecore_numpy.hub.sparse.values import (
    Rules,
    copy_of,
    rules_for,
    summed,
    values_of,
    write_values,
)
from bridgecore_numpy.hub.tiling import in_parallel
from bridgecore_numpy.sparse import Format
from bridgecore_numpy.tensors.bounds import check, major_axis
from bridgecore_numpy.tensors.sparse import CooTensor, CscTensor, CsrTensor

DENSE_LIMIT = 1 << 30
"""The most bytes that a sparse value may take as a dense one, without `layout="dense"`."""

# From here on, the checks take several times as long as starting a thread.
_MANY_ENTRIES = 1 << 19
_FEW_LINES = 256
_INT32 = np.dtype(np.int32)


def copy(value: Sparse | Array, layout: str, cast: Cast) -> Any:
    """Return a canonical copy of a sparse tensor or dense array in the layout, or a dense array."""
    job, buffers, compress, _ = rules = _checked_rules(value, layout, cast)
    if isinstance(value, np.ndarray):
        source: Sparse = _nonzeros(value)
    elif value.layout == layout and _suits_two_threads(value, job):
        if result := _copy_while_checking(source := value, job, buffers):
            return result
    else:
        check(source := value)
    if layout == "dense":
        return to_dense(source, rules, cast.alignment)
    if (layout == "csc") == (source.layout == "csc") and (source is not value or in_order(source)):
        dtype = _index_dtype(value, source, buffers)
        return _laid_out(source, layout, job, buffers, dtype, is_new=False)
    tensor, job = summed(source, major_axis(layout), job, compress)
    # A counting sort has made new buffers already.
    is_new = not isinstance(tensor, CooTensor)
    return _laid_out(tensor, layout, job, buffers, _index_dtype(value, tensor, buffers), is_new)


def preview(value: Sparse | Array, layout: str, cast: Cast) -> Preview:
    """Raise what `copy` would. Only entries that are out of order are gathered to find out."""
    job, buffers, *_ = _checked_rules(value, layout, cast)
    if isinstance(value, np.ndarray):
        if job.can_lose:
            dense.write(None, np.asarray(value), job.for_values(np.asarray(value)))
        count, current = int(np.count_nonzero(value)), _INT32
    else:
        canonical = is_canonical(value)
        current = index_arrays(value)[0].dtype
        if not canonical:
            value, job = summed(value, major_axis(value.layout), job)
        if job.can_lose:
            write_values(None, value, job)
        count = value.nnz
    if layout == "dense":
        return Preview(job.choice.dtype, check_size(math.prod(value.shape) * job.dtype.itemsize))
    indices = (
        count * len(value.shape) if layout == "coo" else count + value.shape[major_axis(layout)] + 1
    )
    width = index_dtype(current, max(*value.shape, count), buffers).itemsize
    return Preview(job.choice.dtype, count * job.dtype.itemsize + indices * width)


def _checked_rules(value: Sparse | Array, layout: str, cast: Cast) -> Rules:
    """Return the rules for the value, once its shape and size are checked."""
    if not (shape := value.shape):
        raise LossError("A scalar has no sparse form. Reshape it to rank 1 first.")
    rules = rules_for(value.dtype, cast)
    if layout == "dense":
        nbytes = math.prod(shape) * rules.job.dtype.itemsize
        if nbytes > DENSE_LIMIT and cast.layout is None:
            raise SizeError(
                f"As a dense array, shape {shape} takes {nbytes / 2**30:,.1f} GiB. Convert to a "
                'target with sparse tensors, or insist with layout="dense".'
            )
        return rules
    if rules.buffers.bytes_per_column:
        check_lines(shape, rules.buffers)
    if isinstance(value, np.ndarray):
        check_size(value.size)  # A flag for each entry.
    # Each line's count, and then its pointer.
    if layout != "coo" and (nbytes := shape[layout == "csc"] * 12) > WORTH_ASKING:
        try:
            check_size(nbytes)
        except SizeError:
            raise SizeError(f'Shape {shape} needs too many pointers. Pass layout="coo".') from None
    return rules


def _index_dtype(value: Sparse | Array, tensor: Sparse, buffers: Format) -> NumpyDType:
    current = _INT32 if isinstance(value, np.ndarray) else index_arrays(value)[0].dtype
    return index_dtype(current, max(tensor.nnz, *tensor.shape), buffers)


def _nonzeros(array: Array) -> CooTensor:
    array = np.asarray(array)
    stored = array.view(np.uint8) != 0 if array.dtype == bool else array.astype(bool)
    entry_bytes = (array.ndim + 1) * np.dtype(np.intp).itemsize
    if array.size * entry_bytes > WORTH_ASKING:
        check_size(int(np.count_nonzero(stored)) * entry_bytes)
    coords = [flat := stored.ravel().nonzero()[0]]
    for length in array.shape[:0:-1]:
        outer = coords[0] // (length or 1)
        coords[:1] = outer, coords[0] - outer * length
    values = array.ravel().take(flat) if array.flags.c_contiguous else array[tuple(coords)]
    return CooTensor.unchecked(array.shape, values, coords)


def _suits_two_threads(tensor: Sparse, job: Job) -> bool:
    """A cast has threads of its own."""
    return tensor.nnz >= _MANY_ENTRIES and tensor.dtype == job.dtype


def _copy_while_checking(tensor: Sparse, job: Job, buffers: Format) -> Sparse | None:
    """Return a copy in the same layout, or None if a second thread finds it not canonical."""
    found: dict[str, Any] = {}

    def work(steps: Sequence[str]) -> None:
        if "copy" in steps:
            with suppress(Exception):  # The check names the cause, or else the next copy does.
                dtype = _index_dtype(tensor, tensor, buffers)
                found["copy"] = _laid_out(tensor, tensor.layout, job, buffers, dtype, is_new=False)
        if "check" in steps:
            found["is_canonical"] = is_canonical(tensor)

    in_parallel(work, ["copy", "check"], 8 * tensor.nnz)
    return found.get("copy") if found["is_canonical"] else None


def _laid_out(
    tensor: Sparse, layout: str, job: Job, buffers: Format, dtype: NumpyDType, is_new: bool
) -> Sparse:
    """Return canonical entries in the layout. Buffers that are new may serve as they are."""
    alignment = buffers.alignment
    data = values_of(tensor, job, alignment, reuse=is_new and alignment <= MALLOC_ALIGNMENT)
    if layout == "coo":
        return CooTensor.unchecked(tensor.shape, data, _coords(tensor, dtype, buffers))
    if isinstance(tensor, CooTensor):
        lines, indices = tensor.coords[:: -1 if layout == "csc" else 1]
        pointers = _pointers(lines, tensor.shape[layout == "csc"], dtype, alignment)
        indices = copy_of(indices, dtype, alignment)
    else:
        indices, pointers = tensor.indices, tensor.indptr
        if not (is_new and indices.dtype == dtype and alignment <= MALLOC_ALIGNMENT):
            indices, pointers = (
                copy_of(indices, dtype, alignment),
                copy_of(pointers, dtype, alignment),
            )
    cls = CscTensor if layout == "csc" else CsrTensor
    return cls.unchecked(tensor.shape, data, [indices, pointers])


def _coords(tensor: Sparse, dtype: NumpyDType, buffers: Format) -> list[Array]:
    if buffers.coords == "apart" and buffers.alignment <= MALLOC_ALIGNMENT:
        fresh = None if isinstance(tensor, CooTensor) else major_axis(tensor.layout)
        return [
            indices if axis == fresh else copy_of(indices, dtype, 1)
            for axis, indices in enumerate(coords_of(tensor, dtype))
        ]
    block = new_coords(len(tensor.shape), tensor.nnz, dtype, buffers.coords, buffers.alignment)

    def work(run: slice, coords: list[Array]) -> None:
        for axis, part in enumerate(coords):
            block[axis, run] = part

    # Runs of entries fit the cache, so interleaved coordinates take one pass.
    in_runs(work, tensor, block.nbytes)
    return [block[axis] for axis in range(len(block))]


def _pointers(lines: Array, length: int, dtype: NumpyDType, alignment: int) -> Array:
    """Return where each line starts among entries that are sorted by it."""
    if length <= _FEW_LINES + len(lines) // 64:
        starts = lines.astype(dtype, copy=False).searchsorted(np.arange(length + 1, dtype=dtype))
        return copy_of(starts, dtype, alignment)
    pointers = allocate((length + 1,), dtype, alignment, np.zeros)
    lasts = (lines[1:] != lines[:-1]).nonzero()[0]
    pointers[1:][lines[lasts]] = lasts + 1
    pointers[1:][lines[-1:]] = len(lines)
    np.maximum.accumulate(pointers, out=pointers)  # An empty line ends where the last did.
    return pointers
