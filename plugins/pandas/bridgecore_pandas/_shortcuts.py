"""Small frames to NumPy and back, where the general routes would cost more than the work."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from bridgecore_numpy.hub import Array
from bridgecore_numpy.tables import is_small
from bridgecore_pandas import _read
from bridgecore_pandas._internals import blocks_of, frame_from_blocks, pin_of


def to_array(x: Any, _like: object) -> Array | None:
    """Return a read-only view of a value that is one block, if copy-on-write protects it."""
    blocks = blocks_of(x)
    if len(blocks) != 1 or type(blocks[0].values) is not np.ndarray or not _read.traits(x).constant:
        return None
    values: Any = blocks[0].values
    if values.ndim == 2:
        values = _read.Frame(x).view()
    # ml_dtypes' and byte-swapped dtypes are not built in.
    if values is None or values.dtype.isbuiltin != 1 or values.dtype.kind not in "biufc":
        return None
    (values := values.view()).setflags(write=False)
    return np.asarray(SimpleNamespace(__array_struct__=values.__array_struct__, pin=pin_of(x)))


def to_frame(array: Array, like: Any) -> Any:
    """Return a copy of a matrix with the labels of a frame of its shape."""
    if like is None or not is_small(array):
        return None
    index, names = like.index, like.columns
    if array.shape != (len(index), width := len(names)):
        return None
    return frame_from_blocks([(array.copy().T, np.arange(width))], index.view(), names.view())


def to_series(array: Array, like: Any) -> Any:
    """Return a copy of a vector with the labels of a Series of its length."""
    if not (isinstance(like, pd.Series) and is_small(array) and array.shape == like.shape):
        return None
    return pd.Series(array.copy(), like.index.view(), name=like.name, copy=False)
