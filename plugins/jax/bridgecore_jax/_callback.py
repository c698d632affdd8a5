"""The JAX primitive that calls Python. Its parameter, an `Operation`, has the rules.

`io_callback` alone would compile on each eager call, keep that program and all that it closes
over, and need result shapes even there. This one calls it only from compiled code.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from bridgecore import PluginError, convert
from bridgecore.plugin import STANDARD
from bridgecore_jax import _ops, _runs


def as_array(x: Any) -> Any:
    return x if isinstance(x, jax.Array) else jnp.asarray(x)


def _evaluate(*operands: Any, operation: Any) -> Sequence[Any]:
    arrays = list(map(as_array, operands[operation.unread :]))
    return _runs.eagerly(lambda: operation.run(arrays, jnp))


def _evaluate_abstractly(*inputs: Any, operation: Any) -> tuple[list[Any], set[Any]]:
    # Under shard_map, the outputs vary over the same devices as the inputs.
    model = inputs[-1]
    whole = model.sharding.update(spec=jax.P())
    avals = [
        model.update(shape=aval.shape, dtype=aval.dtype, weak_type=False, sharding=whole)
        for aval in operation.avals()
    ]
    try:
        return avals, {_programs().EFFECT}
    except PluginError:  # An eager gradient traces its derivative too, and must still work.
        return avals, set()


def _lower(ctx: Any, *operands: Any, operation: Any) -> Any:
    x64, dtypes = jax.enable_x64.value, [aval.dtype for aval in operation.avals()]
    host, is_on_host = _ops.devices().get("cpu"), jax.default_backend() == "cpu"
    # NumPy arrays are quicker, but in a dtype such as bfloat16 they cross by other rules.
    xp = np if all(str(aval.dtype) in STANDARD for aval in ctx.avals_in) else jnp

    def call(*values: Any) -> list[Any]:
        arrays = values if xp is np else [convert(x, "jax", copy=True) for x in values]
        return list(map(_as_result, operation.run(arrays, xp), dtypes))

    def run(*values: Any) -> list[Any]:
        if is_on_host and jax.enable_x64.value == x64:
            return call(*values)
        # These settings belong to a thread, and this may be the runtime's.
        with jax.enable_x64(x64), jax.default_device(host):
            return call(*values)

    try:
        inner = ctx.replace(avals_in=ctx.avals_in[operation.unread :])
        outputs = _programs().lower(inner, operands[operation.unread :], run)
        ctx.set_tokens_out(inner.tokens_out)
    except (AttributeError, TypeError) as error:
        raise _cannot_compile(error) from error
    return outputs


def _as_result(x: Any, dtype: Any) -> Any:
    if type(x) is not np.ndarray:  # JAX itself would drop a mask.
        x = np.asarray(convert(x, "jax"))
    return np.asarray(x if x.dtype == dtype else convert(x, dtype=dtype), order="C")


@cache
def _programs() -> Any:
    """Prepare JAX for compiling calls. Eager ones do without."""
    try:
        mlir.register_lowering(_probe_p, mlir.lower_fun(lambda: _ZERO, multiple_results=False))
        mlir.register_lowering(CALL, _lower, cacheable=False)
        return import_module("bridgecore_jax._programs")
    except (ImportError, AttributeError, KeyError, TypeError) as error:
        raise _cannot_compile(error) from error


def _cannot_compile(error: Exception) -> PluginError:
    return PluginError(
        f"bridge cannot compile a call with JAX {jax.__version__} ({error}). Call the function "
        "outside compiled code, or upgrade bridgecore."
    )


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, operation: Any) -> Any:
    outputs, axis = operation.vmap(operands, axes)
    return outputs, [axis] * len(outputs)


def _differentiate(primals: Any, tangents: Any, *, operation: Any) -> Any:
    return operation.jvp(primals, tangents)


def _transpose(cotangents: Any, *operands: Any, operation: Any) -> Any:
    return operation.transpose(cotangents, operands)


def _prune(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    equation = rest[-1]  # JAX 0.12 passes one more argument before it.
    if (lean := equation.params["operation"].pruned(used)) is None:
        return [False] * len(equation.invars), None
    return [True] * len(equation.invars), equation.replace(params={"operation": lean})


def is_tracing() -> bool:
    """Return whether an operation on constants is traced now, as under `jit` or in a `scan`."""
    return _probe_p.bind() is not _ZERO


def _probe_aval() -> Any:
    _programs()
    return ShapedArray((), _ZERO.dtype)


_ZERO = np.zeros((), np.int32)

_probe_p = Primitive("bridge_probe")
_probe_p.def_impl(lambda: _ZERO)
_probe_p.def_abstract_eval(_probe_aval)

CALL = Primitive("bridge")
CALL.multiple_results = True
CALL.def_impl(_evaluate)
CALL.def_effectful_abstract_eval(_evaluate_abstractly)

# Without one of these tables, JAX itself refuses that transform, or does work that is not needed.
with suppress(AttributeError):
    batching.primitive_batchers[CALL] = _batch
with suppress(AttributeError):
    ad.primitive_jvps[CALL] = _differentiate
    ad.primitive_transposes[CALL] = _transpose
with suppress(AttributeError):
    partial_eval.dce_rules[CALL] = _prune
