"""torch, TensorFlow and JAX behind one face, so that a test of `bridge` is written once."""

import itertools
from functools import cache
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest

from bridgecore import convert

NAMES = ("torch", "tensorflow", "jax")
PAIRS = [
    pytest.param(*pair, id="-calls-".join(pair), marks=pytest.mark.needs(*pair))
    for pair in itertools.permutations(NAMES, 2)
]
TRACING_PAIRS = [pair for pair in PAIRS if pair.values[0] != "torch"]
EACH = [pytest.param(name, marks=pytest.mark.needs(name)) for name in NAMES]


@cache
def ops(name):
    """Return a namespace with the framework's sin, sqrt, abs and sum."""
    if name == "tensorflow":
        tf = import_module(name)
        return SimpleNamespace(sin=tf.sin, sqrt=tf.sqrt, abs=tf.abs, sum=tf.reduce_sum)
    return import_module("jax.numpy" if name == "jax" else name)


def make(name, values, dtype="float32"):
    return convert(np.asarray(values), name, dtype=dtype, copy=True)


def host(x):
    return convert(x, "numpy", copy=True)


def compiled(name, function):
    return (
        import_module(name).jit(function)
        if name == "jax"
        else import_module(name).function(function)
    )


def vjp(name, function, *inputs):
    """Return a scalar function's value, and a function that gives its gradients."""
    framework = import_module(name)
    if name == "jax":
        value, pullback = framework.vjp(function, *inputs)
        return value, lambda: pullback(framework.numpy.ones_like(value))
    if name == "torch":
        inputs = [x.requires_grad_() for x in inputs]
        value = function(*inputs)
        grad = framework.autograd.grad
        return value, lambda: grad(value, inputs, retain_graph=True, materialize_grads=True)
    with framework.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        value = function(*inputs)
    return value, lambda: tape.gradient(value, inputs, unconnected_gradients="zero")


def gradients(name, function, *inputs):
    return vjp(name, function, *inputs)[1]()


def slope(name, function, x):
    """Return a scalar function's gradient, which can be differentiated in turn."""
    if name == "torch":
        return import_module(name).autograd.grad(function(x), x, create_graph=True)[0]
    return gradients(name, function, x)[0]


def random_like(name, x):
    """Return numbers that differ on each call, from the framework's usual source if it has one."""
    if name == "torch":
        return import_module(name).rand_like(x)
    if name == "tensorflow":
        return import_module(name).random.uniform(x.shape)
    return make(name, np.random.default_rng().random(x.shape))


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(host(actual), np.asarray(expected), tolerance, tolerance)
