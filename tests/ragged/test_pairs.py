"""Every ragged source to every target."""

import pickle

import numpy as np
import pytest

from bridgecore import (
    CopyRequiredError,
    LossError,
    RaggedTensor,
    concat,
    convert,
    explain,
    framework_of,
    stack,
    trace,
)
from support.frameworks import TORCH_COPIES
from support.ragged import TARGETS, make, rows_of, sources, targets

ROWS = [[1, 2, 3], [], [4], [5, 6]]


@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize("source", sources())
def test_rows_cross(source, target):
    for rows in (ROWS, [[], []], [[7]]):
        given = make(source, rows)
        for options in ({}, {"copy": True}, {"readonly": True}, {"dtype": "float32"}):
            result = convert(given, target, layout="ragged", **options)
            assert rows_of(result) == rows
            is_same = result is given or type(result).__name__ == "ChunkedArray"
            assert is_same or type(result).__name__ == TARGETS[target]
    with pytest.raises(LossError, match="300"):
        convert(make(source, [[1], [2, 300]]), target, layout="ragged", dtype="int8")


@pytest.mark.parametrize("target", targets())
@pytest.mark.parametrize("source", sources())
def test_explain_trace_and_copy_false_agree(source, target):
    given = make(source, ROWS)
    plan = explain(given, target, layout="ragged", readonly=True)
    with trace() as recorded:
        convert(given, target, layout="ragged", readonly=True)
    assert any(record.copies for record in recorded.records) == plan.copies
    shares_on_request = TORCH_COPIES and source in ("plain torch", "jagged")
    if plan.copies and not shares_on_request:
        with pytest.raises(CopyRequiredError):
            convert(given, target, layout="ragged", copy=False)
    else:
        assert rows_of(convert(given, target, layout="ragged", copy=False)) == ROWS


@pytest.mark.parametrize("target", targets())
def test_no_rows(target):
    empty = RaggedTensor(np.zeros(0, "int32"), [0])
    assert rows_of(convert(convert(empty, target), "numpy", layout="ragged")) == []
    assert rows_of(convert([], target, layout="ragged")) == []


@pytest.mark.parametrize("target", targets())
def test_rows_of_any_rank_and_nested_levels(target):
    for rows in (
        [np.arange(4, dtype="f4").reshape(2, 2), np.ones((0, 2), "f4"), np.ones((1, 2), "f4")],
        [[[1], [2, 3]], [], [[], [4]]],
    ):
        wanted = [row if isinstance(row, list) else row.tolist() for row in rows]
        result = convert(rows, target, layout="ragged")
        assert rows_of(convert(result, "numpy", layout="ragged")) == wanted
        assert RaggedTensor.of(result).shape[2] == (None if isinstance(rows[0], list) else 2)


@pytest.mark.parametrize("target", targets())
def test_text(target):
    rows = [["a", "é"], [], ["c"]]
    if target in ("jax", "torch", "mxnet"):
        with pytest.raises(LossError):
            convert(rows, target, layout="ragged")
    else:
        wanted = [[w.encode() for w in row] for row in rows] if target == "tensorflow" else rows
        result = convert(rows, target, layout="ragged")
        assert rows_of(result) == rows_of(convert(result, "numpy", layout="ragged")) == wanted


@pytest.mark.parametrize("target", targets())
def test_a_null_row_stays_null_in_a_column_and_needs_fill_in_a_tensor(target):
    rows = [[1], None, [2, None]]
    if target in ("arrow", "polars", "pandas", "awkward"):
        result = convert(rows, target, layout="ragged")
        assert rows_of(convert(result, "arrow", layout="ragged")) == rows
        rows = result
    with pytest.raises(LossError, match=r"Row 1 is null.*fill="):
        convert(rows, "numpy", layout="ragged")
    assert rows_of(convert(rows, "numpy", layout="ragged", fill=0)) == [[1], [], [2, 0]]


@pytest.mark.parametrize("source", sources())
def test_dense_needs_equal_rows(source):
    assert convert(make(source, [[1, 2], [3, 4]]), "numpy", pad=0).tolist() == [[1, 2], [3, 4]]
    equal, uneven = (RaggedTensor.of(make(source, rows)) for rows in ([[1, 2], [3, 4]], ROWS))
    assert convert(equal, "numpy", layout="dense").tolist() == [[1, 2], [3, 4]]
    with pytest.raises(LossError, match=r"row 1 has length 0.*pad=.*layout='ragged'"):
        convert(uneven, "numpy", layout="dense")


