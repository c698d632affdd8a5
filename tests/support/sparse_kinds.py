"""Each framework's own way to make a sparse value, and to list what one stores."""

import numpy as np
import scipy.sparse

from bridgecore import CooTensor, CscTensor, CsrTensor
from support.environment import ASKED
from support.frameworks import FRAMEWORKS, aligned, make, read

LAYOUTS = {
    "tensor": ("coo", "csr", "csc"),
    "scipy": ("coo", "csr", "csc"),
    "torch": ("coo", "csr", "csc"),
    "tensorflow": ("coo",),
    "jax": ("coo", "csr"),
    "mxnet": ("csr",),
}
TARGETS = [name for name in LAYOUTS if name in ASKED or name == "tensor"]
KINDS = [(name, layout) for name in TARGETS for layout in LAYOUTS[name]]


def build(name, layout, shape, coords, values):
    """Return the entries as they are: in their order, with their duplicates, unchecked."""
    coords = np.array(coords, "i8").reshape(len(shape), -1)
    if layout == "coo":
        return wrap(name, layout, shape, values, coords)
    major = int(layout == "csc")
    order = np.argsort(coords[major], kind="stable")
    pointers = np.searchsorted(coords[major][order], np.arange(shape[major] + 1))
    return wrap(name, layout, shape, values[order], coords[1 - major][order], pointers)


def wrap(name, layout, shape, values, indices, pointers=None):
    values, indices = aligned(values), aligned(np.asarray(indices, "i8"))
    pointers = None if pointers is None else aligned(np.asarray(pointers, "i8"))
    if name == "tensor":
        cls = {"coo": CooTensor, "csr": CsrTensor, "csc": CscTensor}[layout]
        return cls.unchecked(
            shape, values, list(indices) if layout == "coo" else [indices, pointers]
        )
    if name == "scipy":
        x = getattr(scipy.sparse, f"{layout}_array")(shape, dtype=values.dtype)
        x.data = values
        if layout == "coo":
            x.coords = tuple(indices)
        else:
            x.indices, x.indptr = indices, pointers
        x.has_canonical_format = False
        return x
    if name == "torch":
        torch = FRAMEWORKS[name].torch
        data, index = make(name, values), torch.tensor(indices)
        if layout == "coo":
            return torch.sparse_coo_tensor(index, data, shape, check_invariants=False)
        kind = getattr(torch, f"sparse_{layout}")
        return torch.sparse_compressed_tensor(
            torch.tensor(pointers), index, data, shape, layout=kind, check_invariants=False
        )
    if name == "tensorflow":
        return FRAMEWORKS[name].tf.SparseTensor(indices.T, make(name, values), shape)
    if name == "jax":
        from jax.experimental.sparse import BCOO, BCSR

        if layout == "coo":
            return BCOO((make(name, values), make(name, indices.T, "int32")), shape=shape)
        parts = (make(name, values), make(name, indices, "int32"), make(name, pointers, "int32"))
        return BCSR(parts, shape=shape)
    sparse = FRAMEWORKS[name].mx.nd.sparse
    if not values.size:
        return sparse.zeros("csr", shape, dtype=values.dtype)
    return sparse.csr_matrix((values, indices, pointers), shape=shape, dtype=values.dtype)


def buffers(name, x):
    """Return the layout, then the framework's own arrays of values, indices and pointers."""
    if name in ("tensor", "scipy"):
        layout = x.layout if name == "tensor" else x.format
        return layout, x.data, *([np.array(x.coords)] if layout == "coo" else [x.indices, x.indptr])
    if name == "torch":
        layout = str(x.layout)[-3:]
        if layout == "coo":
            return layout, x._values(), x._indices()
        if layout == "csr":
            return layout, x.values(), x.col_indices(), x.crow_indices()
        return layout, x.values(), x.row_indices(), x.ccol_indices()
    if name == "tensorflow":
        return "coo", x.values, read(x.indices).T
    if name == "jax" and not hasattr(x, "indptr"):
        return "coo", x.data, read(x.indices).T
    return "csr", x.data, x.indices, x.indptr


def entries(name, x):
    """Return the layout, and the (index, value) pairs in stored order."""
    layout, *parts = buffers(name, x)
    values, indices, *pointers = map(read, parts)
    if not values.size:
        return layout, []
    if layout != "coo":
        lines = np.repeat(np.arange(len(pointers[0]) - 1), np.diff(pointers[0]))
        values, indices = values[: len(lines)], indices[: len(lines)]  # JAX pads its buffers.
        indices = [lines, indices] if layout == "csr" else [indices, lines]
    return layout, list(zip(map(tuple, np.array(indices).T.tolist()), values.tolist(), strict=True))


def times_ones(name, x):
    """Return the matrix's row sums, by the framework's own product."""
    ones = np.ones((x.shape[1], 1), "f4")
    if name == "tensorflow":
        return read(FRAMEWORKS[name].tf.sparse.sparse_dense_matmul(x, ones))
    if name == "mxnet":
        return read(FRAMEWORKS[name].mx.nd.dot(x, make(name, ones)))
    return read(x @ (ones if name == "scipy" else make(name, ones)))
