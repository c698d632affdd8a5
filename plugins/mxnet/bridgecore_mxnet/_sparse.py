"""The calls into MXNet for sparse arrays, whose buffers it hands over only as copies."""

from __future__ import annotations

from typing import Any

import numpy as np

from bridgecore import CsrTensor
from bridgecore_mxnet._ops import from_host, mx, peek
from bridgecore_numpy.hub.sparse import Sparse, expand_blocks


def read(x: Any) -> Sparse:
    indices = peek(x.indices)
    # With no entries, the buffers have neither their shape nor their pointers.
    if x.stype == "row_sparse":
        blocks = peek(x.data) if indices.size else np.empty((0, *x.shape[1:]), x.dtype)
        return expand_blocks(x.shape, [indices], blocks)
    pointers = peek(x.indptr) if indices.size else np.zeros(x.shape[0] + 1, np.int64)
    return CsrTensor(x.shape, peek(x.data), indices, pointers, copy=False)


def wrap(tensor: CsrTensor) -> Any:
    dtype = tensor.data.dtype
    with mx.np_shape(0 in tensor.shape):
        if tensor.nnz:
            buffers = tuple(map(from_host, (tensor.data, tensor.indices, tensor.indptr)))
            result = mx.nd.sparse.csr_matrix(buffers, shape=tensor.shape, ctx=mx.cpu(), dtype=dtype)
        else:
            result = mx.nd.sparse.zeros("csr", tensor.shape, mx.cpu(), dtype)
    result.wait_to_read()
    return result
