"""SciPy's counting sort against the hub's own sorts, and dense results against both."""

import numpy as np
import pytest
import scipy.sparse as sp

from bridgecore import LossError, convert
from bridgecore_scipy import _sorting
from support.frameworks import same_bits


def matrices(dtype):
    """Yield entries that are out of order, with and without duplicates, in each layout."""
    random = np.random.default_rng(0)
    for shape, count, repeats in [((3, 4), 0, 0), ((7, 5), 30, 1), ((90, 70), 3000, 0)]:
        for replace in {bool(repeats), bool(count)}:
            places = random.choice(shape[0] * shape[1], count, replace=replace)
            coords = np.divmod(places.astype("i4" if repeats else "i8"), shape[1])
            values = (random.normal(size=count) * 10.0 ** random.integers(-3, 2, count)).astype(
                "f4"
            )
            values[::7] = -0.0
            values = values.astype(dtype)
            yield sp.coo_array((values, coords), shape)
            for axis, cls in enumerate((sp.csr_array, sp.csc_array)):
                order = np.argsort(coords[axis], kind="stable")
                pointers = np.searchsorted(coords[axis][order], np.arange(shape[axis] + 1))
                yield cls((values[order], coords[1 - axis][order], pointers), shape)


def parts(matrix):
    indices = matrix.coords if matrix.format == "coo" else (matrix.indices, matrix.indptr)
    return matrix.data, *indices


@pytest.mark.parametrize("dtype", ["?", "i2", "i8", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_the_result_is_the_same_without_scipy_s_passes(dtype, layout, monkeypatch):
    assert _sorting._passes()
    results = [convert(matrix, layout=layout, copy=True) for matrix in matrices(dtype)]
    monkeypatch.setattr(_sorting, "_passes", lambda: None)
    for matrix, result in zip(matrices(dtype), results, strict=True):
        expected = convert(matrix, layout=layout, copy=True)
        assert all(map(same_bits, parts(result), parts(expected)))
        assert np.allclose(result.toarray(), matrix.toarray(), atol=1e-4)


@pytest.mark.parametrize("dtype", ["?", "i2", "i8", "f4", "f8", "c8", "c16"])
@pytest.mark.parametrize("asked", [None, "complex128"])
def test_a_dense_result_has_the_canonical_entries(dtype, asked):
    canonical = [convert(matrix, layout="csr", copy=True) for matrix in matrices(dtype)]
    for matrix in [*matrices(dtype), *canonical]:
        entries = convert(matrix, layout="coo", dtype=asked, copy=True)
        expected = np.zeros(matrix.shape, entries.dtype)
        expected[entries.coords] = entries.data
        assert same_bits(convert(matrix, "numpy", dtype=asked), expected)


@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "dense"])
def test_a_sum_that_overflows_is_found(layout):
    values = np.array([2**31 - 1, 5, 1], "i4")
    matrix = sp.coo_array((values, ([1, 0, 1], [2, 0, 2])), (2, 3))
    with pytest.raises(LossError, match=r"2147483648 at index \[1, 2\]"):
        convert(matrix, "tensor", layout=layout)


def test_passes_that_misbehave_are_not_used(monkeypatch):
    monkeypatch.setattr("scipy.sparse._sparsetools.csr_tocsc", lambda *_: 1 / 0)
    assert _sorting._passes.__wrapped__() is None
