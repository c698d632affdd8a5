"""Parquet files as row groups, each of which is read alone and a few MiB at a time."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bridgecore import BridgeError, LossError
from bridgecore.streams import to_read
from bridgecore_arrow import _int96
from bridgecore_arrow._chunks import Decoding, chunks, leaves_of, opened
from bridgecore_arrow._files import File
from bridgecore_arrow._pieces import FilePieces
from bridgecore_arrow._streams import as_arrays, empty, is_number, reading, slices

_FOOTERS_KEPT, _SMALL_FOOTERS_BYTES = 16, 512 << 10
_PREVIEW_ROWS = 1 << 22


class RowGroups(FilePieces):
    """The row groups of some Parquet files."""

    noun = "row group"

    def __init__(self, files: Sequence[File], columns: tuple[str, ...] | None) -> None:
        super().__init__(columns)
        self._empty: Any = None
        self._footers: dict[tuple[object, ...], Any] = {}
        self._small: dict[tuple[object, ...], Any] = {}
        self._room = _SMALL_FOOTERS_BYTES
        # The unit for each column of INT96 times. It is None while no writer has declared one.
        self._units: dict[str, str | None] = {}
        last = None
        for file in files:
            with file.reading(), file.open() as handle:
                footer = self._footer(file, handle)
                # Most files have the schema of the one before, which is then examined once.
                is_new = last is None or (footer.schema, footer.metadata) != (
                    last.schema,
                    last.metadata,
                )
                if is_new:
                    self._has_schemas = last is not None
                    last, schema = footer, opened(handle, footer).schema_arrow
                    names, leaves = schema.names, leaves_of(footer, schema)
                file.leaves = leaves
                self._choose(file, names)
                if is_new or file.keys:
                    self._note_types(file, schema, self._note_units(file, footer, schema))
                if not any(self.sizes):
                    self._empty = None if file.keys else _empty(schema, file.names, columns)
                groups = range(footer.num_row_groups) if file.groups is None else file.groups
                facts = zip(groups, map(footer.row_group, groups), strict=True)
                self._add(file, [(n, each.num_rows, each.total_byte_size) for n, each in facts])
                if _is_signed(handle, footer) and footer.num_rows:
                    # This raises for an encrypted column. Asking for its size ends the process.
                    next(opened(handle, footer).iter_batches(1, columns=file.names))
        self._type_keys(files)
        for name, unit in self._units.items():
            self._units[name] = unit or self._needed_unit(name)

    def _note_units(self, file: File, footer: Any, schema: Any) -> set[str]:
        """Return the file's columns of INT96 times, and note the units that it declares."""
        in_int96 = {*_int96.columns_in(footer, schema)} & {*file.names}
        for name in in_int96:
            units = {self._units.get(name), _int96.declared_unit(footer, name)}
            self._units[name] = "ns" if "ns" in units else "us" if "us" in units else None
        return in_int96

    def _needed_unit(self, name: str) -> str:
        """Return microseconds, which hold any date, unless the first rows have nanoseconds."""
        rows = 0
        for file, group in self._pieces:
            with file.reading(), file.open() as handle:
                footer = self._footer(file, handle)
                fine = opened(handle, footer)
                if group is None or name not in _int96.columns_in(footer, fine.schema_arrow):
                    continue
                for pair in _twice(handle, file, fine, [group], [name], [name]):
                    if _int96.has_nanoseconds(pair[0][0], pair[1][0]):
                        return "ns"
                    if (rows := rows + len(pair[0])) >= _PREVIEW_ROWS:
                        return "us"
        return "us"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_footers": {}, "_small": {}, "_room": _SMALL_FOOTERS_BYTES}

    def empty(self) -> Any:
        """Return a table without rows, if that tells all that the first rows would."""
        if self._empty is None or self._units:
            return None
        return as_arrays(self._typed(self._empty, self._pieces[0][0]))

    def _handed_over(self, tables: Iterable[Any]) -> Iterable[Any]:
        return map(as_arrays, tables)

    def _footer(self, file: File, handle: Any, version: object = None) -> Any:
        """Keep the first footers that fit and the latest, as each costs as much as a small read."""
        key = file, version or file.version(handle)
        if (footer := self._small.get(key) or self._footers.get(key)) is None:
            footer = pq.read_metadata(handle)
            if footer.serialized_size <= self._room:
                self._small[key], self._room = footer, self._room - footer.serialized_size
                return footer
            self._footers = dict([*self._footers.items(), (key, footer)][-_FOOTERS_KEPT:])
        return footer

    def _tables(
        self, handle: Any, file: File, version: object, sizes: dict[int, int], decoding: Decoding
    ) -> Iterator[Any]:
        names, footer = file.names, self._footer(file, handle, version)
        fine = opened(handle, footer)
        times = _int96.columns_in(footer, fine.schema_arrow) if self._units else []
        kinds = {
            name: opened(handle, footer, coerce_int96_timestamp_unit=self._units[name])
            .schema_arrow.field(name)
            .type
            for name in times
            if name in self._units
        }
        if not sizes:
            fields = map(fine.schema_arrow.field, names)
            yield empty(pa.schema([f.with_type(kinds.get(f.name, f.type)) for f in fields]))
        elif (
            len(file.leaves) != footer.num_columns
            or max(sizes) >= footer.num_row_groups
            or any(footer.row_group(group).num_rows != rows for group, rows in sizes.items())
        ):
            raise file.changed()
        elif not kinds:
            yield from chunks(handle, fine, [*sizes], names, file.leaves, file.longest, decoding)
        else:
            for table, coarse in _twice(handle, file, fine, [*sizes], names, [*kinds]):
                for name, kind in kinds.items():
                    where = f"Column {name!r} of {file.path}"
                    written = _int96.arrow_unit(footer, name, self._units[name])
                    column = _int96.exact(table[name], coarse[name], kind, written, where)
                    table = table.set_column(table.schema.get_field_index(name), name, column)
                yield table


