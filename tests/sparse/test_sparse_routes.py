"""Routes that once took a needless copy, a wrong turn or a wrong refusal."""

import numpy as np
import pytest
import scipy.sparse

from bridgecore import (
    CooTensor,
    CopyRequiredError,
    CscTensor,
    NoRouteError,
    convert,
    explain,
    trace,
)
from bridgecore._graph.discovery import current_graph

pytestmark = [pytest.mark.needs("scipy"), pytest.mark.filterwarnings("ignore:Sparse")]

DENSE = np.array([[0, 1.5, 0], [2, 0, 3]], "f4")


@pytest.mark.needs("pandas")
@pytest.mark.parametrize("form", ["csr", "coo", "csc", "lil", "dok"])
def test_a_matrix_reaches_pandas_by_one_copy_as_explain_says(form):
    x = scipy.sparse.csr_array(DENSE).asformat(form)
    plan = explain(x, "pandas")
    with trace() as traced:
        frame = convert(x, "pandas")
    (record,) = traced.records
    assert frame.sparse.to_dense().to_numpy().tolist() == DENSE.tolist()
    assert plan.target == record.target == "pandas.sparse_frame"
    assert plan.bytes_copied == record.bytes_copied == 3 * 4 + (3 + 4) * 4


@pytest.mark.needs("pandas")
def test_explain_refuses_a_rank_that_pandas_lacks():
    with pytest.raises(NoRouteError, match="rank"):
        explain(scipy.sparse.coo_array(np.ones((2, 2, 2))), "pandas")


@pytest.mark.needs("pandas")
def test_a_sparse_series_has_no_edge_to_a_matrix_layout():
    targets = {edge.target for edge in current_graph().edges["pandas.sparse_series"]}
    assert "tensor.coo" in targets
    assert targets.isdisjoint({"tensor.csr", "tensor.csc"})


@pytest.mark.needs("pandas")
def test_a_matrix_without_columns_becomes_a_frame():
    x = CscTensor((3, 0), np.zeros(0, bool), np.zeros(0, "i4"), np.zeros(1, "i4"))
    assert convert(x, "pandas").shape == (3, 0)


def test_a_dok_matrix_is_one_column_and_no_mapping_of_them():
    example = convert({"x": scipy.sparse.dok_array(DENSE)}, "example")
    assert convert(example["x"], "numpy").tolist() == DENSE.tolist()


def test_spare_room_after_the_blocks_is_no_entry():
    x = scipy.sparse.bsr_array(DENSE, blocksize=(1, 1))
    x.data, x.indices = np.append(x.data, [[[9]]], axis=0), np.append(x.indices, 0)
    assert convert(x, "numpy").tolist() == DENSE.tolist()


@pytest.mark.needs("torch")
def test_a_refusal_to_share_names_the_buffers():
    x = scipy.sparse.coo_array(DENSE)
    with pytest.raises(CopyRequiredError, match="not laid out as torch"):
        convert(x, "torch", copy=False)


@pytest.mark.needs("jax")
def test_a_route_to_or_from_jax_is_traced_once():
    with trace() as traced:
        convert(convert(scipy.sparse.csr_array(DENSE), "jax"), "tensor", copy=False)
    assert [record.target for record in traced.records] == ["jax.csr", "tensor.csr"]


@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_entries_sorted_in_runs_on_threads_match_scipy(layout):
    random = np.random.default_rng(0)
    coords = tuple(random.integers(0, [[3001], [70_001]], (2, 700_000)) // 3 * 3)
    x = scipy.sparse.coo_array((random.integers(1, 99, 700_000), coords), (3003, 70_003))
    expected = x.asformat(layout, copy=True)
    for source in (x, expected.asformat("csc" if layout == "csr" else "csr")):
        result = convert(source, layout=layout)
        for part in ("data", "indices", "indptr"):
            assert np.array_equal(getattr(result, part), getattr(expected, part))


@pytest.mark.needs("pandas")
def test_a_dtype_touches_all_of_a_matrix_that_becomes_a_dense_frame():
    x = scipy.sparse.csc_array(DENSE.astype("i8"))
    assert set(convert(x, "pandas", layout="dense", dtype="float32").dtypes) == {np.dtype("f4")}


@pytest.mark.needs("torch")
def test_without_torchs_private_calls_only_uncoalesced_tensors_fail(monkeypatch):
    import torch

    x = torch.sparse_coo_tensor([[1, 1]], [1.0, 2.0], (3,), check_invariants=True)
    monkeypatch.setattr(torch.Tensor, "_indices", property(lambda _: torch.missing))
    assert convert(x.coalesce(), "numpy").tolist() == [0, 3, 0]
    with pytest.raises(NoRouteError, match="coalesce"):
        convert(x, "numpy")


@pytest.mark.needs("torch")
@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_torch_s_matrices_reach_scipy_with_32_bit_indices(form):
    import torch

    x = torch.from_numpy(DENSE).to_sparse(layout=getattr(torch, f"sparse_{form}"))
    result = convert(x, "scipy")
    indices = result.coords if form == "coo" else (result.indices, result.indptr)
    assert [part.dtype for part in indices] == ["int32", "int32"]
    assert result.toarray().tolist() == DENSE.tolist()


@pytest.mark.parametrize("fault", [None, "order", "duplicate"])
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_many_entries_are_checked_to_the_last(layout, fault):
    rows, columns = np.divmod(np.arange(2**19 + 2), 1000)
    if fault:
        columns[-1] = columns[-2] - (fault == "order") * columns[-2]
    source = CooTensor((600, 1000), np.ones(len(rows), "i4"), [rows, columns])
    expected = np.zeros(source.shape, "i4")
    np.add.at(expected, (rows, columns), 1)
    result = convert(source, layout=layout, copy=True)
    assert result.nnz == np.count_nonzero(expected)
    assert (convert(result, "numpy") == expected).all()


@pytest.mark.parametrize("dtype", ["i4", "u8", "f4", "f8", "c8"])
def test_duplicates_add_up_alike_on_the_way_to_dense(dtype):
    random = np.random.default_rng(0)
    values = (random.random(500) * 1e6).astype(dtype)
    source = CooTensor((7, 9), values, [random.integers(0, n, 500) for n in (7, 9)])
    by_way_of_csr = convert(convert(source, layout="csr"), "numpy")
    assert convert(source, "numpy").tobytes() == by_way_of_csr.tobytes()
