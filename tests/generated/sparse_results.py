"""What a sparse value stores, read through its framework's own accessors."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from support.frameworks import FRAMEWORKS, dtype, read


class Stored(NamedTuple):
    """The layout, and views of the values and of each buffer of indices."""

    layout: str
    values: np.ndarray
    indices: list

    @property
    def buffers(self):
        return [self.values, *self.indices]

    def entries(self):
        """Return the (index, value) pairs in stored order."""
        if self.layout == "coo":
            axes = [axis.tolist() for block in self.indices for axis in np.atleast_2d(block)]
        else:
            indices, pointers = (part.tolist() for part in self.indices)
            ends = pairwise(pointers)
            lines = [line for line, (low, high) in enumerate(ends) for _ in range(low, high)]
            axes = [lines, indices] if self.layout == "csr" else [indices, lines]
        return list(zip(zip(*axes, strict=True), self.values.tolist(), strict=True))


def view(x):
    """Return a dense array's own memory. MXNet gives only a copy."""
    if hasattr(x, "asnumpy"):
        return x.asnumpy()
    if str(getattr(x, "dtype", "")) == "torch.bfloat16":
        return x.view(FRAMEWORKS["torch"].torch.int16).numpy().view(dtype("bfloat16"))
    return np.asarray(x)


def layout_of(name, x):
    if name == "pandas":
        kinds = [x.dtype] if x.ndim == 1 else list(x.dtypes)
        is_sparse = all(str(kind).startswith("Sparse") for kind in kinds)
        return ("coo" if x.ndim == 1 else "csc") if is_sparse else "dense"
    said = str(getattr(x, {"scipy": "format", "mxnet": "stype"}.get(name, "layout"), ""))
    said = {"SparseTensor": "coo", "BCOO": "coo", "BCSR": "csr"}.get(type(x).__name__, said)
    said = said.removeprefix("torch.sparse_")
    return said if said in ("coo", "csr", "csc") else "dense"


def stored(name, x):
    layout = layout_of(name, x)
    if name == "pandas":
        return _of_pandas(x, layout)
    if name == "torch" and layout == "coo":
        parts = [x._values(), x._indices()]
    elif name == "torch":
        by_rows = layout == "csr"
        indices = x.col_indices() if by_rows else x.row_indices()
        parts = [x.values(), indices, x.crow_indices() if by_rows else x.ccol_indices()]
    elif layout != "coo":
        parts = [x.data, x.indices, x.indptr]
    elif name in ("tensorflow", "jax"):
        parts = [x.values if name == "tensorflow" else x.data, view(x.indices).T]
    else:
        parts = [x.data, *x.coords]
    values, *indices = map(view, parts)
    if name == "mxnet" and not indices[0].size:  # It then has no pointers.
        values, indices[1] = values[:0], np.zeros(x.shape[0] + 1, "i8")
    return Stored(layout, values, indices)


def _of_pandas(x, layout):
    if layout == "coo":
        return Stored(layout, x.array.sp_values, [x.array.sp_index.indices])
    columns = [column.array for _, column in x.items()]
    assert all(column.fill_value == 0 for column in columns)
    pointers = np.cumsum([0, *(column.npoints for column in columns)], dtype="i4")
    values = np.concatenate([column.sp_values for column in columns] or [[]])
    rows = np.concatenate([column.sp_index.indices for column in columns] or [[]])
    return Stored(layout, values, [rows, pointers])


def buffers(name, x):
    """Return views of all of the value's memory, whatever its form."""
    if name == "pandas":
        columns = [x.array] if x.ndim == 1 else [column.array for _, column in x.items()]
        return [part for c in columns for part in (c.sp_values, c.sp_index.indices)]
    if layout_of(name, x) != "dense":
        return stored(name, x).buffers
    if name == "torch":
        return [view(x.values())]
    if name == "scipy" and x.format in ("lil", "dok"):
        coo = x.tocoo()
        return [coo.data, *coo.coords]
    return [view(x if name == "numpy" else x.data)]


def dense(name, x):
    """Return a dense result as a NumPy array."""
    return np.asarray(x) if name in ("tensor", "pandas") else read(x)
