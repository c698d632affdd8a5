"""How the planner sees a NumPy array."""

from __future__ import annotations

import copy
import operator
from collections.abc import Hashable
from functools import lru_cache

import numpy as np

from bridgecore.plugin import (
    NUMERIC,
    Traits,
    c_contiguous,
    forward_strides,
    native_order,
    tidy_strides,
    whole_elements,
)
from bridgecore_numpy import _text, writable
from bridgecore_numpy.hub import Array, NumpyDType, address_of, name_of, view_memory
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.hub.memory import without_repeats

__all__ = ["signature", "traits"]

# Bits of `flags.num`. Reading `flags.writeable` warns for the results of `broadcast_arrays`.
_C_CONTIGUOUS = 0x1
_OWNS_DATA = 0x4
_ALIGNED = 0x100
_WRITEABLE = 0x400
# Row-major, aligned and writable, with or without owning its data or being column-major too.
_USUAL = frozenset(_C_CONTIGUOUS | _ALIGNED | _WRITEABLE | rest for rest in (0, 2, 4, 6))


def signature(array: Array) -> Hashable:
    """Return the array's key in the route cache. For an ordinary array, that is its dtype."""
    flags, shape = array.flags.num | _OWNS_DATA, array.shape  # A view has its base's key.
    if (1 in shape or 0 in shape) and not _is_tidy(shape, array.strides, array.itemsize):
        return (array.dtype, flags, None, *(() if flags & _C_CONTIGUOUS else _steps(array)))
    if flags in _USUAL:
        return array.dtype
    return (array.dtype, flags) if flags & _C_CONTIGUOUS else (array.dtype, flags, *_steps(array))


def traits(array: Array) -> Traits:
    """Return the array's dtype, and which requirements on memory it meets."""
    flags = array.flags
    steps = (False, False, False) if flags.c_contiguous else _steps(array)
    is_tidy = _is_tidy(array.shape, array.strides, array.itemsize)
    return _traits(array.dtype, flags.num, is_tidy, *steps)


@lru_cache(maxsize=1024)
def _traits(
    dtype: NumpyDType, flags: int, is_tidy: bool, backward: bool, uneven: bool, repeats: bool
) -> Traits:
    name = None if _text.may_hold_none(dtype) else name_of(dtype)
    can_write = flags > 0 and bool(flags & _WRITEABLE)  # The sign bit says "warn on write".
    return Traits(name, protected=repeats or not can_write).meeting(
        {
            c_contiguous: bool(flags & _C_CONTIGUOUS),
            forward_strides: not backward,
            tidy_strides: is_tidy,
            native_order: dtype.isnative,
            whole_elements: bool(flags & _ALIGNED) and not uneven,
            writable: can_write,
        }
    )


def scalar_traits(scalar: np.generic) -> Traits:
    return Traits(name_of(scalar.dtype))


def _steps(array: Array) -> tuple[bool, bool, bool]:
    """Return whether a stride that matters is negative, no multiple of an element, or zero."""
    backward = uneven = repeats = False
    itemsize = array.itemsize or 1
    for length, step in zip(array.shape, array.strides, strict=True):
        if length > 1:
            backward |= step < 0
            uneven |= step % itemsize != 0
            repeats |= step == 0
    return backward, uneven, repeats


