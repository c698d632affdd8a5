"""Tells whether a sparse tensor's entries are sorted and distinct."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bridgecore_numpy.hub.memory import Array
from bridgecore_numpy.tensors.bounds import check
from bridgecore_numpy.tensors.sparse import CooTensor, CscTensor, CsrTensor

Sparse = CooTensor | CsrTensor | CscTensor
"""Any of the hub's sparse types."""

_RUN = 1 << 16


def is_canonical(tensor: Sparse) -> bool:
    """Return whether the entries are sorted and distinct. Shared buffers are checked again."""
    check(tensor)
    return in_order(tensor)


def in_order(tensor: Sparse) -> bool:
    """Return whether the entries of a checked tensor are sorted and distinct."""
    if (count := tensor.nnz) < 2:
        return True
    if isinstance(tensor, CooTensor):
        coords = tensor.coords
        if count <= _RUN:
            return _rise(coords)
        # Runs keep the indices in the cache between the comparisons, and may end the search early.
        starts = range(0, count - 1, _RUN)
        return all(_rise([axis[start : start + _RUN + 1] for axis in coords]) for start in starts)
    rises, indices = np.empty(count + 1, bool), tensor.indices
    np.greater(indices[1:], indices[:-1], rises[1:-1])
    rises[tensor.indptr.astype(np.intp)] = True
    return all_true(rises)


def _rise(coords: Sequence[Array]) -> bool:
    rises = coords[-1][1:] > coords[-1][:-1]
    for indices in coords[-2::-1]:
        later, earlier = indices[1:], indices[:-1]
        rises &= later == earlier
        rises |= later > earlier
    return all_true(rises)


def all_true(flags: Array) -> bool:
    """Return `flags.all()` for some flags. This starts sooner, and stops at a False."""
    return flags.item(flags.argmin())  # type: ignore[no-any-return]
