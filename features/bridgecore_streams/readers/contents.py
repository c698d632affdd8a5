"""What ranks must have in common for their parts of a source to fit together."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bridgecore import BridgeError, RaggedTensor, convert
from bridgecore_numpy.hub import Array
from bridgecore_numpy.sparse import is_sparse
from bridgecore_streams.readers.pieces import InPieces
from bridgecore_streams.readers.plan import BLOCK_BYTES
from bridgecore_streams.readers.rows import Ragged, Rows
from bridgecore_streams.readers.sources import Indexed, InMemory, RowSource

_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes})
_PRINTED = (*_PLAIN, datetime.date, datetime.time, datetime.timedelta, decimal.Decimal, uuid.UUID)
_PIECES, _ROWS = 8, 256


class Contents(NamedTuple):
    """Checksums of some rows, by which ranks compare their sources. It survives JSON.

    Attributes:
        layout: A checksum of their count, and of how they are divided.
        columns: For each column, a checksum and whether its rows differ from each other.
    """

    layout: int
    columns: dict[str, tuple[int, bool]]

    @property
    def key(self) -> int:
        """One checksum of it all."""
        sums = sorted((name, column[0]) for name, column in self.columns.items())
        return zlib.crc32(ascii([self.layout, sums]).encode())

    def agrees(self, other: Contents, *, transforms: bool) -> bool:
        """Return whether these are the same rows.

        With `transforms`, columns may be random. One that tells the rows apart must still agree.
        """
        if self.key == other.key or not transforms or self.layout != other.layout:
            return self.key == other.key
        shared = self.columns.keys() & other.columns.keys()
        telling = [n for n in shared if self.columns[n][1] or other.columns[n][1]]
        return not telling or any(self.columns[n][0] == other.columns[n][0] for n in telling)


Report = Callable[[int | None, Contents], None]
"""Takes a count of rows or batches, or None for all, and the summary of that many."""


def of_source(source: RowSource, epoch: int, sample: int | None, *, shuffles: bool) -> Contents:
    """Summarise a reader's source without using a batch up. `epoch` is the next one.

    A table in memory counts whole, unless `sample` limits the rows. Of any other, some are read.
    """
    sums = Fingerprint()
    layout: list[object] = [source.total]
    if source.total is not None:  # A stream is divided before it is shuffled.
        layout.append(shuffles)
    if isinstance(source, InMemory) and sample is None:
        for rows in source.taken(range(source.total), 1, BLOCK_BYTES):
            sums.add_rows(rows)
    elif isinstance(source, (InMemory, Indexed)) and source.total:
        sums.add_rows(source.spread(sample or _ROWS))
    elif isinstance(source, InPieces) and sample is None:
        files = source.pieces
        pieces = [piece for piece, size in enumerate(files.sizes) if size]
        # Each machine may have the files in a folder of its own, but their order must agree.
        layout += [list(map(int, files.sizes)), sorted(pieces, key=files.label)]
        for piece in pieces[:: -max(1, len(pieces) // _PIECES)]:
            sums.add_rows(source.head(piece).view(0, _ROWS))
    elif sample is None:
        source.schema(epoch)
        if source.sample:
            sums.add_rows(source.sample.view(0, 1))
    return _summary(layout, sums)


def of_batches(batches: Iterable[object]) -> Contents:
    """Summarise all of these batches."""
    sums = Fingerprint()
    for batch in batches:
        sums.add_batch(batch)
    return _summary(None, sums)


def witnessed_rows(report: Report, chunks: Iterable[Rows]) -> Iterator[Rows]:
    """Yield the chunks, and report on the first 1, 8, 64, ... rows and then on all."""
    sums, count, due = Fingerprint(), 0, 1
    for rows in chunks:
        start = 0
        while start < len(rows):
            sums.add_rows(part := rows.view(start, start + due - count))
            start, count = start + len(part), count + len(part)
            if count == due:
                report(count, _summary(count, sums))
                due *= 8
        yield rows
    report(None, _summary(count, sums))


def witnessed_batches(report: Report, batches: Iterable[Any]) -> Iterator[Any]:
    """Yield the batches, and report on the first 1, 8, 64, ... and then on all."""
    sums, count, due = Fingerprint(), 0, 1
    for count, batch in enumerate(batches, start=1):
        sums.add_batch(batch)
        if count == due:
            report(count, _summary(count, sums))
            due *= 8
        yield batch
    report(None, _summary(count, sums))


def _summary(layout: object, sums: Fingerprint) -> Contents:
    return Contents(zlib.crc32(ascii(layout).encode()), sums.columns())


class Fingerprint:
    """A checksum for each column of the rows so far, however they were cut into chunks."""

    def __init__(self) -> None:
        self._sums: dict[str, dict[str, int]] = {}
        self._first: dict[str, int] = {}
        self._varying: set[str] = set()

    def add_batch(self, batch: object) -> None:
        """Add a batch of any framework, nested in any way. It counts as one column."""
        self._add("", "values", _contents(batch))

    def add_rows(self, rows: Rows) -> None:
        """Add a reader's rows."""
        for name, column in rows.values.items():
            self._add_column(name, "values", column, rows.nulls.get(name))

    def columns(self) -> dict[str, tuple[int, bool]]:
        """Return each column's checksum, and whether its rows differ from each other."""
        return {
            name: (_checksum(_contents(sums)), name in self._varying)
            for name, sums in self._sums.items()
        }

    def _add_column(self, name: str, part: str, values: Array | Ragged, mask: Array | None) -> None:
        if isinstance(values, Ragged):
            self._add(name, f"{part} lengths", _cells(np.diff(values.offsets)))
            for key, entries in values.entries.values.items():
                self._add_column(name, f"{part}.{key}", entries, values.entries.nulls.get(key))
            return
        nulls = np.zeros(values.shape, bool) if mask is None else mask
        if values.dtype.kind == "i":  # A chunk's sparse indices are as narrow as it allows.
            values = values.astype(np.int64, copy=False)
        known = values if mask is None else values[~nulls]
        self._add(name, part, _cells(known))
        self._add(name, f"{part} nulls", _cells(nulls))
        if name not in self._varying and len(values):
            # One row in each power of two is enough to find that a column tells rows apart.
            for row in {0, len(values) - 1, *(2**n for n in range((len(values) - 1).bit_length()))}:
                found = _checksum(_cells(values[row : row + 1][~nulls[row : row + 1]]))
                if self._first.setdefault(f"{name} {part}", found) != found:
                    self._varying.add(name)

    def _add(self, name: str, part: str, buffers: Iterator[Any]) -> None:
        sums = self._sums.setdefault(name, {})
        sums[part] = _checksum(buffers, sums.get(part, 0))


