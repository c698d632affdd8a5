"""A function's write to an argument reaches the caller, comes back as a result, or raises."""

import dataclasses
import itertools

import numpy as np
import pytest

from bridgecore import LossError, bridge
from support.autodiff import EACH, PAIRS, close, compiled, gradients, host, make, ops
from support.frameworks import TORCH_COPIES

TORCH, TENSORFLOW, JAX = EACH
X = np.array([0.5, 1.0, 2.0])
ROWS = np.array([X, 3 * X])


def raises(caller, is_compiled, match):
    is_wrapped = is_compiled and caller == "tensorflow"
    return pytest.raises(Exception if is_wrapped else LossError, match=match)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("is_compiled", [False, True])
@pytest.mark.parametrize("caller", [TENSORFLOW, JAX])
class TestTorchWrites:
    def test_buffers_are_refused_and_each_fix_works(self, caller, is_compiled):
        import torch

        norm, way = torch.nn.BatchNorm1d(3), compiled if is_compiled else lambda _, f: f
        buffers = {name: make(caller, b, None) for name, b in norm.named_buffers()}
        weights, x = {"weight": make(caller, X)}, make(caller, ROWS)

        def apply(weights, buffers, x):
            return torch.func.functional_call(norm, (weights, buffers), x).sum()

        losing = bridge("torch")(apply)
        slope = lambda w, b, x: gradients(caller, lambda x: losing(w, b, x), x)  # noqa: E731
        # A TensorFlow graph would differentiate the buffers too, which torch refuses.
        slope = losing if is_compiled and caller == "tensorflow" else slope
        for function in (losing, slope):
            with raises(
                caller, is_compiled, r"apply wrote to its argument 1\['(running_mean|num_b)"
            ):
                way(caller, function)(weights, buffers, x)
        returning = bridge("torch")(lambda w, buffers, x: (apply(w, buffers, x), buffers))
        close(way(caller, returning)(weights, buffers, x)[1]["running_mean"], 0.2 * X)
        assert norm.num_batches_tracked == 0
        way(caller, losing)(weights, {}, x)
        close(norm.running_mean, 0.2 * X)
        norm.eval()
        way(caller, slope)(weights, buffers, x)

    def test_writes_that_no_version_counter_sees(self, caller, is_compiled):
        import torch

        normalize = torch.nn.functional.batch_norm
        for write in [
            lambda x: normalize(torch.rand(2, 3), x, torch.ones(3), training=True),
            lambda x: x.data.neg_(),
            lambda x: x.numpy().fill(0),
            lambda x: x[-1:].zero_(),
            lambda x: x.unsqueeze_(0),
        ]:
            function = bridge("torch", result_shapes=())(lambda x, w=write: (w(x), x.sum())[1])
            with raises(caller, is_compiled, "wrote to its argument 0"):
                (compiled(caller, function) if is_compiled else function)(make(caller, X))


@pytest.mark.parametrize("caller", [TENSORFLOW, JAX])
def test_numpy_cannot_write_unseen(caller):
    function = bridge("numpy", result_shapes=())(lambda x: x.sort() or x[0])
    for way in (function, compiled(caller, function)):
        with pytest.raises(Exception, match=r"read-only|wrote to its argument 0"):
            way(make(caller, -np.arange(1 << 16)))


@pytest.mark.needs("torch")
@pytest.mark.skipif(TORCH_COPIES, reason="A NumPy function gets a copy of a tensor.")
def test_a_write_reaches_shared_memory_and_a_copy_is_refused():
    step = bridge("torch")(lambda *, x: x.add_(1).sum())
    x, tensor = X.copy(), make("torch", X)
    step(x=x)
    bridge("numpy")(lambda x: x.fill(7))(tensor)
    assert (x.tolist(), tensor.tolist()) == ([1.5, 2, 3], [7] * 3)
    for copied in (x[::-1], x.astype(">f8"), np.broadcast_to(1.0, 3)):
        with pytest.raises(LossError, match="wrote to its argument 'x'"):
            step(x=copied)


@pytest.mark.needs("torch", "jax")
def test_odd_values_that_were_not_written_pass():
    dtypes = ["float32", "float16", "bfloat16", "complex64", "float8_e4m3fn", "bool"]
    for dtype, shape in itertools.product(dtypes, [(), (0, 2), (3,), (4, 2), (70_001,)]):
        x = make("jax", np.full(shape, 1 if dtype == "bool" else np.nan), dtype)
        for source in (x, host(x).T[::-1] if shape else host(x)):
            assert bridge("torch")(lambda x: x.ndim)(source) == len(shape)


@pytest.mark.needs("mxnet", "torch")
def test_mxnet_writes_are_refused():
    def clear(x):
        x[:] = 0

    for caller, callee in itertools.permutations(["mxnet", "torch"]):
        assert bridge(callee)(len)(make(caller, X)) == 3
        with pytest.raises(LossError, match="clear wrote to its argument 0"):
            bridge(callee)(clear)(make(caller, X))


@dataclasses.dataclass
class State:
    count: object


@pytest.mark.parametrize(("caller", "callee"), PAIRS)
def test_writes_to_a_copied_container(caller, callee):
    def advance(state):
        state["count"] = state["count"] + 1
        return state

    x = make(caller, X)
    for write, argument, place in [
        (advance, {"count": x}, r"0\['count'\]"),
        (lambda log: log["a"].append(1), {"a": [x]}, r"0\['a'\]\[1\]"),
        (lambda queue: queue.pop(), [x], "0,"),
        (lambda state: setattr(state, "count", 0), State(x), r"0\['count'\]"),
    ]:
        with pytest.raises(LossError, match=f"wrote to its argument {place}"):
            bridge(callee)(lambda argument, write=write: (write(argument), 0)[1])(argument)
    close(bridge(callee)(advance)({"count": x})["count"], X + 1)
    total = bridge(callee)(lambda batch: ops(callee).sum(batch.pop("x")))
    close(gradients(caller, lambda x: total({"x": x}), x)[0], [1] * 3)
