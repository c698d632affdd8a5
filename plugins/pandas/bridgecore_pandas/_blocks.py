"""Frames in pandas' own form: one block for all the columns of a dtype.

A frame with a block for each column is slow in every later call, and pandas warns of it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub import Array, allocate
from bridgecore_numpy.hub.tiling import in_parallel
from bridgecore_numpy.tables import Column
from bridgecore_pandas._internals import frame_from_blocks

# pandas calls a frame with more blocks than this fragmented.
_MOST_BLOCKS = 100
# Vectors shorter than this are copied in one call, with no threads.
_SHORT_BYTES = 1 << 16


def is_native(column: Column) -> bool:
    """Return whether the column was read from pandas."""
    return isinstance(column.native, (np.ndarray, pd.api.extensions.ExtensionArray))


def is_masked(column: Column) -> bool:
    """Return whether a column from Arrow had a nullable dtype in pandas, which still fits it."""
    name = column.pandas_dtype or ""
    is_nullable = name == "boolean" or name.startswith(("Int", "UInt", "Float"))
    return is_nullable and not column.shape and name.lower().removesuffix("ean") == column.dtype


def stack_vectors(arrays: list[Any]) -> None:
    """Copy the NumPy vectors among the arrays into blocks, which take their places."""
    groups: dict[np.dtype[Any], list[int]] = {}
    for position, array in enumerate(arrays):
        if type(array) is np.ndarray and array.ndim == 1:
            groups.setdefault(array.dtype, []).append(position)
    copies: list[tuple[Array, Array]] = []
    for dtype, positions in groups.items():
        vectors = [arrays[at] for at in positions]
        if len(vectors) == 1 and vectors[0].flags.writeable:  # A view of Arrow's is read-only.
            block = vectors[0][None]
        elif vectors[0].nbytes < _SHORT_BYTES:
            block = np.array(vectors)
        else:
            block = allocate((len(vectors), len(vectors[0])), dtype, dtype.alignment)
            copies += zip(block, vectors, strict=True)
        for at in positions:
            arrays[at] = block
    if copies:
        in_parallel(_copy_each, copies, sum(row.nbytes for row, _ in copies))


def _copy_each(copies: Sequence[tuple[Array, Array]]) -> None:
    for row, vector in copies:
        row[...] = vector


def stacked(columns: Sequence[Column], copies: Sequence[bool]) -> dict[int, Array]:
    """Copy the columns that can lie in blocks, and return the block for each one's position."""
    crowded = len(columns) > _MOST_BLOCKS
    groups: dict[np.dtype[Any], list[int]] = defaultdict(list)
    for position, (column, copy) in enumerate(zip(columns, copies, strict=True)):
        # A column that a cast has made takes one more pass, which only a wide frame repays.
        if (copy or (crowded and column.fresh)) and _fits_a_block(column):
            groups[column.storage()].append(position)
    blocks: dict[int, Array] = {}
    for dtype, positions in groups.items():
        block, fits = _in_one_block([columns[at] for at in positions], dtype)
        blocks |= dict.fromkeys(compress(positions, fits), block if all(fits) else block[fits])
    return blocks


def _fits_a_block(column: Column) -> bool:
    if column.dtype not in NUMERIC or column.shape or column.is_index or not column.length:
        return False
    if is_masked(column):
        return False
    if is_native(column):
        return isinstance(column.native, np.ndarray) and column.native.dtype == column.storage()
    return not column.nullable or column.dtype in ("float32", "float64")  # Others need a mask.


def _in_one_block(columns: Sequence[Column], dtype: np.dtype[Any]) -> tuple[Array, list[bool]]:
    """Return the block, and whether each column fits it. One with both nulls and NaN does not."""
    block = allocate((len(columns), columns[0].length), dtype, dtype.alignment)
    fits = [True] * len(columns)

    def work(run: Sequence[int]) -> None:
        for at in run:
            column, start = columns[at], 0
            for values, nulls in column.read():
                part = block[at, start : start + len(values)]
                part[...] = values
                if column.nullable and np.count_nonzero(nans := part != part):
                    fits[at] &= nulls is not None and not (nans & ~nulls).any()
                if nulls is not None:
                    part[nulls.nonzero()] = np.nan
                start += len(values)

    in_parallel(work, range(len(columns)), block.nbytes)
    return block, fits


def frame_of(arrays: Sequence[Any], index: Any, names: Any) -> Any:
    """Return the frame of these columns. A column that lies in a block is given as that block."""
    blocks: dict[object, tuple[Any, list[int]]] = {}
    for position, array in enumerate(arrays):
        if array.ndim == 2:
            blocks.setdefault(id(array), (array, []))[1].append(position)
        elif isinstance(array, np.ndarray) or type(array) is pd.arrays.NumpyExtensionArray:
            blocks[position,] = np.asarray(array)[None], [position]
        else:
            blocks[position,] = array, [position]
    placed = [(values, np.array(places, np.intp)) for values, places in blocks.values()]
    return frame_from_blocks(placed, index, names)
