"""The calls into TensorFlow.

Tensors leave through the array protocol, because `to_dlpack` aborts on some dtypes. They enter
through DLPack, which is the only way in that does not copy.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from bridgecore import (
    BridgeError,
    LossError,
    NoRouteError,
    concat,
    convert,
    explain,
    framework_of,
    stack,
)
from bridgecore.plugin import Choice, Traits, cannot_share, device_name
from bridgecore_numpy import hub, traced
from bridgecore_numpy.device import arrays
from bridgecore_numpy.device.checks import Checker
from bridgecore_numpy.hub import Array
from bridgecore_tensorflow import BY_COPY, DTYPES

_from_dlpack = tf.experimental.dlpack.from_dlpack
_TEXT = tf.string.as_datatype_enum
# Asking a dtype for its code or its hash takes several times as long.
_CODES = {id(d): d.as_datatype_enum for d in vars(tf.dtypes).values() if isinstance(d, tf.DType)}
_ARITHMETIC = SimpleNamespace(
    all=tf.reduce_all,
    imag=tf.math.imag,
    isfinite=tf.math.is_finite,
    max=tf.reduce_max,
    min=tf.reduce_min,
    real=tf.math.real,
    where=tf.where,
)

# AutoGraph would rewrite these, warn where it cannot, and change the class of their errors.
for _function in (convert, explain, stack, concat, framework_of):
    vars(_function)["autograph_info__"] = None
BridgeError.ag_pass_through = True  # type: ignore[attr-defined]


@cache
def dtypes() -> frozenset[str]:
    """Return the dtypes of this release. Older ones lack a few of the smallest."""
    return DTYPES - {name for name in BY_COPY if not hasattr(tf.dtypes.experimental, name)}


@cache
def variable_dtypes() -> frozenset[str]:
    return frozenset(name for name in dtypes() if not name.endswith("fnuz"))


def signature(x: Any) -> Hashable:
    code = _CODES.get(id(x.dtype)) or x.dtype.as_datatype_enum
    return code, (code != _TEXT and getattr(x, "backing_device", None)) or x.device  # As `_place`.


def _place(x: Any) -> Any:
    """Return where the memory is. `device` is where the op ran, and all that text has."""
    return (x.dtype is not tf.string and getattr(x, "backing_device", None)) or x.device


def traits(x: Any) -> Traits:
    dtype, opaque = dtype_name(x.dtype), None
    if tf.is_symbolic_tensor(x):
        opaque = "A tensor inside tf.function has no values yet. Convert the function's result."
    elif dtype not in DTYPES:
        opaque = f"A {dtype} tensor holds no plain values. Read or dequantize it first."
    return Traits(dtype, device_name(_place(x) or "cpu"), opaque=opaque)


def variable_traits(x: Any) -> Traits:
    opaque = None
    if not tf.executing_eagerly():
        opaque = "A variable has no values inside tf.function. Convert it outside."
    device = device_name(x.device or "cpu")
    return Traits(dtype_name(x.dtype), device, protected=True, opaque=opaque)


def dtype_name(dtype: Any) -> str:
    return str(dtype.name)


def device_text(device: Any) -> str:
    text = device.to_string() if isinstance(device, tf.DeviceSpec) else device.name
    return str(text).replace("physical_device:", "")


def devices() -> list[str]:
    return [device_name(device.name) for device in tf.config.list_logical_devices()]


def current_device(platform: str | None) -> str:
    """Return where TensorFlow puts a new tensor if that is on the platform, or its first there."""
    here = device_name(tf.zeros([1]).device or "cpu")
    return here if platform in (None, here.partition(":")[0]) else f"{platform}:0"


def move(x: Any, device: str) -> Any:
    with tf.device(device.replace("cuda", "gpu") if ":" in device else "cpu:0"):
        if x.dtype.name in BY_COPY:  # DeepCopy has no kernel for these.
            return tf.identity(
                x if tf.is_symbolic_tensor(x) else copy_from_host(extension_to_host(x))
            )
        differentiable = x.dtype.is_floating or x.dtype.is_complex
        # Where a GPU has no such kernel, the copy is made on the host, and must then be moved.
        return tf.identity(_deep_copy(x) if differentiable else tf.raw_ops.DeepCopy(x=x))


@tf.custom_gradient  # type: ignore[untyped-decorator]
def _deep_copy(x: Any) -> Any:
    """Copy differentiably: `tf.identity` returns the same buffer, and DeepCopy has no gradient."""
    return tf.raw_ops.DeepCopy(x=x), lambda upstream: upstream


def cast(x: Any, dtype: str) -> Any:
    """Cast with the hub where it can see the values: `tf.cast` flushes subnormals to zero."""
    with tf.device(_place(x)):
        has_kernel = BY_COPY.isdisjoint((dtype, x.dtype.name))
        if tf.is_symbolic_tensor(x):
            with tf.control_dependencies(_overflow_check(x, dtype)):
                return _cast_natively(x, dtype)
        if has_kernel and not traits(x).device.startswith("cpu"):
            return _cast_natively(x, dtype)

        def exactly(x: Any) -> Any:
            result = convert(extension_to_host(x), "tensorflow", dtype=dtype, copy=True)
            return tf.identity(result), lambda upstream: _cast_natively(upstream, x.dtype.name)

        differentiable = x.dtype.is_floating or x.dtype.is_complex
        return tf.custom_gradient(exactly)(x) if differentiable else exactly(x)[0]


def _overflow_check(x: Any, target: str) -> list[Any]:
    """Return the operations that stop the graph at a value out of the float dtype's range."""
    source = x.dtype.name
    if not traced.can_overflow(source, target):
        return []
    if tf.__internal__.get_enclosing_xla_context():
        raise LossError(
            f"jit_compile=True drops the check that {source} values fit {target}. Cast before "
            "the compiled function, or call tf.cast, which turns larger values into infinity."
        )
    lost = traced.overflows(_ARITHMETIC, _cast_natively, x, source, target)
    message = str(traced.overflow_error(source, target))
    # XLA ignores an assertion in a graph that is compiled later, but refuses to compute text.
    count = tf.math.count_nonzero(lost)
    text = tf.strings.as_string(count, name="check_of_a_cast_needs_jit_compile_False")
    return [tf.debugging.Assert(tf.equal(count, 0), [message, "Values out of range:", text])]


