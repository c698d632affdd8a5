"""One column of a source: the first table fixes what it holds, and later ones are held to that."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from bridgecore import BridgeError, LossError, convert
from bridgecore.plugin import NUMERIC, Choice, holds
from bridgecore_numpy.hub import Array, NumpyDType, check_exact, name_of
from bridgecore_numpy.hub.kernel import fill_value
from bridgecore_numpy.hub.limits import check_size
from bridgecore_ragged.reading import AsRows
from bridgecore_streams.readers.lists import ListForm, lists_of, of_sparse
from bridgecore_streams.readers.rows import Ragged, Rows, storage_of
from bridgecore_tables.adjust import filled
from bridgecore_tables.casting import codes_of
from bridgecore_tables.codes import encoded
from bridgecore_tables.column import TEXT, Chunk, Column, check_times, decoded, from_array, stored
from bridgecore_tables.example import Attribute, Example
from bridgecore_tables.objects import OBJECTS, RAGGED_FIX, ROWS_APART
from bridgecore_tables.schema import described
from bridgecore_tables.sources import attribute_of
from bridgecore_tables.table import Table, Vector
from bridgecore_tables.times import in_unit

_UTC = re.compile(r"(Etc/)?(UTC|UCT|GMT|Zulu|Z|Universal)|(UTC)?[+-]00(:?00)?|tzutc\(\)", re.I)

Given = Column | Array | AsRows
"""One table's column: described, or a bare array of numbers without nulls, or undescribed rows."""


