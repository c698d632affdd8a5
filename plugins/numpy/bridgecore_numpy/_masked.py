"""Masked arrays: a masked entry is a null."""

from __future__ import annotations

import numpy as np

from bridgecore.plugin import Cast, Preview, Traits, no_nulls
from bridgecore_numpy import _arrays, _objects, hub
from bridgecore_numpy.hub import Array


def traits(array: Array) -> Traits:
    return _arrays.traits(_arrays.view(array)).meeting({no_nulls: _nulls(array) is None})


def wrap(array: Array) -> Array:
    return np.ma.MaskedArray(array, copy=False)


def filled(array: Array, cast: Cast) -> Array:
    return hub.copy(_values(array, cast), cast, _nulls(array))


def preview_filled(array: Array, cast: Cast) -> Preview:
    return hub.preview(_values(array, cast), cast, _nulls(array))


def copy(array: Array, cast: Cast) -> Array:
    """Return a masked copy, in which nulls stay null unless `fill=` is given."""
    nulls = _nulls(array)
    keep = nulls is not None and cast.fill is None
    values = hub.copy(_values(array, cast), cast, nulls, keep_nulls=keep)
    return np.ma.MaskedArray(values, np.array(nulls) if keep else np.ma.nomask)


def preview_copy(array: Array, cast: Cast) -> Preview:
    return hub.preview(_values(array, cast), cast, _nulls(array), keep_nulls=cast.fill is None)


def _values(array: Array, cast: Cast) -> Array:
    values = _arrays.view(array)
    if values.dtype == object:
        return _objects.parse(np.where(np.ma.getmaskarray(array), 1, values), cast)[0]
    return values


def _nulls(array: Array) -> Array | None:
    mask = np.ma.getmask(array)
    if mask.dtype != bool:  # A record array has one mask per field.
        mask = np.ma.flatten_mask(mask)  # type: ignore[no-untyped-call, unused-ignore]
    return np.asarray(mask) if mask.any() else None