class OpenRowGroups:
    """The row groups of `ParquetFile`s, which do not tell where they read from."""

    _lock = threading.Lock()  # Two readers may share a file, and each have a thread.

    def __init__(self, files: Sequence[Any], columns: tuple[str, ...] | None) -> None:
        self._process, self._files = os.getpid(), files
        self._names = [to_read(columns, file.schema_arrow.names) for file in files]
        self._pieces: list[tuple[int, int]] = []
        self.sizes: list[int] = []
        for number, file in enumerate(files):
            groups = range(file.num_row_groups)
            self._pieces += [(number, group) for group in groups or [0]]
            self.sizes += [file.metadata.row_group(group).num_rows for group in groups] or [0]
            for name in _int96.columns_in(file.metadata, file.schema_arrow):
                is_read = name in (self._names[number] or [name])
                if is_read and "[ns" in str(file.schema_arrow.field(name).type):
                    raise LossError(
                        f"This ParquetFile reads the INT96 times of column {name!r} as "
                        "nanoseconds, in which far dates wrap around. Pass the file's path."
                    )

    def __getstate__(self) -> None:
        raise BridgeError("A ParquetFile cannot go to another process. Pass the file's path.")

    def label(self, piece: int) -> str:
        """Return where the piece is."""
        return "row group {1} of ParquetFile {0}".format(*self._pieces[piece])

    def read(self, piece: int) -> Iterator[Any]:
        """Yield a row group's rows."""
        if os.getpid() != self._process:  # The two processes may share the file's position.
            self.__getstate__()
        number, group = self._pieces[piece]
        file, fix = self._files[number], "Keep it open, or pass the file's path."
        if file.closed:
            raise BridgeError(f"This ParquetFile is closed. {fix}")
        if not self.sizes[piece]:
            yield empty(file.schema_arrow)
            return
        with self._lock, reading("This ParquetFile could not be read", fix):
            table = file.read_row_group(group, self._names[number])
        for batch in table.to_batches():
            yield from slices(batch)


def _twice(
    handle: Any, file: File, fine: Any, groups: list[int], names: list[str], times: list[str]
) -> Iterator[Any]:
    """Yield each chunk with its INT96 columns as they are in seconds."""
    coarse = opened(handle, fine.metadata, coerce_int96_timestamp_unit="s")
    return _int96.aligned(
        map(pa.table, chunks(handle, fine, groups, names, file.leaves, file.longest)),
        map(pa.table, chunks(handle, coarse, groups, times, file.leaves, file.longest)),
    )


def _empty(schema: Any, names: list[str], columns: tuple[str, ...] | None) -> Any:
    """Return the columns without rows, unless a list's length or a row label needs rows."""
    if not {*(columns or ())} <= {*names}:
        return None
    fields = list(map(schema.field, names))
    for field in fields:
        kind = field.type
        if pa.types.is_fixed_size_list(kind) and is_number(kind.value_type) and kind.list_size:
            continue
        is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
        if not (is_text or pa.types.is_primitive(kind)) or pa.types.is_null(kind):
            return None
    return empty(pa.schema(fields, schema.metadata))


def _is_signed(handle: Any, footer: Any) -> bool:
    """Return whether more follows the footer, as in a file with encrypted columns."""
    length = int.from_bytes(handle.read_at(4, handle.size() - 8), "little")
    return bool(length > footer.serialized_size)
