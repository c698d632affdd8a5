"""Applies `dtype=` and `fill=` to a column that stays a column. The work waits until it is read."""

from __future__ import annotations

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import numpy as np

from bridgecore.plugin import NUMERIC, Cast, Choice
from bridgecore_numpy import hub
from bridgecore_numpy.hub.kernel import fill_value
from bridgecore_numpy.hub.limits import check_size
from bridgecore_tables import nested
from bridgecore_tables.casting import ColumnCast, as_numbers, misfit
from bridgecore_tables.column import Chunk, Column, decoded, stored
from bridgecore_tables.objects import objects_of

FILLED = "it has nulls to replace"


def adjusted(column: Column, cast: Cast, *, check: bool) -> Column:
    """Return the column in the dtype that the cast gives it, with its nulls filled.

    It is the same object if nothing changes. With `check`, losses are raised now, not on reading.
    """
    fill = cast.fill
    if cast.requested_for(column.dtype):
        column, fill = as_numbers(column, cast)
    elif column.dtype not in NUMERIC:
        changed = filled(column, fill)
        return adjusted(changed, cast, check=check) if changed.dtype in NUMERIC else changed
    return in_dtype(column, cast.choose(column.dtype), fill, check=check)


def in_dtype(column: Column, choice: Choice, fill: object = None, *, check: bool = False) -> Column:
    """Return what `adjusted` does, for a column of numbers whose dtype has been chosen."""
    fills = fill is not None and column.has_nulls()
    if choice.dtype == column.dtype and not fills:
        return column
    change = ColumnCast(column, choice, fill, keep_nulls=True)
    if check:
        check_size(column.length * change.width * change.kernel.dtype.itemsize)
        change.check()

    def read() -> Iterator[Chunk]:
        out = hub.allocate((column.length, *column.shape), change.kernel.dtype)
        mask, start = None, 0
        for values, nulls in change.chunks():
            rows = slice(start, start + len(values))
            if not change.kernel.write(out[rows], values, nulls):
                change.check()
            if fill is None and nulls is not None and nulls.any():
                mask = np.zeros(out.shape, bool) if mask is None else mask
                mask[rows] = nulls
            start = rows.stop
        yield Chunk(out, mask)

    nullable = fill is None and (column.nullable or column.marked)
    reason = choice.reason or FILLED
    facts = {"marked": False, "nullable": nullable, "null_lists": column.null_lists}
    return column.derive(read, reason, dtype=choice.dtype, fresh=True, **facts)


def filled(column: Column, fill: Any) -> Column:
    """Replace the nulls of a column that is not numbers, or raise if `fill` does not fit it."""
    if fill is None:
        return column
    if column.dtype == "object" and (inside := _filled_inside(column, fill)) is not None:
        return inside
    if not column.has_nulls():
        return column
    if column.vocabulary is not None:
        return _filled_category(column, fill)
    if (value := stand_in(column, fill)) is None:
        raise misfit(column, fill, "text" if column.dtype == "string" else column.dtype)

    def read() -> Iterator[Chunk]:
        values, nulls = column.whole(copy=True)
        values[nulls] = value
        yield Chunk(values)

    return column.derive(read, FILLED, marked=False, nullable=False, fresh=True)


def _filled_inside(column: Column, fill: Any) -> Column | None:
    """Replace the nulls inside lists, maps and structs. None if the column has none of those."""
    if (native := column.filled_inside(fill)) is not None:
        return native
    values, nulls = column.whole()
    items = Chunk(values, nulls).with_nones().ravel().tolist()
    if not any(map(nested.is_nest, set(map(type, items)))):
        return None
    try:
        changed = nested.filled(items, lambda leaves: stand_in(leaves, fill))
    except nested.MisfitError as error:
        row = np.unravel_index(error.position, values.shape)[0]
        raise nested.misfit(column, int(row), fill) from None
    if changed is items:
        return column
    rows = objects_of(changed).reshape(values.shape)
    gone = np.array([item is None for item in changed]).reshape(values.shape)
    return column.derive(lambda: [Chunk(rows, gone)], FILLED, nullable=bool(gone.any()))


def stand_in(column: Column, fill: Any) -> Any:
    """Return the fill in the column's type, or None if it does not fit that type."""
    if column.dtype in NUMERIC:
        value = fill_value(fill, Choice(column.dtype))
        return None if value is None else value.item()
    if column.is_time:
        return _time(column, fill)
    if column.dtype == "number" and isinstance(fill, (int, float)):
        first = column.whole().values.flat[column.first_row(null=False) or 0]
        return Decimal(str(fill)) if first is None or isinstance(first, Decimal) else fill
    fits = isinstance(fill, {"string": str, "bytes": bytes, "object": object}.get(column.dtype, ()))
    return fill if fits else None


def _time(column: Column, fill: Any) -> Any:
    """Read a fill such as "2020-01-31". A number has no unit, and a zone would be a guess."""
    if not isinstance(fill, str) or column.zone is not None or column.dtype[0] != "d":
        return None
    try:
        value = np.datetime64(fill)
    except ValueError:
        return None
    cast = value.astype(column.dtype)
    return cast if cast.astype(value.dtype) == value else None


def _filled_category(column: Column, fill: Any) -> Column:
    words = column.vocabulary
    assert words is not None
    known = words.whole().values.tolist()
    if words.dtype != "string" or not isinstance(fill, str):
        if fill not in known:
            plain = decoded(column)
            return plain if plain.dtype in NUMERIC else filled(plain, fill)
    elif fill not in known and words.has_nulls():  # Its last code is for unknown categories.
        raise misfit(column, fill, "its categories")
    elif fill not in known:
        known.append(fill)
        words = stored(None, "string", objects_of(known), None)

    def read() -> Iterator[Chunk]:
        codes, nulls = column.whole()
        assert nulls is not None
        codes = codes.astype(np.int64 if column.exact else np.int32)
        codes[nulls] = known.index(fill)
        yield Chunk(codes)

    return column.derive(read, FILLED, nullable=False, fresh=True, vocabulary=words)


def without_extra(column: Column) -> Column:
    """Return categories in which the code for unknown ones has become a null."""
    words = column.vocabulary
    if words is None or not (column.declared and words.nullable and words.has_nulls()):
        return column
    known = words.whole().values[:-1]

    def read() -> Iterator[Chunk]:
        for codes, nulls in column.chunks():
            gaps = (codes == len(known)) | (False if nulls is None else nulls)
            yield Chunk(np.where(gaps, 0, codes), gaps)

    words = stored(None, words.dtype, known, None, obstacle=words.obstacle, flaw=words.flaw)
    return column.derive(
        read, "its unknown categories become nulls", nullable=True, vocabulary=words
    )
