"""Parquet files as row groups, each of which is read alone and a few MiB at a time."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from bridgecore import BridgeError, LossError
from bridgecore_arrow import _int96, _keys
from bridgecore_arrow._chunks import CHUNK_ROWS, THREAD_BYTES, chunks, leaves_of, opened
from bridgecore_arrow._files import File, of_object
from bridgecore_arrow._listing import files_in
from bridgecore_arrow._streams import as_arrays, empty, reading
from bridgecore_numpy.hub.limits import usable_cpus
from bridgecore_streams.readers.fields import to_read

_FOOTERS_KEPT = 8
_ROW_LABELS = "__index_level_"  # pandas writes these to some files of a set and not to others.
_UNITS = ("s", "ms", "us", "ns")
_PREVIEW_ROWS = 1 << 22
# Small row groups of one file are read in one go, up to this many rows and groups.
_JOINED_ROWS, _JOINED_GROUPS = 8192, 32
_MOST_THREADS = 4


class RowGroups:
    """The pieces of some files.

    Attributes:
        sizes: The rows in each piece.
    """

    def __init__(self, files: Sequence[File], columns: tuple[str, ...] | None) -> None:
        self.sizes: list[int] = []
        self._pieces: list[tuple[File, int | None]] = []
        self._nbytes: list[int] = []
        self._empty: Any = None
        self._footers: dict[tuple[object, ...], Any] = {}
        self._names: list[str] = []
        self._types: dict[str, Any] = {}
        self._noted: dict[str, Any] = {}
        # The unit for each column of INT96 times. It is None while no writer has declared one.
        self._units: dict[str, str | None] = {}
        if not files:
            raise BridgeError(
                "There are no Parquet files in that folder or dataset. Check its path."
            )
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
                    leaves = leaves_of(footer, schema)
                file.leaves = leaves
                self._choose(file, schema.names, columns)
                if is_new or file.keys:
                    self._note_types(footer, schema, has_keys=bool(file.keys))
                if not any(self.sizes):
                    self._empty = None if file.keys else _empty(schema, self._names, columns)
                self._add(file, footer)
                if _is_signed(handle, footer) and footer.num_rows:
                    # This raises for an encrypted column. Asking for its size ends the process.
                    next(opened(handle, footer).iter_batches(1, columns=self._names))
        self._type_keys(files)
        for name, unit in self._units.items():
            self._units[name] = unit or self._needed_unit(name)

    def _choose(self, file: File, stored: list[str], columns: tuple[str, ...] | None) -> None:
        """Take the names to read from the first file, and raise if a later one has others."""
        if stored == self._names and not file.keys:
            return
        # Polars writes the keys into the files too.
        keys = [name for name in file.keys if name not in stored]
        names = [name for name in (*stored, *keys) if not name.startswith(_ROW_LABELS)]
        if columns is not None and (chosen := {*(self._names or to_read(columns, names) or ())}):
            names = [name for name in names if name in chosen]
        for name in (name for name, count in Counter(names).items() if count > 1):
            raise LossError(
                f"{file.path} has two columns named {name!r}. Choose others with columns=."
            )
        self._names = self._names or names
        for name in sorted({*names} ^ {*self._names}):
            raise LossError(
                f"{file.path} {'has' if name in names else 'lacks'} column {name!r}, unlike "
                f"{self._pieces[0][0].path}. Choose the columns that all have with columns=."
            )
        file.keys = {name: file.keys[name] for name in keys if name in names}

    def _add(self, file: File, footer: Any) -> None:
        groups = range(footer.num_row_groups) if file.groups is None else file.groups
        facts = [footer.row_group(group) for group in groups]
        self._pieces += [(file, group) for group in groups] or [(file, None)]
        self.sizes += [each.num_rows for each in facts] or [0]
        self._nbytes += [each.total_byte_size for each in facts] or [0]

    def _note_types(self, footer: Any, schema: Any, *, has_keys: bool) -> None:
        in_int96 = {*_int96.columns_in(footer, schema)} & {*self._names}
        for name in in_int96:
            units = {self._units.get(name), _int96.declared_unit(footer, name)}
            self._units[name] = "ns" if "ns" in units else "us" if "us" in units else None
        if has_keys:
            self._noted = _keys.noted_types(schema) | self._noted
        for field in schema:
            if not _is_untyped(field.type) and field.name not in in_int96:
                known = self._types.setdefault(field.name, field.type)
                if _is_coarser(known, field.type):
                    self._types[field.name] = _in_unit(known, field.type.unit)

    def _type_keys(self, files: Sequence[File]) -> None:
        """Make scalars of one type of each key's texts. A dataset may have made them already."""
        for name in self._names:
            owners = [f for f in files if isinstance(f.keys.get(name, 0), str | None)]
            if owners:
                known = self._types.get(name, self._noted.get(name))
                scalars = _keys.typed({file.keys[name] for file in owners}, known)
                for file in owners:
                    file.keys[name] = scalars[file.keys[name]]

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
        return vars(self) | {"_footers": {}}

    def label(self, piece: int) -> str:
        """Return where the piece is."""
        file, group = self._pieces[piece]
        return file.path if group is None else f"row group {group} of {file.path}"

    def empty(self) -> Any:
        """Return a table without rows, if that tells all that the first rows would."""
        if self._empty is None or self._units:
            return None
        return self._typed(self._empty, self._pieces[0][0])

    def read_all(self, pieces: Sequence[int]) -> Generator[tuple[int, Iterable[Any]], None, None]:
        """Yield a count of pieces and their tables, in turn. Large ones are decoded ahead."""
        joined = list(self._joined(pieces))
        rows = [sum(self.sizes[piece] for piece in each) for each in joined]
        is_large = sum(self._nbytes[piece] for piece in pieces) >= THREAD_BYTES * len(joined)
        cpus = usable_cpus() if is_large and (len(joined) > 1 or sum(rows) > CHUNK_ROWS) else 1
        if cpus == 1:
            yield from ((len(each), map(as_arrays, self.read(*each))) for each in joined)
            return
        from bridgecore_arrow._ahead import in_threads

        # A thread for each row group is cheaper than Arrow's for each column, where it is enough.
        threads = min(cpus, _MOST_THREADS)
        by_column = cpus > threads or len(joined) < threads
        reads = (self.read(*each, by_column=by_column) for each in joined)
        with closing(in_threads(zip(reads, rows, strict=True), threads)) as results:
            for each, tables in zip(joined, results, strict=False):
                yield len(each), map(as_arrays, tables)

    def _joined(self, pieces: Iterable[int]) -> Iterator[list[int]]:
        """Group small neighbours in one file, as each read has a fixed cost."""
        together, rows = list[int](), 0
        for piece in pieces:
            rows += self.sizes[piece]
            if together and not (
                rows <= _JOINED_ROWS
                and len(together) < _JOINED_GROUPS
                and piece == together[-1] + 1
                and self._pieces[piece][0] is self._pieces[piece - 1][0]
            ):
                yield together
                together, rows = [], self.sizes[piece]
            together.append(piece)
        if together:
            yield together

    def read(self, *pieces: int, by_column: bool = True) -> Generator[Any, None, None]:
        """Yield the rows of some pieces of one file. An empty piece gives one table.

        `by_column` asks for Arrow's threads even for a row group that fits in one chunk.
        """
        file = self._pieces[pieces[0]][0]
        sizes: dict[Any, int] = {self._pieces[p][1]: self.sizes[p] for p in pieces if self.sizes[p]}
        with file.reading(), file.open() as handle:
            version = file.version(handle)
            try:
                footer = self._footer(file, handle, version)
                for table in self._tables(handle, file, footer, sizes, by_column):
                    file.check(handle)  # After the read, so that no write can come between.
                    for name, key in file.keys.items():
                        table = table.append_column(name, pa.repeat(key, len(table)))
                    yield self._typed(table, file) if self._has_schemas else table
            except (pa.ArrowException, OSError):
                if file.is_other_than(version, handle):
                    raise file.changed() from None
                raise
            file.check(handle)  # Its rows may have been in use for long.

    def _typed(self, table: Any, file: File) -> Any:
        """Give a column the others' type if it has no value in this file, or a coarser unit."""
        for place, field in enumerate(table.schema):
            known = self._types.get(field.name)
            if known is None or known == field.type:
                continue
            if _is_coarser(field.type, known):
                known = _in_unit(field.type, known.unit)
            elif not _is_untyped(field.type):
                continue
            try:
                table = table.set_column(place, field.name, table.column(place).cast(known))
            except pa.ArrowInvalid as error:
                raise LossError(
                    f"Column {field.name!r} of {file.path} does not fit {known}, which other "
                    f"files have ({error}). Read the files apart, or leave it out with columns=."
                ) from None
        return table

    def _footer(self, file: File, handle: Any, version: object = None) -> Any:
        """A footer grows with the row groups, so it is not parsed again for each of them."""
        key = file, version or file.version(handle)
        if (footer := self._footers.get(key)) is None:
            footer = pq.read_metadata(handle)
            self._footers = dict([*self._footers.items(), (key, footer)][-_FOOTERS_KEPT:])
        return footer

    def _tables(
        self, handle: Any, file: File, footer: Any, sizes: dict[int, int], by_column: bool
    ) -> Iterator[Any]:
        names = [name for name in self._names if name not in file.keys]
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
            yield from chunks(
                handle, fine, [*sizes], names, file.leaves, file.longest, by_column=by_column
            )
        else:
            for table, coarse in _twice(handle, file, fine, [*sizes], names, [*kinds]):
                for name, kind in kinds.items():
                    where = f"Column {name!r} of {file.path}"
                    written = _int96.arrow_unit(footer, name, self._units[name])
                    column = _int96.exact(table[name], coarse[name], kind, written, where)
                    table = table.set_column(table.schema.get_field_index(name), name, column)
                yield table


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
    for kind in (field.type for field in fields):
        is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
        if not (is_text or pa.types.is_primitive(kind)) or pa.types.is_null(kind):
            return None
    return empty(pa.schema(fields, schema.metadata))


