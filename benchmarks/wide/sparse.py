"""Sparse matrices of 1,000 columns, with about 20 entries a row. `n` counts rows."""

import re
import warnings

import numpy as np

from wide.jobs import Job, floats, integers, sp, torch

warnings.filterwarnings("ignore", "Sparse (invariant checks|CSR tensor support)")

COUNTS = (10, 10_000)


def entries(n):
    """Return a matrix whose entries are out of order, and some of them repeated."""
    rows, columns = np.divmod(integers(20 * n, below=1000 * n), 1000)
    values = np.ceil(floats(20 * n) * 100)
    return sp.coo_array((values, (rows.astype("i4"), columns.astype("i4"))), (n, 1000))


def csr(n):
    return entries(n).tocsr()


def torch_csr(m, wrap=lambda array: torch.from_numpy(array.copy())):
    return torch.sparse_csr_tensor(*map(wrap, (m.indptr, m.indices, m.data)), m.shape)


def torch_coo(m):
    indices, values = torch.from_numpy(np.array(m.coords, "i8")), torch.from_numpy(m.data.copy())
    return torch.sparse_coo_tensor(indices, values, m.shape, is_coalesced=True)


def scipy_csr(t):
    parts = t.values(), t.col_indices(), t.crow_indices()
    return sp.csr_array(tuple(part.numpy() for part in parts), t.shape, copy=True)


def scipy_coo(t):
    return sp.coo_array((t.values().numpy().copy(), t.indices().numpy().astype("i4")), t.shape)


def _inside(indices, length):
    bits = indices.view(f"u{indices.itemsize}")
    assert bits.item(bits.argmax()) < length


def _all(flags):
    assert flags.item(flags.argmin())


def valid(m, ordered):
    """Return a matrix once its indices are in bounds, and perhaps also sorted and distinct.

    The peers read and write out of bounds without the first, and pass on duplicates without the
    second.
    """
    is_torch = hasattr(m, "layout")
    if m.is_sparse if is_torch else m.format == "coo":
        rows, columns = m.indices().numpy() if is_torch else m.coords
        _inside(columns, m.shape[1])
        if not ordered:
            _inside(rows, m.shape[0])
            return m
        assert 0 <= rows[0] <= rows[-1] < m.shape[0]
        _all(rows[1:] >= rows[:-1])
        _all((columns[1:] > columns[:-1]) | (rows[1:] > rows[:-1]))
        return m
    pointers = m.crow_indices().numpy() if is_torch else m.indptr
    indices = m.col_indices().numpy() if is_torch else m.indices
    assert (pointers.item(0), pointers.item(-1)) == (0, len(indices))
    _all(pointers[1:] >= pointers[:-1])
    _inside(indices, m.shape[is_torch or m.format == "csr"])
    if ordered:
        rises = np.empty(len(indices) + 1, bool)
        np.greater(indices[1:], indices[:-1], rises[1:-1])
        rises[pointers.astype(np.intp)] = True
        _all(rises)
    return m


def _job(name, data, arguments, *peers, **options):
    # These peers sum duplicates themselves.
    ordered = not ("dense" in arguments or "numpy" in arguments or name.endswith("COO to CSR"))
    checked = (re.sub(r"\bx\b", f"valid(x, {ordered})", code, count=1) for code in peers)
    options["checked"] = () if name.startswith("numpy") else tuple(checked)
    return Job(name, data, f"convert(x, {arguments})", list(peers), **options)


CSR, CSC, COO, DENSE = "csr(n)", "csr(n).tocsc()", "csr(n).tocoo()", {"counts": (10, 1000)}
JOBS = [
    _job("CSR to numpy", CSR, "'numpy'", "x.toarray()", **DENSE),
    _job("CSC to numpy", CSC, "'numpy'", "x.toarray('C')", **DENSE),
    _job("COO to numpy", "entries(n)", "'numpy'", "x.toarray()", **DENSE),
    _job(
        "CSR to dense torch",
        CSR,
        "'torch', layout='dense'",
        "torch.from_numpy(x.toarray())",
        **DENSE,
    ),
    _job("torch COO to numpy", f"torch_coo({COO})", "'numpy'", "x.to_dense().numpy()", **DENSE),
    _job("numpy to CSR", "csr(n).toarray()", "'scipy'", "sp.csr_array(x)", counts=(10, 300)),
    _job("CSC to CSR", CSC, "layout='csr'", "x.tocsr()"),
    _job("CSR to CSC", CSR, "layout='csc'", "x.tocsc()"),
    _job("CSR to COO", CSR, "layout='coo'", "x.tocoo()"),
    _job("sorted COO to CSR", COO, "layout='csr'", "x.tocsr()"),
    _job("unsorted COO to CSR", "entries(n)", "layout='csr'", "x.tocsr()", counts=(10, 4000)),
    _job("a copy of CSR", CSR, "copy=True", "x.copy()"),
    _job(
        "CSR to float32",
        "csr(n).astype('f8')",
        "dtype='float32'",
        "x.astype('f4')",
        "sp.csr_array((x.data.astype('f4'), x.indices.copy(), x.indptr.copy()), x.shape)",
        narrows=True,
    ),
    _job("CSR to torch", CSR, "'torch'", "torch_csr(x)"),
    _job("COO to torch", COO, "'torch'", "torch_coo(x)"),
    _job("CSR to torch COO", CSR, "'torch', layout='coo'", "torch_coo(x.tocoo(copy=False))"),
    _job(
        "CSC to torch CSR", CSC, "'torch', layout='csr'", "torch_csr(x.tocsr(), torch.from_numpy)"
    ),
    _job("torch CSR to SciPy", "torch_csr(csr(n))", "'scipy'", "scipy_csr(x)"),
    _job("torch COO to SciPy", f"torch_coo({COO})", "'scipy'", "scipy_coo(x)"),
]
