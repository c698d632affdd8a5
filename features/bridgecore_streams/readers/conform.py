"""Gives every table of a source the schema of the first, or says which column differs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from bridgecore import ArgumentError, BridgeError, LossError
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub import NumpyDType
from bridgecore_ragged.reading import AsRows
from bridgecore_streams.arguments import check_known
from bridgecore_streams.readers.columns import ColumnReader, Given, cast_dtype, of_numbers
from bridgecore_streams.readers.fields import IfPresent, owner
from bridgecore_streams.readers.groups import Group, Groups
from bridgecore_streams.readers.lists import ListForm, lists_of
from bridgecore_streams.readers.opening import Opened, Opener
from bridgecore_streams.readers.rows import Rows, storage_of
from bridgecore_streams.readers.sizes import sizes_of
from bridgecore_tables.column import Column, from_array
from bridgecore_tables.example import Attribute, Schema
from bridgecore_tables.holding import blank
from bridgecore_tables.times import check_unit
from bridgecore_tables.wanted import Wanted

VALID = "valid"
# How far a stream is read ahead for a column's first value, and the least that a table counts for.
_PREVIEW_BYTES, _TABLE_BYTES = 64 << 20, 64 << 10
_MOST_PLANNED_COLUMNS = 4096

Signature = tuple[tuple[str, NumpyDType, tuple[int, ...]], ...]
"""The name, dtype and shape of a row for each column, where all are bare arrays."""


@dataclass(eq=False)
class Conformer(Opener):
    """Turns tables into `Rows` of one schema. The arguments are the reader's, with names as text.

    Attributes:
        required: The reader's `schema=`.
        groups: Renames and joins columns once they are read. All else uses their own names.
        schema: What batches hold, once the first table is read.
        readers: The reader of each of the source's columns. Bare arrays that no option changes
            need none, until a table differs from the first.
        outputs: What makes each column of the rows, which differs from `readers` under `groups`.
    """

    columns: tuple[str, ...] | None
    dtype: str | dict[str, str] | None
    fill: object
    categories: dict[str, tuple[Any, ...]]
    pad_values: dict[str, Any]
    ragged: tuple[str, ...]
    marks_padding: bool
    required: Schema | None = None
    groups: Groups | None = None
    schema: Schema | None = None
    readers: dict[str, ColumnReader] = field(default_factory=dict)
    outputs: Mapping[str, ColumnReader | Group] = field(default_factory=dict)
    _dtypes: dict[str, str] = field(default_factory=dict)
    _previewed: int = 0
    _wanted: Wanted | None = None
    _plain: Signature | None = None

    def __post_init__(self) -> None:
        if self.required is None and self.dtype is None:
            return
        wanted = Wanted(self.required, self.dtype)
        if wanted.schema or wanted.named or wanted.bare:
            self._wanted, self.dtype = wanted, wanted.dtype
        for name in self.categories:
            if name in wanted.named or wanted.schema:
                raise ArgumentError(
                    f"categories= names {name!r}, which schema= or dtype= already describes. "
                    "Declare its categories in one place."
                )
        if wanted.schema is not None:
            chosen = [owner(name, wanted.schema) or name for name in self.columns or ()]
            check_known("columns", chosen, wanted.schema, "column of the schema")
            self._chooser = "columns" if self.columns else "schema"
            self.columns = IfPresent(self.columns or wanted.schema)

    def require_all(self) -> None:
        """Make a missing column an error. One table that lacks it has not drifted, but is wrong."""
        self.columns = self.columns and tuple(self.columns)

    def read(self, opened: Opened, *, copy: bool = False, joins: bool = True) -> Rows:
        """Return a table's rows, without its padding. Unless `copy`, they may share its memory.

        Without `joins`, the caller applies `groups`.
        """
        columns = self._columns_of(opened)
        if self._is_plain(columns):
            rows = Rows({**columns}, {}, self._dtypes, opened.length)  # type: ignore[dict-item]
        else:
            rows = self._by_readers(columns, opened.length)
            if opened.table is not None:
                rows.owns_objects = self.fill is None and not any(
                    map(_shares_objects, columns.values())
                )
        if opened.padding:
            rows = rows.view(0, opened.length - opened.padding)
        if self.groups and joins:
            return self.groups.apply(rows, copy=copy)
        return rows.copy() if copy and not (opened.is_own and _is_final(rows)) else rows

    def _is_plain(self, columns: Mapping[str, Given]) -> bool:
        """Return whether the columns are rows as they are. If the first are, fix the schema."""
        if self.readers or (self.schema is not None and self._plain is None):
            return False
        signature = _signature(columns)
        if signature and self.schema is None and (planned := self._plan_for(signature)):
            self._plain, (self.schema, self._dtypes) = signature, planned
        return signature is not None and signature == self._plain

    def _plan_for(self, signature: Signature) -> tuple[Schema, dict[str, str]] | None:
        if isinstance(self.dtype, dict) or isinstance(self.fill, dict) or self._wanted:
            return None
        reshapes = self.categories or self.pad_values or self.ragged or self.groups
        return None if reshapes or self.marks_padding else _planned(signature, self.dtype)

    def _by_readers(self, columns: Mapping[str, Given], length: int) -> Rows:
        if self._plain and not self.readers:
            first = {name: np.empty((0, *shape), dtype) for name, dtype, shape in self._plain}
            readers = self._new_readers(first)
            for name, reader in readers.items():
                reader.read(first[name])
            self.readers = self.outputs = readers
        readers = self.readers or self._new_readers(columns if self.schema is None else ())
        if columns.keys() != readers.keys():
            name = min(columns.keys() ^ readers.keys())
            raise LossError(
                f"Column {name!r} is {'missing' if name in readers else 'new'}, and a reader has "
                "one schema. Give all tables the same columns, or choose some with columns=."
            )
        rows = Rows({}, {}, self._dtypes, length)
        for name, reader in readers.items():
            rows.values[name], nulls = reader.read(columns[name])
            if nulls is not None:
                rows.nulls[name] = nulls
        if self.schema is None:
            self._fix_schema(readers)
        return rows

    def preview(self, opened: Opened) -> bool:
        """Take the types that one of the first tables shows, and return whether to look no further.

        A column of nulls or empty lists has only a guessed type, which later values may not fit.
        """
        if not opened.length:
            return False
        is_first = not (self.readers or self.pad_values or self.ragged)
        if is_first and opened.table is None:
            return True
        try:
            columns = self._columns_of(opened)
            if is_first and {*map(type, columns.values())} == {np.ndarray}:
                return True
            readers = self.readers or self._new_readers(columns)
            undecided = [name for name, reader in readers.items() if reader.attribute is None]
            shown = [n for n in undecided if n in columns and readers[n].is_shown_by(columns[n])]
            if not self.readers and shown == undecided:
                return True
            self.readers = readers
            for name in shown:
                readers[name].read(columns[name])
        except BridgeError:
            return True  # Reading the table raises it again, with the table's place.
        self._previewed += max(_TABLE_BYTES, sum(map(_size, columns.values())))
        return shown == undecided or self._previewed >= _PREVIEW_BYTES

    def _columns_of(self, opened: Opened) -> Mapping[str, Given]:
        if opened.columns is None:
            opened.columns = self._found_in(opened)
        if self._wanted is not None and not opened.is_held:
            opened.columns = self._held(self._wanted, opened.columns, opened.length)
            opened.is_held, opened.is_own = True, False
        return opened.columns

    def _held(self, wanted: Wanted, found: Mapping[str, Given], length: int) -> dict[str, Given]:
        """Return the columns as `schema=` and `dtype=` describe them, with nulls where missing."""
        columns: dict[str, Given] = {}
        for name in self.columns or found:
            own = wanted.schema.get(name) if wanted.schema else None
            given = (
                found[name] if name in found else blank(own or Attribute(name, "object"), length)
            )
            column = from_array(name, given) if isinstance(given, np.ndarray) else given
            held = column if isinstance(column, AsRows) else wanted.column(name, column)
            if isinstance(held, Column) and held.is_time:
                check_unit(held)
            columns[name] = given if held is column else held
        return columns

    def _new_readers(self, names: Collection[str]) -> dict[str, ColumnReader]:
        dtype, fill, categories, pads = self.dtype, self.fill, self.categories, self.pad_values
        options = {"dtype": dtype, "fill": fill, "categories": categories, "pad_values": pads}
        if self.ragged:
            options["layout"] = dict.fromkeys(self.ragged)
        wanted = self._wanted
        for option, named in (*options.items(), ("dtype", wanted and wanted.named)):
            if named and isinstance(named, dict) and self.schema is None:
                check_known(option, named, names)
        joined = self.groups.joined if self.groups else ()
        readers = {}
        for name in names:
            own = dtype.get(name) if isinstance(dtype, dict) else None if name in joined else dtype
            stored = wanted.schema.get(name) if wanted and wanted.schema else None
            # The reader casts a list's items and codes, which `Wanted` leaves as they are.
            is_left = own is None and stored and (None in stored.shape or stored.categories)
            readers[name] = ColumnReader(
                name,
                stored.dtype if stored and is_left and stored.dtype in NUMERIC else own,
                bool(is_left) or isinstance(dtype, dict),
                fill.get(name) if isinstance(fill, dict) else fill,
                categories.get(name),
                ListForm(name, pads) if name in pads or name in self.ragged else None,
            )
        return readers

    def _fix_schema(self, readers: dict[str, ColumnReader]) -> None:
        self._dtypes.update({n: r.attribute.dtype for n, r in readers.items() if r.attribute})
        attributes, outputs = [], self.groups.outputs(readers) if self.groups else readers
        for name, output in outputs.items():
            held = output.attribute
            assert held is not None
            held = held if held.name == name else replace(held, name=name)
            own, *masks = output.form.attributes(held) if output.form else [held]
            attributes += [own, *(_added(mask, "pad_values=", outputs) for mask in masks)]
        if self.marks_padding:
            attributes.append(_added(Attribute(VALID, "bool"), "last_batch='pad'", outputs))
        self.schema, self.readers, self.outputs = Schema(attributes), readers, outputs


def _signature(columns: Mapping[str, Given]) -> Signature | None:
    found = []
    for name, column in columns.items():
        if type(column) is not np.ndarray:
            return None
        found.append((name, column.dtype, column.shape[1:]))
    return tuple(found) if len(found) <= _MOST_PLANNED_COLUMNS else None


@lru_cache(maxsize=32)
def _planned(signature: Signature, asked: str | None) -> tuple[Schema, dict[str, str]] | None:
    """Return the schema of such arrays and its dtypes, unless `dtype=` casts one of them."""
    attributes = [of_numbers(*column) for column in signature]
    if any(cast_dtype(each.dtype, asked, False) != each.dtype for each in attributes):
        return None
    return Schema(attributes), {each.name: each.dtype for each in attributes}


def _is_final(rows: Rows) -> bool:
    """Return whether batches can hold these arrays as they are."""
    for name, column in rows.values.items():
        is_writable = isinstance(column, np.ndarray) and column.flags.writeable
        if not (is_writable and column.dtype == storage_of(rows.dtypes[name])):  # type: ignore[union-attr]
            return False
    return True


def _shares_objects(column: Given) -> bool:
    """Return whether the column gives lists or dicts that its source holds too."""
    if not isinstance(column, Column) or (column.vocabulary or column).dtype != "object":
        return False
    return column.arrow is None or column.vocabulary is not None


def _size(column: Given) -> int:
    if isinstance(column, np.ndarray):
        return column.nbytes
    column = lists_of("", column).items if isinstance(column, AsRows) else column
    if column.arrow is not None:
        from bridgecore_tables.arrow import nbytes

        return nbytes(column.arrow)
    if column.storage().hasobject:
        return int(sizes_of(column.whole().values, column.dtype).sum())
    return 0 if column.sparse is not None else column.nbytes


def _added(attribute: Attribute, option: str, taken: Collection[str]) -> Attribute:
    if attribute.name in taken:
        raise LossError(
            f"{option} adds the column {attribute.name!r}, and the source has one too. "
            "Rename it, or leave it out with columns=."
        )
    return attribute