class ColumnReader:
    """Reads one column from each table, with the reader's options for that column.

    Attributes:
        attribute: What batches hold, once the first table is read.
        layout: The layout of a sparse column's batches.
        form: What makes the batches of a column of lists.
    """

    attribute: Attribute | None = None
    layout: str | None = None
    _first: Attribute | None = None  # What the first table held, before `dtype=`.
    _vocabulary: Column | None = None
    _was_guessed = False

    def __init__(
        self,
        name: str,
        dtype: str | None,
        is_named: bool,
        fill: object,
        words: tuple[Any, ...] | None,
        form: ListForm | None,
    ) -> None:
        self._name, self._fill, self.form = name, fill, form
        self._dtype, self._is_named = dtype, is_named
        self._codes = None if words is None else Attribute(name, "int64", categories=words)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_vocabulary": None}

    def read(self, column: Given) -> tuple[Array | Ragged, Array | None]:
        """Return the values and their nulls, or raise."""
        if isinstance(column, np.ndarray):
            found = of_numbers(self._name, column.dtype, column.shape[1:])
            is_kept = cast_dtype(found.dtype, self._dtype, self._is_named) == found.dtype
            if is_kept and self._codes is None and self.form is None:
                if self.attribute is None:
                    self.attribute = self._first = found
                if found is self.attribute:
                    return column, None
            column = from_array(self._name, column)
        rows: tuple[Array | Ragged, Array | None]
        if self.form is not None or isinstance(column, AsRows):
            self.form = self.form or ListForm(self._name, {})
            levels, items = self.form.split(column, fills=self._fill is not None)
            entries, found = self._ragged(levels, items, [])
            shape = (None,) * len(levels) + found.shape
            rows, found = (entries, None), replace(found, shape=shape)
        elif column.sparse is not None:
            offsets, items, indices, layout = of_sparse(column)
            self.layout = self.layout or layout
            entries, found = self._ragged([offsets], items, indices)
            rows, found = (entries, None), replace(found, shape=column.shape, sparse=True)
        else:
            _refuse_ragged(column)
            rows, found = self._values(column)
        self.attribute = self.attribute or found
        if found is not self.attribute and found != self.attribute:
            raise _changed(self.attribute, found)
        return rows

    def is_shown_by(self, column: Given) -> bool:
        """Return whether the column shows its type. Nulls alone pass for float64 or objects."""
        if isinstance(column, np.ndarray) and self.form is None:
            return True
        column = from_array(self._name, column) if isinstance(column, np.ndarray) else column
        if self.form is not None or isinstance(column, AsRows):
            column = lists_of(self._name, column).items
        is_vague = column.dtype in ("float64", "object") and column.sparse is None
        return not is_vague or column.first_row(null=False) is not None

    def _ragged(
        self, levels: list[Array], items: Column, indices: list[Array]
    ) -> tuple[Ragged, Attribute]:
        try:
            if items.dtype == "object" and items.length:
                raise LossError(f"{items.title} {items.flaw}")
            (values, nulls), found = self._values(items)
        except LossError as error:
            raise LossError(f"Counting each entry of a row as a row: {error}") from None
        dtypes = {"values": found.dtype}
        entries = Rows({"values": values}, {}, dtypes, len(values))
        if nulls is not None:
            entries.nulls["values"] = nulls
        for axis, index in enumerate(indices, start=1):
            entries.values[str(axis)], dtypes[str(axis)] = index, name_of(index.dtype)
        for offsets in levels[:0:-1]:
            entries = Rows({"values": Ragged(offsets, entries)}, {}, dtypes, len(offsets) - 1)
        return Ragged(levels[0], entries), found

    def _values(self, column: Column) -> tuple[Chunk, Attribute]:
        self._vocabulary = column.vocabulary  # While it lives, the next table can reuse it.
        column, fill = self._coded(column)
        if column.vocabulary is not None and column.vocabulary.is_time:
            column = decoded(column)
        if self._first is None:
            dtype = (column.vocabulary or column).dtype
            self._first = Attribute(self._name, dtype, column.shape, zone=column.zone)
            self._was_guessed = _is_guessed(column)
        else:
            column = self._retyped(column, self._first)
        rows, found = self._direct(column, fill) or self._converted(column, fill)
        is_ragged = self.form or self.layout  # Codes in lists declare no categories.
        if self._codes is not None and not is_ragged and found.dtype.startswith(("int", "uint")):
            if self.attribute is None or found.dtype != self.attribute.dtype:
                return rows, replace(self._codes, dtype=found.dtype)
            return rows, self.attribute
        return rows, found

    def _coded(self, column: Column) -> tuple[Column, Any]:
        """Return codes in place of categories, and the fill as a code."""
        fill = self._fill
        is_word = isinstance(fill, (str, bytes))
        if self._codes is None and self.attribute is None and column.has_codes:
            # A word to fill with joins the categories, unless a schema has fixed them.
            known = filled(column, fill) if is_word and not column.exact else column
            self._codes = attribute_of(self._name, known if known.has_codes else column)
        if self._codes is None:
            return column, fill
        is_coded = column.exact and column.has_codes
        column = codes_of(column) if is_coded else encoded(column, self._codes)
        if is_word and fill not in self._codes.codes and column.has_nulls():
            raise LossError(
                f"{column.title} has a null in row {column.first_row(null=True)}, and "
                f"fill={fill!r} is not among its categories. List it in categories=."
            )
        return column, self._codes.codes.get(fill, fill)

    def _retyped(self, column: Column, first: Attribute) -> Column:
        """Undo a type that was only guessed from this table's values, where that loses nothing."""
        if column.is_time:
            column = _in_first_unit(column, first)
        if (column.dtype, column.shape) == (first.dtype, first.shape) or column.vocabulary:
            return column
        if column.first_row(null=False) is None:
            shape = (column.length, *(length or 0 for length in first.shape))
            blank, gaps = np.zeros(shape, storage_of(first.dtype)), np.ones(shape, bool)
            return stored(column.name, first.dtype, blank, gaps, zone=first.zone, obstacle=OBJECTS)
        both_numbers = column.dtype in NUMERIC and first.dtype in NUMERIC
        if not both_numbers or not (self._was_guessed or _is_guessed(column)):
            return column
        values, nulls = column.whole()
        values = values if nulls is None else np.where(nulls, np.zeros((), values.dtype), values)
        try:
            check_exact(values, first.dtype, "")
        except LossError:
            return column  # dtype= may allow it. If not, the change is reported.
        return from_array(column.name, values.real.astype(storage_of(first.dtype)), nulls)

    def _direct(self, column: Column, fill: object) -> tuple[Chunk, Attribute] | None:
        """Return values that need one native call at most. None leaves them to the table rules."""
        if column.dtype in NUMERIC:
            return self._numbers(column, fill)
        if (self._dtype and self._is_named) or not (column.dtype in TEXT or column.is_time):
            return None
        check_size(column.nbytes)
        check_times(column)
        rows = column.whole()
        if rows.nulls is not None and (fill is not None or column.is_time):
            return None
        found = Attribute(
            self._name, column.dtype, column.shape, zone=column.zone, counted=column.exact
        )
        return Chunk(rows.with_nones()), found

    def _numbers(self, column: Column, fill: object) -> tuple[Chunk, Attribute] | None:
        dtype = cast_dtype(column.dtype, self._dtype, self._is_named)
        if dtype is None or (column.exact and dtype != column.dtype):
            return None
        values, nulls = column.whole()
        if nulls is not None and fill is not None:
            is_plain = dtype == column.dtype and isinstance(fill, (int, float))
            if not is_plain or (value := fill_value(fill, Choice(dtype))) is None:
                return None
            values, nulls = np.where(nulls, value, values), None
        found = of_numbers(self._name, storage_of(dtype), column.shape)
        # A cast that loses nothing waits for the copy: images would grow fourfold as floats.
        waits = nulls is None and column.shape and holds(dtype, column.dtype)
        if dtype == column.dtype or waits:
            return Chunk(values, nulls), found
        with suppress(BridgeError):
            return (Chunk(convert(values, dtype=dtype)), found) if nulls is None else None
        return None

    def _converted(self, column: Column, fill: object) -> tuple[Chunk, Attribute]:
        example = _example(column, self._dtype, self._is_named, fill)
        array = example[0]
        nulls = array.mask if np.ma.is_masked(array) else None
        return Chunk(np.asarray(array), nulls), example.schema[0]


