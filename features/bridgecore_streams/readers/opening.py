"""Opens a table of any library, and finds the columns that a reader has chosen."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from bridgecore import NoRouteError, convert
from bridgecore.extend import current_graph
from bridgecore.plugin import STANDARD, is_sparse
from bridgecore_numpy.hub import Array
from bridgecore_ragged import LAYOUT
from bridgecore_ragged.reading import AsRows
from bridgecore_streams.arguments import check_known
from bridgecore_streams.readers.columns import Given
from bridgecore_streams.readers.fields import Frames, IfPresent, fields_in, owners
from bridgecore_tables.column import Column, from_array
from bridgecore_tables.example import Example, count_rows
from bridgecore_tables.records import columns_of, is_records
from bridgecore_tables.sources import any_column
from bridgecore_tables.table import Table, Vector
from bridgecore_tables.targets import EXAMPLE
from bridgecore_tables.writer import text_names

NUMBERS = frozenset(map(np.dtype, STANDARD))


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


class Opener:
    """The part of a `Conformer` that finds columns. Its attributes are the reader's options."""

    columns: tuple[str, ...] | None
    dtype: str | dict[str, str] | None
    pad_values: dict[str, Any]
    ragged: tuple[str, ...]
    _chooser = "columns"

    @cached_property
    def _frames(self) -> Frames:
        return Frames()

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

    def _found_in(self, opened: Opened) -> Mapping[str, Given]:
        assert opened.table is not None
        found = self._by_name(opened.table) or self._described(opened.table)
        return {**found, **opened.rows} if opened.rows else found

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
            elif self.columns is None and not _has_names(value) and is_sparse(value):
                return {0: value}
            else:
                return value
        if self.columns is None:
            return value
        keys = {str(key): key for key in value}
        chosen, inner = {*self.columns}, [name for name in self.columns if name not in keys]
        fields = fields_in({name: value[keys[name]] for name in owners(inner, keys)}, inner)
        self._check_present(keys | fields)
        kept = {key: value[key] for key in value if str(key) in chosen}
        kept |= {name: fields[name] for name in inner if name in fields}
        kept = kept or {key: value[key] for key in islice(value, 1)}  # It gives the length.
        if isinstance(value, Example):
            return Example(kept, filter(None, map(value.declared, kept)), value.padding)
        return kept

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


def _has_names(value: object) -> bool:
    return hasattr(type(value), "columns") or hasattr(value, "index")


def _bare_arrays(value: object) -> dict[str, Array] | None:
    """Return a mapping's columns, if they are all NumPy arrays of numbers and have one length."""
    if type(value) is Example:
        if any((each := value.declared(name)) and each.categories is not None for name in value):
            return None
    elif not isinstance(value, dict):
        return None
    arrays, lengths = {}, set()
    for name, column in value.items():
        if type(column) is np.memmap:
            column = np.asarray(column)
        if type(column) is not np.ndarray or not column.ndim or column.dtype not in NUMBERS:
            return None
        arrays[str(name)] = column
        lengths.add(len(column))
    is_table = len(arrays) == len(value) and None not in value
    return arrays if is_table and len(lengths) == 1 else None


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


def _levels(table: Table) -> Iterator[tuple[str, Column]]:
    """Yield the named levels of an index, which are columns only if they are chosen."""
    for level in table.index():
        if level.index_name is not None:
            yield str(level.index_name), level.replaced(is_index=False)
    labels, name = table.span() or (range(0), None)
    if name is not None:
        yield str(name), from_array(name, np.arange(labels.start, labels.stop, labels.step))
