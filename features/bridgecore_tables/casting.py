"""The value rules for one column of numbers: its dtype, its nulls, and errors that name it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bridgecore import LossError
from bridgecore.plugin import NUMERIC, Cast, Choice, holds
from bridgecore_numpy.hub import Array, allocate, dtype_of
from bridgecore_numpy.hub.casting import first_loss, writer
from bridgecore_numpy.hub.dtypes import is_extension
from bridgecore_numpy.hub.kernel import fill_value
from bridgecore_numpy.lists import classes_of
from bridgecore_numpy.objects import parse
from bridgecore_tables.column import TEXT, Chunk, Column, decoded, from_array
from bridgecore_tables.objects import OBJECTS

_ELEMENTS_PER_SCAN = 1 << 16
_NEVER_ROUNDED = "Codes and counts of time are never rounded. Pass a dtype= that holds them."


def as_numbers(column: Column, cast: Cast) -> tuple[Column, object]:
    """Return the numbers that stand for the column in a tensor, and its fill, or raise."""
    fill = cast.fill
    if (words := column.vocabulary) is not None:
        if not column.has_codes:
            return as_numbers(decoded(column), cast)
        if isinstance(fill, (str, bytes)) and fill in (known := words.whole().values.tolist()):
            fill = known.index(fill)
        codes = codes_of(column)
        # Where the dtype holds every code, no value has to be checked.
        asked = NUMERIC.get(cast.requested or "")
        codes.exact = not (asked and words.length <= min(2**asked.digits, asked.high))
        return codes, fill
    if column.dtype == "number":
        to_floats = cast.requested is None or NUMERIC[cast.requested].is_float
        if to_floats and (floats := column.as_floats(exact=cast.requested is None)):
            return floats, fill
        try:
            parsed: Any = _decimals(column) if to_floats and cast.requested else None
            parsed = parsed or parse(column.whole().with_nones(), cast)
        except LossError as error:
            message = re.sub(r"at index \[(\d+)[^]]*]", r"in row \1", str(error))
            raise LossError(f"{column.title}: {message}") from None
        return from_array(column.name, *parsed, obstacle=OBJECTS), fill
    if column.dtype not in NUMERIC:
        raise not_numbers(column)
    return column, fill


def _decimals(column: Column) -> Chunk | None:
    """Return Decimal objects as the nearest floats, or None to examine each object."""
    objects = (rows := column.whole()).with_nones()
    if classes_of(objects.ravel().tolist()) <= {Decimal, type(None)}:
        with suppress(ValueError):  # A signalling NaN has no float.
            floats = objects.astype(np.float64)
            return None if np.isinf(floats).any() else Chunk(floats, rows.nulls)
    return None


def codes_of(column: Column) -> Column:
    """Return a category's codes as a column of int64."""
    if column.exact:  # A schema has made them so.
        return column.replaced(dtype="int64", vocabulary=None)

    def read() -> Iterator[Chunk]:
        for codes, nulls in column.read():
            wide = allocate(codes.shape, dtype_of("int64"))
            wide[...] = codes
            yield Chunk(wide, nulls)

    facts = {"vocabulary": None, "fresh": True, "nullable": column.has_nulls(), "exact": True}
    return column.derive(read, "its codes widen to int64", dtype="int64", **facts)


def not_numbers(column: Column) -> LossError:
    """Return the error for a column that has no place in a tensor of numbers."""
    if column.dtype == "object":
        return LossError(f"{column.title} {column.flaw}")
    where = f"from row {column.first_row(null=False) or 0}"
    if column.dtype in TEXT:
        return LossError(
            f"{column.title} holds text, {where}, and a tensor holds numbers. Pass "
            "schema=Schema.of(train) to give its categories the same codes in every table, leave "
            "it out, or convert to 'example' first."
        )
    unit = f"{column.dtype.partition('[')[0]}[s]"
    dtype = unit if column.name is None else {column.name: unit}
    what = "durations" if column.dtype.startswith("timedelta") else "dates or times"
    return LossError(
        f"{column.title} holds {what}, {where}, and a tensor holds numbers. "
        f"Name a unit to count them in, as in dtype={dtype!r}, or leave the column out."
    )


def zoned(column: Column) -> LossError:
    """Return the error for times whose zone an array would drop."""
    return LossError(
        f"{column.title} has the time zone {column.zone} from row 0, and an array cannot keep "
        "one. Remove the zone first, or leave the column out."
    )


def null_text(column: Column) -> LossError:
    """Return the error for a null in text that becomes an array."""
    return LossError(
        f"{column.title} has a null in row {column.first_row(null=True)}, and an array of text "
        "cannot hold one. Pass fill=, such as fill=''."
    )


def as_text(column: Column, values: Array, framework: str | None) -> Array:
    """Give an empty array of text a text dtype, as it has no values to show what it holds."""
    if values.size or column.dtype not in TEXT or framework in (None, "numpy"):
        return values
    return values.astype(str if column.dtype == "string" else bytes)


