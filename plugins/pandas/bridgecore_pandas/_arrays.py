"""pandas' own arrays, made of values that nothing else holds."""

from __future__ import annotations

import datetime
from typing import Any

import numpy as np
import pandas as pd

from bridgecore_numpy.hub import Array
from bridgecore_pandas._internals import categorical_dtype

TEXT = pd.Series(["text"]).dtype
"""pandas' dtype for text. It depends on the version, and on whether pyarrow is there."""
TEXT_IS_ARROW = str(getattr(TEXT, "storage", "")).startswith("pyarrow")

_FIRST_DAY, _LAST_DAY = np.array([datetime.date.min, datetime.date.max], "M8[D]").view("i8")
_MASKED = {"b": pd.arrays.BooleanArray, "f": pd.arrays.FloatingArray}
# Fewer dates than this are quicker to make than to look up.
_FEW_DATES = 256


def is_objects(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == object


def numbers(values: Array, nulls: Array | None) -> Any:
    """Return floats with NaN for their nulls, and other numbers with a mask."""
    if nulls is None:
        return values
    # NaN is pandas' null, so a column with both needs a mask to tell them apart.
    if values.dtype.kind in "iub" or (
        values.dtype.char in "fd" and np.count_nonzero((values != values) > nulls)
    ):
        return masked(values, nulls)
    values[nulls.nonzero()] = np.nan
    return values


def masked(values: Array, nulls: Array | None) -> Any:
    mask = np.zeros(len(values), bool) if nulls is None else nulls.copy()
    return _MASKED.get(values.dtype.kind, pd.arrays.IntegerArray)(values, mask)


def categorical(codes: Array, nulls: Array | None, words: Any, *, ordered: bool) -> Any:
    """Return codes of distinct words, none of which is null. The codes are copied."""
    codes = codes.astype(np.min_scalar_type(-len(words) - 2))
    if nulls is not None:
        codes[nulls.nonzero()] = -1
    index = pd.Index(words, object if is_objects(words) else None, False, tupleize_cols=False)
    if isinstance(index.dtype, pd.StringDtype):
        dtype = categorical_dtype(index, ordered)
    else:  # pandas may take two values for one.
        dtype = pd.CategoricalDtype(index, ordered)
    return pd.Categorical.from_codes(codes, dtype=dtype)


def dates(days: Array) -> Array:
    """Return `datetime.date` objects, which come back from pandas as dates and not as times."""
    present = counts = days.view(np.int64)
    nulls = None
    if len(counts) and counts[counts.argmin()] < _FIRST_DAY:  # NaT is the smallest of all.
        present = counts[~(nulls := np.isnat(days))]
    if not len(present):
        return days.astype(object)
    low, high = int(present[present.argmin()]), int(present[present.argmax()])
    if low < _FIRST_DAY or high > _LAST_DAY:
        return days.astype("M8[s]")
    if len(days) < _FEW_DATES or high - low >= len(days) // 2:
        return days.astype(object)
    # Rows mostly repeat their days, so each day's object is made once. The last entry is None.
    calendar = np.append(np.arange(low, high + 1).view(days.dtype).astype(object), [None])
    places = counts - low
    return calendar.take(places if nulls is None else np.where(nulls, -1, places))
