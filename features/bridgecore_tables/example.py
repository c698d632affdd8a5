"""One batch of named columns, and how it is read as a table."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bridgecore import LossError, NoRouteError
from bridgecore.plugin import NUMERIC
from bridgecore.stored import reduced
from bridgecore_numpy.hub.pickling import portable
from bridgecore_tables.codes import labelled
from bridgecore_tables.column import TEXT, Column, stored
from bridgecore_tables.objects import OBJECTS, objects_of
from bridgecore_tables.schema import Attribute, ByName, Schema, count_rows
from bridgecore_tables.sources import MappedColumns, any_column, attribute
from bridgecore_tables.table import Table

__all__ = ["Attribute", "ColumnMap", "Example", "Schema", "count_rows", "example_column"]

_NUMBERS = re.compile(r"(\w*list(_view)?<[^<>]*?: )+(bool|u?int\d+|\w*float|double)\b[^<]*")


class Example(ByName):
    """One batch: columns of one length, by name or by position.

    The columns are kept as they are given. Each may be a dense or sparse tensor of any framework
    and rank, a list, or a table library's column.

    Args:
        columns: The columns by name.
        schema: Attributes for some or all columns. It is the way to say that codes are
            categories, or that times have a zone. The others are found from the columns.
        padding: How many rows at the end only fill the batch.
    """

    __module__ = "bridgecore"
    __slots__ = ("_declared", "_schema", "padding")

    def __init__(
        self,
        columns: Mapping[str, Any],
        schema: Schema | Iterable[Attribute] = (),
        padding: int = 0,
    ) -> None:
        self._items = dict(columns)
        self._declared = schema if isinstance(schema, Schema) else Schema(schema)
        self._schema: Schema | None = None
        self.padding = padding
        for name in self._items:
            if not isinstance(name, str):
                raise NoRouteError(f"An Example's names are strings, and {name!r} is not. Use one.")
        if unknown := [name for name in self._declared if name not in self._items]:
            raise NoRouteError(f"The schema names {unknown[0]!r}, which is no column. Remove it.")
        rows = count_rows(self._items)
        if not 0 <= padding <= rows:
            raise LossError(f"padding={padding} does not fit {rows} rows. Pass 0 to {rows}.")

    @classmethod
    def unchecked(cls, columns: dict[str, Any], schema: Schema, padding: int = 0) -> Example:
        """Wrap columns that are known to have one length, and a schema that describes them all."""
        example = object.__new__(cls)
        example._items, example.padding = columns, padding
        example._declared = example._schema = schema
        return example

    @classmethod
    def each(cls, batches: Iterable[dict[str, Any]], schema: Schema) -> Iterator[Example]:
        """Yield what `unchecked` gives for each batch, in half the time of a call for each."""
        new = object.__new__
        for columns in batches:
            example = new(cls)
            example._items, example.padding = columns, 0
            example._declared = example._schema = schema
            yield example

    @property
    def num_rows(self) -> int:
        """The length of each column, padding included."""
        return count_rows(self._items)

    @property
    def schema(self) -> Schema:
        """What each column holds."""
        if self._schema is None:
            self._schema = Schema(
                self._declared.get(name) or attribute(name, column)
                for name, column in self._items.items()
            )
        return self._schema

    def declared(self, name: str) -> Attribute | None:
        """Return the column's attribute if it was given, without looking at the column."""
        return self._declared.get(name)

    def __copy__(self) -> Example:
        return Example(self._items, self._declared, self.padding)

    def __reduce__(self) -> tuple[Any, ...]:
        columns = {name: portable(column) for name, column in self._items.items()}
        return reduced(Example, columns, self._declared, self.padding)

    # Comparing columns gives arrays, not an answer.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        padding = f", padding={self.padding}" if self.padding else ""
        return f"<Example of {self.num_rows} rows: {', '.join(self._items)}{padding}>"


class ColumnMap:
    """A mapping that the caller gave to a table target, which takes it as one table."""

    def __init__(self, columns: Mapping[Any, Any]) -> None:
        self.columns = columns


def as_table(example: Example) -> Table:
    """Return the table for an Example, with the categories and zones that its schema declares."""
    return MappedColumns(example, lambda name: example_column(example, name))


def example_column(example: Example, name: str) -> Column:
    """Return one column of an Example."""
    column, attribute = any_column(name, example[name]), example.declared(name)
    if attribute is not None and attribute.arrow_type is not None:
        column = _read_from_arrow(column, example[name], attribute.arrow_type)
    is_objects = attribute is not None and attribute.dtype in (*TEXT, "object")
    if (
        attribute
        and is_objects
        and column.dtype in NUMERIC
        and column.first_row(null=False) is None
    ):
        # With only nulls, or no rows, nothing but the schema says that these are no numbers.
        nones = np.full((column.length, *column.shape), None)
        nulls = np.ones(nones.shape, bool)
        facts = {"obstacle": OBJECTS, "flaw": "has only nulls.", "arrow_type": attribute.arrow_type}
        return stored(name, attribute.dtype, nones, nulls, **facts)
    return _declared(column, attribute)


def _read_from_arrow(column: Column, value: Any, datatype: Any) -> Column:
    """Return objects with their Arrow type. Maps and empty lists look like numbers."""
    is_objects = isinstance(value, (list, tuple)) or getattr(value, "dtype", None) == np.dtype("O")
    is_embedding = column.shape and column.dtype != "object" and _NUMBERS.fullmatch(str(datatype))
    if not is_objects or (is_embedding and column.first_row(null=False) is not None):
        return column
    if column.shape or column.dtype not in ("object", "number"):
        values = objects_of(value)
        nulls = np.array([item is None for item in values], bool)
        flaw = (
            f"holds {datatype} values, from row 0. Encode the column as numbers, or leave it out."
        )
        column = stored(column.name, "object", values, nulls, obstacle=OBJECTS, flaw=flaw)
    return column.replaced(arrow_type=datatype)


def _declared(column: Column, attribute: Attribute | None) -> Column:
    if attribute is None:
        return column
    if attribute.counted and column.is_time:
        column = column.replaced(exact=True)
    if attribute.zone is not None and column.dtype.startswith("datetime64"):
        return column.replaced(zone=attribute.zone, arrow=None, native=None)
    if attribute.categories is None or column.vocabulary is not None:
        return column
    return labelled(column, attribute)
