"""What `schema=` and `dtype=` ask of each column, beyond a dtype of numbers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bridgecore import ArgumentError, LossError
from bridgecore.extend import type_name
from bridgecore.plugin import NUMERIC
from bridgecore_tables import CATEGORY, column_dtype
from bridgecore_tables.codes import could_be_labels, words_in
from bridgecore_tables.column import TEXT, Column
from bridgecore_tables.holding import held, restored
from bridgecore_tables.schema import Attribute, Schema
from bridgecore_tables.sources import any_column
from bridgecore_tables.times import is_time, zone_name


class Wanted:
    """A call's `schema=`, with the categorical dtypes and units of time in its `dtype=`.

    Attributes:
        schema: The schema, or None.
        dtype: What is left of `dtype=`, which names only dtypes of numbers.
        named: What `dtype=` asks of a column, by its name as text.
        bare: What one `dtype=` asks of the columns that it suits.
    """

    def __init__(self, schema: object, dtype: Any) -> None:
        schema = Schema([schema]) if isinstance(schema, Attribute) else schema
        if not (schema is None or (isinstance(schema, Schema) and schema)):
            found = "empty" if isinstance(schema, Schema) else f"a {type_name(type(schema))}"
            raise ArgumentError(
                f"schema= takes a bridgecore.Schema with columns, and this is {found}. "
                "Make one with Schema.of(table), or Schema.from_dict(stored)."
            )
        self.schema, self.named, self.bare = schema, dict[str, Attribute](), None
        self._recast: set[str] = set()
        if not isinstance(dtype, Mapping):
            self.bare = _asked_by(dtype)
            self.dtype: Any = None if self.bare else dtype
            return
        self.named = {str(n): asked for n, each in dtype.items() if (asked := _asked_by(each))}
        numbers = {n: each for n, each in dtype.items() if str(n) not in self.named}
        self.dtype = numbers or None
        self._recast = {str(name) for name, each in numbers.items() if each is not None}

    def asks(self, name: str, column: Column, *, is_alone: bool = False) -> Attribute | None:
        """Return what `dtype=` asks of the column. One `dtype=` takes only those of its sort."""
        if name in self.named or self.bare is None or is_alone:
            return self.named.get(name, self.bare)
        dtype = self.schema[name].dtype if self.schema and name in self.schema else column.dtype
        if is_time(self.bare.dtype):
            return self.bare if dtype[:4] == self.bare.dtype[:4] else None
        return self.bare if column.dtype in (*TEXT, CATEGORY) else None

    def column(
        self, name: str, column: Column, *, decodes: bool = False, is_alone: bool = False
    ) -> Column:
        """Return the column as it is wanted.

        Args:
            name: Its name as text.
            column: The column.
            decodes: The result is a table, so numbers may be codes or counts on their way back.
            is_alone: The column is all or part of a bare tensor or vector.
        """
        if column.is_index:
            return column
        column = self._held(name, column, decodes, is_alone)
        is_named = name in (self.schema or ()) or self.asks(name, column, is_alone=is_alone)
        return column.replaced(exact=True) if column.is_time and is_named else column

    def _held(self, name: str, column: Column, decodes: bool, is_alone: bool) -> Column:
        own = self.schema.get(name) if self.schema else None
        asked = self.asks(name, column, is_alone=is_alone)
        is_numbers = column.dtype in NUMERIC and column.length > 0
        if asked is not None and is_time(asked.dtype):
            zone = asked.zone or (own or column).zone
            timed = Attribute(name, asked.dtype, column.shape, zone=zone)
            return restored(column, timed) if is_numbers else held(column, timed)
        if asked is not None and asked.categories is None:
            asked = None if own and own.categories is not None else _found(column, asked, decodes)
        if (attribute := asked or own) is None:
            return column
        is_plain = attribute.dtype in NUMERIC and attribute.categories is None
        if name in self._recast and is_numbers and is_plain:  # Its values are cast once, later.
            return held(column, replace(attribute, dtype=column.dtype))
        is_bare = is_alone and asked is None and column.name is None
        if decodes and is_numbers and (is_bare or _are_codes(column, attribute, asked is not None)):
            column = restored(column, attribute)
        else:
            column = held(column, attribute)
        # A categorical dtype of numbers keeps its numbers, as a categorical column does.
        return column.replaced(exact=False) if asked else column


def _are_codes(column: Column, attribute: Attribute, is_dtype: bool) -> bool:
    """Return whether a named column's numbers, on their way to a table, stand for something."""
    if attribute.categories is None or not could_be_labels(attribute):
        return True
    if is_dtype or column.first_row(null=False) is None:
        return False
    raise LossError(
        f"{column.title} holds numbers, and some of its categories look like numbers, so these "
        "may be codes or labels. Pass labels as text or as a categorical column, and codes as "
        "a bare tensor or as Example(columns, schema)."
    )


def _asked_by(dtype: Any) -> Attribute | None:
    """Return a categorical dtype or one of time as an attribute with no name."""
    if isinstance(dtype, Attribute):
        return dtype
    if (name := column_dtype(dtype)) is None:
        return None
    if name != CATEGORY:
        if not is_time(name):
            raise ArgumentError(
                f"dtype={dtype!r} has no fixed unit, or more than a unit. Name one alone, as in "
                "'datetime64[s]'. For a zone too, pass a dtype of pandas, Arrow or Polars."
            )
        zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
        return Attribute("", name, zone=zone_name(zone))
    words = getattr(dtype, "categories", None)
    if not hasattr(words, "shape"):
        return Attribute("", CATEGORY, ordered=getattr(dtype, "ordered", None) is True)
    # A dtype that lists its categories and has no such flag, as an Enum, orders them.
    ordered = bool(getattr(dtype, "ordered", True))
    words = any_column(None, words).whole().values.tolist()
    return Attribute("", "int64", categories=words, ordered=ordered)


def _found(column: Column, asked: Attribute, makes_table: bool) -> Attribute | None:
    """Return the column's own categories, sorted, for a dtype that lists none."""
    if column.declared:
        return None
    if not makes_table:
        raise ArgumentError(
            f"{column.title} is given a categorical dtype= that lists no categories, so its codes "
            "would differ from table to table. List them, or pass schema=Schema.of(train)."
        )
    try:
        words = sorted(words_in(column, column.length))
    except TypeError:
        raise LossError(
            f"{column.title} holds values that cannot be sorted. List its categories in dtype=."
        ) from None
    return replace(asked, dtype="int64", categories=tuple(words))
