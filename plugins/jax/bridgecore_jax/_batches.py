"""The calls into JAX for batches.

JAX compiles each of these anew for every shape, so concrete host arrays go through the hub.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from bridgecore_jax._ops import place_of


def _needs_jax(*arrays: Any) -> bool:
    are_keys = not isinstance(arrays[0].dtype, np.dtype)
    if are_keys or any(isinstance(x, Tracer) for x in arrays):
        return True
    places = set(map(place_of, {x.sharding for x in arrays}))
    return any(not place.startswith("cpu") or place.endswith("*") for place in places)


def stack(arrays: Sequence[Any]) -> Any:
    return jnp.stack(list(arrays)) if _needs_jax(*arrays) else NotImplemented


def concat(arrays: Sequence[Any]) -> Any:
    return jnp.concatenate(list(arrays)) if _needs_jax(*arrays) else NotImplemented


def row(x: jax.Array, index: int) -> Any:
    return x[index] if _needs_jax(x) else NotImplemented


def rows(x: jax.Array) -> Any:
    return list(x) if _needs_jax(x) else NotImplemented


def take(x: jax.Array, where: slice | list[int]) -> Any:
    if not _needs_jax(x):
        return NotImplemented
    return x[where if isinstance(where, slice) else jnp.array(where, int)]


def put(x: jax.Array, index: int, value: jax.Array) -> Any:
    return x.at[index].set(value) if _needs_jax(x, value) else NotImplemented
