"""Without one of a framework's non-public calls, only what needs that call fails."""

import sys

import pytest

from bridgecore import GradientError, PluginError, bridge
from support.autodiff import close, compiled, gradients, make


def square(x):
    return (x * x).sum()


@pytest.mark.needs("torch", "jax")
def test_torch(python):
    code = """
        import sys, jax, torch
        from bridgecore import ShapeError, bridge

        del torch._C._autograd._get_current_graph_task_keep_graph
        sys.modules["torch._subclasses.fake_tensor"] = None
        square, x = lambda x: (x * x).sum(), torch.ones(1, requires_grad=True)
        bridge("jax")(square)(x).backward()
        print(x.grad.item(), jax.jit(jax.grad(bridge("torch", result_shapes=())(square)))(1.0))
        try:
            jax.jit(bridge("torch")(square))(1.0)
        except ShapeError as error:
            print(str(error).split(". ")[-1])
    """
    assert python(code).splitlines() == ["2.0 2.0", "Pass result_shapes= to bridge."]


@pytest.mark.needs("tensorflow", "jax")
def test_tensorflow(monkeypatch, request):
    import tensorflow as tf

    from bridgecore_tensorflow import _gradients

    for module in ("ops.gradients_util", "eager.record"):
        monkeypatch.setitem(sys.modules, f"tensorflow.python.{module}", None)
    _gradients._tape_test.cache_clear()
    request.addfinalizer(_gradients._tape_test.cache_clear)
    x = make("tensorflow", [3])
    close(gradients("tensorflow", bridge("jax")(square), x)[0], [6])
    with tf.GradientTape():
        close(bridge("numpy")(square)(x), 9)
    with pytest.raises(GradientError, match="written for numpy"):
        gradients("tensorflow", bridge("numpy")(square), x)
    with tf.autodiff.ForwardAccumulator(x, x) as accumulator:
        y = bridge("jax")(square)(x)
    close(accumulator.jvp(y), 18)
    with pytest.raises(PluginError, match=r"outside tf\.function"):
        compiled("tensorflow", bridge("jax")(square))(x)


@pytest.mark.needs("jax")
@pytest.mark.parametrize(
    ("removal", "outcome"),
    [
        ("del jax._src.effects.remat_allowed_effects", "outside compiled code"),
        ("del jax.interpreters.mlir.register_lowering", "outside compiled code"),
        ("del jax.interpreters.partial_eval.dce_rules", "[4.]"),
    ],
    ids=["effects", "lowering", "pruning"],
)
def test_jax(python, removal, outcome):
    code = f"""
        import jax, numpy
        from bridgecore import PluginError, bridge

        {removal}
        double, x = bridge("numpy", result_shapes=(1,))(lambda x: 2 * x), jax.numpy.ones(1)
        print(jax.vmap(double)(x[None])[0], bridge("jax")(jax.numpy.negative)(numpy.ones(1)))
        try:
            print(jax.jit(double)(2 * x))
        except PluginError as error:
            print(error)
    """
    eager, jitted = python(code).splitlines()
    assert eager == "[2.] [-1.]"
    assert outcome in jitted
