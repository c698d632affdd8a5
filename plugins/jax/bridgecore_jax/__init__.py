"""JAX for bridgecore."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

import bridgecore_ragged as ragged
from bridgecore import convert
from bridgecore.plugin import (
    IMMUTABLE,
    NUMERIC,
    PLAIN_STRIDES,
    STANDARD,
    Devices,
    DTypes,
    Inspection,
    Registry,
    Requirement,
    aligned,
    c_contiguous,
    canonical,
    deferred,
    field_type,
    hookimpl,
)
from bridgecore_numpy import device, sparse, valid_bools

if TYPE_CHECKING:
    import jax

    JaxArray: TypeAlias = jax.Array
else:
    JaxArray = field_type("JaxArray", "jax:Array")

__all__ = ["JaxArray", "as_jax", "to_jax"]

ops = deferred("bridgecore_jax._ops")
batches = deferred("bridgecore_jax._batches")
sparse_ops = deferred("bridgecore_jax._sparse")

WHOLE_BYTES = STANDARD | {name for name in NUMERIC if name.startswith(("bfloat", "float8"))}
PACKED = frozenset({"float4_e2m1fn", "int2", "int4", "uint2", "uint4"})

_DTYPES = DTypes(
    ops.dtypes,
    rounds={"float64": "float32", "complex128": "complex64"},
    dtype_fix=(
        "JAX has 64-bit dtypes only after jax.config.update('jax_enable_x64', True). "
        "Turn x64 on, or pass a dtype= that JAX has and that holds the values."
    ),
)
_DEVICES = Devices(ops.devices, current=ops.current_device, lacks=ops.lacks)

_PACKS = "JAX packs several values of this dtype into a byte"
_unpacked = Requirement(_PACKS, lambda _: False, dtypes=PACKED)
stranded = Requirement("JAX can move it to a CPU device of its own")
_needs_jax = Requirement("the hub can cast it", sparse_ops.needs_jax)
_single_entries = Requirement(
    "it has batches, dense blocks or padding", sparse_ops.has_single_entries
)


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare JAX's kinds and edges."""
    registry.api(2)
    _declare_dense(registry)
    _declare_sparse(registry)
    ragged.on_import("jax", "bridgecore_jax._ragged:register")
    registry.pytrees("jax", "bridgecore_jax._pytrees:structure_of")
    registry.gradients("jax", "bridgecore_jax._gradients:ENGINE")
    registry.modules(
        "jax",
        "bridgecore_jax.modules:wrap",
        {"flax.nnx:Module": "bridgecore_jax.modules:take_apart"},
    )
    registry.thread_settings("jax", "bridgecore_jax._settings:capture")


def _declare_dense(registry: Registry) -> None:
    registry.kind(
        "jax",
        "jax:Array",
        "jax._src.array:ArrayImpl",  # Only `to=type(x)` needs this name.
        "jax.core:Tracer",
        memory=IMMUTABLE,
        dtypes=_DTYPES,
        devices=_DEVICES,
        host=ops.has_host,
        inspection=Inspection(traits=ops.traits, signature=ops.signature, survey=ops.survey),
    )
    registry.native("jax", move=ops.move, cast=ops.cast, fits=ops.fits)
    registry.batch(
        "jax",
        stack=batches.stack,
        concat=batches.concat,
        row=batches.row,
        rows=batches.rows,
        take=batches.take,
        put=batches.put,
    )
    registry.spelling("jax:Device", ops.device_text)
    registry.spelling("jax.sharding:Sharding", ops.placement)
    registry.spelling("jax:ShapeDtypeStruct", ops.planned_placement)

    registry.as_(
        "jax", "numpy", ops.to_host, dtypes=WHOLE_BYTES, ensures=[*PLAIN_STRIDES, valid_bools]
    )
    registry.to_("jax", "numpy", "numpy:array", dtypes=PACKED, reason=_PACKS)

    # JAX copies any other memory in the background, and so sees later writes to it.
    needs = [c_contiguous, aligned(64), valid_bools]
    registry.as_("numpy", "jax", ops.from_host, dtypes=WHOLE_BYTES, requires=needs)
    registry.to_("numpy", "jax", ops.copy_from_host, dtypes=PACKED, reason=_PACKS)

    registry.transfer("numpy", "jax", ops.upload, requires=[valid_bools])
    registry.transfer("jax", "numpy", ops.download, requires=[stranded])
    device.declare(
        registry,
        "jax",
        export=ops.export,
        adopt=ops.adopt,
        export_ensures=PLAIN_STRIDES,
        adopt_requires=[c_contiguous, aligned(16)],
    )


def _declare_sparse(registry: Registry) -> None:
    for layout in ("coo", "csr"):
        sparse.declare(
            registry,
            f"jax.{layout}",
            f"jax.experimental.sparse:B{layout.upper()}",
            family=layout,
            read=sparse_ops.read,
            share=sparse_ops.read,
            share_requires=[_single_entries, _unpacked],
            wrap=sparse_ops.wrap,
            wrap_requires=[_unpacked],
            buffers=sparse.Format(sparse_ops.index_dtypes, "columns", alignment=64),
            traits=sparse_ops.traits,
            dtypes=_DTYPES,
            devices=_DEVICES,
        )
        registry.to_(
            f"tensor.{layout}",
            f"jax.{layout}",
            sparse_ops.wrap_copy,
            dtypes=PACKED,
            requires=[canonical],
            reason=_PACKS,
        )
        registry.native(
            f"jax.{layout}",
            move=sparse_ops.move,
            cast=sparse_ops.cast,
            values=sparse_ops.values,
            cast_requires=[_needs_jax],
        )


def as_jax(x: object) -> jax.Array:
    """Return a JAX array that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "jax", copy=False)  # type: ignore[no-any-return]


def to_jax(x: object) -> jax.Array:
    """Return a JAX array that is an independent copy of `x`."""
    return convert(x, "jax", copy=True)  # type: ignore[no-any-return]