@pytest.mark.parametrize("source", sources())
def test_joins(source):
    part = convert(make(source, ROWS), RaggedTensor)
    assert rows_of(concat([part, part[1:]], "numpy")) == ROWS + ROWS[1:]
    assert rows_of(stack([{"x": part}, {"x": part[1:]}], "numpy")["x"]) == [ROWS, ROWS[1:]]


def test_the_class():
    rows = RaggedTensor(np.arange(8), [1, 4, 4, 5, 7])
    assert (rows.tolist(), rows.shape, len(rows)) == (ROWS, (4, None), 4)
    assert (rows.offsets.tolist(), rows.lengths.tolist()) == ([0, 3, 3, 4, 6], [3, 0, 1, 2])
    assert rows.row_ids.tolist() == [0, 0, 0, 2, 3, 3]
    assert rows.positions.tolist() == [0, 1, 2, 0, 0, 1]
    assert [row.tolist() for row in rows] == ROWS
    for key in (-1, 1, slice(1, 3), slice(3, 1), slice(None, None, -2), slice(9, None)):
        assert rows[key].tolist() == ROWS[key]
    assert (
        rows[[3, 0, 3]].tolist() == rows[np.array([-1, 0, 3])].tolist() == [[5, 6], ROWS[0], [5, 6]]
    )
    assert rows[[True, False, False, True]].tolist() == [ROWS[0], ROWS[3]]
    assert RaggedTensor(rows, [0, 1, 4])[[1]].tolist() == [ROWS[1:]]
    with pytest.raises(IndexError):
        rows[4]
    rows.offsets[1] = 99
    assert pickle.loads(pickle.dumps(rows, 5)).tolist() == ROWS
    assert convert(rows) is rows


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([0, 3, 2, 4], "fall from 3 to 2"),
        ([0, 5], "there are 4 values"),
        ([-1, 4], "there are 4 values"),
        (np.uint64([0, 2**63 + 1]), "overflow"),
        (np.int8([0, 127, -128]), "overflow int8"),
        ([0.0, 4.0], "mark no rows"),
        ([], "mark no rows"),
        ([[0, 4]], "mark no rows"),
    ],
)
def test_bad_offsets_are_refused(offsets, message):
    with pytest.raises(LossError, match=message):
        RaggedTensor(np.arange(4), offsets)


@pytest.mark.parametrize("offsets", [[0, 9], [0, 3, 1, 4]])
@pytest.mark.parametrize(
    "library",
    [pytest.param(n, marks=pytest.mark.needs(n)) for n in ("torch", "tensorflow", "arrow")],
)
def test_a_library_s_unchecked_offsets_are_refused(library, offsets):
    values = convert(np.arange(4), library)
    if library == "torch":
        import torch

        broken = torch.nested.nested_tensor_from_jagged(values, torch.tensor(offsets))
    elif library == "tensorflow":
        import tensorflow as tf

        broken = tf.RaggedTensor.from_row_splits(values, offsets, validate=False)
    else:
        import pyarrow as pa

        stored = np.int32([0] * len(offsets))
        kind, buffers = pa.list_(pa.int64()), [None, pa.py_buffer(stored)]
        broken = pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[values])
        stored[:] = offsets
    for options in ({"layout": "ragged"}, {"pad": 0}):
        with pytest.raises(LossError, match="offsets"):
            convert(broken, "numpy", **options)


@pytest.mark.needs("arrow")
def test_a_null_row_s_own_values_are_left_out():
    import pyarrow as pa

    column = pa.ListArray.from_arrays(
        [0, 1, 3, 4], [1, 8, 8, 2], mask=pa.array([False, True, False])
    )
    assert convert(column, "numpy", layout="ragged", fill=0).tolist() == [[1], [], [2]]


