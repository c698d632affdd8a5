"""`dtype=` casts the arguments, by name."""

import pickle

import numpy as np
import pytest

from bridgecore import ArgumentError, LossError, RaggedTensor, bridge
from support.autodiff import EACH, PAIRS, close, compiled, gradients, host, make, ops

TORCH, TENSORFLOW, JAX = EACH


def dtypes(x, labels=None, *rest, **named):
    found = {"x": x, "labels": labels, **dict(enumerate(rest)), **named}
    return {name: str(each.dtype) for name, each in found.items() if each is not None}


@pytest.mark.needs("torch")
@pytest.mark.parametrize("caller", [TENSORFLOW, JAX])
@pytest.mark.parametrize("is_module", [False, True])
def test_int32_labels_reach_a_torch_loss(caller, is_module):
    import torch

    logits, labels = [[1, 2, 3], [0, 5, 1]], make(caller, [2, 0], "int32")
    native = torch.nn.functional.cross_entropy
    (expected,) = gradients(
        "torch", lambda x: native(x, torch.tensor([2, 0])), make("torch", logits)
    )
    loss = bridge("torch", dtype={"target": "int64"})(
        torch.nn.CrossEntropyLoss() if is_module else native
    )

    def slope(x, y):
        return gradients(caller, lambda x: loss(x, y), x)[0]

    for way in (slope, compiled(caller, slope)):
        close(way(make(caller, logits), labels), expected)


@pytest.mark.parametrize(("caller", "callee"), PAIRS)
def test_a_gradient_has_its_argument_s_dtype(caller, callee):
    @bridge(callee, dtype="float32")
    def function(x, counts):
        assert ("float32" in str(x.dtype), "int32" in str(counts.dtype)) == (True, True)
        return ops(callee).sum(x * x)

    x, counts = make(caller, [1, 2], "float16"), make(caller, [1], "int32")
    (found,) = gradients(caller, lambda x: function(x, counts), x)
    assert (found.dtype, host(found).tolist()) == (x.dtype, [2, 4])


@pytest.mark.parametrize("caller", [pytest.param("numpy"), *EACH])
def test_names(caller):
    x = make(caller, [1], "int32")
    for name in ("labels", 1):
        function = pickle.loads(pickle.dumps(bridge("numpy", dtype={name: "int8"})(dtypes)))
        assert function(x, x) == function(labels=x, x=x) == {"x": "int32", "labels": "int8"}
        assert function(x) == {"x": "int32"}
    function = bridge("numpy", dtype={"rest": "int8", "named": "int16", "b": "bool"})(dtypes)
    assert [*function(x, None, x, a=x, b=x).values()] == ["int32", "int8", "int16", "bool"]
    nested = bridge("numpy", dtype={"batch": "float32", "y": "int8"})(lambda batch: dtypes(**batch))
    assert nested({"x": x, "y": x}) == {"x": "float32", "y": "int8"}


@pytest.mark.needs("torch")
def test_a_call_from_its_own_framework_is_cast_and_keeps_the_gradient():
    function = bridge("torch", dtype="float64")(lambda x: x @ make("torch", [3], "float64"))
    close(gradients("torch", function, make("torch", [1]))[0], [3])


@pytest.mark.needs("torch")
def test_offsets_are_spared_and_a_write_to_a_cast_is_refused():
    rows = RaggedTensor(make("torch", np.ones(300), "int32"), [0, 100, 300])
    found = bridge("numpy", dtype="int8")(lambda r: (str(r.dtype), r.lengths.tolist()))(rows)
    assert found == ("int8", [100, 200])
    with pytest.raises(LossError, match="wrote to its argument 0"):
        bridge("numpy", dtype="float64")(lambda x: x.fill(0))(make("torch", [1]))
    assert bridge("torch", dtype="bfloat16")(len)(np.float32([0.1])) == 1  # Rounding is no write.


def test_mistakes():
    with pytest.raises(ArgumentError, match="not a numeric dtype"):
        bridge("numpy", dtype={"labels": "int46"})
    with pytest.raises(ArgumentError, match=r"names 'label'.* 'labels'"):
        bridge("numpy", dtype={"label": "int64"})(dtypes)(np.ones(1), np.ones(1))
    with pytest.raises(LossError, match="At argument 1"):
        bridge("numpy", dtype={"labels": "int8"})(dtypes)(np.ones(1), np.array([0.5]))
    with pytest.raises(ArgumentError, match='Pass "rows" or "batched"'):
        bridge("numpy", vmap=True)
    with pytest.raises(ArgumentError, match="is not a function"):
        bridge("numpy", vjp=3)
