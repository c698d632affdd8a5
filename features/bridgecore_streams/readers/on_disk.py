"""Tables with arrays on disk, of which only the rows that are due are read and cast."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from bridgecore.extend import packages_of
from bridgecore_streams.arguments import check_known
from bridgecore_streams.readers.batches import block_of
from bridgecore_streams.readers.conform import Conformer
from bridgecore_streams.readers.disk_arrays import (
    MEASURED_ROWS,
    DiskArray,
    MappedArray,
    disk_array,
    is_in_memory,
)
from bridgecore_streams.readers.fields import IfPresent, fields_in, owners
from bridgecore_streams.readers.items import has_columns
from bridgecore_streams.readers.opening import OwnArrays
from bridgecore_streams.readers.rows import Positions, Rows
from bridgecore_streams.readers.sizes import deep_size, estimate
from bridgecore_streams.readers.sources import Indexed
from bridgecore_tables.example import Example, Schema, count_rows
from bridgecore_tables.records import is_records

# Chunks are joined up to the first two limits. One that is too large to hold is read in parts.
_PIECE_BYTES, _PIECE_ROWS = 1 << 20, 8192
_LARGEST_SHUFFLED, _LARGEST = 32 << 20, 256 << 20

_packages: Callable[[type], list[str]] = lru_cache(maxsize=256)(packages_of)


def on_disk(source: Any, conformer: Conformer, *, shuffles: bool) -> Mapped | Chunks | None:
    """Return what reads a table with arrays on disk, or a list of such mappings."""
    if type(source) is list and source and isinstance(source[0], Mapping):
        if is_records(source) or (first := _table(source[0], conformer)) is None:
            return None
        tables = [first, *(_table(each, conformer) for each in source[1:])]
        return Chunks([t for t in tables if t], shuffles) if all(tables) else None
    if (table := _table(source, conformer)) is None:
        return None
    conformer.require_all()
    is_mapped = all(isinstance(array, MappedArray) for array in table.arrays.values())
    return Mapped(conformer, table) if is_mapped else Chunks([table], shuffles)


def by_parts(tables: Iterable[object], conformer: Conformer) -> Iterator[object]:
    """Yield a stream's tables, each in parts if it has arrays on disk."""
    tables = iter(tables)
    try:
        for each in tables:
            if (table := _table(each, conformer, _PIECE_BYTES)) is None:
                yield each
            else:
                yield from map(table.take, _cut(table, _LARGEST_SHUFFLED))
    finally:
        if isinstance(tables, Generator):
            tables.close()


def _table(source: Any, conformer: Conformer, least: int = 0) -> DiskTable | None:
    """Return the table if it has an array on disk. A map of under `least` bytes may not count."""
    if isinstance(source, dict) and all(is_in_memory(each, least) for each in source.values()):
        return None
    if type(source) is not dict:
        if array := disk_array(source):
            return DiskTable({None: array}, source.shape[0])
        if isinstance(source, (tuple, list)) and source and all(map(_is_array, source)):
            source = dict(enumerate(source))
        elif "zarr" in _packages(type(source)) and hasattr(source, "arrays"):
            source = {name: source[name] for name in sorted(source)}
        elif not _is_mapping(source):
            return None
    columns = _chosen(dict(source), conformer.columns)
    found = {name: disk_array(column) for name, column in columns.items()}
    if not (arrays := {name: array for name, array in found.items() if array}):
        return None
    table = DiskTable(arrays, count_rows(columns))
    table.hold(columns, conformer, source if isinstance(source, Example) else None)
    return table


def _is_array(value: object) -> bool:
    return hasattr(type(value), "shape") and not has_columns(value)


def _is_mapping(value: object) -> bool:
    """Other mappings, such as that of an .npz file, may load each value that is looked at."""
    if isinstance(value, Example):
        return not value.padding
    is_known = isinstance(value, dict) or bool({"h5py", "xarray"} & {*_packages(type(value))})
    return is_known and isinstance(value, Mapping)


def _chosen(columns: dict[Any, Any], names: tuple[str, ...] | None) -> dict[str, Any]:
    """Return the columns by their names as text, or none if that is for the conformer to refuse."""
    named = {str(key): column for key, column in columns.items()}
    if len(named) < len(columns):
        return {}
    if names is None:
        return named
    # Fields of a column in memory are found only if some other column is on disk.
    held = {name: named[name] for name in owners(names, named)}
    if not any(isinstance(c, Mapping) or disk_array(c) for c in held.values()):
        return {}
    named |= fields_in(held, names)
    if not isinstance(names, IfPresent):
        check_known("columns", names, named)
    return {name: named[name] for name in names if name in named}