@pytest.mark.needs("arrow")
@pytest.mark.parametrize("permutation", [None, [1, 0]])
def test_variable_shape_tensors(permutation):
    import json

    import pyarrow as pa

    images = [np.arange(6).reshape(2, 3), np.arange(2).reshape(1, 2)]
    kind = pa.struct([("data", pa.list_(pa.int64())), ("shape", pa.list_(pa.int32(), 2))])
    storage = pa.array([{"data": x.ravel(), "shape": x.shape} for x in images], kind)
    note = json.dumps({"permutation": permutation} if permutation else {})
    names = {
        "ARROW:extension:name": "arrow.variable_shape_tensor",
        "ARROW:extension:metadata": note,
    }
    sink, schema = pa.BufferOutputStream(), pa.schema([pa.field("x", kind, metadata=names)])
    with pa.ipc.new_stream(sink, schema) as writer:
        writer.write(pa.record_batch([storage], schema=schema))
    table = pa.ipc.open_stream(sink.getvalue()).read_all()
    if not isinstance(table["x"].type, pa.BaseExtensionType):
        pytest.skip("This pyarrow reads the type as its storage.")
    wanted = np.array([[[0, 1, 2], [3, 4, 5]], [[0, 1, -1], [-1, -1, -1]]])
    wanted = wanted.transpose(0, 2, 1) if permutation else wanted
    assert convert(table["x"], "numpy", pad=-1).tolist() == wanted.tolist()


@pytest.mark.needs("torch")
def test_torch_keeps_gradients_and_adds_columns_of_one_batch():
    import torch

    values = torch.ones(3, requires_grad=True)
    nested = convert(RaggedTensor(values, [0, 1, 3]), "torch", dtype="float64")
    (nested.values().sum() + convert(nested, pad=5).square().sum()).backward()
    assert values.grad.tolist() == [3, 3, 3]
    batch = convert({"a": ROWS, "b": ROWS}, "torch", layout={"a": "ragged", "b": "ragged"})
    assert rows_of(batch["a"] + batch["b"])[0] == [2, 4, 6]
    assert batch["a"].to_padded_tensor(0).shape == (4, 3)
    plain = RaggedTensor.of(batch["a"], "torch")
    assert plain.values.data_ptr() == batch["a"].values().data_ptr()
    assert framework_of(convert(ROWS, like=plain).values) == "torch"
    assert convert([batch["a"]])[0] is batch["a"]


@pytest.mark.needs("tensorflow")
def test_tensorflow_keeps_gradients_and_traces():
    import tensorflow as tf

    values = tf.ones(3)
    with tf.GradientTape() as tape:
        tape.watch(values)
        rows = convert(tf.RaggedTensor.from_row_splits(values, [0, 1, 3]), dtype="float64")
        loss = tf.reduce_sum(convert(rows, pad=5) ** 2)
    assert tape.gradient(loss, values).numpy().tolist() == [2, 2, 2]
    cast = tf.function(lambda x: convert(x, dtype="float64"))(make("tf", ROWS))
    assert (cast.dtype, cast.to_list()) == (tf.float64, ROWS)


@pytest.mark.needs("jax")
def test_it_is_a_jax_pytree():
    import jax

    rows = convert(ROWS, "jax", layout="ragged", dtype="float32")
    sums = jax.jit(lambda x: jax.ops.segment_sum(x.values * x.positions, x.row_ids, len(x)))
    assert sums(rows).tolist() == [8, 0, 0, 6]
    assert convert(jax.jit(lambda x: x)(rows), "numpy").tolist() == ROWS
    assert jax.tree.map(lambda leaf: leaf.shape, rows).values == (6,)
    slope = jax.grad(lambda values: convert(RaggedTensor(values, [0, 1, 3]), pad=7).sum())
    assert slope(jax.numpy.ones(3)).tolist() == [1, 1, 1]


@pytest.mark.needs("awkward")
def test_awkward_s_other_arrays():
    import awkward as ak

    assert convert(convert(np.eye(2), "awkward"), "numpy").tolist() == [[1, 0], [0, 1]]
    records = ak.Array([{"a": 1, "b": [1.5]}, {"a": 2, "b": []}])
    assert convert(records, "arrow").to_pylist() == records.to_list()
    assert convert(ak.Array([1, None]), "numpy", fill=0).tolist() == [1, 0]
    assert convert(ak.Array(["a", "bc"]), "arrow").to_pylist() == ["a", "bc"]
