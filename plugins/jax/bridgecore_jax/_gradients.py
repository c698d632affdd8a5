"""JAX's part in `bridge`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax.core import Tracer

from bridgecore.plugin import Call, Engine, Flat, Run, Spec
from bridgecore_jax._callback import is_tracing
from bridgecore_jax._jitted import jitted_vjp
from bridgecore_jax._operations import Operation, aval_of
from bridgecore_jax._tapes import Eager, eager_vjp


class JaxEngine(Engine):
    def tracks(self, x: Any) -> bool:
        return isinstance(x if isinstance(x, jax.Array) else x.data, Tracer)

    def is_tracing(self) -> bool:
        return is_tracing()

    def attach(self, call: Call, inputs: Sequence[Any]) -> Sequence[Any]:
        specs = tuple(Spec(x.shape, str(x.dtype)) for x in inputs)
        return Operation(call, specs)(*_varying_alike(inputs))

    def vjp(self, function: Flat, inputs: Sequence[Any]) -> Run:
        if run := jitted_vjp(function, inputs):
            return run
        outputs, rest, pullback = eager_vjp(function, inputs)
        return outputs, rest, Eager(function, inputs, outputs, pullback)

    def vmap(self, function: Callable[..., Sequence[Any]], inputs: Sequence[Any]) -> Sequence[Any]:
        return jax.vmap(function)(*inputs)

    def trace(self, function: Callable[..., None], inputs: Sequence[Spec]) -> None:
        # JAX would not run a function again that it has traced before.
        jax.eval_shape(lambda *arrays: function(*arrays), *map(aval_of, inputs))


def _varying_alike(inputs: Sequence[Any]) -> Sequence[Any]:
    """Return the inputs of a call under `shard_map`, each typed as varying where any of them does.

    JAX then sums the gradient of a replicated input over the devices.
    """
    if not jax.sharding.get_abstract_mesh().manual_axes:
        return inputs
    types = map(jax.typeof, inputs)
    if hasattr(jax.typeof(inputs[0]), "manual_axis_type"):
        axes = [kind.manual_axis_type.varying for kind in types]
    else:
        axes = [kind.vma for kind in types]
    lax: Any = jax.lax
    vary = partial(lax.pcast, to="varying") if hasattr(lax, "pcast") else lax.pvary
    every = frozenset().union(*axes)
    return [vary(x, tuple(every - own)) for x, own in zip(inputs, axes, strict=True)]


ENGINE = JaxEngine()
