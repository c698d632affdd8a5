"""What is particular to one framework: its variables, transforms and tracers."""

import numpy as np
import pytest

from bridgecore import BridgeError, GradientError, ShapeError, bridge, convert, framework_of
from support.autodiff import (
    EACH,
    TRACING_PAIRS,
    close,
    compiled,
    gradients,
    host,
    make,
    ops,
    random_like,
    vjp,
)

X = np.array([0.5, 1.0, 2.0])
TORCH, TENSORFLOW, JAX = EACH


def square(callee, **options):
    return bridge(callee, **options)(lambda x: ops(callee).sum(x * x))


@pytest.mark.needs("torch")
@pytest.mark.parametrize("callee", [TENSORFLOW, JAX])
class TestTorchCalls:
    def test_parameters_and_modes(self, callee):
        import torch

        weights = torch.nn.ParameterDict({"w": torch.nn.Parameter(make("torch", X))})
        function = bridge(callee)(lambda table: ops(callee).sum(table["w"] ** 2))
        function(weights).backward()
        close(weights["w"].grad, 2 * X)
        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                assert not function(weights).requires_grad
                close(bridge("numpy")(np.sum)(weights["w"]), X.sum())

    def test_sparse_gradients_and_checkpoints(self, callee):
        import torch
        from torch.utils.checkpoint import checkpoint

        x = make("torch", [[1], [2]]).requires_grad_()
        table = checkpoint(bridge(callee)(lambda x: x * x), x.exp().log(), use_reentrant=False)
        torch.nn.functional.embedding(torch.tensor([1, 1]), table, sparse=True).sum().backward()
        close(x.grad, [[0], [8]])
        with pytest.raises(GradientError, match="not dense"):
            square(callee)(x.to_sparse())

    @pytest.mark.filterwarnings("ignore:Dynamo")
    def test_compile_steps_around_the_call(self, callee):
        import torch

        function, x = square(callee), make("torch", X)
        loss = torch.compile(lambda x: function(2 * x) + 1, backend="eager")
        close(gradients("torch", loss, x)[0], 8 * X)

    @pytest.mark.filterwarnings("ignore:.*torch.jit")
    def test_unsupported_transforms_raise(self, callee):
        import torch

        x, function = make("torch", X), square(callee)
        with pytest.raises(BridgeError, match="transform"):
            torch.autograd.functional.jacobian(function, x, vectorize=True)
        with pytest.raises(GradientError, match="linearize"):
            torch.func.linearize(function, x)
        with pytest.raises(GradientError, match="make_fx"):
            torch.fx.experimental.proxy_tensor.make_fx(lambda x: function(x))(x)
        if hasattr(torch.jit, "trace"):  # torch 2.16 has none.
            with pytest.raises(GradientError, match=r"jit\.trace"):
                torch.jit.trace(lambda x: function(x), x)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("caller", [TENSORFLOW, JAX])
class TestTorchIsCalled:
    def test_closed_over_parameters_are_constants(self, caller):
        import torch

        layer = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).eval()
        x = make("torch", [X, 2 * X])
        (expected,) = gradients("torch", lambda x: layer(x).sum(), x)
        loss = lambda x: ops(caller).sum(bridge("torch")(layer)(x))  # noqa: E731
        for function in (loss, compiled(caller, loss)):
            close(gradients(caller, function, convert(x, caller))[0], expected)
        assert all(parameter.grad is None for parameter in layer.parameters())

    def test_tracing_changes_no_state(self, caller):
        import torch

        norm = torch.nn.BatchNorm1d(3)
        host(compiled(caller, bridge("torch")(norm))(make(caller, [X, 3 * X])))
        assert norm.num_batches_tracked == 1
        close(norm.running_mean, 0.2 * X)

    def test_what_a_function_builds_on_first_use_is_real(self, caller):
        import torch

        lazy, cache = torch.nn.LazyLinear(2), {}

        @bridge("torch")
        def function(x):
            mask = cache.setdefault("mask", torch.ones(3, 3).triu_())
            total = torch.zeros(2)
            total += lazy(x @ mask)
            return total

        found = host(compiled(caller, function)(make(caller, X)))
        close(lazy(make("torch", X.cumsum())), found)

    def test_sparse_gradients_and_modes(self, caller):
        import torch

        @bridge("torch")
        def look_up(table):
            return torch.nn.functional.embedding(torch.tensor([1, 1]), table, sparse=True).sum()

        for mode in (torch.no_grad, torch.inference_mode):
            with mode():
                close(gradients(caller, look_up, make(caller, [[1], [2]]))[0], [[0], [2]])


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("other", [TORCH, JAX])
class TestTensorFlow:
    def test_variables(self, other):
        import keras
        import tensorflow as tf

        def step(variable):
            with tf.GradientTape() as tape:
                loss = square(other)(variable)
            variable.assign(0 * X)
            return tape.gradient(loss, variable)

        def closing_over(variable):
            return lambda: step(variable)

        for cls in (tf.Variable, keras.Variable):
            close(step(cls(X.astype("f4"))), 2 * X)
            close(tf.function(closing_over(cls(X.astype("f4"))))(), 2 * X)
        assert isinstance(square(other)(tf.Variable(X)), tf.Tensor)

    def test_indexed_slices_in_both_directions(self, other):
        import tensorflow as tf

        look_up = lambda table: tf.reduce_sum(tf.gather(table, [1, 1]))  # noqa: E731
        close(gradients(other, bridge("tf")(look_up), make(other, X))[0], [0, 2, 0])
        loss = lambda x: look_up(bridge(other)(lambda x: x * x)(x))  # noqa: E731
        for function in (loss, tf.function(loss)):
            close(gradients("tensorflow", function, make("tensorflow", X))[0], [0, 4, 0])

    def test_unknown_lengths_and_loops(self, other):
        import tensorflow as tf

        noisy = bridge(other, result_shapes=lambda x: x)(lambda x: x * random_like(other, x))
        double = bridge(other)(lambda x: 2 * x)

        @tf.function(input_signature=[tf.TensorSpec([None, 3])])
        def loss(x):
            x = double(x)
            assert x.shape.as_list() == [None, 3]
            for _ in tf.range(3):
                x = noisy(x)
            return tf.reduce_sum(x)

        for rows in (1, 4):
            value, backward = vjp("tensorflow", loss, tf.ones([rows, 3]))
            close(value, host(backward()[0]).sum())

    def test_jacobians_datasets_and_forward_mode(self, other):
        import tensorflow as tf

        x, function = make("tensorflow", X), bridge(other)(lambda x: x * x)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        close(tape.jacobian(y, x), np.diag(2 * X))
        close(next(iter(tf.data.Dataset.from_tensors(x).map(function))), X * X)
        with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
            y = function(x)
        close(accumulator.jvp(y), 2 * X * X)

    def test_inference_in_a_graph_records_nothing(self, other):
        function = bridge(other, result_shapes=(3,))(lambda x: make(other, np.asarray(x)))
        close(compiled("tensorflow", function)(make("tensorflow", X)), X)


