"""Gradients between every two frameworks, eagerly and in compiled code."""

import gc
import weakref

import numpy as np
import pytest

from bridgecore import GradientError, bridge, framework_of, trace
from support.autodiff import (
    EACH,
    NAMES,
    PAIRS,
    TRACING_PAIRS,
    close,
    compiled,
    gradients,
    host,
    make,
    ops,
    random_like,
    slope,
    vjp,
)

X, W = np.array([0.5, 1.0, 2.0]), np.array([3.0, -1.0, 0.25])
WAYS = [
    pytest.param(*pair.values, way, id=f"{pair.id}-{way}", marks=pair.marks)
    for way, pairs in {"eager": PAIRS, "inside": TRACING_PAIRS, "outside": TRACING_PAIRS}.items()
    for pair in pairs
]
every_way = pytest.mark.parametrize(("caller", "callee", "way"), WAYS)
every_pair = pytest.mark.parametrize(("caller", "callee"), PAIRS)


def differentiate(caller, way, function, *inputs):
    """Return the value and gradients, taken eagerly, or inside or outside compiled code."""

    def both(*inputs):
        value, backward = vjp(caller, inner, *inputs)
        return value, backward()

    inner = compiled(caller, function) if way == "outside" else function
    return (compiled(caller, both) if way == "inside" else both)(*inputs)


@every_way
def test_mixed_arguments_and_results(caller, callee, way):
    @bridge(callee)
    def function(inputs, counts, unused, *, again, offset, power):
        x, w = inputs["x"], inputs["w"][0]
        assert again is x
        y = ops(callee).sin(x) * w + again**power + offset
        return {"y": y, "twice": y, "w": w, "counts": counts + 1, "signs": x > 1, "tag": "t"}

    def loss(x, w, unused):
        counts, offset = make(caller, [1, 2], "int32"), np.ones(3, "f4")
        out = function({"x": x, "w": [w]}, counts, unused, again=x, offset=offset, power=2)
        assert out["tag"] == "t"
        assert "int32" in str(out["counts"].dtype)
        assert "bool" in str(out["signs"].dtype)
        return ops(caller).sum(out["y"] + 2 * out["twice"] + out["w"])

    value, found = differentiate(caller, way, loss, *(make(caller, v) for v in (X, W, [1])))
    close(value, np.sum(3 * (np.sin(X) * W + X**2 + 1) + W))
    assert {framework_of(gradient) for gradient in found} == {caller}
    close(found[0], 3 * (np.cos(X) * W + 2 * X))
    close(found[1], 3 * np.sin(X) + 1)
    close(found[2], [0])


@every_way
def test_an_unused_result_with_an_infinite_slope(caller, callee, way):
    function = bridge(callee)(lambda x: (2 * x, ops(callee).sqrt(x)))
    loss = lambda x: ops(caller).sum(function(x)[0])  # noqa: E731
    close(differentiate(caller, way, loss, make(caller, [0, 1]))[1][0], [2, 2])


@every_way
def test_complex_gradients_follow_the_caller_s_convention(caller, callee, way):
    def loss(function):
        return lambda z: ops(caller).sum(ops(caller).abs(function(z) + (1 + 3j)))

    def cube(z):
        return z * z * z * (2 - 1j)

    z = make(caller, [1 + 2j, -0.5j], "complex64")
    (expected,) = gradients(caller, loss(cube), z)
    close(differentiate(caller, way, loss(bridge(callee)(cube)), z)[1][0], host(expected), 1e-4)


@every_pair
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_short_floats(caller, callee, dtype):
    x = make(caller, X, dtype)
    (found,) = gradients(caller, bridge(callee)(lambda x: ops(callee).sum(x * x)), x)
    assert found.dtype == x.dtype
    close(found, 2 * X)


@pytest.mark.needs("jax")
@pytest.mark.parametrize("other", EACH[:2])
def test_float64_with_and_without_x64(other):
    import jax

    x = make(other, [0.1], "float64")
    square = bridge("jax")(lambda x: (x * x).sum())
    (rounded,) = gradients(other, square, x)
    assert (rounded.dtype, host(rounded)[0]) == (x.dtype, 2 * float(np.float32(0.1)))
    with jax.enable_x64(True):
        assert host(gradients(other, square, x)[0])[0] == 0.2


@pytest.mark.needs("jax", "torch")
@pytest.mark.parametrize("way", ["eager", "inside"])
def test_a_float64_result_for_jax(way):
    square = bridge("torch")(lambda x: (x.double() ** 2).sum())
    value, (found,) = differentiate("jax", way, square, make("jax", X))
    assert value.dtype == found.dtype == "float32"
    close(found, 2 * X)


