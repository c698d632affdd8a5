"""Tells a list of numbers, which is one array, from a list of arrays, which is a container."""

from __future__ import annotations

from itertools import chain
from numbers import Number
from typing import Any

MAX_DEPTH = 100

_SCALARS = (Number, str, bytes, type(None), range)


def is_numbers(value: object) -> bool:
    """Return whether the value is a scalar, or plain lists and tuples of nothing but scalars."""
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        types = set(map(type, level))
        nests = set(filter(_is_nest, types))
        if not all(map(_is_scalar, types - nests)):
            return False
        if not nests:
            break
        # Each list is looked at once, so that cycles and repeats do not multiply.
        inner = {id(item): item for item in level if type(item) in nests}
        level = inner.popitem()[1] if len(inner) == 1 else [*chain(*inner.values())]
    return True


def _is_nest(cls: type) -> bool:
    return issubclass(cls, (list, tuple)) and not hasattr(cls, "_fields")


def _is_scalar(cls: type) -> bool:
    is_array_scalar = hasattr(cls, "dtype") and hasattr(cls, "item") and not hasattr(cls, "__len__")
    return is_array_scalar or issubclass(cls, _SCALARS)
