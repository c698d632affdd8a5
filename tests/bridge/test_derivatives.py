"""Higher derivatives and `vmap` use the one run of the function, or they raise."""

import numpy as np
import pytest

from bridgecore import ArgumentError, GradientError, LossError, ShapeError, bridge
from support.autodiff import (
    EACH,
    PAIRS,
    close,
    compiled,
    gradients,
    host,
    make,
    ops,
    random_like,
    slope,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
TORCH, TENSORFLOW, JAX = EACH
X = np.array([0.5, 1.0, 2.0])


def curvature(name, function, x):
    return gradients(name, lambda x: ops(name).sum(slope(name, function, x)), x)[0]


def pushed(name, function, x, tangent):
    if name == "tensorflow":
        import tensorflow as tf

        with tf.autodiff.ForwardAccumulator(x, tangent) as accumulator:
            y = function(x)
        return y, accumulator.jvp(y)
    return transforms(name).jvp(function, (x,), (tangent,))


def transforms(name):
    return __import__("jax") if name == "jax" else __import__("torch").func


@pytest.mark.parametrize(("caller", "callee"), PAIRS)
def test_one_run_and_its_random_numbers_serve_every_derivative(caller, callee):
    masks = []

    @bridge(callee, result_shapes=())
    def noisy(x):
        masks.append(random_like(callee, x))
        return ops(callee).sum(x * x * masks[-1])

    x = make(caller, X)
    close(pushed(caller, noisy, x, x)[1], 2 * X**2 @ host(masks.pop()))
    if callee == "jax":
        with pytest.raises(GradientError, match="its results changed"):
            curvature(caller, noisy, x)
        return
    second = lambda x: curvature(caller, noisy, x)  # noqa: E731
    for way in (second, compiled(caller, second)) if caller != "torch" else (second,):
        close(way(x), 2 * host(masks.pop()))
        assert not masks


@pytest.mark.parametrize(("caller", "callee"), PAIRS)
def test_complex_numbers_and_an_unused_infinite_slope(caller, callee):
    def loss(function):
        return lambda z: ops(caller).sum(ops(caller).abs(function(z)[0] + (1 + 3j)))

    def steeper(function):
        return lambda z: ops(caller).sum(ops(caller).abs(slope(caller, loss(function), z) + 1j))

    def cube(z):
        return z * z * z * (2 - 1j), z

    z, ours = make(caller, [1 + 2j, -0.5j], "complex64"), bridge(callee)(cube)
    close(
        gradients(caller, steeper(ours), z)[0], host(gradients(caller, steeper(cube), z)[0]), 1e-4
    )
    close(pushed(caller, lambda z: ours(z)[0], z, z)[1], 3 * host(cube(z)[0]), 1e-4)
    both = bridge(callee)(lambda x: (ops(callee).sum(x * x), ops(callee).sqrt(x)))
    close(curvature(caller, lambda x: both(x)[0], make(caller, [0, 1])), [2, 2])


@pytest.mark.needs("jax", "torch")
class TestJaxCallsTorch:
    def test_a_hessian_and_a_training_loop_update_a_batch_norm_once_for_each_call(self):
        import jax
        import torch

        norm, x = torch.nn.BatchNorm1d(1), make("jax", X[:, None])
        ours = bridge("torch")(lambda x: (norm(x) ** 3).sum())

        def native(x):
            return (((x - x.mean()) / (x.var() + norm.eps) ** 0.5) ** 3).sum()

        def trained(f):
            step = lambda _, x: x - 0.01 * jax.grad(f)(x)  # noqa: E731
            return jax.grad(lambda x: (jax.lax.fori_loop(0, 5, step, x) ** 2).sum())

        for transform in (jax.hessian, trained, lambda f: jax.hessian(jax.checkpoint(f))):
            close(jax.jit(transform(ours))(x), host(jax.jit(transform(native))(x)), 1e-3)
        assert norm.num_batches_tracked == 1 + 5 + 1

    def test_batched_is_one_run_with_a_mask_for_each_row(self):
        import jax
        import torch

        runs, ones = [], make("jax", np.ones((2, 64)))

        @bridge("torch", vmap="batched", result_shapes=())
        def dropped(x):
            runs.append(1)
            return torch.nn.functional.dropout(x).sum()

        values, masks = jax.jit(jax.vmap(jax.value_and_grad(dropped)))(ones)
        close(values, host(masks).sum(1))
        assert (len(runs), bool((masks[0] != masks[1]).any())) == (1, True)
        assert (jax.vmap(dropped)(ones[:0]).shape, len(runs)) == ((0,), 1)

    def test_batched_in_a_mapped_cond_and_with_writes(self):
        import jax

        x, batched = make("jax", X), bridge("torch", vmap="batched")
        square, cube = batched(lambda x: x * x), batched(lambda x: x * x * x)
        slopes = jax.vmap(jax.grad(lambda x: jax.lax.cond(x > 0.7, square, cube, x)))
        close(slopes(x), [0.75, 2, 4])
        close(jax.vmap(batched(lambda x: x.mul_(2)))(x), 2 * X)
        with pytest.raises(LossError, match="wrote to its argument 0"):
            jax.vmap(batched(lambda x: x.mul_(2) + 1))(x)
        partly = jax.vmap(batched(lambda x, w: (np.sin(host(w)), x * w)), (0, None))
        close(partly(x, x)[0], [np.sin(X)] * 3)
        with pytest.raises(GradientError, match="is not a dense torch array"):
            jax.grad(lambda w: sum(partly(x, w)).sum())(x)

    def test_rows_that_change_places_before_the_backward_pass(self):
        import jax

        def reversed_slopes(mode):
            cube = bridge("torch", vmap=mode)(lambda x: x**3)
            pullbacks = jax.vmap(lambda x: jax.vjp(cube, x)[1])(make("jax", X))
            return jax.vmap(lambda f: f(1.0)[0])(jax.tree.map(lambda a: a[::-1], pullbacks))

        close(reversed_slopes("rows"), 3 * X[::-1] ** 2)
        with pytest.raises(GradientError, match='Pass vmap="rows"'):
            reversed_slopes("batched")

    def test_bfloat16_crosses_alike_in_compiled_code(self):
        import jax

        x, seen = make("jax", X, "bfloat16"), []
        close(jax.jit(jax.hessian(bridge("torch")(lambda x: (x**3).sum())))(x).diagonal(), 6 * X)
        log = bridge("numpy", result_shapes=lambda x: None)(lambda x: seen.append(x.dtype))
        log(x), jax.jit(log)(x)
        assert seen[0] == seen[1]

    @pytest.mark.parametrize("is_marked", [False, True])
    def test_a_backward_function_that_torch_did_not_record_raises(self, is_marked):
        import torch

        class Square(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x * x

            @staticmethod
            def backward(ctx, seed):
                return 2 * ctx.saved_tensors[0].detach() * seed.detach()

        if is_marked:
            Square.backward = torch.autograd.function.once_differentiable(Square.backward)

        function, x = bridge("torch")(lambda x: (Square.apply(x) + x**3).sum()), make("jax", X)
        close(gradients("jax", function, x)[0], 2 * X + 3 * X**2)
        for derive in (curvature, lambda *each: pushed(*each, x)):
            with pytest.raises(GradientError, match=r"SquareBackward .* only once"):
                derive("jax", function, x)


@pytest.mark.needs("jax", "torch")
class TestTorchCallsJax:
    def test_torch_s_own_checks_pass(self):
        import jax
        import torch

        inputs = [make("torch", v, "float64").requires_grad_() for v in (X[:2], -X[1:])]
        function = bridge("jax")(jax.jit(lambda x, w: (jax.numpy.sin(x * w), x)))
        with jax.enable_x64(True):
            assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True)
            assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True)

    @pytest.mark.parametrize("size", [3, 1 << 15])
    def test_later_writes_do_not_change_a_second_derivative(self, size):
        cube = bridge("jax")(lambda x: x**3)

        def loss(x):
            hidden = 2 * x
            hidden += cube(hidden)
            return hidden.sum()

        x = make("torch", np.ones(size))
        close(transforms("torch").grad(loss)(x), np.full(size, 26))
        close(curvature("torch", loss, x), np.full(size, 48))

    @pytest.mark.parametrize("mode", ["rows", "batched"])
    def test_parameters_train_through_derivatives_by_row(self, mode):
        func, rows = transforms("torch"), make("torch", [X, -X])

        def outcome(function):
            w = make("torch", X).requires_grad_()
            func.vmap(func.hessian(function), (0, None))(rows, w).square().sum().backward()
            func.vmap(function, (0, None))(rows, w).sum().backward()
            return w.grad

        native = lambda x, w: (x**3 * w * w).sum()  # noqa: E731
        close(outcome(bridge("jax", vmap=mode)(native)), outcome(native))

    def test_constants_inside_a_transform(self):
        func, x = transforms("torch"), make("torch", X)
        total = bridge("numpy")(np.sum)
        close(func.jacfwd(lambda y: y * total(x) * total(y.detach()))(x), 3.5**2 * np.eye(3))
        close(func.vmap(total)(x[:, None]), X)
        for transform in (func.grad, func.jacfwd):
            with pytest.raises(GradientError, match="written for numpy"):
                transform(total)(x)
        with pytest.raises(ShapeError, match="no rows"):
            func.vmap(total)(x[:0])
        with pytest.raises(ArgumentError, match='Pass vmap="rows"'):
            func.vmap(bridge("numpy", vmap="batched")(np.sum))(x)

    def test_a_second_derivative_repeats_no_effect_of_jax(self):
        import jax

        seen, x = [], make("torch", X)
        logged = bridge("jax")(lambda x: jax.debug.callback(seen.append, x) or (x * x).sum())
        branching = bridge("jax")(lambda x: (x * x).sum() if x[0] > 0 else x[0])
        for function, cause in [(logged, "side effects"), (branching, "needs the values")]:
            close(pushed("torch", function, x, x)[1], 2 * X @ X)
            with pytest.raises(GradientError, match=cause):
                curvature("torch", function, x)
        assert len(seen) == 2


