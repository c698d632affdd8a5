"""`vjp=` gives a NumPy function its gradient."""

import numpy as np
import pytest

from bridgecore import ArgumentError, GradientError, bridge
from support.autodiff import EACH, close, compiled, gradients, make, ops, slope

X, W = np.array([0.5, 1.0, 2.0]), np.array([3.0, -1.0, 0.25])


def scaled_vjp(arguments, result, cotangent, *, shift=0):
    x, table, power = arguments
    assert (cotangent["order"], cotangent["unused"].tolist()) == (None, [0] * 3)
    close(result["y"], x**power * table["w"] * table["again"] + shift)
    seed = cotangent["y"]
    w, again = seed * x**power * table["again"], seed * x**power * table["w"]
    return (
        seed * power * x ** (power - 1) * table["w"] * table["again"],
        {"w": w, "again": again},
        None,
    )


def shapes(x, **_):
    return {"y": x, "unused": x, "order": (x.shape, "int32")}


@bridge("numpy", vjp=scaled_vjp, result_shapes=shapes)
def scaled(x, table, power, *, shift=0):
    y = x**power * table["w"] * table["again"] + shift
    return {"order": np.argsort(x).astype("i4"), "unused": -x, "y": y}


@pytest.mark.parametrize("caller", EACH)
def test_nested_arguments_and_results(caller):
    def slopes(x, w):
        def loss(x, w):
            return ops(caller).sum(scaled(x, power=2, table={"w": w, "again": x}, shift=1)["y"])

        return gradients(caller, loss, x, w)

    for way in (slopes, compiled(caller, slopes)) if caller != "torch" else (slopes,):
        dx, dw = way(make(caller, X), make(caller, W))
        close(dx, 3 * X**2 * W)
        close(dw, X**3)


@pytest.mark.needs("torch", "scipy")
def test_scipy_under_torch_s_transforms_and_later_writes():
    import scipy.special
    import torch

    def rule(arguments, result, seed):
        seed *= result * (1 - result)
        return seed

    expit, x = bridge("numpy", vjp=rule)(scipy.special.expit), make("torch", X)
    (expected,) = gradients("torch", lambda x: x.sigmoid().sum(), x.clone())
    close(torch.func.jacrev(expit)(x).diag(), expected)
    close(torch.func.vmap(torch.func.grad(expit))(x), expected)
    w, seed = make("torch", W), torch.ones(3)
    product = bridge("numpy", vjp=lambda a, y, g: (g * a[1], g * a[0]))(lambda x, w: x * w)
    y = product(expit(x.requires_grad_()).mul_(2), w)
    w.zero_()
    y.backward(seed)
    close(x.grad, 2 * W * expected.numpy())
    assert seed.tolist() == [1] * 3


@pytest.mark.needs("scipy")
@pytest.mark.parametrize("caller", EACH)
def test_python_floats_among_the_results(caller):
    from scipy.integrate import quad

    integral = bridge("numpy", vjp=lambda a, y, g: (None, -g[0] * a[0](a[1]), g[0] * a[0](a[2])))(
        quad
    )
    found = gradients(
        caller, lambda a, b: integral(np.cos, a, b)[0], make(caller, 0), make(caller, 1)
    )
    close(found[0], -1)
    close(found[1], np.cos(1))


@pytest.mark.parametrize("caller", EACH)
def test_what_a_rule_cannot_give_raises(caller):
    def total(rule):
        return bridge("numpy", vjp=rule)(lambda table, *, w=1: np.sum(table["x"] ** 2 * w))

    good = total(lambda a, y, g, w=1: {"x": 2 * g * a[0]["x"] * w})
    for function, message in [
        (lambda x: total(lambda *_: None)({"x": x}), "must return a tuple of 1"),
        (lambda x: total(lambda *_: {"y": X})({"x": x}), r"no gradient for the argument 0\['x'\]"),
        (lambda x: total(lambda *_: {"x": 1.0})({"x": x}), r"shape \(\) .* shape is \(3,\)"),
        (lambda x: good({"x": x}, w=x), "no gradient for the argument 'w'"),
        (lambda x: slope(caller, lambda x: good({"x": x}), x)[0], "vjp= gives only first"),
    ]:
        with pytest.raises(GradientError, match=message):
            gradients(caller, function, make(caller, X))
    with pytest.raises(ArgumentError, match="custom gradient"):
        bridge(caller, vjp=max)(abs)(X)
