"""Arrow's decimals as floats. Arrow's own cast is not correctly rounded."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from bridgecore_numpy.hub import Array

# float64 holds every integer up to 2**53, and every power of ten up to 10**22.
_MOST_UNITS, _MOST_SCALE = 2**53, 22


def nearest_floats(array: Any, nulls: Array | None, *, exact: bool) -> Array | None:
    """Return the float64 nearest to each decimal, or None if one division cannot give it.

    The quotient of two exact floats is correctly rounded. With `exact`, none may need rounding.
    """
    scale, width = array.type.scale, array.type.bit_width // 8
    if not 0 <= scale <= _MOST_SCALE or sys.byteorder != "little":
        return None
    word = np.dtype(f"i{min(width, 8)}")
    shape = (len(array), width // word.itemsize)
    words: Array = np.ndarray(shape, word, array.buffers()[1], array.offset * width)
    if nulls is not None:
        words = words.copy()
        words[nulls.nonzero()] = 0
    units = np.ascontiguousarray(words[:, 0])
    low, high = units.item(units.argmin()), units.item(units.argmax())
    if max(-low, high) > _MOST_UNITS:
        return None
    # The higher words of a value that fits the lowest one only repeat its sign.
    if np.count_nonzero(words[:, 1:] != (units >> 63)[:, None] if low < 0 else words[:, 1:]):
        return None
    fives = np.int64(5**scale)  # Dividing by the remaining power of two loses nothing.
    if exact and (units // fives * fives != units).any():
        return None
    floats: Array = units / 10.0**scale
    return floats