@pytest.mark.needs("tensorflow")
def test_autograph_sees_a_function_that_tensorflow_itself_calls():
    @bridge("tensorflow")
    def magnitude(x):
        return x if x > 0 else -x

    close(compiled("tensorflow", magnitude)(make("tensorflow", -2)), 2)


@pytest.mark.parametrize("caller", [TENSORFLOW, JAX])
class TestDeclaredShapes:
    def test_spellings(self, caller):
        def shapes(x, *, rows):
            return {"count": ((), "int32"), "like": x, "parts": [(rows, *x.shape), None], "sum": ()}

        @bridge("numpy", result_shapes=shapes)
        def function(x, *, rows):
            parts = [np.ones((rows, 3)), None]
            return {"sum": float(x.sum()), "parts": parts, "like": -x, "count": np.sum(x > 0.7)}

        result = compiled(caller, lambda x: function(x, rows=2))(make(caller, X))
        assert framework_of(result["sum"]) == caller
        found = [host(x) for x in (result["count"], result["parts"][0], result["sum"])]
        assert [(x.dtype, x.sum()) for x in found] == [("int32", 2), ("float32", 6), ("f4", 3.5)]
        close(result["like"], -X)

    @pytest.mark.parametrize("shapes", [(2,), [(3,), (3,)]])
    def test_wrong_ones(self, caller, shapes):
        function = compiled(caller, bridge("numpy", result_shapes=shapes)(lambda x: -x))
        with pytest.raises(Exception, match=r"has shape \(3,\), but the traced call expects"):
            host(function(make(caller, X)))

    def test_missing_or_misspelt_ones(self, caller):
        with pytest.raises(ShapeError, match=r"of sin could not be traced .* result_shapes="):
            compiled(caller, lambda x: bridge("numpy")(np.sin)(x))(make(caller, X))
        with pytest.raises(ShapeError, match=r"result_shapes\['y'\] is a int"):
            compiled(caller, bridge("numpy", result_shapes={"y": 3})(lambda x: x))(make(caller, X))


@pytest.mark.parametrize(("caller", "callee"), TRACING_PAIRS)
def test_shapes_that_depend_on_values_must_be_declared(caller, callee):
    def positives(x):
        return make(callee, host(x)[host(x) > 0])

    with pytest.raises(ShapeError, match="result_shapes="):
        compiled(caller, bridge(callee)(positives))(make(caller, X))
    close(compiled(caller, bridge(callee, result_shapes=(3,))(positives))(make(caller, X)), X)


@pytest.mark.needs("mxnet", "torch")
def test_mxnet_calls_and_is_called_without_gradients():
    from bridgecore_mxnet import import_mxnet

    mx = import_mxnet()
    double = bridge("torch")(lambda x: 2 * x)
    for x in (mx.nd.array(X), mx.np.array(X)):
        assert type(double(x)) is type(x)
        close(double(x), 2 * X)
        x.attach_grad()
        with mx.autograd.record(), pytest.raises(GradientError, match="Pause the recording"):
            double(x)
    total = bridge("mxnet")(lambda x: x.sum())
    close(total(make("torch", X)), [X.sum()])
    with pytest.raises(GradientError, match="written for mxnet"):
        gradients("torch", total, make("torch", X))