def _is_signed(handle: Any, footer: Any) -> bool:
    """Return whether more follows the footer, as in a file with encrypted columns."""
    length = int.from_bytes(handle.read_at(4, handle.size() - 8), "little")
    return bool(length > footer.serialized_size)


def _is_untyped(kind: Any) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return bool(pa.types.is_null(kind.value_type if is_list else kind))


def _is_coarser(kind: Any, other: Any) -> bool:
    are_times = kind.id == other.id and isinstance(kind, (pa.TimestampType, pa.DurationType))
    return are_times and _UNITS.index(kind.unit) < _UNITS.index(other.unit)


def _in_unit(kind: Any, unit: str) -> Any:
    return pa.timestamp(unit, kind.tz) if pa.types.is_timestamp(kind) else pa.duration(unit)


def of_files(sources: Sequence[Any], columns: tuple[str, ...] | None) -> RowGroups:
    """Return the row groups of paths, folders, patterns, open files and bytes."""
    return RowGroups([*_files(sources)], columns)


def _files(sources: Iterable[Any]) -> Iterator[File]:
    """Yield each file once, unless its own path is given several times."""
    is_named: dict[object, bool] = {}
    realpath = cache(os.path.realpath)
    for source in sources:
        if not isinstance(source, (str, os.PathLike)):
            yield of_object(source)
            continue
        with reading(f"{os.fspath(source)} could not be listed", "Check the path."):
            listed = files_in(os.fsdecode(source))
        for found in listed:
            place = found.place(realpath)
            if place not in is_named or (found.is_named and is_named[place]):
                is_named[place] = found.is_named
                file = File(found.filesystem, found.path)
                file.keys = _keys.keys_in(found.folders)
                yield file
