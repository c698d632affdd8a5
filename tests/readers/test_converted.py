"""Converting a block at a time gives what converting each batch does."""

import numpy as np
import pytest

from bridgecore import BridgeError, CsrTensor, LossError, convert
from bridgecore.streams import TableReader

TARGETS = ["numpy", "tensor"] + [
    pytest.param(name, marks=pytest.mark.needs(name))
    for name in ("torch", "tensorflow", "jax", "mxnet", "scipy", "pandas")
]
OPTIONS = [
    {},
    {"dtype": "float16"},
    {"dtype": "float64"},
    {"dtype": "int8"},
    {"dtype": {"i": "float32", "c": "int32"}, "fill": {"f": 0.5}},
    {"dtype": {"f": "bfloat16"}},
    {"dtype": {"nope": "int8"}},
    {"fill": 0, "copy": True},
    {"copy": False},
    {"readonly": True},
    {"layout": "dense"},
    {"device": "cpu"},
    {"device": "cpu:1"},
    {"device": "cuda:7"},
]


def described(value):
    if isinstance(value, list):
        return value
    if not hasattr(value, "dtype"):
        return type(value), {name: described(column) for name, column in value.items()}
    place = str(getattr(value, "device", None))
    return type(value), str(value.dtype), place, repr(convert(value, "numpy").tolist())


def outcome(batches):
    found = []
    try:
        found.extend(map(described, batches))
    except BridgeError as error:
        found.append(type(error))
    return found


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support")
@pytest.mark.parametrize("to", [None, *TARGETS])
def test_the_same_batches_or_the_same_error(to):
    numbers = {
        "i": np.arange(7),
        "f": np.ma.masked_equal(np.arange(7.0) / 3, 1),
        "m": np.arange(14, dtype="f4").reshape(7, 2),
        "b": np.arange(7) > 2,
        "c": list("ababbba"),
    }
    others = {"t": list("abcdefg"), "s": convert(np.eye(7, dtype="f4"), CsrTensor)}
    for source in (numbers, numbers | others):
        reader = TableReader(source, 2, categories={"c": ["a", "b"]}, last_batch="pad")
        for options in OPTIONS:
            expected = outcome(convert(batch, to, **options) for batch in reader)
            assert outcome(reader.converted(to, **options)) == expected, options


@pytest.mark.needs("torch")
def test_a_bad_value_is_reported_when_its_batch_is_due():
    batches = TableReader({"n": [0, 1, 2, 3, 4, None]}, 2).converted("torch")
    assert [next(batches)["n"].tolist() for _ in range(2)] == [[0, 1], [2, 3]]
    with pytest.raises(LossError, match=r"\['n'\].*null.*fill="):
        next(batches)


@pytest.mark.needs("torch")
def test_each_tensor_is_its_own():
    import torch

    source = {"x": np.ones(1000, "f4")}
    first, second, *_ = TableReader(source, 2).converted("torch")
    weight = torch.ones(2, requires_grad=True)
    loss = (first["x"] * weight).sum()
    second["x"].mul_(5)  # Views of one tensor would share its version, and spoil the graph.
    loss.backward()
    assert weight.grad.tolist() == [1, 1]
    assert first["x"].untyped_storage().nbytes() == 8
    assert source["x"].max() == 1
