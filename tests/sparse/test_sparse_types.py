"""The core's own sparse types."""

import pickle

import numpy as np
import pytest

from bridgecore import (
    CooTensor,
    CscTensor,
    CsrTensor,
    LossError,
    NoRouteError,
    SparseTensor,
    Tensor,
    convert,
)
from support.checks import refused


def test_attributes():
    coo = CooTensor((2, 3), [1.0, 2.0], [[1, 0], [2, 1]])
    assert (coo.shape, coo.nnz, coo.dtype, coo.device) == ((2, 3), 2, "float64", "cpu")
    assert (coo.data.tolist(), coo.indices(1).tolist()) == ([1, 2], [2, 1])
    assert repr(coo) == "CooTensor(shape=(2, 3), nnz=2, dtype='float64')"
    assert isinstance(coo, SparseTensor)
    assert isinstance(coo, Tensor)
    csr = convert(coo, CsrTensor)
    assert (csr.indptr.tolist(), csr.indices.tolist(), csr.data.tolist()) == (
        [0, 1, 2],
        [1, 2],
        [2, 1],
    )
    assert convert(CscTensor((2, 3), [5], [1], [0, 0, 1, 1]), "numpy").tolist() == [
        [0, 0, 0],
        [0, 5, 0],
    ]
    assert convert(CooTensor((2,), [], [[]]), "numpy").tolist() == [0, 0]


def test_copy_and_share():
    data, coords = np.ones(2), np.array([[0, 1], [1, 0]])
    copied, shared = CooTensor((2, 2), data, coords), CooTensor((2, 2), data, coords, copy=False)
    coords[0, 0] = 9
    assert convert(copied, "numpy").sum() == 2
    refused(LossError, "index 9", shared, "numpy")


@pytest.mark.parametrize(
    "build",
    [
        lambda: CooTensor((2, 2), [1], [[2], [0]]),
        lambda: CooTensor((2, 2), [1], [[-1], [0]]),
        lambda: CooTensor((2, 2), [1], [[0]]),
        lambda: CooTensor((2, 2), [1, 2], [[0], [0]]),
        lambda: CooTensor((2, 2), [1], [[0.5], [0]]),
        lambda: CooTensor((2, 2), [[1]], [[0], [0]]),
        lambda: CooTensor((2, -2), [], [[], []]),
        lambda: CooTensor((), [1], []),
        lambda: CsrTensor((2, 2), [1], [0], [0, 1]),
        lambda: CsrTensor((2, 2), [1], [0], [0, 2, 1]),
        lambda: CsrTensor((2, 2, 2), [1], [0], [0, 1, 1]),
        lambda: CscTensor((2, 3), [1], [2], [0, 1, 1, 1]),
    ],
)
def test_nothing_reaches_outside_the_shape(build):
    with pytest.raises(LossError):
        build()


def test_dense_values_that_are_entries():
    result = convert(np.array([0.0, np.nan, -0.0, np.inf]), CooTensor)
    assert result.indices(0).tolist() == [1, 3]
    refused(NoRouteError, "rank is not 2", np.ones((2, 2, 2)), CsrTensor)
    refused(LossError, "scalar", np.array(1), CooTensor)


@pytest.mark.parametrize("cls", [CooTensor, CsrTensor, CscTensor])
def test_pickle(cls):
    values = [[0, 1], [2, 0]]
    again = pickle.loads(pickle.dumps(convert(values, cls), 5))
    assert (type(again), convert(again, "numpy").tolist()) == (cls, values)
