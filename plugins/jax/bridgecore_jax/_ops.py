"""The calls into JAX. Every copy is waited for, as JAX would finish it in the background."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from functools import cache, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from bridgecore import DeviceError, convert
from bridgecore.plugin import Choice, Placement, Traits, device_name
from bridgecore_jax import PACKED, WHOLE_BYTES, stranded
from bridgecore_jax._sharding import spread
from bridgecore_jax._traced import check_cast
from bridgecore_numpy import hub
from bridgecore_numpy.device import arrays, driver
from bridgecore_numpy.device.checks import Checker
from bridgecore_numpy.hub import Array

_WITH_X64 = frozenset(name for name in WHOLE_BYTES | PACKED if hasattr(jnp, name))
_WITHOUT_X64 = _WITH_X64 - {"int64", "uint64", "float64", "complex128"}
# A TPU computes float64 in fewer bits.
_SINGLE_ONLY = ("tpu", "metal")


def dtypes() -> frozenset[str]:
    return _WITH_X64 if jax.config.jax_enable_x64 else _WITHOUT_X64  # type: ignore[attr-defined]


def lacks(device: str) -> tuple[str, ...]:
    return ("float64", "complex128") if device.partition(":")[0] in _SINGLE_ONLY else ()


def signature(x: Any) -> Hashable:
    if isinstance(x, Tracer):
        return x.dtype  # type: ignore[no-any-return]
    return x.aval.dtype, x.sharding, x.is_deleted()


def survey(arrays: list[Any]) -> list[Hashable] | None:
    """Return each array's dtype and sharding, if all are distinct and have values."""
    if isinstance(arrays[0], Tracer) or len(set(map(id, arrays))) < len(arrays):
        return None
    if any(map(type(arrays[0]).is_deleted, arrays)):
        return None
    return [(x.aval.dtype, x.sharding) for x in arrays]


def traits(x: Any) -> Traits:
    dtype = _dtype_name(x.dtype)
    if isinstance(x, Tracer):
        opaque = "A JAX tracer has no values yet. Convert outside jit, grad and vmap."
        return Traits(dtype, "traced:*", opaque=opaque)
    device = place_of(x.sharding)
    if x.is_deleted():
        return Traits(dtype, device, opaque="This array was deleted or donated. Convert it before.")
    if dtype not in _WITH_X64:
        opaque = (
            f"A {dtype} array holds no plain values. For a random key, convert its "
            "jax.random.key_data, or pass its class or its variable's class as keep=."
        )
        return Traits(dtype, device, opaque=opaque)
    return Traits(dtype, device).meeting({stranded: not has_host()})


_dtype_name = lru_cache(maxsize=256)(str)


@lru_cache(maxsize=256)
def place_of(sharding: Any) -> str:
    places = {device_name(device_text(device)) for device in sharding.device_set}
    if len(sharding.device_set) == 1:
        return places.pop()
    return Placement(f"{places.pop().partition(':')[0]}:*", "jax", sharding, adapts=True)


