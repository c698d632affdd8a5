"""DLPack capsules in and out of host arrays, for every dtype that DLPack has.

Deleters written in Python crash during exceptions and at exit, so none is. An export is NumPy's
own capsule, with the dtype code patched where NumPy has none. An import reads the struct, and
calls the producer's deleter when the last view is gone.
"""

from __future__ import annotations

import ctypes
from functools import cache, lru_cache
from typing import Any

import numpy as np

from bridgecore import LossError, NoRouteError
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.device import driver
from bridgecore_numpy.hub.descriptor import CUDA, Descriptor
from bridgecore_numpy.hub.dtypes import NumpyDType, bits_of, dtype_of, name_of
from bridgecore_numpy.hub.memory import Array, alias, view_memory

_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_FIRST_FLOAT8 = 7
_PATCHED = {"bfloat16": (4, 16), "bool": (6, 8)} | {
    f"float8_{name}": (code, 8) for code, name in enumerate(_FLOAT8, start=_FIRST_FLOAT8)
}
_NAMES = (
    {code: name for name, code in _PATCHED.items()}
    | {(0, bits): f"int{bits}" for bits in (8, 16, 32, 64)}
    | {(1, bits): f"uint{bits}" for bits in (8, 16, 32, 64)}
    | {(2, bits): f"float{bits}" for bits in (16, 32, 64)}
    | {(5, bits): f"complex{bits}" for bits in (64, 128)}
    | {(1, 1): "bool"}  # As DLPack had it before it gained a code for bool.
)
_CODES = {name: code for code, name in _NAMES.items()} | _PATCHED
_CUDA_MANAGED = 13
_BYTE = np.dtype(np.uint8)
_EXTENTS = ctypes.POINTER(ctypes.c_int64)
_HOST_DEVICES = (1, 3, 11)  # Plain, and pinned for CUDA or ROCm.
_READ_ONLY, _IS_COPIED = 1, 2
_TIDY = 0x401  # Row-major and writable, in `flags.num`.
_TIDY_MASK = _TIDY | 1 << 31  # That bit says "warn on write".
_USED = {b"dltensor": b"used_dltensor", b"dltensor_versioned": b"used_dltensor_versioned"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", _EXTENTS),
        ("strides", _EXTENTS),
        ("byte_offset", ctypes.c_uint64),
    )


class _Unversioned(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", ctypes.c_void_p), ("deleter", ctypes.c_void_p))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _api(name: str, result: Any, *arguments: Any) -> Any:
    # Setting argtypes on ctypes.pythonapi's own functions would change them for other libraries.
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, *arguments)((name, ctypes.pythonapi))


capsule_name = _api("PyCapsule_GetName", ctypes.c_char_p)
_pointer = _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.c_char_p)
_rename = _api("PyCapsule_SetName", ctypes.c_int, ctypes.c_char_p)
_set_destructor = _api("PyCapsule_SetDestructor", ctypes.c_int, ctypes.c_void_p)
_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


def to_dlpack(array: Array, code: tuple[int, int] | None = None) -> Any:
    """Return an unversioned capsule. `code` overrides its dtype's DLPack code and bits."""
    if array.flags.num & _TIDY_MASK != _TIDY or 1 in array.shape:
        array = alias(array)
    code = code or _patched_code(array.dtype)
    return array.__dlpack__() if code is None else _export_as(code, array)


def to_versioned_dlpack(array: Array) -> Any:
    """Return a DLPack 1 capsule, flagged read-only if the array is."""
    if not has_versioned_dlpack():
        raise NoRouteError(
            "A versioned DLPack capsule needs NumPy 2.1. Upgrade it, or ask for version=0x10."
        )
    array, code = alias(array, writable=array.flags.writeable), _patched_code(array.dtype)
    if code is None:
        return array.__dlpack__(max_version=(1, 0))
    return _export_as(code, array, max_version=(1, 0))


def has_versioned_dlpack() -> bool:
    """Return whether this NumPy can export versioned capsules."""
    return np.lib.NumpyVersion(np.__version__) >= "2.1.0"


@cache
def _patched_code(dtype: NumpyDType) -> tuple[int, int] | None:
    return _PATCHED.get(name_of(dtype))


def _export_as(code: tuple[int, int], array: Array, **options: Any) -> Any:
    capsule = array.view(bits_of(array.dtype)).__dlpack__(**options)
    struct = _struct(capsule)
    struct.tensor.code, struct.tensor.bits = code
    _state_version(struct)
    return capsule


def _state_version(struct: _Unversioned | _Versioned) -> None:
    if isinstance(struct, _Versioned) and struct.tensor.code >= _FIRST_FLOAT8:
        struct.minor = max(struct.minor, 1)  # DLPack 1.0 has no such codes.


def mark_copied(capsule: object) -> object:
    """Return the capsule, flagged as its consumer's own memory if it is versioned."""
    if isinstance(struct := _struct(capsule), _Versioned):
        struct.flags |= _IS_COPIED
    return capsule


