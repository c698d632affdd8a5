"""A table becomes one row-major tensor, in a single pass over its columns."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from bridgecore.plugin import NUMERIC, Cast, Choice, Preview
from bridgecore_numpy import hub
from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.hub.whole_numbers import for_values
from bridgecore_tables.adjust import adjusted, filled
from bridgecore_tables.bulk import choose, in_bulk
from bridgecore_tables.casting import (
    ColumnCast,
    as_numbers,
    as_text,
    null_text,
    zoned,
)
from bridgecore_tables.column import TEXT, Column, check_dense, check_times, decoded
from bridgecore_tables.table import Table, Vector, common_dtype
from bridgecore_tables.tiles import Piece, write_pieces

_BAND_BYTES = 64 << 20
_PROMOTED = "That is the columns' common dtype. Pass a float dtype= to allow rounding."


def gather(table: Table, cast: Cast) -> Array:
    """Return the tensor, or raise a `LossError` that names the column and the row."""
    if (out := in_bulk(table, cast)) is not None:
        return out
    columns = _values(table, cast)
    if others := _not_numeric(columns, cast):
        parts = [as_text(column, _plain_values(column), cast.framework) for column in others]
        return parts[0] if isinstance(table, Vector) else np.stack(parts, axis=1)
    return _write(table, *_dense_casts(columns, cast, keep_nulls=False), cast)


def preview(table: Table, cast: Cast, *, keep_nulls: bool = False) -> Preview:
    """Raise what `gather` would, without making the tensor."""
    columns = _values(table, cast)
    if not keep_nulls and (others := _not_numeric(columns, cast)):
        return Preview(others[0].dtype, sum(column.nbytes for column in others))
    casts, choice = _dense_casts(columns, cast, keep_nulls=keep_nulls)
    count = len(table) * sum(each.width for each in casts)
    nbytes = check_size(count * NUMERIC[choice.dtype].itemsize)
    for each in casts:
        each.check()
    return Preview(choice.dtype, nbytes, choice.reason)


def gather_masked(table: Table, cast: Cast) -> Array:
    """Return a masked array, in which nulls stay null unless they are filled."""
    casts, choice = _dense_casts(_values(table, cast), cast, keep_nulls=True)
    values = _write(table, casts, choice, cast)
    mask = np.zeros((len(table), sum(each.width for each in casts)), bool)
    for each, end in zip(casts, accumulate(each.width for each in casts), strict=True):
        if each.fill is None and each.column.has_nulls():
            nulls = each.column.whole().nulls
            assert nulls is not None
            mask[:, end - each.width : end] = nulls.reshape(len(table), each.width)
    return np.ma.MaskedArray(values, mask.reshape(values.shape) if mask.any() else np.ma.nomask)


def preview_masked(table: Table, cast: Cast) -> Preview:
    """Raise what `gather_masked` would."""
    return preview(table, cast, keep_nulls=True)


def _values(table: Table, cast: Cast) -> list[Column]:
    columns = table.columns
    cast.check_names(column.name for column in columns)
    check_dense(columns, cast, 1)
    return [column for column in columns if not column.is_index]


def _not_numeric(columns: list[Column], cast: Cast) -> list[Column] | None:
    """Return the columns if they are all text, or all times, and the target has such arrays."""
    if not columns or cast.requested or columns[0].dtype in NUMERIC:
        return None
    columns = [decoded(c) if c.vocabulary and not c.declared else c for c in columns]
    first = columns[0]
    in_numpy = cast.framework == "numpy"
    if not ((first.dtype in TEXT and cast.holds_text) or (first.is_time and in_numpy)):
        return None
    if any((column.dtype, column.shape) != (first.dtype, first.shape) for column in columns):
        return None
    if any(cast.column(column.name).requested for column in columns):
        return None
    columns = [filled(column, cast.column(column.name).fill) for column in columns]
    for column in columns:
        if column.zone is not None:
            raise zoned(column)
        check_times(column)
        if not column.is_time and column.has_nulls():
            raise null_text(column)
    return columns


def _plain_values(column: Column) -> Array:
    values, nulls = column.whole(copy=True)
    if nulls is not None:
        values[nulls] = "NaT"
    return values


def _dense_casts(
    columns: list[Column], cast: Cast, *, keep_nulls: bool
) -> tuple[list[ColumnCast], Choice]:
    casts, choice = casts_for(columns, cast, keep_nulls=keep_nulls)
    check_dense(columns, cast, NUMERIC[choice.dtype].itemsize)
    return casts, choice


def casts_for(
    columns: list[Column], cast: Cast, *, keep_nulls: bool
) -> tuple[list[ColumnCast], Choice]:
    """Return how each column is cast for one tensor, and that tensor's dtype."""
    numbers = []
    for column in columns:
        own = cast.column(column.name)
        column, fill = as_numbers(column, own)
        if own.requested != cast.requested:
            column = adjusted(column, own.with_fill(fill), check=True)
        numbers.append((column, fill))
    dtypes = frozenset(column.dtype for column, _ in numbers)
    choice = choose(cast, common_dtype(dtypes))
    if len(dtypes) > 1 and choice.reason is None and not cast.requested:
        choice = choice._replace(fix=_PROMOTED)
    # A target's own setting rounds floats, never the integers beside them.
    exact = choice._replace(rounds=False) if choice.rounds and not cast.requested else choice
    casts = []
    for column, fill in numbers:
        own_choice = choice if NUMERIC[column.dtype].is_float else exact
        if own_choice.spares_integers and own_choice.rounds:
            own_choice = for_values(own_choice, column.read())
        casts.append(ColumnCast(column, own_choice, fill, keep_nulls=keep_nulls))
    return casts, choice


