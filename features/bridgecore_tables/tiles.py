"""Writes columns side by side into a row-major matrix, a tile of rows at a time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.float_errors import raising_overflow
from bridgecore_numpy.hub.tiling import in_parallel
from bridgecore_tables.casting import Kernel

Piece = tuple[int, Any, Array, Array | None, Kernel]
"""The first row, the column or columns, the values, their nulls, and the kernel to write them."""
Allocator = Callable[[tuple[int, ...], np.dtype[Any]], Array]

# A result of up to this many bytes stays in the cache while it is written.
_ONE_TILE = 1 << 20
_TILE_BYTES, _MAX_TILE_BYTES = 1 << 19, 16 << 20
# With shorter calls, threads spend their time passing the GIL.
_ELEMENTS_PER_CALL = 1 << 14
FEW_COLUMNS = 12
"""Up to this many columns, writing each in place is faster than transposing a tile."""


def write_pieces(out: Array, pieces: Sequence[Piece], new: Allocator = np.empty) -> bool:
    """Fill the matrix, and return whether every value survived. `new` makes scratch arrays."""
    try:
        if out.nbytes <= _ONE_TILE:
            raising_overflow().run(_write, out, pieces)
        else:
            _write_tiles(out, pieces, new)
    except FloatingPointError:
        return False
    return True


def _write(out: Array, pieces: Sequence[Piece]) -> None:
    for start, where, values, nulls, kernel in pieces:
        rows = slice(start, start + len(values))
        if nulls is None and kernel.plain:
            out[rows, where] = values
            continue
        is_view = not isinstance(where, np.ndarray)
        target = out[rows, where] if is_view else np.empty_like(values, out.dtype)
        if not kernel.write(target, values, nulls):
            raise FloatingPointError
        if not is_view:
            out[rows, where] = target


def _write_tiles(out: Array, pieces: Sequence[Piece], new: Allocator) -> None:
    rows, width = out.shape
    first = [values for start, _, values, _, _ in pieces if not start]
    step = max(_TILE_BYTES // out.strides[0], _ELEMENTS_PER_CALL * len(first) // width)
    step = max(1, min(step, rows, _MAX_TILE_BYTES // out.strides[0]))
    # Many columns that each lie apart are cast into a column-major scratch, and transposed once.
    apart = sum(v.size // len(v) for v in first if v.ndim == 1 or not v.flags.c_contiguous)
    transposes = len(first) > 1 and apart > max(FEW_COLUMNS, width // 2)
    tiles = {0: pieces} if step == rows else _cut(pieces, rows, step)

    def work(lows: Sequence[int]) -> None:
        # A cache line of padding keeps the scratch's rows out of each other's cache sets.
        padded = (width, (step + 15) // 32 * 32 + 16)
        scratch = new(padded, out.dtype).T if transposes else None
        for low in lows:
            target = out[low : low + step]
            raising_overflow().run(_write, target if scratch is None else scratch, tiles[low])
            if scratch is not None:
                target[...] = scratch[: len(target)]

    in_parallel(work, list(tiles), out.nbytes)


def _cut(pieces: Sequence[Piece], rows: int, step: int) -> Mapping[int, Sequence[Piece]]:
    """Return the pieces of each tile, by its first row."""
    tiles: dict[int, list[Piece]] = {low: [] for low in range(0, rows, step)}
    for start, where, values, nulls, kernel in pieces:
        for low in range(start - start % step, start + len(values), step):
            cut = slice(max(low - start, 0), low + step - start)
            gaps = None if nulls is None else nulls[cut]
            tiles[low].append((max(start - low, 0), where, values[cut], gaps, kernel))
    return tiles
