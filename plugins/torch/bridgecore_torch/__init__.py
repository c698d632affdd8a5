"""PyTorch for bridgecore."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bridgecore import convert
from bridgecore.plugin import (
    PLAIN_STRIDES,
    STANDARD,
    Registry,
    Requirement,
    aligned,
    deferred,
    forward_strides,
    hookimpl,
)
from bridgecore_numpy import writable

if TYPE_CHECKING:
    import torch

__all__ = ["as_torch", "to_torch"]

ops = deferred("bridgecore_torch._ops")

FLOAT8 = ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
EXTENDED = frozenset({"bfloat16", *(f"float8_{name}" for name in FLOAT8)})

detached = Requirement("it requires grad", mendable=True)
stored = Requirement("its values are negated or zero only in name, not in memory", mendable=True)
unconjugated = Requirement(
    "its conjugation is not yet applied to memory",
    ops.is_unconjugated,
    dtypes=["complex64", "complex128"],
    mendable=True,
)


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare torch's kinds and edges."""
    registry.kind(
        "torch",
        "torch:Tensor",
        dtypes=STANDARD | EXTENDED | {"complex32"},
        devices=ops.devices,
        alignment=16,
        exports_require=[stored, unconjugated],
        traits=ops.traits,
        signature=ops.signature,
    )
    registry.native("torch", move=ops.move, cast=ops.cast)
    registry.spelling("torch:dtype", ops.dtype_name)
    registry.spelling("torch:device", str)

    view: dict[str, Any] = {"peek": ops.peek, "ensures": PLAIN_STRIDES}
    registry.as_(
        "torch", "numpy", "torch:Tensor.numpy", dtypes=STANDARD, requires=[detached], **view
    )
    registry.as_("torch", "numpy", ops.to_host, dtypes=STANDARD | EXTENDED, **view)

    # Vector instructions on complex128 fault at any other address.
    needs = [forward_strides, aligned(16, dtypes=["complex128"])]
    registry.as_("numpy", "torch", ops.from_plain, dtypes=STANDARD, requires=[*needs, writable])
    registry.as_("numpy", "torch", ops.from_host, dtypes=STANDARD | EXTENDED, requires=needs)


def as_torch(x: object) -> torch.Tensor:
    """Return a torch tensor that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "torch", copy=False)  # type: ignore[no-any-return]


def to_torch(x: object) -> torch.Tensor:
    """Return a torch tensor that is an independent copy of `x`."""
    return convert(x, "torch", copy=True)  # type: ignore[no-any-return]
