"""Forward and backward through `bridge`."""

import itertools

import jax
import tensorflow as tf
import torch

import bridgecore
from bridgecore import bridge, convert
from harness import Row, Table, race

SIZES = {"1 KiB": 256, "64 MiB": 16 << 20}
FUNCTIONS = {
    "jax": jax.jit(lambda x: x * x),
    "torch": lambda x: x * x,
    "tensorflow": lambda x: x * x,
}
FULL = {"jax": jax.numpy.full, "torch": torch.full, "tensorflow": tf.fill}
# The argument, the result and the gradient each have a side that writes and one that must not see
# it. The cotangent is only read, during the call.
REQUIRED_COPIES = 3


class ByHand(torch.autograd.Function):
    """It shares all memory, so a write on torch's side changes JAX's arrays."""

    @staticmethod
    def forward(ctx, x):
        y, ctx.pullback = jax.vjp(FUNCTIONS["jax"], jax.dlpack.from_dlpack(x.detach()))
        return torch.from_dlpack(y)

    @staticmethod
    def backward(ctx, seed):
        return torch.from_dlpack(ctx.pullback(jax.dlpack.from_dlpack(seed))[0])


def _step(caller, function, size):
    """Return one forward and backward pass."""
    x, seed = (FULL[caller]((size,), n) for n in (3.0, 1.0))

    def with_tape():
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x, seed)

    step = {
        "torch": lambda: torch.autograd.grad(function(x.requires_grad_()), x, seed)[0],
        "jax": lambda: jax.vjp(function, x)[1](seed)[0].block_until_ready(),
        "tensorflow": with_tape,
    }[caller]
    assert (convert(step(), "numpy") == 6).all()
    return step


def _copies(step, size):
    with bridgecore.trace() as trace:
        step()
    return trace.bytes_copied / (4 * size)


def jax_from_torch():
    rows, copies = [], {}
    for name, size in SIZES.items():
        ours = _step("torch", bridge("jax")(FUNCTIONS["jax"]), size)
        times = race(ours, _step("torch", ByHand.apply, size))
        copies[name] = _copies(ours, size)
        rows.append(Row(f"forward and backward, {name}", *times, f"{copies[name]:g}"))
    table = Table(
        "A jitted JAX function, called from torch",
        "`autograd.Function` over DLPack, unsafe",
        rows,
        f"small no slower; large at most the {REQUIRED_COPIES} copies of the sharing rules",
        note="copies",
    )
    table.met = rows[0].speedup >= 1 and copies["64 MiB"] <= REQUIRED_COPIES
    return table


def other_pairs():
    rows = []
    for caller, callee in itertools.permutations(FUNCTIONS, 2):
        for name, size in SIZES.items() if (caller, callee) != ("torch", "jax") else ():
            ours = _step(caller, bridge(callee)(FUNCTIONS[callee]), size)
            times = race(ours, _step(callee, FUNCTIONS[callee], size), rounds=5)
            rows.append(
                Row(f"{caller} calls {callee}, {name}", *times, f"{_copies(ours, size):.0f}")
            )
    return Table("The other pairs, forward and backward", "with no bridge", rows, note="copies")


BENCHMARKS = [jax_from_torch, other_pairs]
