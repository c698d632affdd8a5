"""Files as pieces of known sizes, whatever their format: their columns, their keys and threads."""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa

from bridgecore import LossError
from bridgecore.streams import IfPresent, to_read
from bridgecore_arrow import _keys
from bridgecore_arrow._chunks import CHUNK_ROWS, PLAINLY, THREAD_BYTES, Decoding
from bridgecore_arrow._files import File
from bridgecore_numpy.hub.limits import usable_cpus

_ROW_LABELS = "__index_level_"  # pandas writes these to some files of a set and not to others.
_UNITS = ("s", "ms", "us", "ns")
# Small pieces of one file are read in one go, up to this many rows or bytes, and pieces.
_JOINED_ROWS, _JOINED_BYTES, _JOINED_GROUPS = 8192, 1 << 20, 32
_MOST_THREADS = 4
_STARTING_COST = 8  # Starting and ending the threads takes as long as that many hand-overs.


class FilePieces(ABC):
    """The pieces of some files. A subclass examines each file, and decodes its pieces.

    Attributes:
        sizes: The rows in each piece.
        nbytes: The bytes in each piece, as they are encoded.
    """

    noun: str

    def __init__(self, columns: tuple[str, ...] | None) -> None:
        self.sizes: list[int] = []
        self._columns, self._has_schemas = columns, False
        self._pieces: list[tuple[File, int | None]] = []
        self.nbytes: list[int] = []
        self._names: list[str] = []
        self._types: dict[str, Any] = {}
        self._noted: dict[str, Any] = {}

    @abstractmethod
    def _tables(
        self, handle: Any, file: File, version: object, sizes: dict[int, int], decoding: Decoding
    ) -> Iterator[Any]:
        """Yield `file.names` for the pieces that `sizes` has, or with none, an empty table."""

    def _handed_over(self, tables: Iterable[Any]) -> Iterable[Any]:
        """Return the tables in the form that a reader takes fastest."""
        return tables

    def _choose(self, file: File, stored: list[str]) -> None:
        """Set the file's names to read. They are the first file's, unless a schema is given."""
        columns = self._columns
        if stored == self._names and not file.keys:
            file.names = self._names
            return
        # Polars writes the keys into the files too.
        keys = [name for name in file.keys if name not in stored]
        names = [name for name in (*stored, *keys) if not name.startswith(_ROW_LABELS)]
        if isinstance(columns, IfPresent):
            chosen = {*(to_read(columns, names) or names[:1])}  # Any column counts the rows.
            names = [name for name in names if name in chosen]
            self._names = [*dict.fromkeys([*self._names, *names])]
        elif columns is not None and (chosen := {*(self._names or to_read(columns, names) or ())}):
            names = [name for name in names if name in chosen]
        for name in (name for name, count in Counter(names).items() if count > 1):
            raise LossError(
                f"{file.path} has two columns named {name!r}. Choose others with columns=."
            )
        if not isinstance(columns, IfPresent):
            self._names = self._names or names
            for name in sorted({*names} ^ {*self._names}):
                raise LossError(
                    f"{file.path} {'has' if name in names else 'lacks'} column {name!r}, unlike "
                    f"{self._pieces[0][0].path}. Choose the columns that all have with columns=, "
                    "or give a TableReader schema= to get nulls for those that a file lacks."
                )
            names = self._names
        file.keys = {name: file.keys[name] for name in keys if name in names}
        file.names = [name for name in names if name not in file.keys]

    def _add(self, file: File, parts: Sequence[tuple[int | None, int, int]]) -> None:
        """Add a file's pieces, each as its number, its rows and its bytes."""
        for number, rows, nbytes in parts or [(None, 0, 0)]:
            self._pieces.append((file, number))
            self.sizes.append(rows)
            self.nbytes.append(nbytes)

    def _note_types(self, file: File, schema: Any, but: Collection[str] = ()) -> None:
        if file.keys:
            self._noted = _keys.noted_types(schema) | self._noted
        for field in schema:
            if not _is_untyped(field.type) and field.name not in but:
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

    def label(self, piece: int) -> str:
        """Return where the piece is."""
        file, group = self._pieces[piece]
        return file.path if group is None else f"{self.noun} {group} of {file.path}"

    def checksum(self) -> int:
        """Return a checksum of the files, without their paths and times."""
        files = dict.fromkeys(file for file, _ in self._pieces)
        return zlib.crc32(ascii([file.contents() for file in files]).encode())

    def read_all(
        self, pieces: Sequence[int], at_once: int
    ) -> Generator[tuple[int, Iterable[Any]], None, None]:
        """Yield a count of pieces and their tables, in turn. Large ones are decoded ahead."""
        joined = list(self._joined(pieces, at_once))
        rows = [sum(self.sizes[piece] for piece in each) for each in joined]
        nbytes = sum(self.nbytes[piece] for piece in pieces)
        is_large = nbytes >= THREAD_BYTES * max(len(joined), _STARTING_COST)
        cpus = usable_cpus() if is_large and (len(joined) > 1 or sum(rows) > CHUNK_ROWS) else 1
        if cpus == 1:
            for each in joined:
                read = self.read(*each, decoding=Decoding(True, at_once, True))
                yield len(each), self._handed_over(read)
            return
        from bridgecore_arrow._ahead import in_threads

        # A thread for each row group is cheaper than Arrow's for each column, where it is enough.
        threads = min(cpus, _MOST_THREADS)
        decoding = Decoding(cpus > threads or len(joined) < threads, at_once, True)
        reads = (self.read(*each, decoding=decoding) for each in joined)
        with closing(in_threads(zip(reads, rows, strict=True), threads)) as results:
            for each, tables in zip(joined, results, strict=False):
                yield len(each), self._handed_over(tables)

    def _joined(self, pieces: Iterable[int], at_once: int) -> Iterator[list[int]]:
        """Group small neighbours in one file, as each read has a fixed cost."""
        together, rows, nbytes = list[int](), 0, 0
        for piece in pieces:
            rows, nbytes = rows + self.sizes[piece], nbytes + self.nbytes[piece]
            # A shuffle holds all that was read together.
            is_short = at_once == 1 and nbytes <= _JOINED_BYTES and rows <= CHUNK_ROWS
            if together and not (
                (is_short or rows <= _JOINED_ROWS)
                and len(together) < _JOINED_GROUPS
                and piece == together[-1] + 1
                and self._pieces[piece][0] is self._pieces[piece - 1][0]
            ):
                yield together
                together, rows, nbytes = [], self.sizes[piece], self.nbytes[piece]
            together.append(piece)
        if together:
            yield together

    def read(self, *pieces: int, decoding: Decoding = PLAINLY) -> Generator[Any, None, None]:
        """Yield the rows of some pieces of one file. An empty piece gives one table."""
        file = self._pieces[pieces[0]][0]
        sizes: dict[Any, int] = {self._pieces[p][1]: self.sizes[p] for p in pieces if self.sizes[p]}
        with file.reading(), file.open() as handle:
            version = file.version(handle)
            tables = self._tables(handle, file, version, sizes, decoding)
            try:
                # A loop's variable would keep each table alive until the next is asked for.
                yield from map(partial(self._completed, file, handle), tables)
            except (pa.ArrowException, OSError):
                if file.is_other_than(version, handle):
                    raise file.changed() from None
                raise
            file.check(handle)  # Its rows may have been in use for long.

    def _completed(self, file: File, handle: Any, table: Any) -> Any:
        file.check(handle)  # After the read, so that no write can come between.
        for name, key in file.keys.items():
            table = table.append_column(name, pa.repeat(key, len(table)))
        return self._typed(table, file) if self._has_schemas else table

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


def _is_untyped(kind: Any) -> bool:
    is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
    return bool(pa.types.is_null(kind.value_type if is_list else kind))


def _is_coarser(kind: Any, other: Any) -> bool:
    are_times = kind.id == other.id and isinstance(kind, (pa.TimestampType, pa.DurationType))
    return are_times and _UNITS.index(kind.unit) < _UNITS.index(other.unit)


def _in_unit(kind: Any, unit: str) -> Any:
    return pa.timestamp(unit, kind.tz) if pa.types.is_timestamp(kind) else pa.duration(unit)