@every_way
def test_backward_uses_the_forward_run_s_random_numbers(caller, callee, way):
    runs = []

    @bridge(callee, result_shapes=())
    def noisy(x):
        runs.append(1)
        return ops(callee).sum(x * random_like(callee, x))

    def loss(x, w):
        return noisy(x) + noisy(w)

    value, (dx, dw) = differentiate(caller, way, loss, make(caller, X), make(caller, W))
    close(value, host(dx) @ X + host(dw) @ W)
    assert len(runs) == 2


@pytest.mark.parametrize(("caller", "callee", "way"), [w for w in WAYS if w.values[2] != "inside"])
def test_backward_twice_and_after_another_call(caller, callee, way):
    noisy = bridge(callee, result_shapes=())(lambda x: ops(callee).sum(x * random_like(callee, x)))
    function = compiled(caller, noisy) if way == "outside" else noisy
    value, backward = vjp(caller, function, make(caller, X))
    vjp(caller, function, make(caller, W))
    for _ in range(2):
        close(value, host(backward()[0]) @ X)


class Witness:
    """Counts the runs whose state is alive, in any framework."""

    def __init__(self, callee):
        self.alive, self.callee = weakref.WeakSet(), callee

    def __call__(self, x):
        state = type("State", (), {})()
        self.alive.add(state)
        if self.callee == "torch":
            y = x * x
            y.register_hook(lambda _gradient, state=state: None) if y.requires_grad else None
            return y.sum()
        if self.callee == "tensorflow":
            import tensorflow as tf

            return tf.custom_gradient(lambda x: (tf.reduce_sum(x), lambda g: state and g + 0 * x))(
                x
            )
        y = x * x  # It is a residual, and JAX's caches keep no arrays.
        self.alive.discard(state)
        return (y * y).sum()

    def count(self):
        gc.collect()
        if self.callee != "jax":
            return len(self.alive)
        import jax

        return sum(array.shape == (77,) for array in jax.live_arrays())


@pytest.fixture
def witness(callee):
    gc.freeze()  # A collection over all of the frameworks' objects takes a second.
    yield Witness(callee)
    gc.unfreeze()


@pytest.mark.parametrize(
    ("caller", "callee", "way"),
    [w for w in WAYS if w.values[2] == "eager" or w.values[::2] == ("tensorflow", "outside")],
)
def test_state_goes_with_the_caller_s_graph(caller, callee, way, witness):
    function = bridge(callee, result_shapes=())(witness)
    function = compiled(caller, function) if way == "outside" else function
    held = [vjp(caller, function, make(caller, np.ones(77))) for _ in range(3)]
    assert witness.count() >= 3
    del held
    assert witness.count() == 0


@pytest.mark.needs("torch")
@pytest.mark.parametrize("callee", EACH[1:])
def test_torch_frees_the_state_after_backward(callee, witness):
    loss = bridge(callee)(witness)(make("torch", np.ones(77)).requires_grad_())
    loss.backward(retain_graph=True)
    assert witness.count()
    loss.backward()
    assert not witness.count()
    with pytest.raises(GradientError, match="retain_graph=True"):
        loss.backward()


@pytest.mark.parametrize(("caller", "callee", "way"), [w for w in WAYS if w.values[1] == "torch"])
def test_a_function_that_writes_to_its_argument(caller, callee, way):
    triple, x = bridge(callee)(lambda x: x.mul_(3)), make(caller, X)
    function = lambda x: ops(caller).sum(triple(x) ** 2)  # noqa: E731
    close(differentiate(caller, way, function, x)[1][0], 18 * X)
    function(x)
    with pytest.raises(ValueError, match="read-only"):
        bridge("numpy")(lambda x: x.fill(0))(x)
    close(x, X)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("callee", EACH[1:])
def test_a_caller_that_writes_between_forward_and_backward(callee):
    plain = lambda x: ops(callee).sqrt(x * x * x * x)  # noqa: E731
    for function in [bridge(callee)(plain), *[bridge(callee)(compiled(callee, plain))] * 2]:
        x = make("torch", X).requires_grad_()
        y = function(x)
        x.data.zero_()
        y.mul_(2).backward(seed := make("torch", [1, 1, 1]).clone())
        x.grad.add_(1)
        close(x.grad, 4 * X + 1)
        assert seed.resize_(100)[:3].tolist() == [1, 1, 1]


@every_pair
def test_only_the_sharing_rules_copy(caller, callee):
    x, function = make(caller, np.ones(4096)), bridge(callee)(lambda x: x * x)
    with trace() as traced:
        gradients(caller, lambda x: ops(caller).sum(3 * function(x)), x)
    # A cotangent is only lent, so it is copied only for a callee that can write.
    copies = {caller: 3, callee: 4}.get("torch", 0)
    assert traced.bytes_copied // (4 * 4096) == copies


