"""The calls into MLX."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import mlx.core as mx
import numpy as np

from bridgecore import NoRouteError, convert
from bridgecore.plugin import STANDARD, Traits, holds
from bridgecore_numpy import hub
from bridgecore_numpy.hub import Array

_ON_CPU = STANDARD - {"complex128"} | {"bfloat16"}
_ON_GPU = _ON_CPU - {"float64"}
_DTYPES = {name: getattr(mx, "bool_" if name == "bool" else name) for name in _ON_CPU}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_FROM_HOST = {hub.dtype_of(name): dtype for name, dtype in _DTYPES.items()}
_BFLOAT16 = hub.dtype_of("bfloat16")

dtype_name = _NAMES.get
signature = attrgetter("dtype")


def dtypes() -> frozenset[str]:
    """Return the dtypes that the default device computes in. Any operation on others raises."""
    return _ON_CPU if mx.default_device().type == mx.cpu else _ON_GPU


def traits(x: Any) -> Traits:
    # Other arrays, and computations that are still pending, may read the same memory.
    return Traits(_NAMES.get(x.dtype) or str(x.dtype), protected=True, constant=True)


def to_host(x: Any) -> Array:
    """Return a view through a second array, which stops MLX from reusing the memory in place."""
    is_bfloat16 = x.dtype == mx.bfloat16
    second = x.view(mx.uint16) if is_bfloat16 else x.__copy__()
    try:
        mx.eval(second)  # In some releases, a failure inside the buffer protocol aborts.
    except (RuntimeError, ValueError) as error:
        raise NoRouteError(
            f"This MLX array cannot be evaluated here ({error}) Convert it outside mx.compile and "
            "mx.vmap. If another thread made it, call mx.eval on it there."
        ) from error
    array = np.asarray(memoryview(second))
    return array.view(_BFLOAT16) if is_bfloat16 else array


def from_host(array: Array) -> Any:
    # Without the dtype, MLX would round float64 to float32.
    return mx.array(array, _FROM_HOST[array.dtype])


def _finished(x: Any) -> Any:
    """Evaluate the array, as no other thread could."""
    with suppress(ValueError):  # It is being traced by compile or vmap.
        mx.eval(x)
    return x


def _stream(x: Any) -> Any:
    return mx.cpu if x.dtype == mx.float64 else mx.default_device()


def copy(x: Any, _device: str) -> Any:
    with mx.stream(_stream(x)):
        return _finished(mx.array(x))


def cast(x: Any, dtype: str) -> Any:
    if dtype not in ("float16", "bfloat16") or holds("complex64", _NAMES[x.dtype]):
        return _finished(x.astype(_DTYPES[dtype], stream=_stream(x)))
    # MLX would round twice, by way of float32. The hub gives the values, and MLX the gradient.
    exact = convert(to_host(x), "mlx", dtype=dtype)
    function = mx.custom_function(lambda _x: exact)
    function.vjp(lambda _x, cotangent, _result: cotangent.astype(x.dtype, stream=mx.cpu))
    function.jvp(lambda _x, tangent: tangent.astype(exact.dtype, stream=mx.cpu))
    return _finished(function(x))


def stack(arrays: Sequence[Any]) -> Any:
    return _finished(mx.stack(list(arrays), stream=_stream(arrays[0])))


def concat(arrays: Sequence[Any]) -> Any:
    return _finished(mx.concatenate(list(arrays), stream=_stream(arrays[0])))
