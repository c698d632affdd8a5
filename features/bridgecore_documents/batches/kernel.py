"""Joins host arrays in one copy, and compares them."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from math import prod
from operator import attrgetter, countOf
from typing import Any

import numpy as np

from bridgecore.plugin import Cast
from bridgecore_documents.batches.views import How, noun
from bridgecore_numpy.hub import kernel
from bridgecore_numpy.hub.dtypes import NumpyDType, dtype_of
from bridgecore_numpy.hub.kernel import Job
from bridgecore_numpy.hub.memory import Array, allocate
from bridgecore_numpy.hub.tiling import in_parallel
from bridgecore_numpy.hub.whole_numbers import for_values

_RUN_BYTES = 1 << 20
# From this size on NumPy asks for huge pages, whose faults cost far less than a bytearray's.
_LARGE = 4 * _RUN_BYTES
# Threads that copy smaller arrays than this spend their time waiting for the GIL.
_WORTH_A_THREAD = 1 << 18
# For arrays up to this size, NumPy's fixed cost for each outweighs those faults.
_SMALL_ITEM = 1 << 13
_MALLOC_ALIGNMENT = 16
_dtype = attrgetter("dtype")
_join_bytes: Callable[[Any], bytearray] = bytearray().join


def planned(how: How, name: str, cast: Cast) -> Callable[[Sequence[Array]], Array]:
    """Return a faster `join` for plain arrays of that dtype. It raises if they do not match."""
    source, stacks = dtype_of(name), how == "stack"
    is_plain_copy = kernel.job_for(source, cast).dtype == source and name != "bool"
    needs_one_pass = is_plain_copy and cast.alignment <= _MALLOC_ALIGNMENT
    most_packed = _LARGE if needs_one_pass else _RUN_BYTES

    def join_alike(arrays: Sequence[Array]) -> Array:
        first, count = arrays[0], len(arrays)
        each = first.shape
        for array in arrays:
            if array.dtype is not source or array.shape != each:
                shape = _checked_shape(how, arrays, source)
                nbytes = prod(shape) * source.itemsize
                break
        else:
            shape = (count, *each) if stacks else (count * each[0], *each[1:])
            nbytes = count * first.nbytes
        if 0 < nbytes <= most_packed or 0 < nbytes <= min(4 * most_packed, count * _SMALL_ITEM):
            whole = _packed(arrays, shape, source)
            return whole if needs_one_pass else kernel.copy(whole, cast)
        if not (is_plain_copy and each and 0 < nbytes < count * _WORTH_A_THREAD):
            return join(how, arrays, name, cast, "")
        whole = allocate(shape, source, cast.alignment)
        np.concatenate(arrays, out=whole.reshape(-1, *each[1:]))
        return whole

    return join_alike


def _checked_shape(how: How, arrays: Sequence[Array], dtype: NumpyDType) -> tuple[int, ...]:
    """Return the result's shape, or raise unless the arrays match."""
    if countOf(map(_dtype, arrays), dtype) != len(arrays):
        raise TypeError("The dtypes differ.")
    shapes = {array.shape for array in arrays}
    (row,) = shapes if how == "stack" else {shape[1:] for shape in shapes}
    return (len(arrays) if how == "stack" else sum(map(len, arrays)), *row)


def _packed(arrays: Sequence[Array], shape: tuple[int, ...], dtype: NumpyDType) -> Array:
    """Return the arrays' elements in order. For each array, this takes a third of NumPy's time."""
    try:
        return np.ndarray(shape, dtype, _join_bytes(arrays))
    except TypeError:  # One is not contiguous.
        whole = np.empty(shape, dtype)
        np.concatenate(arrays, out=whole.reshape(-1, *arrays[0].shape[1:]))
        return whole


def join(how: How, arrays: Sequence[Array], common: str, cast: Cast, mixed_fix: str) -> Array:
    """Return arrays of matching shapes as one, by the cast's rules for their common dtype."""
    dtypes = set(map(_dtype, arrays))
    choice = for_values(cast.choose(common), ((array, None) for array in arrays))
    if len(dtypes) > 1 and choice.reason is None and not choice.rounds:
        choice = choice._replace(fix=mixed_fix)
    # Without dtype=, only values that are floats themselves may be rounded.
    jobs = {
        d: kernel.job_of(d, choice, exact=cast.requested is None and d.kind in "iu") for d in dtypes
    }
    first, stacks = arrays[0], how == "stack"
    shape = (len(arrays), *first.shape) if stacks else (sum(map(len, arrays)), *first.shape[1:])
    out = allocate(shape, dtype_of(choice.dtype), cast.alignment)
    flat, starts = out.reshape(-1), [0, *accumulate(map(attrgetter("size"), arrays))]

    def work(runs: Sequence[range]) -> None:
        for run in runs:
            target = flat[starts[run.start] : starts[run.stop]]
            group = arrays[run.start : run.stop]
            is_simple = len(run) > 1 or (target.nbytes < _LARGE and group[0].flags.c_contiguous)
            if is_simple and len(jobs) == 1 and _write_run(target, group, jobs[first.dtype]):
                continue
            for index in run:
                array = np.asarray(arrays[index])
                where = partial(_locate, noun(how), index)
                part = flat[starts[index] : starts[index + 1]].reshape(array.shape)
                kernel.write(part, array, jobs[array.dtype], locate=where)

    # An array that fills several runs is alone in one, and has threads of its own.
    runs, start = [], 0
    while start < len(arrays):
        stop = max(start + 1, bisect_right(starts, starts[start] + _RUN_BYTES // out.itemsize) - 1)
        runs.append(range(start, stop))
        start = stop
    in_parallel(work, runs, out.nbytes if first.nbytes < _LARGE else 0)
    return out


def _write_run(out: Array, arrays: Sequence[Array], job: Job) -> bool:
    if not out.size:
        return True
    if arrays[0].dtype != job.dtype or job.dtype == bool:
        return job.write(out, _packed(arrays, out.shape, arrays[0].dtype))
    np.concatenate(arrays, axis=None, out=out)
    return True


def _locate(word: str, item: int, index: Sequence[int]) -> str:
    return f"{kernel.at(index)} in {word} {item}"


def equal(first: Array, second: Array) -> bool:
    """Return whether shapes, values, units and nulls are equal. NaN equals NaN."""
    units = [getattr(array, "unit", getattr(array, "units", None)) for array in (first, second)]
    if np.shape(first) != np.shape(second) or units[0] != units[1]:
        return False
    nulls = np.ma.getmaskarray(first)
    one, two = np.asarray(first), np.asarray(second)
    same = (one == two) | ((one != one) & (two != two)) | nulls
    return bool(np.all(same) and np.array_equal(nulls, np.ma.getmaskarray(second)))
