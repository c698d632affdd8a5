"""A table or a vector of plain values becomes a tensor, with no column described."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bridgecore import LossError
from bridgecore.plugin import NUMERIC, Cast, Choice
from bridgecore_numpy import hub
from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.float_errors import raising_overflow
from bridgecore_numpy.results import adopter, copier
from bridgecore_tables.casting import (
    Kernel,
    kernel_for,
)
from bridgecore_tables.objects import join_rows
from bridgecore_tables.table import Blocks, Table, Vector, view_of
from bridgecore_tables.tiles import FEW_COLUMNS, Piece, write_pieces

_LONG, _FEW_VALUES = 512, 1 << 16


def in_bulk(table: Table, cast: Cast) -> Array | None:
    """Return the tensor without describing each column, or None if that takes the general way.

    The general way also finds the column and the row to report for a value that is lost.
    """
    by_name, rounds = _options(cast)
    if by_name:
        return None
    if isinstance(table, Vector):
        try:
            return _from_vector(table, cast, rounds)
        except LossError:
            return None
    blocks = table.blocks(rounds=rounds)
    return _from_blocks(table, blocks, cast) if blocks else None


def _from_vector(vector: Vector, cast: Cast, rounds: bool) -> Array | None:
    if (view := view_of(vector)) is not None:
        may_hide_nulls = cast.fill is not None and view.dtype.kind not in "biu"
        return None if may_hide_nulls else copier(view.dtype, cast)(view)
    if (found := vector.values(rounds=rounds)) is not None:
        values, nulls = found
        if nulls is None:
            return adopter(values.dtype, cast)(values)
        return _with_nulls(values, nulls, cast)
    rows = vector.objects()
    return None if rows is None or cast.fill is not None else join_rows(rows, cast)


def _with_nulls(values: Array, nulls: Array, cast: Cast) -> Array | None:
    choice = choose(cast, name := hub.name_of(values.dtype))
    if choice.spares_integers or not values.dtype.isnative:
        return None
    kernel = kernel_for(name, choice, cast.fill, repr(cast.fill))
    out = hub.allocate(values.shape, kernel.dtype, cast.alignment)
    if len(out) <= _FEW_VALUES:
        return out if kernel.write(out, values, nulls) else None
    return out if write_pieces(out[:, None], [(0, 0, values, nulls, kernel)]) else None


def _from_blocks(table: Table, blocks: Blocks, cast: Cast) -> Array | None:
    choice = choose(cast, blocks.dtype)
    if choice.rounds and not cast.requested:
        return None  # Only the float columns may be rounded.
    out = hub.allocate(blocks.shape, hub.dtype_of(choice.dtype), cast.alignment)
    if not _write_blocks(out, blocks.parts, choice):
        return None
    if cast.fill is None or not NUMERIC[choice.dtype].has_nan:
        return out
    flat = out.reshape(-1)
    nans = np.flatnonzero(flat != flat)
    fill = kernel_for(choice.dtype, choice, cast.fill, repr(cast.fill)).fill
    if len(nans) and (fill is None or not table.nans_are_nulls(len(nans))):
        return None
    flat[nans] = 0 if fill is None else fill
    return out


def _write_blocks(out: Array, parts: Sequence[tuple[Any, Array]], choice: Choice) -> bool:
    is_short = len(out) <= _LONG and out.size <= _FEW_VALUES
    if is_short and _are_plain(tuple([values.dtype for _, values in parts]), choice):
        try:
            raising_overflow().run(_assign, out, parts)
        except FloatingPointError:
            return False
        return True
    pieces: list[Piece] = []
    for where, values in parts:
        kernel = _block_kernel(values.dtype, choice)
        if len(values) > _LONG and values.ndim == 2 and values.shape[1] <= FEW_COLUMNS:
            # NumPy would loop along the short rows of such a block.
            pairs = zip(np.arange(out.shape[1])[where].tolist(), values.T, strict=True)
            pieces += [(0, position, vector, None, kernel) for position, vector in pairs]
        else:
            pieces.append((0, where, values, None, kernel))
    return write_pieces(out, pieces)


def _assign(out: Array, parts: Sequence[tuple[Any, Array]]) -> None:
    for where, values in parts:
        out[:, where] = values


@lru_cache(maxsize=256)
def _are_plain(dtypes: tuple[np.dtype[Any], ...], choice: Choice) -> bool:
    return all(_block_kernel(dtype, choice).plain for dtype in dtypes)


@lru_cache(maxsize=1024)
def _block_kernel(dtype: np.dtype[Any], choice: Choice) -> Kernel:
    return kernel_for(hub.name_of(dtype), choice)


@lru_cache(maxsize=1024)
def choose(cast: Cast, dtype: str) -> Choice:
    """Return `cast.choose(dtype)`, which is worked out once."""
    return cast.choose(dtype)


@lru_cache(maxsize=1024)
def _options(cast: Cast) -> tuple[bool, bool]:
    """Return whether an option names columns, and whether `dtype=` lets integers be rounded."""
    requested = cast.requested_for("int64")
    return cast.column(None) is not cast, requested is not None and NUMERIC[requested].is_float
