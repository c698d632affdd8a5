"""Pulls gradients back from only some of a function's outputs.

`jax.vjp` wants a cotangent for each, and real zeros times an infinite slope would be NaN. So the
outputs pass a gate whose backward rule drops the zeros that stand for no gradient.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

_seeded: ContextVar[list[bool]] = ContextVar("seeded")


def _drop_unseeded(_residuals: None, seeds: Sequence[Any]) -> tuple[list[Any]]:
    # With None for a zero, JAX 0.8 fails a second pass that has other seeds.
    pairs = zip(seeds, _seeded.get(), strict=True)
    return ([seed if given else SymbolicZero(jax.typeof(seed)) for seed, given in pairs],)


_gate = jax.custom_vjp(lambda outputs: outputs)
_gate.defvjp(lambda outputs: (outputs, None), _drop_unseeded)


def gated(outputs: Sequence[Any]) -> list[Any]:
    """Return the outputs, for a function whose pullback is given to `pull_back`."""
    return _gate(list(outputs)) if len(outputs) > 1 else list(outputs)


def pull_back(pullback: Callable[..., Any], seeds: Sequence[Any], types: Sequence[Any]) -> Any:
    """Call the pullback with a seed or None for each output, whose types those are."""
    outer = _seeded.set([seed is not None for seed in seeds])
    try:
        pairs = zip(seeds, types, strict=True)
        return pullback([_zeros(kind) if seed is None else seed for seed, kind in pairs])
    finally:
        _seeded.reset(outer)


def _zeros(kind: Any) -> Any:
    if jnp.issubdtype(kind.dtype, jnp.inexact):
        return jnp.zeros(kind.shape, kind.dtype)
    return np.zeros(kind.shape, jax.dtypes.float0)
