"""NumPy for bridgecore. It is also the hub for host memory; see `bridgecore_numpy.hub`."""

from __future__ import annotations

import datetime
from typing import TYPE_CHECKING, Any, TypeAlias

from bridgecore import convert
from bridgecore.plugin import (
    ANY_DTYPE,
    NUMERIC,
    STANDARD,
    DTypes,
    Family,
    Inspection,
    Memory,
    Registry,
    Requirement,
    deferred,
    field_type,
    forward_strides,
    hookimpl,
    is_numbers,
    native_order,
    no_nulls,
    whole_elements,
)
from bridgecore_numpy import _protocols, device, sparse, tensors

if TYPE_CHECKING:
    from numpy.typing import NDArray

    NdArray: TypeAlias = NDArray[Any]
else:
    NdArray = field_type("NdArray", "numpy:ndarray")

__all__ = [
    "HOST_DTYPES",
    "WIDER",
    "NdArray",
    "all_text",
    "as_numpy",
    "as_tensor",
    "to_numpy",
    "to_tensor",
    "uniform",
    "valid_bools",
    "writable",
]

kernels = deferred("bridgecore_numpy.hub")
batches = deferred("bridgecore_numpy._batches")
annotated_ops = deferred("bridgecore_numpy.annotated")
array_ops = deferred("bridgecore_numpy.arrays")
list_ops = deferred("bridgecore_numpy.lists")
masked = deferred("bridgecore_numpy._masked")
object_ops = deferred("bridgecore_numpy.objects")
sources = deferred("bridgecore_numpy._sources")

HOST_DTYPES = frozenset(NUMERIC.keys() - {"complex32"})
"""The dtypes that can pass through the kernels."""

valid_bools = Requirement(
    "it has booleans stored as other than 0 or 1",
    array_ops.has_valid_bools,
    dtypes=["bool"],
    mendable=True,
)
"""For targets that compute on the stored byte, which NumPy allows to be other than 0 or 1."""

writable = Requirement("it is read-only", mendable=True)
"""For targets that take no read-only array."""

uniform = Requirement("its items differ in class or length", mendable=True)
"""Met by lists of one shape whose leaves have one plain class. Python's numbers may be None."""

all_text = Requirement("it holds objects other than str and bytes", object_ops.holds_text)
"""For targets that take an array of objects only as text."""

_PREPARE = "bridgecore_numpy.hub.kernel:prepare"
_CAPSULE = type(datetime.datetime_CAPI)  # type: ignore[attr-defined, unused-ignore]
_DLPACK_DTYPES = STANDARD | {name for name in NUMERIC if name.startswith(("bfloat", "float8"))}

WIDER = {
    name: "float32" if dtype.is_float else "int8" if dtype.low else "uint8"
    for name, dtype in NUMERIC.items()
    if name.startswith(("bfloat", "float8", "float6_", "float4", "int2", "int4", "uint2", "uint4"))
}
"""The dtypes that NumPy gets in place of those in which its sums and means are far off."""


@hookimpl
def bridgecore_register(registry: Registry) -> None:
    """Declare NumPy's kinds, and the sources that reach the graph through the kernels."""
    registry.api(2)
    _declare_arrays(registry)
    _declare_capsules(registry)
    device.declare_hub(registry, _DLPACK_DTYPES)
    _declare_sources(registry)
    tensors.declare(registry, HOST_DTYPES)
    sparse.declare_hub(registry, HOST_DTYPES)
    registry.thread_settings("numpy", "bridgecore_numpy._settings:capture")
    registry.gradients("numpy", "bridgecore_numpy._gradients:ENGINE")
    rows = {name: getattr(batches, name) for name in ("row", "rows", "take", "put")}
    registry.batch("numpy", **rows)
    for kind in ("numpy.masked", "numpy.nonnumeric"):
        registry.batch(kind, stack=batches.stack_whole, concat=batches.concat_whole, **rows)
    registry.host(
        check_size="bridgecore_numpy.hub.limits:check_size",
        dlpack_traits="bridgecore_numpy.device.remote:exported_traits",
        declare_library="bridgecore_numpy.array_api:declare",
    )
    for spelling in ("numpy:dtype", type, str):
        registry.spelling(spelling, array_ops.dtype_name)


