"""Gives every table of a source the schema of the first, or says which column differs."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bridgecore import Attribute, Example, LossError, NoRouteError, Schema, convert
from bridgecore.plugin import NUMERIC, Choice, count_rows
from bridgecore_numpy.hub.kernel import fill_value
from bridgecore_numpy.readers.field import Field
from bridgecore_numpy.readers.rows import Rows
from bridgecore_numpy.tables import Column, text_names
from bridgecore_numpy.tables.targets import EXAMPLE

VALID = "valid"
MASK = "{}_mask"


class Conformer:
    """Turns tables into `Rows`. The arguments are the reader's, with names as strings.

    Attributes:
        schema: What batches hold, once the first table is seen.
        fields: The part of it that comes from the source.
    """

    def __init__(
        self,
        columns: tuple[str, ...] | None,
        dtype: str | dict[str, str] | None,
        fill: Any,
        categories: dict[str, tuple[Any, ...]],
        pad_values: dict[str, Any],
        marks_padding: bool,
    ) -> None:
        self._columns, self._dtype, self._fill, self._categories = columns, dtype, fill, categories
        self.pad_values, self.marks_padding = pad_values, marks_padding
        self.schema: Schema | None = None
        self.fields: dict[str, Field] = {}

    def __call__(self, value: object) -> Rows:
        """Return a table's rows, which may share its memory. Rows that only pad it are left out."""
        table = convert(self._narrowed(value), "numpy.table", readonly=True).pinned()
        found = EXAMPLE.select(table)
        if self._columns is not None:
            named = [(str(i if c.name is None else c.name), c) for i, c in enumerate(found)]
            _check_known("columns", self._columns, [name for name, _ in named])
            places = {name: place for place, name in enumerate(self._columns)}
            found = [replace(column, name=name) for name, column in named if name in places]
            found.sort(key=lambda column: places[column.name])
        columns = dict(zip(text_names(found), found, strict=True))
        fields = self.fields if self.schema is not None else self._new_fields(columns)
        for name in sorted(columns.keys() ^ fields.keys()):
            raise LossError(
                f"Column {name!r} is {'missing' if name in fields else 'new'}, and a reader has "
                "one schema. Give all tables the same columns, or choose some with columns=."
            )
        rows = Rows({n: f.read(replace(columns[n], name=n)) for n, f in fields.items()}, len(table))
        if self.schema is None:
            self.schema, self.fields = self._schema_of(fields), fields
        return rows.view(0, len(rows) - value.padding) if isinstance(value, Example) else rows

    def count(self, value: Any) -> int:
        """Return how many rows a table has, without fixing the schema."""
        value = self._narrowed(value)
        if isinstance(value, Mapping):
            return count_rows(value)
        return len(convert(value, "numpy.table", readonly=True))

    def _narrowed(self, value: Any) -> Any:
        """Leave out a mapping's other entries before they are examined: they may be no columns."""
        if isinstance(value, (tuple, list)) and value and all(hasattr(v, "shape") for v in value):
            value = dict(enumerate(value))
        if self._columns is None or not isinstance(value, Mapping):
            return value
        _check_known("columns", self._columns, list(map(str, value)))
        kept = {key: value[key] for key in value if str(key) in self._columns}
        if isinstance(value, Example):
            return Example(kept, filter(None, map(value.declared, kept)), value.padding)
        return kept

    def _new_fields(self, columns: Mapping[str, Column]) -> dict[str, Field]:
        options = {"dtype": self._dtype, "fill": self._fill}
        for option, named in (
            *options.items(),
            ("categories", self._categories),
            ("pad_values", self.pad_values),
        ):
            _check_known(option, named if isinstance(named, dict) else (), list(columns))
        fields = {}
        for name in columns:
            dtype, fill = (o.get(name) if isinstance(o, dict) else o for o in options.values())
            named = isinstance(self._dtype, dict)
            pads = name in self.pad_values
            fields[name] = Field(dtype, named, fill, self._categories.get(name), pads)
        return fields

    def _schema_of(self, fields: Mapping[str, Field]) -> Schema:
        attributes = []
        for name, field in fields.items():
            assert field.attribute is not None
            attributes.append(field.attribute)
            if name in self.pad_values:
                _check_pad(field.attribute, self.pad_values[name])
                attributes.append(_added(MASK.format(name), (None,), "pad_values=", fields))
        if self.marks_padding:
            attributes.append(_added(VALID, (), "last_batch='pad'", fields))
        return Schema(attributes)


def _check_known(option: str, names: Iterable[str], known: list[str]) -> None:
    present = set(known)
    for name in names:
        if name not in present:
            close = difflib.get_close_matches(name, known, n=1)
            listing = ", ".join(map(repr, known[:20])) + ", ..." * (len(known) > 20)
            raise NoRouteError(
                f"{option}= names {name!r}, which is not among the columns read. "
                + (f"Did you mean {close[0]!r}?" if close else f"Use some of: {listing}.")
            )


def _added(name: str, shape: tuple[None, ...], option: str, taken: Mapping[str, Any]) -> Attribute:
    if name in taken:
        raise LossError(
            f"{option} adds the column {name!r}, and the source has one too. "
            "Rename it, or leave it out with columns=."
        )
    return Attribute(name, "bool", shape)


def _check_pad(attribute: Attribute, value: object) -> None:
    if attribute.dtype in NUMERIC:
        is_number = isinstance(value, (int, float, complex, np.number, np.bool_))
        fits = is_number and fill_value(value, Choice(attribute.dtype)) is not None
    else:
        fits = isinstance(value, {"string": str, "bytes": bytes}.get(attribute.dtype, ()))
    if not fits:
        raise LossError(
            f"pad_values= has {value!r} for column {attribute.name!r}, which does not fit its "
            f"{attribute.dtype} items. Pass a value of that type."
        )
