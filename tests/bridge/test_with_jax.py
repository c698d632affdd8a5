"""What is particular to JAX: its transforms, its meshes and its jitted functions."""

import gc
import weakref

import numpy as np
import pytest

from bridgecore import bridge, convert, framework_of
from support.autodiff import (
    EACH,
    close,
    gradients,
    host,
    make,
    ops,
    random_like,
    slope,
    vjp,
)

X = np.array([0.5, 1.0, 2.0])
TORCH, TENSORFLOW, JAX = EACH


def square(callee, **options):
    return bridge(callee, **options)(lambda x: ops(callee).sum(x * x))


@pytest.mark.needs("jax")
@pytest.mark.parametrize("callee", [TORCH, TENSORFLOW])
class TestJaxCalls:
    def test_transforms(self, callee):
        import jax

        def native(x, w):
            return x * x * w

        def total(f):
            return lambda x, w: f(x, w).sum()

        def scanned(f):
            return lambda x, w: jax.lax.scan(lambda c, row: (f(row, c), None), w, x)[0]

        x, w = make("jax", np.arange(9).reshape(3, 3) / 4), make("jax", X)
        for transform in [
            lambda f: jax.vmap(f, (1, None)),
            lambda f: jax.vmap(jax.vmap(f), (0, None)),
            lambda f: jax.vmap(jax.grad(total(f), (0, 1)), (0, None)),
            lambda f: jax.grad(total(jax.vmap(f, (0, None))), (0, 1)),
            lambda f: lambda x, w: jax.vmap(f, (0, None))(x[:0], w),
            lambda f: jax.jacrev(f, 1),
            lambda f: jax.grad(total(jax.checkpoint(f))),
            lambda f: jax.grad(total(scanned(f)), (0, 1)),
        ]:
            expected, ours = jax.jit(transform(native))(x, w), transform(bridge(callee)(native))
            for function in (ours, jax.jit(ours)):
                jax.tree.map(close, function(x, w), expected)

    def test_a_mapped_cond(self, callee):
        import jax

        def slopes(wrap):
            first, second = wrap(lambda x: x * x), wrap(lambda x: x * x * x)
            for other in (second, jax.numpy.sin):
                choose = jax.grad(lambda x, other=other: jax.lax.cond(x > 0.7, first, other, x))
                yield jax.jit(jax.vmap(choose))(make("jax", X))

        jax.tree.map(close, list(slopes(bridge(callee))), list(slopes(lambda f: f)))

    def test_eager_transforms_need_no_shapes(self, callee):
        import jax

        function = bridge(callee)(lambda x: ops(callee).sum(x * x) * float(host(x)[0] > 0))
        close(jax.vmap(jax.grad(function))(make("jax", [X, -X])), [2 * X, 0 * X])

    def test_a_checkpoint_draws_no_new_random_numbers(self, callee):
        import jax

        noisy = bridge(callee)(lambda x: ops(callee).sum(x * random_like(callee, x)))
        both = jax.value_and_grad(jax.checkpoint(lambda x: 2 * noisy(x / 2)))
        for function in (both, jax.jit(both)):
            value, gradient = function(make("jax", X))
            close(value, host(gradient) @ X)

    def test_large_arrays_outlive_the_callback_that_lent_them(self, callee):
        import jax

        x, cube = make("jax", np.linspace(0, 1, 1 << 20)), bridge(callee)(lambda x: x * x * x)
        close(jax.jit(jax.grad(lambda x: cube(cube(x + 0.0) / 2).sum()))(x), 9 / 8 * host(x) ** 8)

    def test_python_numbers_as_arguments_and_cotangents(self, callee):
        import jax

        function = square(callee)
        for way in (function, jax.jit(function)):
            close(jax.grad(way)(3.0), 6)
            for seed in (2.0, np.float32(2), np.array(2, "f4")):
                close(jax.vjp(way, make("jax", X))[1](seed)[0], 4 * X)
        close(jax.jit(lambda x: jax.vjp(function, x)[1](2.0))(make("jax", X))[0], 4 * X)
        z = make("jax", [1 + 2j], "complex64")
        close(jax.vjp(function, z)[1](2j)[0], host(jax.vjp(lambda z: (z * z).sum(), z)[1](2j)[0]))

    @pytest.mark.parametrize("check_vma", [True, False])
    def test_shard_map(self, callee, check_vma):
        import jax

        mesh, rows, whole = jax.sharding.Mesh(jax.devices(), "i"), jax.P("i"), jax.P()

        def native(x, w):
            return x * x * w, w * w

        def loss(function):
            def on_each(x, w):
                y, z = function(x, w)
                return jax.lax.psum(y.sum() + z.sum(), "i")

            specs = {"in_specs": (rows, whole), "out_specs": whole, "check_vma": check_vma}
            return jax.value_and_grad(jax.shard_map(on_each, mesh=mesh, **specs), (0, 1))

        x, w = make("jax", np.arange(12).reshape(4, 3)), make("jax", X)
        expected, ours = jax.jit(loss(native))(x, w), bridge(callee)(native)
        for function in (loss(ours), jax.jit(loss(ours)), loss(jax.jit(ours))):
            jax.tree.map(close, function(x, w), expected)

    @pytest.mark.parametrize("axes", ["Auto", "Explicit"])
    def test_sharded_arguments(self, callee, axes):
        import jax

        mesh = jax.make_mesh((2,), "i", (getattr(jax.sharding.AxisType, axes),))
        x = jax.device_put(make("jax", np.arange(4)), jax.NamedSharding(mesh, jax.P("i")))
        gradient = jax.grad(square(callee))
        found = [gradient(x)]
        with jax.set_mesh(mesh):
            found += [gradient(x), jax.jit(gradient)(x)]
        for each in found:
            close(each, [0, 2, 4, 6])