def placement(sharding: Any) -> Placement:
    """Return what a sharding means as `device=` or `like=`."""
    if isinstance(mesh := getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        raise DeviceError(f"{mesh} has no devices. Pass a sharding over a jax.sharding.Mesh.")
    name = place_of(sharding)
    if sharding != jax.sharding.SingleDeviceSharding(next(iter(sharding.device_set))):
        name = f"{name.partition(':')[0]}:*"
    return Placement(name, "jax", sharding, adapts=False)


def planned_placement(struct: Any) -> Placement:
    """Return where a `ShapeDtypeStruct` puts its array."""
    sharding = struct.sharding
    if sharding is None or isinstance(getattr(sharding, "mesh", None), jax.sharding.AbstractMesh):
        sharding = jax.sharding.SingleDeviceSharding(devices()[current_device(None)])
    return placement(sharding)


def device_text(device: Any) -> str:
    platform, local = device.platform, jax.local_devices(backend=device.platform)
    if device not in local:
        return f"{platform}:*"
    # Other frameworks and DLPack number GPUs as the driver does, even if JAX is given only some.
    number = device.local_hardware_id if platform in ("gpu", "cuda", "rocm") else None
    return f"{platform}:{local.index(device)}" if number is None else f"gpu:{number}"


@cache
def devices() -> dict[str, Any]:
    local = jax.local_devices()
    with suppress(RuntimeError):  # JAX_PLATFORMS may leave the CPU out.
        local = [*jax.local_devices(backend="cpu"), *local]
    return {device_name(device_text(device)): device for device in local}


def has_host() -> bool:
    return "cpu" in devices()


def current_device(platform: str | None) -> str:
    """Return JAX's default device if it is on the platform, and otherwise its first one there."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    if default is None or isinstance(default, str):
        default = jax.local_devices(backend=default)[0]
    names = sorted(devices(), key=lambda name: devices()[name] != default)
    return next((n for n in names if platform in (None, n.partition(":")[0])), f"{platform}:0")


def move(x: Any, device: str) -> Any:
    with _without_mesh(x):
        return _move(x, device)


def _without_mesh(x: Any) -> Any:
    """Return a context for work on the array's own devices, which `jax.set_mesh` would forbid."""
    if not (isinstance(x, Tracer) or jax.sharding.get_abstract_mesh().empty):
        with suppress(ValueError):  # Inside `jit`, the mesh cannot change.
            return jax.set_mesh(jax.sharding.Mesh(np.empty((), object), ()))
    return nullcontext()


def _move(x: Any, device: str) -> Any:
    if isinstance(device, Placement) and (isinstance(x, Tracer) or x.sharding != device.sharding):
        return spread(x if _is_row_major(x) else x.copy(), device)
    place = devices().get(device)
    if place is not None and (isinstance(x, Tracer) or x.devices() != {place}):
        # A replicated array already has a buffer there, which device_put would hand back.
        replica = not isinstance(x, Tracer) and place in x.devices() and x.is_fully_replicated
        # JAX moves any other layout so that later operations read it as row-major.
        x = jax.device_put(_untyped(x if _is_row_major(x) else x.copy()), place)
        if not replica:
            return jax.block_until_ready(x)
    with jax.default_device(place):
        return jax.block_until_ready(x.copy())


def _untyped(x: Any) -> Any:
    """Take an explicit mesh out of the array's type. On one device, JAX could not compute on it."""
    if isinstance(x, Tracer) or not jax.typeof(x).sharding.mesh.explicit_axes:
        return x
    if (mesh := getattr(x.sharding, "mesh", None)) is None:
        return x
    plain = mesh.update(axis_types=(jax.sharding.AxisType.Auto,) * len(mesh.axis_names))
    return jax.device_put(x, x.sharding.update(mesh=plain))


def _is_row_major(x: Any) -> bool:
    try:
        layout = None if isinstance(x, Tracer) else x.format.layout
        return layout is None or layout.major_to_minor == tuple(range(x.ndim))
    except AttributeError:  # Layouts are experimental. Without them, a copy makes sure.
        return False


def cast(x: Any, dtype: str) -> Any:
    """Cast with the hub where it can see the values: XLA flushes subnormals to zero."""
    if (own := traits(x)).device.startswith("cpu") and not own.opaque:
        result = convert(np.asarray(x), "jax", dtype=dtype, copy=True)
        if x.committed or own.device != "cpu":
            result = jax.block_until_ready(jax.device_put(result, x.sharding))
        return result
    if jnp.iscomplexobj(x) and not dtype.startswith("complex"):
        x = x.real
    if own.opaque:
        check_cast(x, dtype)
    return jax.block_until_ready(x.astype(dtype))


def fits(x: Any, source: str, choice: Choice) -> bool:
    # On a CPU, XLA would take a subnormal for zero.
    return not place_of(x.sharding).startswith("cpu") and Checker(jnp, cast).fits(x, source, choice)


def export(x: Any) -> arrays.DeviceArray:
    return arrays.from_capsule(x.__dlpack__(stream=driver.LEGACY_STREAM))


def adopt(array: arrays.DeviceArray) -> Any:
    with jax.ensure_compile_time_eval():
        return jax.dlpack.from_dlpack(array)


def upload(array: Array, device: str) -> Any:
    """JAX stages the copy in pinned memory, and runs it on a stream of its own."""
    with jax.ensure_compile_time_eval():
        if isinstance(device, Placement):
            return spread(np.asarray(array), device)
        return jax.device_put(np.asarray(array), devices()[device]).block_until_ready()


def download(x: Any, _device: str) -> Array:
    return np.array(x, order="C")


def to_host(x: Any) -> Array:
    # np.asarray would quietly copy where the buffer protocol refuses.
    try:
        return np.asarray(memoryview(x))
    except BufferError:  # bfloat16, float8, or a layout other than row-major.
        return hub.from_dlpack(x.__dlpack__()) if has_host() else download(x, "cpu")


def copy_from_host(array: Array) -> Any:
    return jax.block_until_ready(from_host(np.ascontiguousarray(array).reshape(array.shape)))


def from_host(array: Array) -> Any:
    return _importer()(array if type(array) is np.ndarray else np.asarray(array))


@cache
def _importer() -> Callable[[Array], Any]:
    """Return the runtime call behind `device_put`, which is eight times as fast.

    It is not public, so it is used only if it passes a trial; otherwise `device_put` is.
    """
    if not has_host():  # Only a sparse array's buffers come this way then.
        return lambda array: upload(array, current_device(None))
    cpu = devices()["cpu"]
    try:
        from jax.core import ShapedArray
        from jaxlib.xla_client import batched_device_put

        single = getattr(jax.sharding, "make_single_device_sharding", None)  # In newer releases.
        sharding, places = (single or jax.sharding.SingleDeviceSharding)(cpu), [cpu]
        aval = lru_cache(maxsize=256)(ShapedArray)

        def put(array: Array) -> Any:
            return batched_device_put(
                aval(array.shape, array.dtype), sharding, [array], places, False
            )

        trial = hub.allocate((16,), np.dtype(np.float32))
        result = put(trial)
        if result.unsafe_buffer_pointer() == hub.address_of(trial) and not result.committed:
            return put
    except Exception:
        pass

    def put_publicly(array: Array) -> Any:
        with jax.default_device(cpu), jax.ensure_compile_time_eval():
            return jax.device_put(array)

    return put_publicly