@lru_cache(maxsize=1024)
def _is_tidy(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    """Return whether the strides that are never stepped along are those of a row-major array."""
    if 0 in shape:
        return all(step >= 0 and step % (itemsize or 1) == 0 for step in strides)
    spans = [*map(operator.mul, shape[1:], strides[1:]), itemsize]
    return all(n > 1 or step == span for n, step, span in zip(shape, strides, spans, strict=False))


def tidy(array: Array) -> Array:
    """Return the array, or a view of it, with ordinary strides on its axes of length 0 or 1."""
    shape = array.shape
    if (1 not in shape and 0 not in shape) or _is_tidy(shape, array.strides, array.itemsize):
        return array
    # A change of shape makes NumPy compute strides anew, and these changes never copy.
    bare = view(array).squeeze() if array.size else view(array).reshape(0 if shape[1:] else (0, 1))
    return bare.reshape(shape)


def address(array: Array) -> int:
    return address_of(array) if array.size else 0


def identity(array: Array) -> Hashable:
    owner = array.base
    if owner is None or type(array) is not np.ndarray:
        return id(array)
    view = _view_key(array)
    is_whole = type(owner) is np.ndarray and owner.base is None and owner.shape == array.shape
    return id(owner) if is_whole and view == _view_key(owner) else view


def survey(arrays: list[Array]) -> list[NumpyDType] | None:
    """Return the dtypes, if the arrays are ordinary and distinct."""
    flags = {array.flags.num for array in arrays}
    if type(arrays[0]) is not np.ndarray or not flags <= _USUAL:
        return None
    if odd := {shape for shape in {array.shape for array in arrays} if 1 in shape or 0 in shape}:
        layouts = {(a.shape, a.strides, a.itemsize) for a in arrays if a.shape in odd}
        if not all(_is_tidy(*layout) for layout in layouts):
            return None
    own_their_data = all(bits & _OWNS_DATA for bits in flags)
    if len(set(map(id if own_their_data else address_of, arrays))) < len(arrays):
        return None
    return [array.dtype for array in arrays]


def _view_key(array: Array) -> Hashable:
    return address_of(array), array.shape, array.strides, array.dtype, array.flags.num & _WRITEABLE


def is_records(array: Array) -> bool:
    return bool(array.dtype.names)


def record_traits(array: Array) -> Traits:
    return Traits(protected=traits(array).protected)


def label_records(result: Array, model: Array, _source: object, named: bool) -> Array:
    """Return a structured array with the names of `like=`, if it has none and the same shape."""
    old, new = result.dtype, model.dtype.names or ()
    if named or result.shape != model.shape or len(old.names or ()) != len(new):
        return result
    renamed = copy.deepcopy(old)
    renamed.names = new
    return result.astype(renamed) if old.hasobject else result.view(renamed)


def is_nonnumeric(array: Array) -> bool:
    return name_of(array.dtype) not in NUMERIC


def has_none(array: Array) -> bool:
    items = without_repeats(array).flat
    return _text.may_hold_none(array.dtype) and type(None) in set(map(type, items))


def has_valid_bools(array: Array) -> bool:
    return bool(without_repeats(array).view(np.uint8).max(initial=0) <= 1)


def view(array: Array) -> Array:
    """Return a new plain array over the same memory."""
    return np.ndarray.view(array, np.ndarray)


def seal(array: Array, protected: bool, constant: bool) -> Array:
    """Return a read-only view of memory that nobody may write."""
    if protected and constant and array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


def restride(array: Array, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """Return another view from the same first element. The caller has checked its bounds."""
    # A stride that is never stepped along can be too large for NumPy.
    steps = [
        step * array.itemsize if length > 1 and 0 not in shape else array.itemsize
        for length, step in zip(shape, strides, strict=True)
    ]
    return view_memory(
        address_of(array), shape, array.dtype, array, steps, writable=array.flags.writeable
    )


def copy_nonnumeric(array: Array, _device: str) -> Array:
    check_size(array.nbytes)
    return np.array(array, order="C")


def dtype_name(spelling: object) -> str | None:
    """Return the name for a NumPy dtype, a scalar type or a code such as "f4"."""
    if isinstance(spelling, type) and not (
        issubclass(spelling, np.generic) or hasattr(spelling, "dtype")
    ):
        return None
    try:
        name = name_of(np.dtype(spelling))  # type: ignore[call-overload]
    except (TypeError, ValueError, SyntaxError):
        return None
    return name if name in NUMERIC or name.startswith(("datetime64", "timedelta64")) else None