class DiskTable:
    """Arrays on disk by name, with the columns in memory beside them. None names a bare array."""

    def __init__(self, arrays: Mapping[Any, DiskArray], length: int) -> None:
        self.arrays, self.length = arrays, int(length)
        self.width = sum(array.width for array in arrays.values())
        self._names: list[Any] = [*arrays]
        self._given: dict[str, Any] = {}
        self._held: tuple[Conformer, Rows] | None = None
        self._declared: list[Any] = []

    def hold(self, columns: dict[str, Any], options: Conformer, example: Example | None) -> None:
        """Examine the columns in memory once, so that every part of them has the same type."""
        self._names, lists = [*columns], {*options.pad_values, *options.ragged}
        if isinstance(options.required, Schema):
            lists |= {name for name, each in options.required.items() if None in each.shape}
        rest = {name: column for name, column in columns.items() if name not in self.arrays}
        # What these two become depends on the reader's options.
        self._given = {n: c for n, c in rest.items() if n in lists or has_columns(c)}
        rest = {name: column for name, column in rest.items() if name not in self._given}
        declared = {n: each for n in columns if example and (each := example.declared(n))}
        if rest:
            plain = Conformer(None, None, None, {}, {}, (), False)
            known = [each for name, each in declared.items() if name in rest]
            self._held = plain, plain.read(plain.open(Example(rest, known)))
            declared |= plain.schema or {}
            sizes = self._held[1].sizes(text=False)
            self.width += sizes if isinstance(sizes, int) else estimate(sizes.sum(), self.length)
        first = range(min(self.length, MEASURED_ROWS))
        for column in self._given.values():
            self.width += estimate(deep_size(_rows_at(column, first)), len(first))
        self._declared = [a for a in declared.values() if a.categories or a.zone or a.arrow_type]

    def take(self, where: Positions) -> object:
        """Return a table of these rows."""
        found: dict[Any, Any] = {name: array.take(where) for name, array in self.arrays.items()}
        if None in found:
            return found[None]
        if self._held:
            conformer, rows = self._held
            found |= block_of(rows.take(where), conformer)
        found |= {name: _rows_at(column, where) for name, column in self._given.items()}
        found = {name: found[name] for name in self._names}
        if self._declared:
            return Example(found, self._declared)
        return found if self._given else OwnArrays(found)


def _rows_at(column: Any, where: Positions) -> Any:
    column = getattr(column, "iloc", column)
    if isinstance(where, range) and where.step == 1:
        return column[where.start : where.stop]
    positions = np.asarray(where)
    if isinstance(column, (list, tuple)):
        return [column[position] for position in positions.tolist()]
    return column.take(positions) if "pyarrow" in _packages(type(column)) else column[positions]


class Mapped(Indexed):
    """A table whose arrays on disk are memory maps, so that any row is at hand."""

    def __init__(self, conformer: Conformer, table: DiskTable) -> None:
        self._table = table
        super().__init__(conformer, range(table.length))

    def fitting(self, positions: Positions, nbytes: int) -> int:
        """Return how many of these rows fit in that many bytes."""
        return min(len(positions), nbytes // self._table.width)

    def take(self, positions: Positions) -> Rows:
        """Return the rows in new memory."""
        is_run = isinstance(positions, range) and positions.step == 1
        label = "this memory map" if is_run else f"{len(positions):,} rows of this memory map"
        start = int(positions[0]) if is_run and positions else 0
        return self.conformed(self._table.take(positions), label, start, copy=True)


class Chunks:
    """Tables as pieces, each of which is whole chunks of the array with the widest rows.

    Attributes:
        sizes: The rows in each piece.
    """

    def __init__(self, tables: Sequence[DiskTable], shuffles: bool) -> None:
        largest = _LARGEST_SHUFFLED if shuffles else _LARGEST
        self._pieces = [(table, rows) for table in tables for rows in _cut(table, largest)]
        self.sizes: Sequence[int] = [len(rows) for _, rows in self._pieces]
        self._tables = tables

    def read(self, piece: int) -> Iterator[object]:
        """Yield the piece's rows."""
        table, rows = self._pieces[piece]
        yield table.take(rows)

    def label(self, piece: int) -> str:
        """Return where the piece is."""
        table, rows = self._pieces[piece]
        which = f"table {self._tables.index(table)}" if len(self._tables) > 1 else "this table"
        return f"{which} on disk" + f", counting from its row {rows.start}" * bool(rows.start)


def _cut(table: DiskTable, largest: int) -> Iterator[range]:
    edges = max(table.arrays.values(), key=lambda array: array.width).edges
    least = max(1, min(_PIECE_ROWS, _PIECE_BYTES // table.width))
    start = 0
    while start < table.length:
        stop = min(table.length, edges[min(len(edges) - 1, bisect_left(edges, start + least))])
        step = -(-(stop - start) // -(-(stop - start) * table.width // largest))
        yield from (range(at, min(stop, at + step)) for at in range(start, stop, step))
        start = stop
    if not table.length:
        yield range(0)
