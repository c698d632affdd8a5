"""Gives every table of a source the schema of the first, or says which column differs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from bridgecore import ArgumentError, BridgeError, LossError, NoRouteError, convert
from bridgecore.extend import current_graph
from bridgecore.plugin import NUMERIC, STANDARD, is_sparse
from bridgecore_numpy.hub import Array
from bridgecore_ragged import LAYOUT
from bridgecore_ragged.reading import AsRows
from bridgecore_streams.arguments import check_known
from bridgecore_streams.readers.columns import ColumnReader, Given
from bridgecore_streams.readers.fields import Frames, IfPresent, fields_in, owner, owners
from bridgecore_streams.readers.groups import Group, Groups
from bridgecore_streams.readers.lists import ListForm, lists_of
from bridgecore_streams.readers.rows import Rows, storage_of
from bridgecore_streams.readers.sizes import sizes_of
from bridgecore_tables.column import Column, from_array
from bridgecore_tables.example import Attribute, Example, Schema, count_rows
from bridgecore_tables.holding import blank
from bridgecore_tables.records import columns_of, is_records
from bridgecore_tables.sources import any_column
from bridgecore_tables.table import Table, Vector
from bridgecore_tables.targets import EXAMPLE
from bridgecore_tables.times import check_unit
from bridgecore_tables.wanted import Wanted
from bridgecore_tables.writer import text_names

VALID = "valid"
NUMBERS = frozenset(map(np.dtype, STANDARD))
# How far a stream is read ahead for a column's first value, and the least that a table counts for.
_PREVIEW_BYTES, _TABLE_BYTES = 64 << 20, 64 << 10


class OwnArrays(dict[str, Array]):
    """A table of NumPy arrays that nothing else refers to, so a reader need not copy them.

    A table source may yield one in place of a table. The arrays are writable and row-major.
    """

    __module__ = "bridgecore.streams"


@dataclass(slots=True)
class Opened:
    """A source's table. Its columns are examined when they are first needed.

    Attributes:
        length: Its rows, with the `padding` at their end.
        columns: The chosen columns by name.
        table: What describes them, unless all are bare arrays.
        is_own: The arrays are `OwnArrays`.
        rows: The columns of lists for which `table` has only placeholders.
        is_held: The columns have been held to the reader's `schema=`.
    """

    length: int
    padding: int
    columns: Mapping[str, Given] | None
    table: Table | None = None
    is_own: bool = False
    rows: Mapping[str, AsRows] | None = None
    is_held: bool = False


@dataclass(eq=False)
class Conformer:
    """Turns tables into `Rows` of one schema. The arguments are the reader's, with names as text.

    Attributes:
        required: The reader's `schema=`.
        groups: Renames and joins columns once they are read. All else uses their own names.
        schema: What batches hold, once the first table is read.
        readers: The reader of each column that comes from the source.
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
    _frames: Frames = field(default_factory=Frames)
    _dtypes: dict[str, str] = field(default_factory=dict)
    _previewed: int = 0
    _wanted: Wanted | None = None
    _chooser: str = "columns"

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

    def open(self, value: object) -> Opened:
        """Return a table of any library with its length, without fixing the schema."""
        is_own = type(value) is OwnArrays
        if self.columns is not None or not (is_own or type(value) is dict):
            value = self._narrowed(value)
        padding = value.padding if type(value) is Example else 0
        arrays = _bare_arrays(value)
        if arrays is None:
            value, rows = (
                self._without_rows(value) if isinstance(value, (dict, Example)) else (value, None)
            )
            table = _table(value).pinned()
            return Opened(len(table), padding, None, table, rows=rows)
        length = len(next(iter(arrays.values())))
        if self.columns is not None:
            arrays = {name: arrays[name] for name in self.columns if name in arrays}
        return Opened(length, padding, arrays, None, is_own)

    def read(self, opened: Opened, *, copy: bool = False, joins: bool = True) -> Rows:
        """Return a table's rows, without its padding. Unless `copy`, they may share its memory.

        Without `joins`, the caller applies `groups`.
        """
        columns = self._columns_of(opened)
        readers = self.readers or self._new_readers(columns if self.schema is None else ())
        if columns.keys() != readers.keys():
            name = min(columns.keys() ^ readers.keys())
            raise LossError(
                f"Column {name!r} is {'missing' if name in readers else 'new'}, and a reader has "
                "one schema. Give all tables the same columns, or choose some with columns=."
            )
        rows = Rows({}, {}, self._dtypes, opened.length)
        for name, reader in readers.items():
            rows.values[name], nulls = reader.read(columns[name])
            if nulls is not None:
                rows.nulls[name] = nulls
        if self.schema is None:
            self._fix_schema(readers)
        if opened.padding:
            rows = rows.view(0, opened.length - opened.padding)
        if opened.table is not None:
            rows.owns_objects = self.fill is None and not any(
                map(_shares_objects, columns.values())
            )
        if self.groups and joins:
            return self.groups.apply(rows, copy=copy)
        return rows.copy() if copy and not (opened.is_own and _is_final(rows)) else rows

    def preview(self, opened: Opened) -> bool:
        """Take the types that one of the first tables shows, and return whether to look no further.

        A column of nulls or empty lists has only a guessed type, which later values may not fit.
        """
        if not opened.length:
            return False
        if opened.table is None and not (self.readers or self.pad_values or self.ragged):
            return True
        try:
            columns = self._columns_of(opened)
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
            assert opened.table is not None
            found = self._by_name(opened.table) or self._described(opened.table)
            opened.columns = {**found, **opened.rows} if opened.rows else found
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

    def _check_present(self, known: Collection[str]) -> None:
        if not isinstance(self.columns, IfPresent):
            check_known(self._chooser, self.columns or (), known)

    def _by_name(self, table: Table) -> dict[str, Given] | None:
        """Return the chosen columns without describing plain numbers, if all names are ordinary."""
        if not (numbers := table.numbers()):
            return None
        places = {name: place for place, name in enumerate(table.names())}
        if len(places) < len(numbers) or set(map(type, places)) != {str}:
            return None
        columns: dict[str, Given] = {}
        for name in self.columns or places:
            if name not in places or name.startswith("__index_level_"):
                return None
            array = numbers[places[name]]
            columns[name] = table.column(places[name]) if array is None else array
        return columns

    def _described(self, table: Table) -> dict[str, Column]:
        found = EXAMPLE.select(table)
        if self.columns is not None:
            named = [(str(i if c.name is None else c.name), c) for i, c in enumerate(found)]
            if missing := {*self.columns} - dict(named).keys():
                named += [(name, level) for name, level in _levels(table) if name in missing]
                fields = fields_in({name: Vector(None, [c]) for name, c in named}, missing)
                named += [(name, any_column(name, each)) for name, each in fields.items()]
            self._check_present(dict(named))
            places = {name: place for place, name in enumerate(self.columns)}
            found = [_named(column, name) for name, column in named if name in places]
            found.sort(key=lambda column: places[column.name])
        names = zip(text_names(found), found, strict=True)
        return {name: _named(column, name) for name, column in names}

    def _narrowed(self, value: Any) -> object:
        """Leave out a mapping's other entries before they are examined: they may be no columns."""
        if is_records(value):
            value = columns_of(value)
        elif isinstance(value, (tuple, list)):
            if not (value and all(hasattr(column, "shape") for column in value)):
                return value
            value = dict(enumerate(value))
        elif not isinstance(value, (dict, Example)):
            if isinstance(value, Mapping):
                value = dict(value)  # Iterating over a TensorDict gives its rows.
            # As a table, a sparse matrix would have dense columns. A frame's have names, and stay.
            elif self.columns is None and not hasattr(value, "index") and is_sparse(value):
                return {0: value}
            else:
                return value
        if self.columns is None:
            return value
        keys = {str(key): key for key in value}
        wanted = owners(self.columns, keys)
        fields = fields_in({name: value[keys[name]] for name in wanted}, self.columns)
        self._check_present(keys | fields)
        kept = {key: value[key] for key in value if str(key) in self.columns}
        kept |= {n: fields[n] for n in self.columns if n in fields and n not in keys}
        kept = kept or {key: value[key] for key in islice(value, 1)}  # It gives the length.
        if isinstance(value, Example):
            return Example(kept, filter(None, map(value.declared, kept)), value.padding)
        return kept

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

    def _without_rows(self, value: Mapping[Any, Any]) -> tuple[object, dict[str, AsRows]]:
        """Set aside a mapping's ragged tensors and chosen lists, and make its frames matrices."""
        graph, rows, rest = current_graph(), {}, {}
        for key, column in value.items():
            if type(column) is list:
                is_rows = str(key) in self.pad_values or str(key) in self.ragged
            else:
                kind = None if isinstance(column, np.ndarray) else graph.leaf_kind(column)
                is_rows = kind is not None and kind.layout == LAYOUT
                if kind and kind.layout == "table":
                    rest[key] = self._frames.matrix(str(key), column, self.dtype)
            if is_rows:
                rows[str(key)], rest[key] = (
                    AsRows(column),
                    np.zeros(count_rows({key: column}), bool),
                )
        if rest and isinstance(value, Example):
            declared = (value.declared(name) for name in value if name not in rest)
            return Example({**value, **rest}, filter(None, declared), value.padding), rows
        return {**value, **rest} if rest else value, rows