class _Owner:
    """Releases a consumed capsule's memory."""

    __slots__ = ("address", "delete")

    def __init__(self) -> None:
        self.address = 0
        self.delete: Any = None

    def __del__(self) -> None:
        if self.delete is not None:
            self.delete(self.address)


def consume(capsule: object) -> object:
    """Mark a capsule as used, and return what now keeps its memory."""
    struct, owner = _struct(capsule), _Owner()
    _rename(capsule, _USED[capsule_name(capsule)])
    _set_destructor(capsule, None)
    if struct.deleter:
        owner.address, owner.delete = ctypes.addressof(struct), _Deleter(struct.deleter)
    return owner


def from_dlpack(capsule: object) -> Array:
    """Consume a capsule. The array is read-only unless a versioned capsule says otherwise."""
    return _view(_on_host(descriptor_of(capsule)), consume(capsule))


def peek_dlpack(capsule: object) -> Array:
    """Return a view of a capsule's memory that is valid until somebody consumes the capsule."""
    return _view(_on_host(descriptor_of(capsule)), capsule)


def _struct(capsule: object) -> _Unversioned | _Versioned:
    name = capsule_name(capsule)
    if name not in _USED:
        raise NoRouteError("This DLPack capsule has been consumed. Export a new one for each use.")
    if name == b"dltensor":
        return _Unversioned.from_address(_pointer(capsule, name))
    struct = _Versioned.from_address(_pointer(capsule, name))
    if struct.major != 1:
        raise NoRouteError(f"This capsule is DLPack {struct.major}. Export version 1 instead.")
    return struct


def request_capsule(producer: Any, **options: object) -> object:
    """Return the newest kind of capsule that the producer has."""
    try:
        return producer.__dlpack__(max_version=(1, 0), **options)
    except (TypeError, NotImplementedError):  # Before DLPack 1.0, `stream` was the only option.
        return producer.__dlpack__(**{n: item for n, item in options.items() if n == "stream"})


def descriptor_of(capsule: object) -> Descriptor:
    """Return where a capsule's values are, without consuming it."""
    struct = _struct(capsule)
    tensor = struct.tensor
    place = CUDA if tensor.device_type == _CUDA_MANAGED else tensor.device_type
    if not (place in _HOST_DEVICES or (place == CUDA and driver.devices())):
        raise _elsewhere(place)
    name = _NAMES.get((tensor.code, tensor.bits))
    if name is None or tensor.lanes != 1:
        raise LossError(
            f"No host array holds DLPack's dtype {tensor.code} of {tensor.lanes} x {tensor.bits} "
            "bits. Cast it in its own framework first."
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    if not tensor.data and 0 not in shape:
        raise NoRouteError("This DLPack tensor has no memory. Export a copy of it instead.")
    strides = None
    if tensor.strides:
        size = NUMERIC[name].itemsize
        strides = tuple([step * size for step in tensor.strides[: tensor.ndim]])
    writable = isinstance(struct, _Versioned) and not struct.flags & _READ_ONLY
    address = tensor.data + tensor.byte_offset
    # For managed memory, DLPack's device is always 0.
    index = tensor.device_id if place == tensor.device_type else driver.device_of(address) or 0
    return Descriptor(address, shape, strides, name, place, index, writable)


def _on_host(descriptor: Descriptor) -> Descriptor:
    if descriptor.device_type == CUDA:
        raise _elsewhere(CUDA)
    return descriptor


def _elsewhere(device_type: int) -> NoRouteError:
    return NoRouteError(
        f"This DLPack tensor is on device type {device_type}, not in host memory. "
        "Convert the framework's own tensor, or move it to the host first."
    )


def _view(descriptor: Descriptor, owner: object) -> Array:
    address, shape, strides, name, *_, writable = descriptor
    return view_memory(address, shape, dtype_of(name), owner, strides, writable=writable)


def export(descriptor: Descriptor, owner: object, *, versioned: bool = False) -> Any:
    """Return a capsule of memory on any device, which keeps `owner` alive.

    It is the capsule of a one-byte array, rewritten, so that NumPy's deleter serves it.
    """
    tensor = _tensor_at_zero(*descriptor[1:])
    carrier = view_memory(
        ctypes.addressof(tensor),
        (1,),
        _BYTE,
        (owner, tensor),
        writable=descriptor.writable or not versioned,
    )
    capsule = to_versioned_dlpack(carrier) if versioned else carrier.__dlpack__()
    struct = _struct(capsule)
    struct.tensor = tensor
    struct.tensor.data = descriptor.address
    _state_version(struct)
    return capsule


@lru_cache(maxsize=256)
def _tensor_at_zero(*facts: Any) -> _Tensor:
    """Return a descriptor's struct, at address 0. It keeps its shape and strides alive."""
    descriptor = Descriptor(0, *facts)
    rank = len(descriptor.shape)
    extents = ctypes.c_int64 * (rank + 1)
    place, code = (descriptor.device_type, descriptor.device_id), _CODES[descriptor.dtype]
    shape, strides = extents(*descriptor.shape), extents(*descriptor.element_strides())
    return _Tensor(0, *place, rank, *code, 1, shape, strides, 0)
