"""A JAX operation that calls Python.

`pure_callback` alone would compile on each eager call, keep that program and all that it closes
over, and need result shapes even there. This one calls it only from compiled code.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive, Var
from jax.interpreters import ad, batching, mlir, partial_eval

from bridgecore import convert

Level = tuple[int, Sequence[int | None]]
"""One `vmap`: its length, and the axis of each input that it maps over."""


@dataclass(frozen=True, eq=False)
class Callback:
    """A Python function of arrays.

    Attributes:
        function: `function(inputs, copy)` returns the outputs. `copy` is True in compiled code,
            where the inputs' memory is only lent.
        avals: Returns the outputs' shapes and dtypes. Eager calls never ask.
        refusal: The error for an attempt to differentiate it.
        without_last: A function that will do if the last output is not used.
    """

    function: Callable[[Sequence[Any], bool | None], Sequence[Any]]
    avals: Callable[[], Sequence[Any]]
    refusal: Callable[[], Exception]
    without_last: Callable[[Sequence[Any], bool | None], Sequence[Any]] | None = None
    levels: tuple[Level, ...] = ()

    def __call__(self, *inputs: Any) -> list[Any]:
        return _call_p.bind(*inputs, callback=self)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return "python"


def _run(callback: Callback, inputs: Sequence[Any], copy: bool | None) -> Sequence[Any]:
    if not callback.levels:
        return callback.function(inputs, copy)
    length, axes = callback.levels[0]
    if not length:
        return [jnp.zeros(aval.shape, aval.dtype) for aval in _avals(callback=callback)]
    inner = replace(callback, levels=callback.levels[1:])
    columns = [
        [x] * length if axis is None else jnp.unstack(x, axis=axis)
        for x, axis in zip(inputs, axes, strict=True)
    ]
    rows = [_run(inner, row, copy) for row in zip(*columns, strict=True)]
    return [jnp.stack(column) for column in zip(*rows, strict=True)]


def _avals(*_inputs: Any, callback: Callback) -> list[Any]:
    batch = tuple(length for length, _ in callback.levels)
    return [ShapedArray((*batch, *aval.shape), aval.dtype) for aval in callback.avals()]


def _evaluate(*inputs: Any, callback: Callback) -> Sequence[Any]:
    return _run(callback, [x if isinstance(x, jax.Array) else jnp.asarray(x) for x in inputs], None)


def _compiled(*inputs: Any, callback: Callback) -> Any:
    avals = _avals(callback=callback)
    x64 = jax.enable_x64.value

    def run(*values: Any) -> list[Any]:
        with jax.enable_x64(x64):  # The setting belongs to a thread, and this is the runtime's.
            pairs = zip(_run(callback, values, True), avals, strict=True)
            return [x if x.dtype == a.dtype else convert(x, dtype=a.dtype) for x, a in pairs]

    return jax.pure_callback(run, [jax.ShapeDtypeStruct(a.shape, a.dtype) for a in avals], *inputs)


def _batch(inputs: Sequence[Any], axes: Sequence[int | None], *, callback: Callback) -> Any:
    length = next(x.shape[axis] for x, axis in zip(inputs, axes, strict=True) if axis is not None)
    outputs = replace(callback, levels=((length, tuple(axes)), *callback.levels))(*inputs)
    return outputs, [0] * len(outputs)


def _differentiate(_primals: Any, _tangents: Any, *, callback: Callback) -> Any:
    raise callback.refusal()


def _prune(used: list[bool], equation: Any) -> tuple[list[bool], Any]:
    callback = equation.params["callback"]
    if callback.without_last and not used[-1]:
        lean = replace(callback, function=callback.without_last, without_last=None)
        equation = equation.replace(params={"callback": lean})
    return [any(used)] * len(equation.invars), equation if any(used) else None


def _save(_policy: Any, unknown: Any, present: Any, equation: Any) -> Any:
    """Split a `jax.checkpoint` so that no run is repeated: it would draw other random numbers."""
    later = [any(unknown)] * len(equation.outvars)
    if not any(unknown):
        return equation, None, later, later, []
    needed = [x for x, here in zip(equation.invars, present, strict=True) if not here]
    return None, equation, later, later, [x for x in needed if isinstance(x, Var)]


_call_p = Primitive("bridge")
_call_p.multiple_results = True
_call_p.def_impl(_evaluate)
_call_p.def_abstract_eval(_avals)
mlir.register_lowering(_call_p, mlir.lower_fun(_compiled), cacheable=False)
batching.primitive_batchers[_call_p] = _batch
ad.primitive_jvps[_call_p] = _differentiate
partial_eval.dce_rules[_call_p] = _prune
partial_eval.partial_eval_jaxpr_custom_rules[_call_p] = _save
