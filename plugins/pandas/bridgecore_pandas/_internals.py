"""Every use of pandas' internals, each beside a public way that is slower or copies.

The first use of pandas tries each on a sample, and takes the public way if it fails.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from operator import attrgetter
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.limits import check_size

_F = TypeVar("_F", bound=Callable[..., Any])
Placed = list[tuple[Any, Array]]


def _tried(private: _F, public: _F, works: Callable[[_F], object]) -> _F:
    with suppress(Exception):
        if works(private):
            return private
    return public


def _public_values(vector: Any) -> Any:
    array = vector.array
    return np.asarray(array) if type(array) is pd.arrays.NumpyExtensionArray else array


def _gives_values(read: Callable[[Any], Any]) -> bool:
    plain, zoned = read(pd.Series([1.5])), read(pd.DatetimeIndex([0], tz="UTC"))
    return type(plain) is np.ndarray and plain.tolist() == [1.5] and zoned.tz is not None


values_of: Callable[[Any], Any] = _tried(attrgetter("_values"), _public_values, _gives_values)
"""Return the NumPy or extension array of a Series or an Index."""


def _public_blocks(value: Any) -> Sequence[Any]:
    if isinstance(value, pd.Series):
        return [SimpleNamespace(values=_public_values(value))]
    blocks = []
    for at, (_, series) in enumerate(value.items()):
        values = _public_values(series)
        places = SimpleNamespace(indexer=slice(at, at + 1, 1), as_array=np.array([at]))
        values = values[None] if isinstance(values, np.ndarray) else values
        blocks.append(SimpleNamespace(values=values, mgr_locs=places))
    return blocks


def _gives_blocks(read: Callable[[Any], Sequence[Any]]) -> bool:
    (block,), (vector,) = read(pd.DataFrame(np.array([[1, 2]]))), read(pd.Series([3]))
    places = block.mgr_locs
    found = block.values[places.indexer], places.as_array, vector.values
    return [each.tolist() for each in found] == [[[1], [2]], [0, 1], [3]]


blocks_of: Callable[[Any], Sequence[Any]] = _tried(
    attrgetter("_mgr.blocks"), _public_blocks, _gives_blocks
)
"""Return blocks with `values`. A frame's have their columns' positions as `mgr_locs`."""


def _private_pin(value: Any) -> object:
    return [block.copy(deep=False) for block in value._mgr.blocks]


def _pins(pin: Callable[[Any], object]) -> bool:
    frame = pd.DataFrame([[1]])
    values, _held = frame.to_numpy(), pin(frame)
    frame.iloc[0, 0] = 2
    return bool(values[0, 0] == 1)


pin_of: Callable[[Any], object] = _tried(_private_pin, lambda x: x.copy(deep=False), _pins)
"""Return an object. While it lives, copy-on-write gives the value new memory for any write."""


def _public_parts(array: Any) -> tuple[Array, Array]:
    dtype = array.dtype.numpy_dtype
    return array.to_numpy(dtype, copy=True, na_value=dtype.type(0)), array.isna()


def _gives_parts(read: Callable[[Any], tuple[Array, Array]]) -> bool:
    values, nulls = read(pd.array([7, None], "Int8"))
    return bool(values.dtype == "int8" and values[0] == 7) and nulls.tolist() == [False, True]


masked_parts: Callable[[Any], tuple[Array, Array]] = _tried(
    attrgetter("_data", "_mask"), _public_parts, _gives_parts
)
"""Return the values and the nulls of a nullable array."""

MASKED_OBSTACLE = "this pandas hides its values" if masked_parts is _public_parts else None


def _private_zoned(values: Array, dtype: Any) -> Any:
    return pd.arrays.DatetimeArray._simple_new(values, dtype=dtype)


def _public_zoned(values: Array, dtype: Any) -> Any:
    return pd.array(values, copy=False).view(dtype)


def _makes_zoned(make: Callable[[Array, Any], Any]) -> bool:
    made = make(np.array([7], "M8[s]"), pd.DatetimeTZDtype("s", "UTC"))
    return bool(made[0] == pd.Timestamp(7, unit="s", tz="UTC"))


zoned_array = _tried(_private_zoned, _public_zoned, _makes_zoned)
"""Return the array of a zoned dtype over times in UTC."""


def _public_counts(times: Any) -> Any:
    return times.view("i8")


counts_of: Callable[[Any], Array] = _tried(
    attrgetter("asi8"), _public_counts, lambda read: read(pd.array(np.array([7], "m8[s]"))) == 7
)
"""Return an array of times as int64."""


def _private_categories(words: Any, ordered: bool) -> Any:
    return pd.CategoricalDtype._from_fastpath(words, ordered)


categorical_dtype: Callable[[Any, bool], Any] = _tried(
    _private_categories,
    pd.CategoricalDtype,
    lambda make: make(pd.Index([2, 1]), True) == pd.CategoricalDtype([2, 1], True),
)
"""Return the dtype for an Index that is known to have no null and no repeat."""


@cache
def _index_class() -> Any:
    return type(pd.arrays.SparseArray([0, 1], kind="integer").sp_index)


def _private_sparse(values: Array, rows: Array, length: int, dtype: Any) -> Any:
    return pd.arrays.SparseArray._simple_new(values, _index_class()(length, rows, False), dtype)


def _public_sparse(values: Array, rows: Array, length: int, dtype: Any) -> Any:
    dense = np.zeros(check_size(length * values.itemsize) // values.itemsize, values.dtype)
    dense[rows] = values
    return pd.arrays.SparseArray(dense, dtype=dtype)


def _makes_sparse(make: Callable[..., Any]) -> bool:
    made = make(np.array([2.5]), np.array([1], np.int32), 3, pd.SparseDtype(float, 0.0))
    return bool(np.asarray(made).tolist() == [0, 2.5, 0])


sparse_array = _tried(_private_sparse, _public_sparse, _makes_sparse)
"""Return the SparseArray that has these values at these rows."""


def _private_frame(placed: Placed, index: Any, columns: Any) -> Any:
    make = import_module("pandas.core.internals.api").make_block
    shaped = import_module("pandas.core.internals.blocks").ensure_block_shape
    made = [make(shaped(values, 2), places, ndim=2) for values, places in placed]
    manager = import_module("pandas.core.internals.managers").BlockManager(made, [columns, index])
    return pd.DataFrame._from_mgr(manager, manager.axes)


def _public_frame(placed: Placed, index: Any, columns: Any) -> Any:
    series = {
        at: pd.Series(row, index, row.dtype, copy=False)
        for values, places in placed
        for at, row in zip(places.tolist(), values if values.ndim == 2 else [values], strict=True)
    }
    frame = pd.DataFrame({at: series[at] for at in range(len(columns))}, index, copy=False)
    frame.columns = columns
    return frame


def _makes_frame(make: Callable[[Placed, Any, Any], Any]) -> bool:
    placed = [(np.array([[1], [3]]), np.array([0, 2])), (pd.array([2]), np.array([1]))]
    return bool(make(placed, pd.RangeIndex(1), pd.RangeIndex(3)).iloc[0].tolist() == [1, 2, 3])


try:
    from pandas.api.internals import create_dataframe_from_blocks as frame_from_blocks
except ImportError:  # It is public from pandas 3 on.
    frame_from_blocks = _tried(_private_frame, _public_frame, _makes_frame)

__all__ = [
    "MASKED_OBSTACLE",
    "blocks_of",
    "categorical_dtype",
    "counts_of",
    "frame_from_blocks",
    "masked_parts",
    "pin_of",
    "sparse_array",
    "values_of",
    "zoned_array",
]
