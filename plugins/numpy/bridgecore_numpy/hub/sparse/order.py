"""Sorts entries, and sums duplicates without overflow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from bridgecore import LossError
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub.dtypes import name_of
from bridgecore_numpy.hub.float_errors import quietly
from bridgecore_numpy.hub.kernel import at
from bridgecore_numpy.hub.memory import Array
from bridgecore_numpy.hub.sparse.checks import Sparse, in_order
from bridgecore_numpy.hub.tiling import BYTES_PER_THREAD, in_parallel
from bridgecore_numpy.tensors.bounds import major_axis
from bridgecore_numpy.tensors.sparse import CooTensor

Compress = Callable[[Sparse, int], Sparse | None]
"""A framework's counting sort; see `Kernels.sparse`."""

_ENTRIES_PER_RUN = 1 << 18
_FEW_ENTRIES = 1 << 10


def coords_of(tensor: Sparse, dtype: Any = np.intp) -> list[Array]:
    """Return each entry's index along each axis. A compressed axis gets new ones of `dtype`."""
    if isinstance(tensor, CooTensor):
        return list(tensor.coords)
    pointers = tensor.indptr
    lines = per_entry(np.arange(len(pointers) - 1, dtype=dtype), pointers)
    return [tensor.indices, lines] if major_axis(tensor.layout) else [lines, tensor.indices]


def per_entry(values: Array, pointers: Array) -> Array:
    """Return the value of each compressed row or column once for each of its entries."""
    return values.repeat((pointers[1:] - pointers[:-1]).astype(np.intp, copy=False))


def in_runs(work: Callable[[slice, list[Array]], None], tensor: Sparse, nbytes: int) -> None:
    """Call `work(run, coords)` for runs of entries that fit the cache, on several threads."""

    def each(run: slice) -> None:
        if isinstance(tensor, CooTensor):
            work(run, [indices[run] for indices in tensor.coords])
        else:
            coords = [_lines(tensor.indptr, run), tensor.indices[run]]
            work(run, coords[::-1] if major_axis(tensor.layout) else coords)

    if (count := tensor.nnz) <= (_ENTRIES_PER_RUN if type(tensor) is CooTensor else _FEW_ENTRIES):
        work(slice(0, count), coords_of(tensor))
    else:
        _cut(each, count, nbytes)


def _cut(work: Callable[[slice], None], count: int, nbytes: int) -> None:
    def each(starts: Sequence[int]) -> None:
        for start in starts:
            work(slice(start, min(start + _ENTRIES_PER_RUN, count)))

    in_parallel(each, range(0, count, _ENTRIES_PER_RUN), nbytes)


def _lines(pointers: Array, run: slice) -> Array:
    """Return the compressed row or column of each entry in the run."""
    bounds = np.array([run.start, run.stop - 1], pointers.dtype)
    first, last = np.searchsorted(pointers, bounds, side="right")
    ends = pointers[first - 1 : last + 1].astype(np.intp)
    ends[0], ends[-1] = run.start, run.stop
    return per_entry(np.arange(first - 1, last, dtype=np.min_scalar_type(last)), ends)


def sorted_and_summed(tensor: Sparse, major: int, compress: Compress | None = None) -> Sparse:
    """Return a copy with distinct entries, sorted by that axis first. Sums get a wider dtype."""
    flip = slice(None, None, -1 if major else 1)
    if matrix := compress and _sort_by_counting(tensor, major, compress):
        if in_order(matrix):
            return matrix
        keys, values = coords_of(matrix)[flip], matrix.data
    else:
        widths = [length.bit_length() for length in (*tensor.shape[flip], tensor.nnz)]
        packs = sum(widths) <= 63 and tensor.nnz > _FEW_ENTRIES
        keys, values = (_sort_packed if packs else _sort_indirectly)(tensor, flip, widths)
    repeats = np.zeros(tensor.nnz + 1, bool)
    inner = np.equal(keys[0][1:], keys[0][:-1], repeats[1:-1])
    for key in keys[1:]:
        inner &= key[1:] == key[:-1]
    if not np.count_nonzero(repeats):
        return CooTensor.unchecked(tensor.shape, values, keys[flip])
    # Most entries have no duplicate, so only the others are summed.
    first = ~repeats[:-1]
    terms = (repeats[:-1] | repeats[1:]).nonzero()[0]
    starts = first[terms].nonzero()[0]
    heads = terms[starts]
    sums = sum_runs(values[terms], starts, lambda run: [key[heads[run]] for key in keys[flip]])
    # A signalling NaN sets the invalid flag.
    values = quietly().run(values[first].astype, sums.dtype)
    values[heads - starts + np.arange(len(starts))] = sums  # Less the duplicates before each.
    return CooTensor.unchecked(tensor.shape, values, [key[first] for key in keys[flip]])


