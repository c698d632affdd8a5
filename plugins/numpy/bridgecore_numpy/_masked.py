"""Values that may have nulls: masked arrays, and Python objects with None among them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bridgecore.plugin import Cast, Preview, Traits, no_nulls
from bridgecore_numpy import _text, arrays, hub, lists, objects
from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.kernel import job_for
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.hub.memory import without_repeats
from bridgecore_numpy.results import adopter


def traits(array: Array) -> Traits:
    values = arrays.view(array)
    whole = _nulls(array) is None and not arrays.has_none(values)
    found = arrays.traits(values).meeting({no_nulls: whole})
    # Text and times are another kind once their mask is gone, so planning must resume there.
    return found._replace(dtype=None) if array.dtype.kind in "SUTmM" else found


def wrap(array: Array) -> Array:
    return np.ma.MaskedArray(array, copy=False)


def filled(value: object, cast: Cast) -> Array:
    if _text.stays_text(value := objects.text_as_array(value), cast):
        return _text.filled(value, cast.fill)
    values, nulls = _split(value, cast)
    return hub.copy(values, cast, nulls)


def filled_uniform(value: Any, cast: Cast) -> Array:
    """Return what `filled` does, for lists whose classes the planner has already seen."""
    if (values := lists.packed_whole(value)) is not None:
        return adopter(values.dtype, cast)(values)
    shape, rows, cls = lists.last_level(value)
    leaves = lists.joined(rows)
    if cls is str and cast.holds_text and not cast.requested:
        return np.fromiter(leaves, object, len(leaves)).reshape(shape)
    found = _with_nones(leaves, cls, shape, cast)
    return filled(value, cast) if found is None else found


def _with_nones(
    leaves: Sequence[Any], cls: type, shape: tuple[int, ...], cast: Cast
) -> Array | None:
    """Return the result for Python's numbers of one class with None among them."""
    values, fill = None, cast.fill
    # Where the dtype stays, the nulls need not be found.
    if cls in (int, float) and job_for(dtype := np.dtype(cls), cast).dtype == dtype:
        if cls is float and fill is None:
            values = np.fromiter(leaves, dtype, len(leaves))  # None becomes NaN.
        elif type(fill) is cls:
            values = lists.packed([fill if leaf is None else leaf for leaf in leaves], cls)
    if values is not None:
        return adopter(values.dtype, cast)(values.reshape(shape))
    found = lists.packed_with_nulls(leaves, cls)
    return found and hub.copy(found[0].reshape(shape), cast, found[1].reshape(shape))


def preview_filled(value: object, cast: Cast) -> Preview:
    if _text.stays_text(value := objects.text_as_array(value), cast):
        return _text.preview(value, cast.fill)
    values, nulls = _split(value, cast)
    return hub.preview(values, cast, nulls)


def copy(value: object, cast: Cast) -> Array:
    """Return a masked copy, in which nulls stay null unless `fill=` is given."""
    if _text.stays_text(value := objects.text_as_array(value), cast):
        return _text.masked(value) if cast.fill is None else wrap(_text.filled(value, cast.fill))
    values, nulls = _split(value, cast)
    keep = nulls is not None and cast.fill is None
    result = hub.copy(values, cast, nulls, keep_nulls=keep)
    return np.ma.MaskedArray(result, np.array(nulls) if keep else np.ma.nomask)


def preview_copy(value: object, cast: Cast) -> Preview:
    if _text.stays_text(value := objects.text_as_array(value), cast):
        return _text.preview(value, "" if cast.fill is None else cast.fill)
    values, nulls = _split(value, cast)
    return hub.preview(values, cast, nulls, keep_nulls=cast.fill is None)


def _split(value: object, cast: Cast) -> tuple[Array, Array | None]:
    """Return the numbers of a masked array or of Python objects, and where the nulls are."""
    # The first test spares a list the import of numpy.ma.
    if not (isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray)):
        return objects.parse(value, cast)
    values = arrays.view(value)
    if values.dtype != object:
        return values, _nulls(value)
    check_size(values.nbytes)
    items = values.copy()
    items[np.ma.getmaskarray(value)] = None
    return objects.parse(items, cast)


def _nulls(array: Array) -> Array | None:
    mask = np.ma.getmask(array)
    if mask.dtype != bool:  # A record array has one mask per field.
        mask = np.ma.flatten_mask(mask)  # type: ignore[no-untyped-call, unused-ignore]
    return np.asarray(mask) if without_repeats(np.asarray(mask)).any() else None