def _bare_arrays(value: object) -> dict[str, Array] | None:
    """Return a mapping's columns, if they are all NumPy arrays of numbers and have one length."""
    if type(value) is Example:
        if any((each := value.declared(name)) and each.categories is not None for name in value):
            return None
    elif not isinstance(value, dict):
        return None
    arrays = {}
    for name, column in value.items():
        if type(column) is np.memmap:
            column = np.asarray(column)
        if type(column) is not np.ndarray or not column.ndim or column.dtype not in NUMBERS:
            return None
        arrays[str(name)] = column
    is_table = len(arrays) == len(value) and None not in value
    return arrays if is_table and len(set(map(len, arrays.values()))) == 1 else None


def _is_final(rows: Rows) -> bool:
    """Return whether batches can hold these arrays as they are."""
    return all(
        isinstance(column, np.ndarray)
        and column.flags.writeable
        and column.dtype == storage_of(rows.dtypes[name])
        for name, column in rows.values.items()
    )


def _shares_objects(column: Given) -> bool:
    """Return whether the column gives lists or dicts that its source holds too."""
    if not isinstance(column, Column) or (column.vocabulary or column).dtype != "object":
        return False
    return column.arrow is None or column.vocabulary is not None


def _table(value: object) -> Table:
    table = convert(value, "numpy.table", readonly=True)
    if not isinstance(table, Table):
        raise NoRouteError(
            f"This {type(value).__name__} holds mappings, and a column is an array, a list or a "
            "frame. Pass one flat mapping of columns, or choose fields, as in columns=['pos.x']."
        )
    return table


def _named(column: Column, name: str) -> Column:
    return (
        column if type(column.name) is str and column.name == name else column.replaced(name=name)
    )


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


def _levels(table: Table) -> Iterator[tuple[str, Column]]:
    """Yield the named levels of an index, which are columns only if they are chosen."""
    for level in table.index():
        if level.index_name is not None:
            yield str(level.index_name), level.replaced(is_index=False)
    labels, name = table.span() or (range(0), None)
    if name is not None:
        yield str(name), from_array(name, np.arange(labels.start, labels.stop, labels.step))


def _added(attribute: Attribute, option: str, taken: Collection[str]) -> Attribute:
    if attribute.name in taken:
        raise LossError(
            f"{option} adds the column {attribute.name!r}, and the source has one too. "
            "Rename it, or leave it out with columns=."
        )
    return attribute