@pytest.mark.parametrize(("caller", "callee"), [p for p in PAIRS if p.values[1] != "jax"])
def test_a_function_that_leaves_its_framework_has_no_tangent(caller, callee):
    x = make(caller, X)
    for function, message in [
        (lambda x: make(callee, host(x)), "No result of <lambda> depends"),
        (lambda x: np.sin(host(x)), f"is not a dense {callee}"),
    ]:
        with pytest.raises(GradientError, match=message):
            pushed(caller, bridge(callee)(function), x, x)


@pytest.mark.needs("jax", "tensorflow")
def test_nor_has_a_custom_gradient_that_leaves_tensorflow():
    import tensorflow as tf

    double = tf.custom_gradient(lambda x: (2 * x, lambda seed: tf.constant(2 * seed.numpy())))
    with pytest.raises(GradientError, match="leaves TensorFlow"):
        pushed("jax", bridge("tensorflow")(lambda x: x + double(x)), make("jax", X), make("jax", X))


@pytest.mark.needs("jax", "tensorflow")
def test_derivatives_around_and_inside_a_tensorflow_graph():
    both = bridge("jax")(lambda x: ((x**3).sum(), x**0.5))

    def cubes(x):
        return both(x)[0]

    def tangent(x):
        return pushed("tensorflow", cubes, x, x)[1]

    def second(x):
        return curvature("tensorflow", cubes, x)

    x, graph = make("tensorflow", X), compiled("tensorflow", cubes)
    close(curvature("tensorflow", graph, x), 6 * X)
    close(pushed("tensorflow", graph, x, x)[1], 3 * X**2 @ X)
    close(compiled("tensorflow", second)(make("tensorflow", [0, 1])), [0, 6])
    with pytest.raises(GradientError, match=r"inside tf\.function"):
        compiled("tensorflow", tangent)(x)
