"""Arrays of text that may have nulls: masked entries, or None."""

from __future__ import annotations

from typing import Any, TypeGuard

import numpy as np

from bridgecore import LossError
from bridgecore.plugin import Cast, Preview
from bridgecore_numpy import hub
from bridgecore_numpy.hub import Array

_TEXT = (str, bytes)


def stays_text(value: object, cast: Cast) -> TypeGuard[Array]:
    """Return whether it is an array of text, on its way to a framework that holds that."""
    if not (isinstance(value, np.ndarray) and cast.holds_text) or cast.requested:
        return False
    if value.dtype != object:
        return hub.name_of(value.dtype) == "string"
    items = np.ma.compressed(value)
    first = next((item for item in items if item is not None), cast.fill if value.size else None)
    return isinstance(first, _TEXT) and all(x is None or isinstance(x, _TEXT) for x in items)


def may_hold_none(dtype: hub.NumpyDType) -> bool:
    return dtype.kind == "O" or getattr(dtype, "na_object", "") is None


def filled(array: Array, fill: Any) -> Array:
    """Return a plain copy in which the fill stands for every null."""
    nulls, dtype = _checked_nulls(array, fill), array.dtype
    if dtype.kind in "SU" and nulls.any():
        # Fixed widths would cut a longer fill short, or decode one of the other sort.
        wide = np.asarray(fill).dtype
        dtype = np.promote_types(dtype, wide) if wide.kind == dtype.kind else np.dtype(object)
    result = np.array(array, dtype, order="C")
    if nulls.any():
        result[nulls] = fill
    return result


def masked(array: Array) -> Array:
    return np.ma.MaskedArray(np.array(array, order="C"), _nulls(array))


def preview(array: Array, fill: object) -> Preview:
    _checked_nulls(array, fill)
    return Preview("string", array.nbytes)


def _nulls(array: Array) -> Array:
    nulls = np.array(np.ma.getmaskarray(array))
    if may_hold_none(array.dtype):
        nones = np.fromiter((item is None for item in np.asarray(array).flat), bool, array.size)
        nulls |= nones.reshape(array.shape)
    return nulls


def _checked_nulls(array: Array, fill: object) -> Array:
    nulls = _nulls(array)
    if nulls.any() and not isinstance(fill, _TEXT):
        first = np.unravel_index(np.argmax(nulls), nulls.shape)
        raise LossError(f"There is a null{hub.at(first)} among text. Pass a string as fill=.")
    return nulls