def _example(column: Column, dtype: str | None, is_named: bool, fill: object) -> Example:
    # One dtype for a table touches only some columns, and for a vector always applies.
    table = (Vector if is_named else Table)(None, [column])
    example: Example = convert(table, Example, readonly=True, dtype=dtype, fill=fill)
    return example


@lru_cache(maxsize=1024)
def cast_dtype(source: str, dtype: str | None, is_named: bool) -> str | None:
    """Return the dtype that the table rules give numbers, or None if they refuse them."""
    if dtype is None:
        return source
    with suppress(BridgeError):
        empty = from_array("", np.empty(0, storage_of(source)))
        return _example(empty, dtype, is_named, None).schema[0].dtype
    return None


@lru_cache(maxsize=4096)
def of_numbers(name: str, dtype: NumpyDType, shape: tuple[int, ...]) -> Attribute:
    """Return the attribute of an array's rows."""
    return Attribute(name, name_of(dtype), shape)


def _is_guessed(column: Column) -> bool:
    """Python objects have no dtype, and pandas makes floats of integers that have a null."""
    return column.obstacle in (OBJECTS, ROWS_APART) or (column.marked and column.has_nulls())


def _refuse_ragged(column: Column) -> None:
    if column.dtype == "object" and (column.flaw or "").startswith("is ragged:"):
        try:
            is_numbers = lists_of(column.name, column).items.dtype in NUMERIC
        except LossError:
            return
        if is_numbers:
            raise LossError(
                f"{column.title} {str(column.flaw).removesuffix(RAGGED_FIX)}"
                f"Pass pad_values={{{column.name!r}: 0}} or layout={{{column.name!r}: 'ragged'}}, "
                "or leave it out with columns=."
            )


def _changed(first: Attribute, found: Attribute) -> LossError:
    fix = "Give it one type in the source, or leave it out with columns=."
    if None in first.shape and first.shape.count(None) < found.shape.count(None):
        fix = f"To pad its inner axes too, pass pad_values={{{first.name!r}: Pad(axis=-1)}}."
    elif first.shape != found.shape and first.shape and found.shape and not first.sparse:
        fix = f"If its rows vary in length, pass pad_values={{{first.name!r}: 0}}."
    elif first.dtype != found.dtype and first.dtype in NUMERIC and found.dtype in NUMERIC:
        pairs = (first.dtype, found.dtype), (found.dtype, first.dtype)
        wide = next((one for one, other in pairs if holds(one, other)), "float64")
        fix = f"Choose one dtype for all of it, as in dtype={{{first.name!r}: {wide!r}}}."
    elif first.dtype != found.dtype and _differ_in_unit(first.dtype, found.dtype):
        fix = "Some of its times do not fit the first unit. Give it one unit in the source."
    return LossError(
        f"Column {first.name!r} changes from {described(first)} to {described(found)}, "
        f"and a reader has one schema. {fix}"
    )


def _differ_in_unit(one: str, other: str) -> bool:
    """Return whether both dtypes are timestamps, or both are durations."""
    kinds = {dtype.partition("[")[0] for dtype in (one, other)}
    return kinds in ({"datetime64"}, {"timedelta64"}) and "datetime64[D]" not in (one, other)


def _in_first_unit(column: Column, first: Attribute) -> Column:
    """Return the times in the first table's unit and name of the zone, where that is exact."""
    zones = {str(column.zone), str(first.zone)}
    if (
        None not in (column.zone, first.zone)
        and column.zone != first.zone
        and (len(zones) == 1 or all(map(_UTC.fullmatch, zones)))
    ):
        column = column.replaced(zone=first.zone, arrow=None, native=None)
    if column.dtype == first.dtype or not _differ_in_unit(column.dtype, first.dtype):
        return column
    check_times(column)
    with suppress(LossError):  # The change of dtype is reported.
        return in_unit(column, first.dtype)
    return column
