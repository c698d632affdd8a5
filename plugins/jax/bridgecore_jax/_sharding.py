"""Spreads an array over several devices."""

from __future__ import annotations

import math
from typing import Any

import jax
import numpy as np
from jax.core import Tracer
from jax.sharding import NamedSharding, PartitionSpec

from bridgecore import DeviceError
from bridgecore.plugin import Placement
from bridgecore_numpy import hub


def spread(x: Any, place: Placement) -> Any:
    """Return a complete copy of a host or JAX array, with the placement's sharding."""
    sharding: Any = place.sharding
    is_typed = getattr(getattr(sharding, "mesh", None), "explicit_axes", ())
    if place.adapts and is_typed and not x.ndim and jax.sharding.get_abstract_mesh().empty:
        # Outside `jax.set_mesh`, `jax.grad` refuses a loss that has the mesh in its type.
        return x if isinstance(x, Tracer) else jax.device_put(np.array(x)).block_until_ready()
    try:
        sharding.check_compatible_aval(x.shape)
        sharding.shard_shape(x.shape)
    except ValueError as error:
        if not place.adapts:
            raise DeviceError(
                f"Shape {x.shape} does not divide by {getattr(sharding, 'spec', sharding)}. Give "
                "the array a sharding of its own, with device= by name. Drop or pad a short batch."
            ) from error
        sharding = _adapted(sharding, x.shape)
    result = jax.device_put(_unshared(x, sharding, place), sharding)
    if isinstance(x, Tracer) and not is_typed:
        return jax.lax.with_sharding_constraint(result, sharding)  # `jit` ignores the other.
    return jax.block_until_ready(result)


def _unshared(x: Any, sharding: Any, place: str) -> Any:
    """Return a copy where `device_put` would share memory. `may_alias=False` does not stop that."""
    if isinstance(x, Tracer):
        return x
    if isinstance(x, np.ndarray):
        if place.startswith("cpu"):
            x, source = hub.allocate(x.shape, x.dtype), x
            x[...] = source
        return x
    same_shards = x.sharding.shard_shape(x.shape) == sharding.shard_shape(x.shape)
    return x.copy() if same_shards or place.startswith("cpu") else x


def _adapted(sharding: Any, shape: tuple[int, ...]) -> Any:
    """Return the sharding with only those axes divided that the shape has, and that divide."""
    if not isinstance(sharding, NamedSharding):
        devices = sorted(sharding.device_set, key=lambda device: device.id)
        return NamedSharding(jax.sharding.Mesh(devices, ("devices",)), PartitionSpec())

    def parts(axes: Any) -> int:
        names = axes if isinstance(axes, tuple) else () if axes is None else (axes,)
        return math.prod(sharding.mesh.shape[name] for name in names)

    pairs = zip(shape, sharding.spec, strict=False)
    return sharding.update(
        spec=PartitionSpec(*(None if n % parts(axes) else axes for n, axes in pairs))
    )