@pytest.mark.needs(*NAMES)
@every_way
def test_nested_bridges(caller, callee, way):
    (third,) = set(NAMES) - {caller, callee}
    back_home = bridge(caller)(lambda x: x * x)
    inner = bridge(third)(lambda x: ops(third).sin(back_home(x)))
    outer = bridge(callee, result_shapes=())(lambda x: ops(callee).sum(3 * inner(x)))
    close(differentiate(caller, way, outer, make(caller, X))[1][0], 6 * X * np.cos(X**2))


@every_way
def test_second_derivatives(caller, callee, way):
    cube = bridge(callee)(lambda x: ops(callee).sum(x * x * x))
    total = lambda x: ops(caller).sum(slope(caller, cube, x) + x)  # noqa: E731
    close(differentiate(caller, way, total, make(caller, X))[1][0], 6 * X + 1)


every_caller = pytest.mark.parametrize(
    ("caller", "way"),
    [
        pytest.param(name, way, marks=pytest.mark.needs(name))
        for name, way in dict.fromkeys(w.values[::2] for w in WAYS)
    ],
)


@every_caller
def test_a_numpy_function_with_no_float_result_needs_no_gradient(caller, way):
    @bridge("numpy", result_shapes=[((3,), "int32"), ((3,), "bool")])
    def ranks(x):
        return [np.argsort(x).astype("i4"), x > 0.7]

    def loss(x):
        order, mask = ranks(x)
        if caller == "tensorflow":
            import tensorflow as tf

            order, mask = tf.cast(order, x.dtype), tf.cast(mask, x.dtype)
        return ops(caller).sum(x * order + x * mask)

    close(differentiate(caller, way, loss, make(caller, X))[1][0], [0, 2, 3])


@pytest.mark.parametrize("caller", EACH)
def test_a_float_among_its_results_still_raises(caller):
    x = make(caller, X)
    close(gradients(caller, lambda x: x[bridge("numpy")(len)(x) - 1], x)[0], [0, 0, 1])
    for function in (lambda x: (x.argmax(), x.max()), lambda x: (x.argmax(), float(x.max()))):
        with pytest.raises(GradientError, match="written for numpy"):
            gradients(caller, lambda x, f=function: x[0] * bridge("numpy")(f)(x)[1], x)


@every_caller
def test_a_numpy_function_raises_only_while_recording(caller, way):
    total = bridge("numpy", result_shapes=())(np.sum)
    with pytest.raises(GradientError, match="sum is written for numpy"):
        differentiate(caller, way, total, make(caller, X))
    constant = make(caller, W)
    loss = lambda x: ops(caller).sum(x) * total(constant)  # noqa: E731
    if (caller, way) != ("tensorflow", "outside"):
        close(differentiate(caller, way, loss, make(caller, X))[1][0], [W.sum()] * 3)


@pytest.mark.parametrize(("caller", "callee"), [p for p in PAIRS if p.values[1] != "jax"])
def test_a_function_that_leaves_its_framework_raises(caller, callee):
    through = bridge(callee)(lambda x: make(callee, np.sum(host(x))))
    with pytest.raises(GradientError, match="No result of <lambda> depends"):
        gradients(caller, through, make(caller, X))
    for nest in (lambda n, _: n, lambda n, _: {"loss": n}, lambda n, x: ([n], x > 0)):
        number = bridge(callee)(lambda x, nest=nest: nest(float(host(x)[0]), x))
        with pytest.raises(GradientError, match="returns a Python number"):
            gradients(caller, number, make(caller, X))
    logged = bridge(callee)(lambda x: (x * 2, {"mean": float(host(x).mean())}))
    close(gradients(caller, lambda x: ops(caller).sum(logged(x)[0]), make(caller, X))[0], [2] * 3)
    partly = bridge(callee)(lambda x: (x, np.sin(host(x))))
    with pytest.raises(GradientError, match=rf"result\[1\] of <lambda> is not a dense {callee}"):
        gradients(caller, lambda x: ops(caller).sum(sum(partly(x))), make(caller, X))
    close(gradients(caller, lambda x: ops(caller).sum(partly(x)[0]), make(caller, X))[0], [1] * 3)


@pytest.mark.needs(*NAMES)
@every_pair
def test_a_gradient_from_a_second_framework_raises(caller, callee):
    (third,) = set(NAMES) - {caller, callee}
    add = bridge(callee)(lambda a, b: ops(callee).sum(a + b))
    for name in (callee, third):
        with pytest.raises(GradientError, match=f"argument 1 .* it is from {name}"):
            gradients(name, lambda b: add(make(caller, X), b), make(name, W))
