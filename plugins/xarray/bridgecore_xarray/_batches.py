"""Joins labelled arrays by position, and keeps the labels that are true of the result."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from itertools import count
from typing import Any

import xarray as xr

from bridgecore import LossError, convert
from bridgecore_xarray._ops import in_memory


def stack(arrays: Sequence[Any]) -> Any:
    names = (f"item_{number}" if number else "item" for number in count())
    taken = {*arrays[0].dims, *arrays[0].coords}
    return _joined(arrays, next(name for name in names if name not in taken))


def concat(arrays: Sequence[Any]) -> Any:
    return _joined(arrays, arrays[0].dims[0])


def _joined(arrays: Sequence[Any], dim: Hashable) -> Any:
    first = arrays[0]
    for position, other in enumerate(arrays):
        if other.dims != first.dims:
            raise LossError(
                f"Item {position} has the dimensions {other.dims}, and item 0 has {first.dims}. "
                "Transpose or rename them to match."
            )
    # Reading a lazy item checks it as any conversion does, for a unit too.
    arrays = [convert(x, copy=True) if in_memory(x) is None else x for x in arrays]
    names = {name for x in arrays for name in x.coords}
    dropped = [name for name in names if not _is_kept(name, arrays, dim)]
    parts = [x.drop_vars(dropped, errors="ignore") for x in arrays] if dropped else arrays
    rules: dict[str, Any] = {"coords": "different", "compat": "equals", "join": "exact"}
    result = xr.concat(parts, dim, combine_attrs="drop_conflicts", **rules)
    result.name = first.name if all(x.name == first.name for x in arrays) else None
    return result


def _is_kept(name: Hashable, arrays: Sequence[Any], dim: Hashable) -> bool:
    """Return whether every item has the coordinate, and an index across the rows is one for all."""
    if not all(name in x.coords for x in arrays):
        return False
    if name not in arrays[0].indexes or dim in arrays[0][name].dims:
        return True
    first, *others = (x.indexes[name] for x in arrays)
    others = [index for index in others if not first.equals(index)]
    if any(len(first.symmetric_difference(index)) == 0 for index in others):
        raise LossError(
            f"The items have the labels of {name!r} in different orders, so their values do not "
            "line up. Sort or reindex them first."
        )
    return not others
