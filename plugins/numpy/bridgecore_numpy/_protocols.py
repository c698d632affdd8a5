"""Recognises the array protocols. Any unknown value is asked, so this does not import NumPy."""

from __future__ import annotations

from types import ModuleType
from typing import Any

_ARRAY_NAMES = ("__array__", "__array_interface__", "__array_struct__")
_CUDA_MEMORY = (2, 13)  # Plain and managed, as DLPack numbers them.


def speaks_dlpack(value: object) -> bool:
    return hasattr(type(value), "__dlpack__")


def is_on_gpu(value: Any) -> bool:
    if hasattr(type(value), "__dlpack_device__"):
        return value.__dlpack_device__()[0] in _CUDA_MEMORY
    name = "__cuda_array_interface__"
    return declares(value, name) and hasattr(value, name)


def has_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError):
        return False
    return True


def has_interface(value: object) -> bool:
    return declares(value, "__array_interface__")


def speaks_array(value: object) -> bool:
    if any(declares(value, name) for name in _ARRAY_NAMES):
        return True
    # A proxy may stand for an array. A lazy module would be imported by the question.
    may_forward = hasattr(type(value), "__getattr__") and not issubclass(type(value), ModuleType)
    return may_forward and callable(getattr(value, "__array__", None))


def declares(value: object, name: str) -> bool:
    """Look the name up without calling it: an interface property may decode a whole file."""
    own = () if issubclass(type(value), (type, ModuleType)) else getattr(value, "__dict__", ())
    return hasattr(type(value), name) or name in own