def _checksum(buffers: Iterator[Any], total: int = 0) -> int:
    for buffer in buffers:
        total = zlib.crc32(buffer, total)
    return total


def _cells(array: Array) -> Iterator[Any]:
    """Yield the array's values so that two halves give the bytes of the whole."""
    if array.dtype.kind in "OTUS" or array.dtype.names:
        yield from _items(array.ravel().tolist())
    elif array.dtype.char in "gG":  # Their padding holds anything.
        yield from _cells(array.astype(np.complex128))
    else:
        yield np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _items(items: Any) -> Iterator[Any]:
    if set(map(type, items)) <= _PLAIN:
        yield "".join(map("{!a},".format, items)).encode()
    else:
        for item in items:
            yield from _contents(item)


def _contents(value: Any) -> Iterator[Any]:
    if isinstance(value, _PRINTED):
        yield f"{value!a},".encode()
    elif isinstance(value, Mapping):
        named = dict(value)
        yield from _contents([named[key] for key in sorted(named, key=str)])
    elif isinstance(value, (list, tuple)):
        yield b"[%d]" % len(value)
        yield from _items(value)
    elif isinstance(value, np.ma.MaskedArray):
        yield from _cells(value.compressed())
    elif isinstance(value, (np.ndarray, np.generic)):
        yield from _cells(np.asarray(value))
    elif isinstance(value, RaggedTensor):
        yield from _contents([value.host_offsets(), value.values])
    elif is_sparse(value):
        entries = convert(value, "tensor", layout="coo", device="cpu", readonly=True)
        yield from _contents([entries.data, *entries.coords])
    elif dataclasses.is_dataclass(value):
        yield from _contents([getattr(value, field.name) for field in dataclasses.fields(value)])
    elif (plain := _on_host(value)) is not None:
        yield from _contents(plain)
    else:  # Its repr may hold an address, and its other state a rank's device.
        for item in getattr(value, "__dict__", {}).values():
            for array in item.values() if type(item) is dict else [item]:
                if hasattr(type(array), "shape") and (plain := _on_host(array)) is not None:
                    yield from _contents(plain)


def _on_host(value: object) -> object:
    for to in ("numpy", "example"):
        with suppress(BridgeError):
            plain = convert(value, to, readonly=True)
            if isinstance(plain, (np.ndarray, Mapping, RaggedTensor)):
                return plain
    return None
