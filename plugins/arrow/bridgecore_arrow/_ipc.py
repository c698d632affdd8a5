"""Arrow IPC files, which Feather files are too.

They are read and not mapped, as a mapped file that is cut short ends the process.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from bridgecore_arrow._chunks import THREAD_BYTES, Decoding
from bridgecore_arrow._files import File
from bridgecore_arrow._pieces import FilePieces
from bridgecore_arrow._streams import as_arrays, empty, slices

_FEWEST_PIECES, _MOST_JOINED_ROWS = 32, 4096
_JOINED_BYTES, _LEAST_BYTES = 1 << 20, 1 << 10


class RecordBatches(FilePieces):
    """Files with a footer. A piece is a record batch, or several small ones."""

    noun = "record batch"

    def __init__(self, files: Sequence[File], columns: tuple[str, ...] | None) -> None:
        super().__init__(columns)
        self._has_schemas, self._fields = len(files) > 1, dict[File, list[int]]()
        for file in files:
            with file.reading(), file.open() as handle:
                file.version(handle)
                schema = self._schema(handle)
                self._choose(file, schema.names)
                self._note_types(file, schema)
                chosen = {*file.names}
                self._fields[file] = [n for n, name in enumerate(schema.names) if name in chosen]
                self._add(file, self._parts(handle, schema))
        self._type_keys(files)

    def _handed_over(self, tables: Iterable[Any]) -> Iterable[Any]:
        # One batch may lie in the memory of the caller's bytes.
        return (as_arrays(each) if isinstance(each, pa.Table) else each for each in tables)

    def _schema(self, handle: Any) -> Any:
        return pa.ipc.open_file(handle).schema

    def _parts(self, handle: Any, schema: Any) -> list[tuple[int, int, int]]:
        """The footer has no counts of rows, so the narrowest column is read for them."""
        kinds = enumerate(schema.types)
        widths = {place: kind.bit_width for place, kind in kinds if pa.types.is_primitive(kind)}
        reader = pa.ipc.open_file(handle, options=_only([min(widths, key=widths.get, default=0)]))  # type: ignore[arg-type]
        sizes = [len(reader.get_batch(number)) for number in range(reader.num_record_batches)]
        width, parts = handle.size() / max(1, sum(sizes)), list[tuple[int, int, int]]()
        # A shuffle mixes whole pieces, and compressed rows may be far wider than they look.
        enough = min(THREAD_BYTES / width, sum(sizes) / _FEWEST_PIECES, _MOST_JOINED_ROWS)
        for number, rows in enumerate(sizes):
            first, before, _ = parts.pop() if parts and parts[-1][1] <= enough else (number, 0, 0)
            parts.append((first, before + rows, int((before + rows) * width)))
        return parts

    def _tables(
        self, handle: Any, file: File, version: object, sizes: dict[int, int], decoding: Decoding
    ) -> Iterator[Any]:
        file.check(handle)
        reader = pa.ipc.open_file(
            handle, options=_only(self._fields[file], threads=decoding.by_column)
        )
        if not sizes:
            yield empty(reader.schema)
        yield from _together(_piece(reader, *each) for each in sizes.items())


class _Streams(RecordBatches):
    """Files without a footer. Each is one piece, whose size is unknown."""

    def _schema(self, handle: Any) -> Any:
        return pa.ipc.open_stream(handle.get_stream(0, handle.size())).schema

    def _parts(self, handle: Any, schema: Any) -> list[tuple[int, int, int]]:
        return []

    def _tables(
        self, handle: Any, file: File, version: object, sizes: dict[int, int], decoding: Decoding
    ) -> Iterator[Any]:
        file.check(handle)
        reader = pa.ipc.open_stream(
            handle.get_stream(0, handle.size()), options=_only(self._fields[file])
        )
        yield empty(reader.schema)
        yield from _together([_checked(batch)] for batch in reader)


class Streams:
    """The tables of files in Arrow's stream format, which is read only from start to end."""

    def __init__(self, files: Sequence[File], columns: tuple[str, ...] | None) -> None:
        self._files = _Streams(files, columns)

    def __iter__(self) -> Iterator[Any]:
        for piece in range(len(self._files.sizes)):
            yield from self._files.read(piece)


def _piece(reader: Any, number: int, rows: int) -> list[Any]:
    """Return the batches that hold that many rows, from this one on."""
    batches = []
    while rows > 0:
        batches.append(_checked(reader.get_batch(number)))
        number, rows = number + 1, rows - len(batches[-1])
    return batches


def _together(pieces: Iterable[list[Any]]) -> Iterator[Any]:
    """Yield small pieces as one table, as each has a fixed cost, and a large batch in slices."""
    held, total = list[Any](), 0
    for piece in pieces:
        nbytes = piece[-1].get_total_buffer_size() * len(piece)
        if held and total + nbytes > _JOINED_BYTES:
            yield pa.Table.from_batches(held)
            held, total = [], 0
        if len(piece) == 1 and nbytes > _JOINED_BYTES:
            yield from slices(piece.pop())
        else:
            held += piece
            total += max(nbytes, _LEAST_BYTES)
    if held:
        yield pa.Table.from_batches(held)


def _only(fields: list[int], *, threads: bool = False) -> Any:
    return pa.ipc.IpcReadOptions(included_fields=fields, use_threads=threads)


def _checked(batch: Any) -> Any:
    """Arrow trusts a file's offsets, and would read outside the buffers of a damaged one."""
    batch.validate(full=True)
    return batch
