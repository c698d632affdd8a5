"""What a value holds beside its numbers, which the array protocols drop: a unit, a mask, columns.

Libraries are recognised by the attributes that they have in common, so none is imported.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from bridgecore import LossError, NoRouteError
from bridgecore_numpy._protocols import declares
from bridgecore_numpy.hub import Array

__all__ = ["is_annotated", "unwrap"]

_UNITS = ("unit", "units")


def is_annotated(array: Array) -> bool:
    """Return whether a subclass of NumPy's arrays may have a unit, or a mask of its own kind."""
    if type(array) is np.ndarray:
        return False
    names = _UNITS if isinstance(array, np.ma.MaskedArray) else (*_UNITS, "mask")
    return any(declares(array, name) for name in names)


def unwrap(array: Array) -> Array:
    """Return a view of such an array that is plain, or masked as in NumPy."""
    check_unit(array)
    values = np.ndarray.view(array, np.ndarray)
    if isinstance(array, np.ma.MaskedArray):
        return np.ma.MaskedArray(values, np.ma.getmask(array))
    return with_mask(array, values)


def check_unit(value: Any) -> None:
    """Raise if the numbers mean something only with their unit. A label in text is no unit."""
    for name in _UNITS:
        unit = getattr(value, name) if declares(value, name) else None
        is_unit = not (unit is None or isinstance(unit, str) or callable(unit))
        if is_unit and str(unit) not in ("", "dimensionless"):
            raise LossError(
                f"This {type(value).__name__} has the unit {unit}, which the result would lose. "
                "Take its numbers in a unit that you choose, as with to_value(unit) in astropy "
                "or m_as(unit) in pint."
            )


def has_labels(_kind: object, value: object) -> bool:
    """Return whether it names its axes, as in xarray, or its rows, as in Dask's frames."""
    check_unit(value)  # No result can keep that either.
    cls = type(value)
    names_axes = hasattr(cls, "dims") and hasattr(cls, "isel")
    return names_axes or (hasattr(cls, "index") and hasattr(cls, "loc"))


def check_columns(value: object) -> None:
    """Raise for a table, as one array would merge its dtypes and drop its names and nulls."""
    if declares(value, "columns"):
        raise NoRouteError(
            f"This {type(value).__name__} is a table that no plugin knows, and its __array__ "
            "would merge its columns. Make it a pandas or Arrow table first, as with to_pandas()."
        )


def check_dtype(value: object, array: Array) -> None:
    """Raise if integers came out as floats, as those with nulls do."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    if kind in ("i", "u") and array.dtype.kind == "f":
        raise LossError(
            f"This {type(value).__name__} holds integers, and its __array__ gives floats, which "
            "may be rounded. Make it a pandas, Arrow or masked array first."
        )


def with_mask(value: Any, array: Array) -> Array:
    """Return the value's numbers with its mask, if it has one."""
    mask = value.mask if declares(value, "mask") else None
    if isinstance(array, np.ma.MaskedArray) or not isinstance(mask, (np.ndarray, np.bool_, bool)):
        return array
    # With `filled`, it follows NumPy, where True means missing. Others use True for present.
    if hasattr(value, "filled"):
        return np.ma.MaskedArray(array, mask)
    if np.any(mask):
        raise LossError(
            f"This {type(value).__name__} has a mask, which its __array__ drops. "
            "Pass np.ma.MaskedArray(values, mask), with True for what is missing."
        )
    return array
