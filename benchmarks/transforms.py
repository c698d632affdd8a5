"""`bridge` between JAX and torch, beside a hand-written gradient and torch-jax-interop."""

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch_jax_interop import torch_module_to_jax

from bridgecore import bridge
from harness import Table, compare

squares = jax.jit(lambda x: x * x)
jitted_vjp = jax.jit(lambda x: jax.vjp(squares, x))
jitted_pullback = jax.jit(lambda pullback, seed: pullback(seed)[0])


def by_hand(send):
    class ByHand(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y, ctx.pullback = jitted_vjp(send(x.detach()))
            return torch.from_dlpack(y.__dlpack__())

        @staticmethod
        def backward(ctx, seed):
            return torch.from_dlpack(jitted_pullback(ctx.pullback, send(seed)).__dlpack__())

    return ByHand.apply


def step(function, x, seed):
    y = function(x)
    return y.detach(), torch.autograd.grad(y, x, seed)[0]


def _torch_calls_jax():
    names = {
        "step": step,
        "x": torch.rand(256, requires_grad=True),
        "seed": torch.rand(256),
        "ours": bridge("jax")(squares),
        "dlpack": by_hand(jax.dlpack.from_dlpack),
        "views": by_hand(torch.Tensor.numpy),
    }
    peers = {"an `autograd.Function` with a jitted vjp, over DLPack": "step(dlpack, x, seed)"}
    beside = {"the same over NumPy views, unchecked": ["step(views, x, seed)"]}
    row = compare("forward and backward, 1 KiB", "step(ours, x, seed)", peers, names, beside)
    return Table("torch calls a jitted JAX function", [row], target=1.5)


def _mlp():
    """Its weights are small whole numbers, so that every order of adding gives the same sums."""
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 4))
    for weight in layers.parameters():
        weight.data = torch.randint_like(weight, -1, 2)
    return layers


def _inputs(*shape):
    return jnp.asarray(np.random.default_rng(0).integers(-1, 2, shape), "float32")


def _beside_interop(job, transform, x, rows, **options):
    """The peer runs the module under `torch.compile`, whose compilation is not timed."""
    layers = _mlp()
    theirs, weights = torch_module_to_jax(layers, example_output=torch.zeros(*rows, 4))
    names = [name for name, _ in layers.named_parameters()]

    @bridge("torch", **options)
    def ours(weights, x):
        return torch.func.functional_call(layers, dict(zip(names, weights, strict=True)), x)

    def timed(function):
        jitted = jax.jit(transform(function))
        return lambda: jax.block_until_ready(jitted(weights, x))

    ways = {"ours": timed(ours), "theirs": timed(theirs)}
    return compare(job, "ours()", {"torch-jax-interop": "theirs()"}, ways)


def _gradient():
    def transform(function):
        return jax.grad(lambda weights, x: (function(weights, x) ** 2).sum())

    row = _beside_interop("`jit(grad)`, 8 rows", transform, _inputs(8, 16), (8,))
    return Table("JAX differentiates a small torch MLP", [row], target=2)


def _vmap():
    def transform(function):
        return jax.vmap(function, (None, 0))

    row = _beside_interop("`jit(vmap)`, 256 rows", transform, _inputs(256, 16), (), vmap="batched")
    return Table("JAX maps a small torch MLP", [row], target=1)


BENCHMARKS = [_torch_calls_jax, _gradient, _vmap]
