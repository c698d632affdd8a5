"""Recognises the array protocols. Any unknown value is asked, so this does not import NumPy."""

from __future__ import annotations

from typing import Any

_ARRAY_NAMES = ("__array__", "__array_interface__", "__array_struct__", "__cuda_array_interface__")


def speaks_dlpack(value: object) -> bool:
    return hasattr(type(value), "__dlpack__")


def has_buffer(value: Any) -> bool:
    try:
        memoryview(value).release()
    except (TypeError, ValueError):
        return False
    return True


def speaks_array(value: object) -> bool:
    """Look the names up without calling them: an interface property may decode a whole file."""
    own = () if isinstance(value, type) else getattr(value, "__dict__", ())
    if any(hasattr(type(value), name) or name in own for name in _ARRAY_NAMES):
        return True
    return hasattr(type(value), "__getattr__") and callable(getattr(value, "__array__", None))
