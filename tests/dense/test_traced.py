"""`convert` inside the frameworks' compilers and transforms."""

import textwrap

import numpy as np
import pytest

from bridgecore import LossError, NoRouteError, convert

IN_TORCH = """
    import warnings, numpy as np, torch, torch._dynamo
    from bridgecore import LossError, concat, convert, framework_of, stack

    def step(x):
        doubled = convert(x * 2, dtype="float16") + convert({{"x": x}}, copy=True)["x"]
        ones = convert(np.ones(1, "float32"), "torch") * len(framework_of(x))
        return stack([doubled, doubled]).sum() + concat([ones, ones]).sum()

    def to_numpy(x):
        return convert(x * 2, "numpy", copy=True) + convert(x, "numpy", dtype="float64")

    x = torch.ones(2, requires_grad=True)
    if {warm}:
        step(x)
    compiled = torch.compile(step, backend="aot_eager")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            (loss := compiled(x)).backward()
    # On a process's first call, the compiler reports the two places where it loses sight of us.
    traced = [w for w in caught if ("Dynamo" if {warm} else "lru_cache") in str(w.message)]
    print(loss.item(), x.grad.tolist(), traced)
    assert torch.compile(to_numpy, backend="aot_eager")(torch.ones(2)).tolist() == [3, 3]
    try:
        compiled(x * 1e6)
    except LossError:
        print("refused")
"""
IN_TENSORFLOW = """
    import logging, numpy as np, tensorflow as tf
    from bridgecore import convert, stack

    logged = []
    tf.get_logger().addFilter(logged.append)

    def step(x):
        half = convert(x, dtype="float16") + convert(np.ones(1, "float16"), "tf")
        return stack([half, convert({"x": half}, copy=True)["x"]])

    for _ in range(2):  # The first call of the process, and then a warm one.
        print(tf.function(lambda x: step(x))(tf.ones(1)).numpy().tolist())
    print([record.getMessage() for record in logged])
"""


@pytest.mark.needs("torch")
@pytest.mark.parametrize("warm", [False, True])
def test_under_torch_compile(python, warm):
    assert python(IN_TORCH.format(warm=warm)).splitlines() == ["22.0 [12.0, 12.0] []", "refused"]


@pytest.mark.needs("tensorflow")
def test_autograph_has_nothing_to_say(python, tmp_path):
    # AutoGraph rewrites only functions whose source is in a file.
    (tmp_path / "program.py").write_text(textwrap.dedent(IN_TENSORFLOW))
    assert python("import program").splitlines() == ["[[2.0], [2.0]]"] * 2 + ["[]"]


@pytest.mark.needs("tensorflow")
def test_errors_keep_their_class_in_a_graph():
    import tensorflow as tf

    with pytest.raises(NoRouteError, match="no values yet"):
        tf.function(lambda x: convert(x, "numpy"))(tf.ones(1))


def transformed(name, function):
    """Return the function under that transform, for NumPy arrays."""
    framework, transform = name.split(".", 1)
    module = __import__(framework)

    def total(x):
        return convert(function(x), dtype="float32").sum()

    if framework == "tensorflow":
        made = module.function(function)
    elif framework == "torch":
        made = getattr(module.func, transform)(total if transform == "grad" else function)
    else:
        made = total if "grad" in transform else function
        for step in reversed(transform.split(".")):
            made = getattr(module, step)(made)
    return lambda x: convert(made(convert(x, framework)), "numpy", dtype="float32")


TRANSFORMS = ["tensorflow.function", "torch.vmap", "torch.grad", "torch.functionalize"]
TRANSFORMS += ["jax.jit", "jax.grad", "jax.vmap", "jax.jit.grad", "jax.jit.vmap"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=pytest.mark.needs(n.split(".")[0])) for n in TRANSFORMS]
)
@pytest.mark.parametrize(
    ("dtype", "fits", "overflows"),
    [("float16", 65519.0, 65520.0), ("bfloat16", 3.39e38, -3.4e38), ("float8_e4m3fn", 448, np.inf)],
)
def test_a_traced_cast_does_not_overflow_in_silence(name, dtype, fits, overflows):
    call = transformed(name, lambda x: convert(x, dtype=dtype))
    assert np.isfinite(call(np.array([1, fits], "float32"))).all()
    # A compiled program raises its framework's own error, with our text.
    with pytest.raises(LossError if name in ("torch.vmap", "jax.grad") else Exception) as caught:
        call(np.array([1, overflows], "float32"))
    assert f"does not survive as {dtype}" in str(caught.value)


@pytest.mark.needs("tensorflow")
def test_xla_never_drops_the_check_of_a_cast():
    import tensorflow as tf

    def narrow(x):
        return convert(x, dtype="float16")

    x = tf.constant([1e9])
    with pytest.raises(Exception, match="drops the check that float32 values fit float16"):
        tf.function(narrow, jit_compile=True)(x)
    traced_before = tf.function(narrow).get_concrete_function(x)
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs_jit_compile_False"):
        tf.function(lambda x: traced_before(x), jit_compile=True)(x)
    widen = tf.function(lambda x: convert(x, dtype="float64"), jit_compile=True)
    assert widen(x).numpy().tolist() == [1e9]