def _sort_by_counting(tensor: Sparse, major: int, compress: Compress) -> Sparse | None:
    """Sort a matrix by its minor axis, unless it is so sorted, and then by its major axis."""
    # Each pass needs a pointer for each row or column.
    if len(tensor.shape) != 2 or max(tensor.shape) > 8 * tensor.nnz + _FEW_ENTRIES:
        return None
    is_by_minor = not isinstance(tensor, CooTensor) and major_axis(tensor.layout) != major
    if not is_by_minor and tensor.nnz <= _FEW_ENTRIES // 2:
        return None  # Two passes take longer than sorting so few.
    by_minor = tensor if is_by_minor else compress(tensor, 1 - major)
    return by_minor and compress(by_minor, major)


def _sort_indirectly(tensor: Sparse, flip: slice, widths: list[int]) -> tuple[list[Array], Array]:
    keys = coords_of(tensor)[flip]
    if sum(widths[:-1]) > 63:
        order = np.lexsort(keys[::-1])
    else:
        order = np.argsort(_pack(keys, widths), kind="stable")
    return [key.take(order) for key in keys], tensor.data.take(order)


def _sort_packed(tensor: Sparse, flip: slice, widths: list[int]) -> tuple[list[Array], Array]:
    """Sort each entry's indices and position as one integer, which is many times faster."""
    count, data = tensor.nnz, np.ascontiguousarray(tensor.data)
    packed, values = np.empty(count, np.int64), np.empty_like(data)
    keys = [np.empty(count, np.int32 if width < 32 else np.int64) for width in widths[:-1]]

    def pack(run: slice, coords: list[Array]) -> None:
        packed[run] = _pack([*coords[flip], np.arange(run.start, run.stop)], widths)

    def sort(parts: Sequence[Array]) -> None:
        for part in parts:
            part.sort()

    def unpack(run: slice) -> None:
        fields = packed[run]
        values[run] = data.take(fields & ((1 << widths[-1]) - 1))
        for axis in reversed(range(len(keys))):
            fields >>= widths[axis + 1]
            keys[axis][run] = fields & ((1 << widths[axis]) - 1)

    in_runs(pack, tensor, packed.nbytes)
    middle = count // 2 if packed.nbytes >= 2 * BYTES_PER_THREAD else 0
    if middle:
        packed.partition(middle)
    in_parallel(sort, [packed[:middle], packed[middle:]], packed.nbytes)
    _cut(unpack, count, packed.nbytes)
    return keys, values


def _pack(fields: Sequence[Array], widths: Sequence[int]) -> Array:
    packed = fields[0].astype(np.int64)
    for field, width in zip(fields[1:], widths[1:], strict=False):
        packed <<= width
        np.bitwise_or(packed, field, out=packed, dtype=np.int64, casting="unsafe")
    return packed


def sum_runs(values: Array, starts: Array, place: Callable[[int], Iterable[Any]]) -> Array:
    """Return the sum of each run, in a wide dtype. `place(run)` gives its index, for an error."""
    name = name_of(values.dtype)
    category = NUMERIC[name].category
    if category == "bool":
        return np.logical_or.reduceat(values.view(np.uint8) != 0, starts)
    if category == "int":
        wide = values.astype("u8" if name == "uint64" else "i8")
    else:
        dtype = np.promote_types(values.dtype if values.itemsize > 2 else "f4", "f8")
        wide = quietly().run(values.astype, dtype)
    sums: Array = quietly().run(np.add.reduceat, wide, starts)
    if values.itemsize < wide.itemsize and len(values) < 2**31:
        return sums
    if category == "int":
        # A sum that wrapped is off by 2**64, which even a rough sum shows.
        lost = abs(np.add.reduceat(wide.astype(np.float64), starts) - sums) > 2.0**63
    else:
        lost = np.logical_and.reduceat(np.isfinite(wide), starts) & ~np.isfinite(sums)
    if np.count_nonzero(lost):
        raise LossError(
            f"The duplicate entries{at(place(int(lost.argmax())))} add up to more than "
            f"{wide.dtype.name} holds. Scale the values, or make them floats, first."
        )
    return sums
