"""Writes a sparse tensor's entries into a dense array."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from bridgecore import LossError
from bridgecore_numpy.hub.dtypes import NumpyDType
from bridgecore_numpy.hub.kernel import Job
from bridgecore_numpy.hub.memory import Array, allocate
from bridgecore_numpy.hub.sparse.checks import Sparse, all_true, in_order
from bridgecore_numpy.hub.sparse.order import coords_of, per_entry, sum_runs
from bridgecore_numpy.hub.sparse.values import Rules, job_for_sums, summed, values_of
from bridgecore_numpy.tensors.sparse import CscTensor, CsrTensor

_MARKS: dict[int, NumpyDType] = {4: np.dtype(np.int32), 8: np.dtype(np.int64)}


def to_dense(tensor: Sparse, rules: Rules, alignment: int) -> Array:
    """Return a checked tensor as a dense array."""
    job, scatter = rules.job, rules.scatter
    out = allocate(tensor.shape, job.dtype, alignment, np.zeros)
    if not (count := tensor.nnz):
        return out
    is_canonical_csr = scatter and type(tensor) is CsrTensor and in_order(tensor)
    if scatter and is_canonical_csr and scatter(out, tensor, values_of(tensor, job, 1, reuse=True)):
        return out
    flat, offsets = out.ravel(), _offsets(tensor)
    if count > 1 and not (
        in_order(tensor) if type(tensor) is CscTensor else all_true(offsets[1:] > offsets[:-1])
    ):
        # Entries need no order here. Only a loss must be looked for in order, to name the first.
        can_mark = flat.itemsize in _MARKS and count < 2**31
        if can_mark and not job.can_lose and _scatter_unsorted(flat, offsets, tensor, job):
            return out
        tensor, job = summed(tensor, 0, job)
        offsets = _offsets(tensor)
    flat[offsets] = values_of(tensor, job, 1, reuse=True)
    return out


def _scatter_unsorted(flat: Array, offsets: Array, tensor: Sparse, job: Job) -> bool:
    """Write every entry, summing duplicates. Return whether all sums survive."""
    # Each entry leaves its number in its place. One that finds another there has a duplicate.
    marks = flat.view(_MARKS[flat.itemsize])
    marks[offsets] = numbers = np.arange(len(offsets), dtype=marks.dtype)
    found = marks.take(offsets, mode="wrap")  # The fastest mode, and all are in range.
    flat[offsets] = values_of(tensor, job, 1, reuse=True)
    in_sum = found != numbers
    if not len(winners := found[in_sum]):
        return True
    in_sum[winners.astype(np.intp)] = True
    terms = in_sum.nonzero()[0]
    terms = terms[found[terms].argsort(kind="stable")]
    places, is_first = offsets[terms], np.empty(len(terms), bool)
    is_first[0], is_first[1:] = True, places[1:] != places[:-1]
    starts = is_first.nonzero()[0]
    with suppress(LossError):
        sums = sum_runs(tensor.data[terms], starts, lambda _: ())
        cast = np.empty(len(sums), job.dtype)
        if (job if sums.dtype == tensor.dtype else job_for_sums(sums.dtype, job)).write(cast, sums):
            flat[places[starts]] = cast
            return True
    return False


def _offsets(tensor: Sparse) -> Array:
    """Return each entry's place in a flat row-major array."""
    shape = tensor.shape
    if type(tensor) is CsrTensor:
        offsets = per_entry(np.arange(0, shape[0] * shape[1], shape[1]), tensor.indptr)
        offsets += tensor.indices.astype(np.intp, copy=False)
        return offsets
    coords = coords_of(tensor)
    offsets = coords[0].astype(np.intp)
    for axis in range(1, len(shape)):
        offsets *= shape[axis]
        offsets += coords[axis].astype(np.intp, copy=False)
    return offsets
