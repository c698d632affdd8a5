"""Arrow IPC files, which Feather files are too.

They are read and not mapped, as a mapped file that is cut short ends the process.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from bridgecore_arrow._chunks import THREAD_BYTES, Decoding
from bridgecore_arrow._files import File
from bridgecore_arrow._pieces import FilePieces
from bridgecore_arrow._streams import as_arrays, empty, slices

_FEWEST_PIECES, _MOST_JOINED_ROWS = 32, 4096
_JOINED_BYTES = 1 << 20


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
        held = []
        for number, rows in sizes.items():
            while rows > 0:
                held.append(batch := _checked(reader.get_batch(number)))
                number, rows = number + 1, rows - len(batch)
            if batch.get_total_buffer_size() * len(held) >= _JOINED_BYTES:
                yield from _together(held)
                held = []
        yield from _together(held)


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
        for batch in reader:
            yield from slices(_checked(batch))


class Streams:
    """The tables of files in Arrow's stream format, which is read only from start to end."""

    def __init__(self, files: Sequence[File], columns: tuple[str, ...] | None) -> None:
        self._files = _Streams(files, columns)

    def __iter__(self) -> Iterator[Any]:
        for piece in range(len(self._files.sizes)):
            yield from self._files.read(piece)


def _together(batches: list[Any]) -> Iterable[Any]:
    return [pa.Table.from_batches(batches)] if len(batches) > 1 else chain(*map(slices, batches))


def _only(fields: list[int], *, threads: bool = False) -> Any:
    return pa.ipc.IpcReadOptions(included_fields=fields, use_threads=threads)


def _checked(batch: Any) -> Any:
    """Arrow trusts a file's offsets, and would read outside the buffers of a damaged one."""
    batch.validate(full=True)
    return batch