def _write(table: Table, casts: list[ColumnCast], choice: Choice, cast: Cast) -> Array:
    starts = [0, *accumulate(each.width for each in casts)]
    rows, width, dtype = len(table), starts[-1], hub.dtype_of(choice.dtype)
    shape = (rows, *casts[0].column.shape) if isinstance(table, Vector) else (rows, width)
    if len(casts) == 1 and _is_made_as_asked(column := casts[0].column, choice):
        check_size(column.nbytes)
        values = column.whole().values
        if not hub.address_of(values) % cast.alignment:
            return values.reshape(shape)
    out = hub.allocate(shape, dtype, cast.alignment)
    # Reading a band of rows at a time bounds the memory that joined chunks and masks take.
    step = max(1, _BAND_BYTES // max(1, width * dtype.itemsize))
    readers = [
        _bands(each, at, step) for each, at in zip(casts, starts, strict=False) if each.width
    ]
    for number, bands in enumerate(zip(*readers, strict=True)):
        band = out.reshape(rows, width)[number * step : (number + 1) * step]
        if not write_pieces(band, [piece for pieces in bands for piece in pieces]):
            for each in casts:
                each.check()
            raise AssertionError("A value was lost, but in no single column. Report this as a bug.")
    return out


def _is_made_as_asked(column: Column, choice: Choice) -> bool:
    """Return whether reading the column makes the result, as it does for a category's codes."""
    return column.fresh and column.dtype == choice.dtype and not column.has_nulls()


def _bands(each: ColumnCast, position: int, step: int) -> Iterator[list[Piece]]:
    """Yield the pieces of the column at that position, for `step` rows at a time."""
    where = slice(position, position + each.width) if each.column.shape else position
    pieces: list[Piece] = []
    start = 0
    for values, nulls in each.chunks():
        if values.ndim > 2:
            values = values.reshape(len(values), each.width)
            nulls = None if nulls is None else nulls.reshape(values.shape)
        while len(values) > (room := step - start):
            gaps, nulls = (None, None) if nulls is None else (nulls[:room], nulls[room:])
            yield [*pieces, (start, where, values[:room], gaps, each.kernel)] if room else pieces
            pieces, start, values = [], 0, values[room:]
        if len(values):
            pieces.append((start, where, values, nulls, each.kernel))
            start += len(values)
    if pieces:
        yield pieces