def _cast_natively(x: Any, dtype: str) -> Any:
    if x.dtype.is_complex and not dtype.startswith("complex"):
        x = tf.math.real(x)
    if "float8" in dtype + x.dtype.name and "float32" not in (dtype, x.dtype.name):
        x = tf.cast(x, tf.float32)  # The kernels for float8 know few other dtypes.
    return tf.cast(x, tf.as_dtype(dtype))


CHECKER = Checker(_ARITHMETIC, _cast_natively, orders_unsigned=False)


def fits(x: Any, source: str, choice: Choice) -> bool:
    if traits(x).device.startswith("cpu"):
        return False  # The hub's scan is faster there, and sees subnormals.
    with tf.device(_place(x)):
        return CHECKER.fits(x, source, choice)


def numbers_as_cuda(_x: object) -> bool:
    """Return whether GPU:n is CUDA's device n. Hidden and virtual GPUs change that."""
    count = len(tf.config.list_logical_devices("GPU"))
    return bool(
        tf.config.get_visible_devices("GPU") == tf.config.list_physical_devices("GPU")[:count]
    )


def export(x: Any) -> arrays.DeviceArray:
    """TensorFlow takes no stream, and instead waits for its GPU before it exports."""
    return arrays.from_capsule(tf.experimental.dlpack.to_dlpack(x), stream=None)


def adopt(array: arrays.DeviceArray) -> Any:
    return _from_dlpack(arrays.capsule(array))


def share_variable(variable: Any) -> Any:
    first, second = tf.convert_to_tensor(variable), tf.convert_to_tensor(variable)
    has_memory = not tf.is_symbolic_tensor(first) and first.shape.num_elements()
    if has_memory and _address(first) != _address(second):
        raise cannot_share("TensorFlow copies this variable each time it is read")
    return first


def _address(x: Any) -> int:
    on_gpu = traits(x).device.startswith("cuda") and x.dtype.name not in BY_COPY
    return export(x).descriptor.address if on_gpu else hub.address_of(extension_to_host(x))


def to_variable(x: Any) -> Any:
    with tf.device(_place(x)):
        return tf.Variable(x)


def extension_to_host(x: Any) -> Array:
    # A scalar of these dtypes would come out as a NumPy scalar, which is a copy.
    array = np.asarray(x) if x.shape.rank else np.asarray(tf.reshape(x, [1])).reshape(())
    array.flags.writeable = False
    return array


def text_to_host(x: Any) -> Array:
    _check_numpy()
    # An empty array of objects would not say that it is text.
    return np.asarray(x.numpy(), dtype=object if x.shape.num_elements() else bytes)


def from_host(array: Array) -> Any:
    return _from_dlpack(hub.to_dlpack(array))


def copy_from_host(array: Array) -> Any:
    return _constant(array)


def text_from_host(array: Array) -> Any:
    """Encode str as UTF-8, and keep bytes as they are."""
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    return _constant(items, tf.string, array.shape)


def _constant(*arguments: Any) -> Any:
    _check_numpy()
    with tf.init_scope(), tf.device("cpu:0"):
        return tf.constant(*arguments)


def _check_numpy() -> None:
    """Refuse the calls that crash where TensorFlow was built for NumPy 2 alone."""
    release = tuple(map(int, tf.__version__.split(".")[:2]))
    if release >= (2, 22) and np.__version__.startswith("1."):
        raise NoRouteError(
            f"TensorFlow {tf.__version__} crashes on this dtype under NumPy 1. "
            'Install "tensorflow<2.22", or NumPy 2.'
        )


def numbered(items: Any) -> dict[int, Any]:
    return dict(enumerate(items))


def plain_list(_wrapper: object, items: dict[int, Any]) -> list[Any]:
    return list(items.values())
