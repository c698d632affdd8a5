"""MLX for bridgecore. Its memory is unified, so every array counts as being on "cpu"."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from bridgecore import convert
from bridgecore.plugin import (
    DTypes,
    Inspection,
    Memory,
    Registry,
    Requirement,
    deferred,
    field_type,
    forward_strides,
    hookimpl,
)
from bridgecore_numpy import valid_bools

if TYPE_CHECKING:
    import mlx.core as mx

    MlxArray: TypeAlias = mx.array
else:
    MlxArray = field_type("MlxArray", "mlx.core:array")

__all__ = ["MlxArray", "to_mlx"]

ops = deferred("bridgecore_mlx._ops")

_short_axes = Requirement(
    "MLX has no axis of 2**31 elements or more",
    lambda array: max(array.shape, default=0) < 2**31,
    of_shape=True,
)
_DTYPES = DTypes(
    ops.dtypes,
    dtype_fix=(
        "MLX has no complex128, and float64 only while its default device is mx.cpu. "
        "Pass a dtype= that it has. A float one allows rounding."
    ),
)


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare MLX's kind and edges."""
    registry.api(2)
    registry.kind(
        "mlx",
        "mlx.core:array",
        # An assignment gives an array new memory, as long as anything else refers to the old.
        memory=Memory(constant=True),
        dtypes=_DTYPES,
        inspection=Inspection(traits=ops.traits, signature=ops.signature),
    )
    registry.native("mlx", move=ops.copy, cast=ops.cast)
    registry.batch("mlx", stack=ops.stack, concat=ops.concat)
    registry.spelling("mlx.core:Dtype", ops.dtype_name)
    for cls in ("mlx.core:Device", "mlx.core:DeviceType"):
        registry.spelling(cls, lambda _device: "cpu")
    registry.as_("mlx", "numpy", ops.to_host, ensures=[valid_bools])
    registry.to_(
        "numpy",
        "mlx",
        ops.from_host,
        requires=[forward_strides, valid_bools, _short_axes],
        reason="MLX keeps its arrays in memory of its own",
    )


def to_mlx(x: object) -> MlxArray:
    """Return an MLX array that is an independent copy of `x`."""
    result: MlxArray = convert(x, "mlx", copy=True)
    return result
