"""Sparse matrices, beside the recipes that people write by hand."""

import warnings

import numpy as np
import scipy.sparse
import tensorflow as tf
import torch

from bridgecore import convert
from harness import Row, Table, peak_bytes, race

warnings.filterwarnings("ignore", "Sparse (CSR|invariant)")


def matrix(side, entries):
    rng = np.random.default_rng(0)
    coords = tuple(rng.integers(0, side, (2, entries), "i4"))
    return scipy.sparse.coo_array((rng.random(entries, "f4"), coords), (side, side)).tocsr()


def torch_recipe(x):
    coo = x.tocoo()
    indices = torch.from_numpy(np.vstack([coo.row, coo.col])).long()
    return torch.sparse_coo_tensor(indices, torch.from_numpy(coo.data), coo.shape).coalesce()


def tf_recipe(x):
    coo = x.tocoo()
    indices = np.column_stack([coo.row, coo.col]).astype("i8")
    return tf.sparse.reorder(tf.SparseTensor(indices, coo.data, coo.shape))


def torch_csr_recipe(x):
    return torch.sparse_csr_tensor(*map(torch.from_numpy, (x.indptr, x.indices, x.data)), x.shape)


def _to_coo(label, x):
    names = {"x": x, "convert": convert}
    jobs = [
        ("torch COO", "'torch', layout='coo'", torch_recipe),
        ("`tf.SparseTensor`", "'tf'", tf_recipe),
    ]
    return [
        Row(
            f"{label} to {target}",
            *race(f"convert(x, {options})", "recipe(x)", recipe=recipe, **names),
        )
        for target, options, recipe in jobs
    ]


def csr_to_coo():
    table = Table(
        "CSR with 4 million entries",
        "the usual recipe",
        _to_coo("CSR", matrix(100_000, 4_000_000)),
        "3x each",
    )
    table.met = table.worst >= 3
    return table


def csr_shared():
    x = matrix(100_000, 4_000_000)
    result = convert(x, "torch", copy=False)
    parts = zip(
        (result.crow_indices(), result.col_indices(), result.values()),
        (x.indptr, x.indices, x.data),
        strict=True,
    )
    shared = all(ours.data_ptr() == theirs.ctypes.data for ours, theirs in parts)
    times = race(
        "convert(x, 'torch', copy=False)",
        "recipe(x)",
        x=x,
        convert=convert,
        recipe=torch_csr_recipe,
    )
    row = Row(
        "CSR to torch CSR, `copy=False`",
        *times,
        f"{peak_bytes(lambda: convert(x, 'torch', copy=False)):,} bytes",
    )
    return Table(
        "Sharing a canonical CSR",
        "unchecked",
        [row],
        "all three buffers shared",
        shared,
        "peak memory",
    )


def other_sparse():
    x = matrix(100_000, 4_000_000)
    unsorted = x[:, np.random.default_rng(0).permutation(x.shape[1])]
    rows = _to_coo("1,000 entries", matrix(300, 1000)) + _to_coo("unsorted, 4 million", unsorted)
    rows += _to_coo("40 million entries", matrix(1_000_003, 40_000_000))[1:]
    rows.append(
        Row(
            "CSR to CSC, 4 million",
            *race("convert(x, layout='csc')", "x.tocsc()", x=x, convert=convert),
        )
    )
    return Table("Other sparse jobs", "the usual recipe", rows)


BENCHMARKS = [csr_to_coo, csr_shared, other_sparse]
