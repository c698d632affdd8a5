"""Values that have no plugin, but speak one of the array protocols."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from bridgecore import NoRouteError
from bridgecore.plugin import Traits, cannot_share
from bridgecore_numpy import _arrays, _protocols, hub
from bridgecore_numpy.device import arrays as device_arrays
from bridgecore_numpy.hub import Array, dlpack
from bridgecore_numpy.hub.layout import CUDA
from bridgecore_numpy.hub.memory import alias


def is_unversioned(capsule: object) -> bool:
    return dlpack.capsule_name(capsule) in (b"dltensor", b"used_dltensor")


def is_versioned(capsule: object) -> bool:
    return dlpack.capsule_name(capsule) in (b"dltensor_versioned", b"used_dltensor_versioned")


def capsule_traits(capsule: object) -> Traits:
    if dlpack.layout_of(capsule).device_type == CUDA:
        return device_arrays.traits(device_arrays.peek_capsule(capsule))
    return _arrays.traits(hub.peek_dlpack(capsule))


def load_dlpack(value: Any) -> Array:
    try:
        return _import(value)
    except BufferError:  # DLPack has no text, and no other byte order.
        if not _protocols.speaks_array(value):
            raise
    return load(value)


def share_dlpack(value: Any) -> Array:
    try:
        return _import(value, copy=False)
    except BufferError as error:
        raise cannot_share(
            f"A {type(value).__name__} will not share its memory ({error})"
        ) from error


def _import(value: Any, **options: bool) -> Array:
    return hub.from_dlpack(dlpack.request_capsule(value, **options))


def from_buffer(value: Any) -> Array:
    # Given bytes themselves, NumPy would make one string of them.
    return np.asarray(memoryview(value))


def load(value: object) -> Array:
    array = np.asanyarray(value)
    if array.dtype == object and array.ndim == 0 and array[()] is value:
        raise NoRouteError(
            f"This {type(value).__name__} offers no data in host memory. "
            "Move it to the host with its own library first."
        )
    return _adopted(array) if _protocols.has_interface(value) else array


def _adopted(array: Any) -> Array:
    """Return a new array as writable if it is over bytes that were made for it alone.

    PIL exports such bytes. Left read-only, they would count as its own, and be copied again.
    """
    # The two references are the array's and this call's. PIL's booleans need the copy.
    if type(array.base) is bytes and sys.getrefcount(array.base) == 2 and array.dtype != bool:
        array = alias(array)
    return array  # type: ignore[no-any-return]


def share(value: object) -> Array:
    """Return the array only if asking twice gives the same memory."""
    first, second = load(value), load(value)
    if first.size and hub.address_of(first) != hub.address_of(second):
        raise cannot_share(
            f"A {type(value).__name__} makes a new array each time it is read, so there is "
            "nothing to share"
        )
    return first