@pytest.mark.needs("jax")
@pytest.mark.parametrize("caller", [TORCH, TENSORFLOW])
class TestJaxIsCalled:
    def test_jitted_functions(self, caller):
        import jax

        def function(table, key, counts, power=2):
            x, w = table["x"], table["w"]
            y = jax.numpy.sin(x) * w * table["again"] ** power * counts
            return {"z": jax.numpy.sqrt(0 * x), "y": (y, y), "w": w, "key": key, "n": counts + 1}

        def loss(function, size, *power):
            def run(x, w):
                counts = make(caller, np.arange(size), "int32")
                out = function({"x": x, "w": w, "again": x}, jax.random.key(0), counts, *power)
                assert (framework_of(out["key"]), framework_of(out["n"])) == ("jax", caller)
                return ops(caller).sum(out["y"][0] + 2 * out["y"][1] + out["w"])

            return gradients(caller, run, make(caller, X[:size]), make(caller, -X[:size]))

        jitted = bridge("jax")(jax.jit(function, static_argnums=3))
        for arguments in [(3,), (2,), (3,), (3, 4)]:
            expected = loss(bridge("jax")(function), *arguments)
            for ours, theirs in zip(loss(jitted, *arguments), expected, strict=True):
                close(ours, host(theirs))

    @pytest.mark.parametrize("size", [3, 1 << 15])
    def test_a_repeated_call_is_like_the_first(self, caller, size):
        import jax

        traces = []

        @bridge("jax")
        @jax.jit
        def function(table, *, counts):
            traces.append(1)
            x, w = table["x"], table["w"]
            return {"n": counts + jax.numpy.array(1), "y": x * x * w, "w": w}

        def loss(x, w):
            out = function({"x": x, "w": w}, counts=make(caller, [scale], "int8"))
            assert (framework_of(out["n"]), host(out["n"]).tolist()) == (caller, [scale + 1])
            return ops(caller).sum(out["y"] + out["w"])

        for scale in (1, 2, 3):
            x, w = (make(caller, np.full(size, value)) for value in (scale, 5))
            dx, dw = gradients(caller, loss, x, w)
            close(dx, np.full(size, 10 * scale))
            close(dw, np.full(size, scale**2 + 1))
            second = lambda x, w=w: ops(caller).sum(slope(caller, lambda x: loss(x, w), x))  # noqa: E731
            close(gradients(caller, second, x)[0], np.full(size, 10))
        assert len(traces) == 1

    def test_a_repeated_call_follows_settings_effects_and_keys(self, caller):
        import jax

        def value(function, x):
            return vjp(caller, function, x)[0]

        seen, keys, x = [], [], make(caller, [0.1], "float64")
        square = bridge("jax")(jax.jit(lambda x: (x * x).sum()))
        logged = bridge("jax")(jax.jit(lambda x: jax.debug.callback(seen.append, x) or x.sum()))
        keyed = bridge("jax")(jax.jit(lambda x: (x.sum(), jax.random.key(x[0].astype("int32")))))
        for number, x64 in enumerate([True, True, False, False, True]):
            with jax.enable_x64(x64):
                assert host(value(square, x)).dtype == ("float64" if x64 else "float32")
                value(logged, x)
            keys.append(value(keyed, make(caller, [number]))[1])
        jax.effects_barrier()
        assert [jax.random.key_data(key)[-1] for key in keys] == [*range(len(seen))] == [*range(5)]

    def test_a_jitted_function_is_not_kept(self, caller):
        import jax

        jitted = jax.jit(lambda x: (x * x).sum())
        close(gradients(caller, bridge("jax")(jitted), make(caller, X))[0], 2 * X)
        reference = weakref.ref(jitted)
        del jitted
        gc.collect()
        assert reference() is None

    def test_donation_leaves_the_argument(self, caller):
        import jax

        x = make(caller, np.ones(1024))
        close(bridge("jax")(jax.jit(lambda x: x + 1, donate_argnums=0))(x), np.full(1024, 2))
        close(x, np.ones(1024))


@pytest.mark.needs("jax", "torch")
def test_no_state_is_made_if_the_compiler_drops_the_gradient():
    import jax

    seen = []
    function = bridge("torch", result_shapes=())(lambda x: seen.append(x.requires_grad) or x.sum())
    close(jax.jit(lambda x: jax.value_and_grad(function)(x)[0])(make("jax", X)), X.sum())
    assert seen == [False]


@pytest.mark.needs("ecosystem", "jax", "torch")
def test_flax_and_optax_train_a_torch_module():
    import jax
    import optax
    import torch
    from flax import nnx

    torch.manual_seed(0)
    layers = torch.nn.Sequential(
        torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.1)
    )
    apply = bridge("torch")(lambda weights, x: torch.func.functional_call(layers, weights, x))
    x = jax.random.normal(jax.random.key(0), (64, 4))
    model = nnx.Dict({name: nnx.Param(convert(w, "jax")) for name, w in layers.named_parameters()})
    optimizer = nnx.Optimizer(model, optax.adam(0.05), wrt=nnx.Param)

    @nnx.jit
    def step(model, optimizer):
        value, slopes = nnx.value_and_grad(lambda m: ((apply(dict(m), x) - x) ** 2).mean())(model)
        optimizer.update(model, slopes)
        return value

    losses = [float(step(model, optimizer)) for _ in range(40)]
    assert losses[-1] < losses[0] / 4
    assert layers[1].num_batches_tracked == 40