def _declare_arrays(registry: Registry) -> None:
    dtypes = DTypes(HOST_DTYPES, prefers=WIDER)
    memory = Memory(alignment=16, seal=array_ops.seal)
    registry.family(Family("dense", {"dense": "numpy"}))
    registry.kind(
        "numpy",
        "numpy:ndarray",
        hub=True,
        memory=memory,
        exports_require=[native_order, whole_elements],
        dtypes=dtypes,
        inspection=Inspection(
            traits=array_ops.traits,
            signature=array_ops.signature,
            address=array_ops.address,
            tidy=array_ops.tidy,
            identity=array_ops.identity,
            survey=array_ops.survey,
        ),
    )
    registry.cast("numpy", "numpy", kernels.copy, preview=kernels.preview, prepare=_PREPARE)

    registry.kind(
        "numpy.annotated",
        "numpy:ndarray",
        "numpy.ma:MaskedArray",
        when=annotated_ops.is_annotated,
        is_named=annotated_ops.has_labels,
        role="source",
        dtypes=ANY_DTYPE,
        signature=array_ops.signature,
    )
    registry.as_("numpy.annotated", "numpy", annotated_ops.unwrap)

    registry.kind(
        "numpy.records",
        "numpy:ndarray",
        when=array_ops.is_records,
        role="variant",
        family="table",
        alignment=16,
        dtypes=dtypes,
        inspection=Inspection(traits=array_ops.record_traits, signature=array_ops.signature),
        label=array_ops.label_records,
    )
    registry.native("numpy.records", move=array_ops.copy_nonnumeric)

    registry.kind(
        "numpy.nonnumeric",
        "numpy:ndarray",
        when=array_ops.is_nonnumeric,
        dtypes=ANY_DTYPE,
        inspection=Inspection(
            traits=array_ops.traits,
            signature=array_ops.signature,
            nulls=array_ops.has_none,
            tidy=array_ops.tidy,
        ),
    )
    registry.native("numpy.nonnumeric", move=array_ops.copy_nonnumeric)
    registry.cast(
        "numpy.nonnumeric",
        "numpy",
        masked.filled,
        preview=masked.preview_filled,
        reason="it holds Python objects",
    )

    registry.kind("numpy.matrix", "numpy:matrix", role="source", dtypes=ANY_DTYPE)
    registry.as_("numpy.matrix", "numpy", array_ops.view)

    registry.kind(
        "numpy.masked",
        "numpy.ma:MaskedArray",
        role="variant",
        memory=memory,
        dtypes=dtypes,
        traits=masked.traits,
    )
    registry.as_("numpy.masked", "numpy", array_ops.view, requires=[no_nulls])
    registry.as_("numpy", "numpy.masked", masked.wrap)
    registry.cast("numpy.masked", "numpy", masked.filled, preview=masked.preview_filled)
    for kind in ("numpy.masked", "numpy.nonnumeric", "python"):
        registry.cast(kind, "numpy.masked", masked.copy, preview=masked.preview_copy)

    registry.kind(
        "numpy.scalar",
        "numpy:generic",
        role="source",
        dtypes=ANY_DTYPE,
        leaf=False,
        traits=array_ops.scalar_traits,
    )
    registry.cast(
        "numpy.scalar",
        "numpy",
        masked.filled,
        preview=masked.preview_filled,
        reason="it is a scalar",
    )
    registry.to_("numpy.scalar", "numpy.nonnumeric", "numpy:array", reason="it is a scalar")


def _declare_capsules(registry: Registry) -> None:
    facts: dict[str, Any] = {
        "dtypes": _DLPACK_DTYPES,
        "devices": device.PLACES,
        "traits": sources.capsule_traits,
    }
    registry.kind("dlpack", _CAPSULE, when=sources.is_unversioned, **facts)
    registry.kind("dlpack.versioned", _CAPSULE, when=sources.is_versioned, role="variant", **facts)
    for kind, export in (
        ("dlpack", kernels.to_dlpack),
        ("dlpack.versioned", kernels.to_versioned_dlpack),
    ):
        registry.as_(kind, "numpy", kernels.from_dlpack, peek=kernels.peek_dlpack)
        # The consumer is unknown, and some abort on a negative stride.
        registry.as_("numpy", kind, export, requires=[forward_strides, valid_bools])


def _declare_sources(registry: Registry) -> None:
    facts: dict[str, Any] = {"role": "source", "dtypes": ANY_DTYPE}
    numbers = (int, float, complex, list, tuple, range)
    inspection = Inspection(traits=list_ops.traits, signature=list_ops.signature)
    registry.kind("python", *numbers, when=is_numbers, leaf=False, inspection=inspection, **facts)
    copy: dict[str, Any] = {"preview": masked.preview_filled, "reason": "it holds Python objects"}
    registry.cast("python", "numpy", masked.filled_uniform, requires=[uniform], **copy)
    registry.cast("python", "numpy", masked.filled, **copy)
    registry.kind("python.bytes", bytes, bytearray, leaf=False, **facts)
    registry.as_("python.bytes", "numpy", sources.from_buffer)
    facts["is_named"] = annotated_ops.has_labels
    registry.kind("foreign.dlpack", object, when=_protocols.speaks_dlpack, **facts)
    registry.load("foreign.dlpack", "numpy", sources.load_dlpack, strict=sources.share_dlpack)
    registry.kind("foreign.buffer", object, when=_protocols.has_buffer, **facts)
    registry.as_("foreign.buffer", "numpy", sources.from_buffer)
    registry.kind("foreign.array", object, when=_protocols.speaks_array, **facts)
    registry.load("foreign.array", "numpy", sources.load, strict=sources.share)


def as_numpy(x: object) -> NDArray[Any]:
    """Return a NumPy array that shares the memory of `x`, or raise `CopyRequiredError`."""
    return convert(x, "numpy", copy=False)  # type: ignore[no-any-return]


def to_numpy(x: object) -> NDArray[Any]:
    """Return a NumPy array that is an independent copy of `x`."""
    return convert(x, "numpy", copy=True)  # type: ignore[no-any-return]


def as_tensor(x: object) -> Any:
    """Return one of the core's tensors that shares the memory of `x`, or raise."""
    return convert(x, "tensor", copy=False)


def to_tensor(x: object) -> Any:
    """Return one of the core's tensors that is an independent copy of `x`."""
    return convert(x, "tensor", copy=True)
