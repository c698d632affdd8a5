"""Routes to and from pydata sparse. test_sparse_plugin.py runs this where the plugin is."""

import numpy as np
import pytest
import scipy.sparse

import sparse
from bridgecore import NoRouteError, convert, explain, framework_of
from support.checks import refused

TARGETS = ["numpy", "scipy", "pandas", "arrow", "polars", "torch", "tensorflow", "jax"]
VALUES = np.float32([[0, 1.5, 0], [2, 0, 3]])
CUBE = np.stack([VALUES, VALUES * 2])
FORMS = {
    "coo": sparse.COO.from_numpy,
    "csr": lambda a: sparse.GCXS.from_numpy(a, (0,)),
    "csc": lambda a: sparse.GCXS.from_numpy(a, (1,)),
    "dok": sparse.DOK.from_numpy,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("target", TARGETS)
def test_every_framework_both_ways(target, form):
    there = convert(FORMS[form](VALUES), target)
    assert framework_of(there) == target
    assert convert(there, "numpy").tolist() == VALUES.tolist()
    for cls in (sparse.COO, sparse.GCXS):
        back = convert(there, cls)
        assert (type(back), back.dtype, back.todense().tolist()) == (cls, "f4", VALUES.tolist())


@pytest.mark.parametrize("values", [VALUES[1], CUBE, CUBE[None]], ids=["1", "3", "4"])
def test_any_rank(values):
    axes = [None] if values.ndim == 1 else [(1,), (0, 2)]
    for x in (sparse.COO(values), *(sparse.GCXS.from_numpy(values, along) for along in axes)):
        there = convert(x, "torch")
        assert there.to_dense().tolist() == values.tolist()
        assert type(convert(there, "sparse")) is sparse.COO
        assert convert(there, sparse.GCXS).todense().tolist() == values.tolist()


@pytest.mark.parametrize("fill", [7, np.nan], ids=["seven", "nan"])
def test_another_fill_value_never_becomes_zero(fill):
    for form in ("coo", "gcxs", "dok"):
        convert(sparse.COO(VALUES).asformat(form), "scipy")  # Its route must not be reused.
        x = sparse.COO.from_numpy(VALUES, fill_value=fill).asformat(form)
        for target in ("scipy", "numpy", "pandas"):
            refused(NoRouteError, "fill_value.*todense", x, target)
        assert form == "dok" or convert(x, "sparse") is x


def test_rank_zero():
    refused(NoRouteError, "rank 0.*todense", sparse.COO.from_numpy(np.array(0.0)), "numpy")


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_matrices_keep_their_layout_and_share_only_when_asked(layout):
    x = FORMS[layout](VALUES)
    assert not np.shares_memory(convert(x, "scipy").data, x.data)
    shared = convert(x, "scipy", copy=False)
    assert shared.format == layout
    assert np.shares_memory(convert(shared, "sparse", copy=False).data, x.data)


def test_no_route_is_dense_and_duplicates_are_summed():
    side = 10**9
    x = scipy.sparse.coo_array(([1, 2, 4], ([side - 1, 0, side - 1], [5, 0, 5])), (side, side))
    result = convert(x, "sparse")
    assert (result.coords.tolist(), result.data.tolist()) == ([[0, side - 1], [0, 5]], [2, 5])
    assert explain(result, "torch").bytes_copied < 100