class Kernel(NamedTuple):
    """Writes values of one dtype in another, and fills their nulls.

    Attributes:
        dtype: The result's dtype.
        cast: `cast(out, values)` returns whether every value survived.
        plain: Assignment casts as well, with NumPy's overflow flag as the only check.
        fill: What a null becomes, or None if the dtype cannot hold that.
    """

    dtype: np.dtype[Any]
    cast: Callable[[Array, Array], bool]
    plain: bool
    fill: Array | None

    def write(self, out: Array, values: Array, nulls: Array | None) -> bool:
        """Fill `out`, and return whether every value and null survived."""
        if nulls is None:
            return self.cast(out, values)
        if not (self.cast(out, values) or self.cast(out, _present(values, nulls))):
            return False
        if self.fill is None:
            return not nulls.any()
        # Positions are several times faster than a mask, whose branches cannot be predicted.
        out[nulls.nonzero() if nulls.ndim == 1 else nulls] = self.fill
        return True


def _present(values: Array, nulls: Array | None) -> Array:
    """Return the values with 1 under each null, where an arbitrary value could fail a cast."""
    return values if nulls is None else np.where(nulls, np.ones((), values.dtype), values)


@lru_cache(maxsize=1024)
def kernel_for(source: str, choice: Choice, fill: object = None, _spelled: str = "") -> Kernel:
    """Return the kernel. `_spelled` is the fill's repr, as the cache takes 0.0 for -0.0."""
    old, new = dtype_of(source), dtype_of(choice.dtype)
    plain = _is_plain(old, new, choice.rounds)
    return Kernel(new, writer(old, new, choice.rounds), plain, fill_value(fill, choice))


class ColumnCast:
    """One column on its way to the result's dtype. With `keep_nulls`, the caller masks nulls."""

    def __init__(self, column: Column, choice: Choice, fill: object, *, keep_nulls: bool) -> None:
        if column.exact and choice.rounds:
            choice = choice._replace(rounds=False, spares_integers=False, fix=_NEVER_ROUNDED)
        self.column, self.choice, self.fill = column, choice, fill
        self.width = math.prod(column.shape)
        self.kernel = kernel_for(column.dtype, choice, fill, repr(fill))
        self._masks = keep_nulls and fill is None
        if self._masks:
            self.kernel = self.kernel._replace(fill=np.ones((), self.kernel.dtype))

    def chunks(self) -> Iterable[Chunk]:
        """Return the rows. NaN that stays NaN needs no scan."""
        stays = self.fill is None and not self._masks and NUMERIC[self.choice.dtype].has_nan
        return self.column.read() if stays or not self.column.marked else self.column.chunks()

    def check(self) -> None:
        """Raise for the first entry that does not survive, holding only a few rows at a time."""
        column, kernel = self.column, self.kernel
        if holds(self.choice.dtype, column.dtype) and not (column.nullable or column.marked):
            return
        for start, values, nulls in self._runs():
            out = np.empty(values.shape, kernel.dtype)
            if kernel.write(out, values, nulls):
                continue
            present = _present(values, nulls)
            if kernel.cast(out, present):
                assert nulls is not None
                raise self._null_error(start + np.unravel_index(nulls.argmax(), nulls.shape)[0])
            index = first_loss(kernel.cast, present, kernel.dtype)
            raise LossError(
                f"{column.title} has the {column.dtype} value {present[index]!s} in row "
                f"{start + index[0]}, which does not survive as {self.choice.dtype}. "
                f"{self.choice.fix}"
            )

    def _runs(self) -> Iterator[tuple[int, Array, Array | None]]:
        start, step = 0, max(1, _ELEMENTS_PER_SCAN // max(1, self.width))
        for values, nulls in self.chunks():
            for low in range(0, len(values), step):
                rows = slice(low, low + step)
                yield start + low, values[rows], None if nulls is None else nulls[rows]
            start += len(values)

    def _null_error(self, row: Any) -> LossError:
        found = f"{self.column.title} has a null in row {row}"
        if self.fill is not None:
            return misfit(self.column, self.fill, self.choice.dtype)
        return LossError(
            f"{found}, and {self.choice.dtype} cannot hold one. "
            "Pass fill=, or a float dtype= to get NaN."
        )


def misfit(column: Column, fill: object, what: str) -> LossError:
    """Return the error for a fill that does not fit the column."""
    return LossError(
        f"{column.title} has a null in row {column.first_row(null=True)}, and fill={fill!r} does "
        f"not fit {what}. Pass another fill=, or one for each column: fill={{name: value}}."
    )


def _is_plain(source: np.dtype[Any], target: np.dtype[Any], rounds: bool) -> bool:
    """Return whether NumPy's own assignment loses nothing without raising its overflow flag."""
    if source.kind not in "iuf" or target.kind not in "iuf":
        return source.kind == "b" and target.kind in "iuf"
    if is_extension(source) or is_extension(target):
        return False
    return (rounds and target.kind == "f") or holds(target.name, source.name)
