"""Every transform, on generated functions, beside the same function written natively."""

import random
from importlib import import_module

import numpy as np
import pytest

from bridgecore import bridge
from support.autodiff import PAIRS, close, compiled, gradients, host, make, ops, slope
from support.environment import ASKED

_STEPS = [
    lambda xp, a, b: xp.sin(a) * b,
    lambda xp, a, b: a * a - b / 3,
    lambda xp, a, b: a / (b * b + 2),
    lambda xp, a, b: xp.sin(a * xp.sum(b)),
    lambda xp, a, b: xp.sqrt(a * a + 1) + b[1],
]


def generated(seed, name):
    """Return a function of two vectors and a count, with two float results and an integer one."""
    draw = random.Random(seed)
    program = [(draw.choice(_STEPS), draw.randrange(n), draw.randrange(n)) for n in range(2, 5)]

    def function(x, w, count):
        values = [x, w]
        for step, first, second in program:
            values.append(step(ops(name), values[first], values[second]))
        return {"y": values[-1] * x + values[-2] * w, "count": count + 1, "z": values[2][0] * x[1]}

    return function


def as_vector(name, function):
    def vector(x, w):
        found = function(x, w, make(name, 1, "int32"))
        return found["y"] * found["z"]

    return vector


def functional(name):
    """Return the transforms that JAX and torch.func have in common, each of `f(x, w)`."""
    t = import_module("jax" if name == "jax" else "torch.func")

    def total(f):
        return lambda x, w: (f(x, w) ** 2).sum()

    def rows(f, axes=(0, None)):
        def stacked(x, axis):
            return x if axis is None else ops(name).stack([x, x / 2], axis)

        return lambda *pair: t.vmap(f, axes)(*map(stacked, pair, axes))

    def jvp(f):
        return lambda x, w: t.jvp(f, (x, w), (w, x * x))[1]

    return {
        "vmap": lambda f: rows(f, (1, None)),
        "vmap-vmap": lambda f: rows(rows(f), (None, 0)),
        "grad-vmap": lambda f: t.grad(total(rows(f)), (0, 1)),
        "vmap-grad": lambda f: rows(t.grad(total(f), (0, 1))),
        "jvp": jvp,
        "jvp-vmap": lambda f: jvp(rows(f)),
        "vmap-jvp": lambda f: rows(jvp(f)),
        "grad-jvp": lambda f: t.grad(total(jvp(f)), (0, 1)),
        "jvp-jvp": lambda f: jvp(jvp(f)),
        "jacrev": lambda f: t.jacrev(f, (0, 1)),
        "jacfwd": lambda f: t.jacfwd(f, 1),
        "vmap-jacrev": lambda f: rows(t.jacrev(f, 1)),
        "hessian": lambda f: t.hessian(total(f)),
        "vmap-hessian": lambda f: rows(t.hessian(total(f))),
        "grad-vmap-grad": lambda f: t.grad(total(rows(t.grad(total(f)))), 1),
        "grad-grad-grad": lambda f: t.grad(total(t.grad(total(t.grad(total(f), 1)))), (0, 1)),
    }


NAMES = [
    "vmap",
    "vmap-vmap",
    "grad-vmap",
    "vmap-grad",
    "jvp",
    "jvp-vmap",
    "vmap-jvp",
    "grad-jvp",
    "jvp-jvp",
    "jacrev",
    "jacfwd",
    "vmap-jacrev",
    "hessian",
    "vmap-hessian",
    "grad-vmap-grad",
    "grad-grad-grad",
]
CASES = [(name, mode) for name in NAMES for mode in ("rows", "batched")[: 1 + ("vmap" in name)]]


def arguments(name, seed):
    return [make(name, v) for v in np.random.default_rng(seed).uniform(-1, 1, (2, 2))]


def assert_same(found, expected):
    if isinstance(expected, (tuple, list)):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        close(found, host(expected), 2e-4)


def is_chosen(caller, callee, name, mode):
    """TensorFlow is slow, so it takes only a few cases unless it stands in for torch."""
    if callee != "tensorflow":
        return caller != "tensorflow"
    return name in ("grad-vmap", "jvp", "hessian") or ("torch" not in ASKED and mode == "rows")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("caller", "callee", "name", "mode"),
    [
        pytest.param(*pair.values, *case, marks=pair.marks)
        for pair in PAIRS
        for case in CASES
        if is_chosen(*pair.values, *case)
    ],
)
def test_functional_transforms(caller, callee, name, mode):
    seed, transform = CASES.index((name, mode)), functional(caller)[name]
    inputs = arguments(caller, seed)
    ours = transform(as_vector(caller, bridge(callee, vmap=mode)(generated(seed, callee))))
    native = transform(as_vector(caller, generated(seed, caller)))
    expected = (compiled(caller, native) if caller == "jax" else native)(*inputs)
    assert_same(ours(*inputs), expected)
    if caller == "jax":
        assert_same(compiled(caller, ours)(*inputs), expected)


@pytest.mark.parametrize(("caller", "callee"), PAIRS)
def test_gradients_of_gradients(caller, callee):
    seed = len(caller + 2 * callee)

    def third(function):
        def second(x, w):
            first = lambda x: slope(caller, lambda x: ops(caller).sum(function(x, w)), x)  # noqa: E731
            return ops(caller).sum(slope(caller, lambda x: ops(caller).sum(first(x) ** 2), x) * w)

        return lambda x, w: gradients(caller, second, x, w)

    inputs = arguments(caller, seed)
    ours = third(as_vector(caller, bridge(callee)(generated(seed, callee))))
    expected = third(as_vector(caller, generated(seed, caller)))(*inputs)
    assert_same(ours(*inputs), expected)
    if caller != "torch":
        assert_same(compiled(caller, ours)(*inputs), expected)
