"""Tells whether a sparse tensor's entries are sorted and distinct."""

from __future__ import annotations

import numpy as np

from bridgecore_numpy.hub.memory import Array
from bridgecore_numpy.tensors.bounds import check
from bridgecore_numpy.tensors.sparse import CooTensor, CscTensor, CsrTensor

Sparse = CooTensor | CsrTensor | CscTensor
"""Any of the hub's sparse types."""


def is_canonical(tensor: Sparse) -> bool:
    """Return whether the entries are sorted and distinct. Shared buffers are checked again."""
    check(tensor)
    return in_order(tensor)


def in_order(tensor: Sparse) -> bool:
    """Return whether the entries of a checked tensor are sorted and distinct."""
    if (count := tensor.nnz) < 2:
        return True
    if isinstance(tensor, CooTensor):
        *outer, last = tensor.coords
        rises = last[1:] > last[:-1]
        for indices in reversed(outer):
            later, earlier = indices[1:], indices[:-1]
            rises &= later == earlier
            rises |= later > earlier
        return all_true(rises)
    rises, indices = np.empty(count + 1, bool), tensor.indices
    np.greater(indices[1:], indices[:-1], rises[1:-1])
    rises[tensor.indptr.astype(np.intp)] = True
    return all_true(rises)


def all_true(flags: Array) -> bool:
    """Return `flags.all()` for some flags. This starts sooner, and stops at a False."""
    return flags.item(flags.argmin())  # type: ignore[no-any-return]
