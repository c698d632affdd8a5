"""Rows between the source and the batch: bare arrays, which are cheap to cut, gather and join."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

import numpy as np

from bridgecore import SizeError
from bridgecore_numpy.hub import Array, NumpyDType, dtype_of
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.hub.memory import Pool
from bridgecore_numpy.hub.tiling import BYTES_PER_THREAD, in_parallel
from bridgecore_ragged.offsets import of_lengths, spans
from bridgecore_streams.readers.order import inverse
from bridgecore_streams.readers.sizes import Sizes, sizes_of

Positions = range | Array

_BLANKS: dict[str, Any] = {"string": "", "bytes": b"", "object": None}
_WIDE_BYTES = 128
# Importing TensorFlow makes malloc return each large allocation to the system. The page faults of
# a new block would then cost several times the copy into it.
_blocks = Pool(least=256 << 10, most=16 << 20)


def allocate(shape: tuple[int, ...], dtype: NumpyDType) -> Array:
    """Return an uninitialised row-major array that nothing else has. A large one is aligned."""
    if dtype.hasobject or math.prod(shape) * dtype.itemsize < _blocks.least:
        return np.empty(shape, dtype)
    return _blocks.allocate(shape, dtype)


@lru_cache(maxsize=256)
def storage_of(dtype: str) -> NumpyDType:
    """Return the NumPy dtype that holds a schema's dtype."""
    if dtype in _BLANKS or dtype == "number":
        return np.dtype(object)
    return np.dtype(dtype) if dtype.endswith("]") else dtype_of(dtype)


@dataclass(slots=True)
class Rows:
    """Columns of one length.

    Attributes:
        values: Each column by name.
        nulls: A mask for each array that has nulls. Objects use None and times NaT instead.
        dtypes: Each column's dtype in the schema. An array may be narrower until it is copied.
        length: The number of rows.
        owns_objects: The source has no reference to the lists and dicts among the values.
    """

    values: dict[str, Array | Ragged]
    nulls: dict[str, Array]
    dtypes: Mapping[str, str]
    length: int
    owns_objects: bool = False

    def __len__(self) -> int:
        return self.length

    def view(self, start: int, stop: int) -> Rows:
        """Return consecutive rows, in the same memory."""
        if start == 0 and stop >= self.length:
            return self
        cut = slice(start, min(stop, self.length))
        values = {name: column[cut] for name, column in self.values.items()}
        nulls = {name: mask[cut] for name, mask in self.nulls.items()}
        return Rows(values, nulls, self.dtypes, cut.stop - start, self.owns_objects)

    def only(self, name: str) -> Rows:
        """Return one column, in the same memory."""
        nulls = {name: self.nulls[name]} if name in self.nulls else {}
        return Rows({name: self.values[name]}, nulls, self.dtypes, self.length)

    def arrays(self) -> Iterator[Array]:
        """Yield the arrays that hold the rows, without the values under nulls."""
        for name, column in self.values.items():
            if isinstance(column, Ragged):
                yield from (column.offsets, *column.entries.arrays())
            else:
                yield column[~self.nulls[name]] if name in self.nulls else column

    def copy(self) -> Rows:
        """Return the rows in memory that the source does not have."""
        return self.take(range(self.length), moves=self.owns_objects)

    def take(self, where: Positions, *, moves: bool = False) -> Rows:
        """Return the rows at these positions, in new row-major memory.

        With `moves`, the caller owns these rows and takes each once, so objects need no copy.
        """
        values: dict[str, Array | Ragged] = {}
        for name, column in self.values.items():
            if isinstance(column, Ragged):
                values[name] = column.take(where)
                continue
            dtype = self.dtypes[name]
            rows = taken(column, where, storage_of(dtype))
            values[name] = rows if moves or dtype != "object" else copy.deepcopy(rows)
        nulls = {name: taken(mask, where, mask.dtype) for name, mask in self.nulls.items()}
        return Rows(values, nulls, self.dtypes, len(where), owns_objects=True)

    def blank(self, count: int) -> Rows:
        """Return rows that only fill a batch: zeros, empty text and empty lists."""
        values: dict[str, Array | Ragged] = {}
        for name, column in self.values.items():
            if isinstance(column, Ragged):
                values[name] = Ragged(np.zeros(count + 1, np.int64), column.entries.blank(0))
                continue
            dtype = self.dtypes[name]
            values[name] = zeros = np.zeros((count, *column.shape[1:]), storage_of(dtype))
            if dtype in _BLANKS:
                zeros[...] = _BLANKS[dtype]
        return Rows(values, {}, self.dtypes, count)

    def check_batch(self, count: int) -> None:
        """Raise if a batch that is padded to that many rows cannot fit in memory."""
        try:
            check_size(count * (1 + sum(map(self._width, self.values))))
        except SizeError:
            raise SizeError(
                f"A batch that is padded to {count:,} rows does not fit in memory. Lower "
                'batch_size, or pass last_batch="short".'
            ) from None

    def sizes(self, *, text: bool = True) -> Sizes:
        """Return about how many bytes each row takes.

        Without `text`, strings count as references, which is all that a copy of the rows adds.
        """
        total: Sizes = 0
        for name, column in self.values.items():
            if isinstance(column, Ragged):
                total = total + column.sizes(text=text)
            elif (dtype := self.dtypes[name]) == "object" or (text and dtype in _BLANKS):
                total = total + sizes_of(column, dtype)
            else:
                total = total + self._width(name)
        return total

    def _width(self, name: str) -> int:
        """Return the bytes in a column's row, without the entries or objects that it refers to."""
        column = self.values[name]
        if isinstance(column, Ragged):
            return column.offsets.itemsize
        return math.prod(column.shape[1:]) * storage_of(self.dtypes[name]).itemsize


def taken(values: Array, index: Positions, dtype: NumpyDType) -> Array:
    """Return an array's rows at these positions, in new row-major memory of that dtype."""
    if isinstance(index, range):
        rows = values[index.start : index.stop : index.step]
    elif values.flags.c_contiguous:  # For any other, `take` first copies the whole array.
        if dtype == values.dtype:
            return _gathered(values, index)
        rows = values.take(index, 0)
    else:
        check_size(len(index) * values[:1].nbytes)
        rows = values[index]
    if rows.nbytes < _blocks.least or dtype.hasobject:
        return rows.astype(dtype, "C")
    out = allocate(rows.shape, dtype)
    out[...] = rows
    return out


def _gathered(values: Array, index: Array) -> Array:
    out = allocate((len(index), *values.shape[1:]), values.dtype)
    # Without "wrap", `take` checks each position and goes through a buffer.
    if out.nbytes < 4 * BYTES_PER_THREAD or values.dtype.hasobject:
        return values.take(index, 0, out, "wrap")

    def work(rows: Sequence[int]) -> None:
        part = slice(rows[0], rows[-1] + 1)
        values.take(index[part], 0, out[part], "wrap")

    in_parallel(work, range(len(index)), out.nbytes)
    return out


def joined(parts: Sequence[Rows]) -> Rows:
    """Return the parts' rows end to end. One part alone is not copied."""
    first = parts[0]
    if len(parts) == 1:
        return first
    length = sum(part.length for part in parts)
    rows = Rows({}, {}, first.dtypes, length)
    for name, column in first.values.items():
        columns = [part.values[name] for part in parts]
        if isinstance(column, Ragged):
            lists = cast("list[Ragged]", columns)
            lengths = np.concatenate([np.diff(each.offsets) for each in lists])
            rows.values[name] = Ragged(of_lengths(lengths), joined([r.entries for r in lists]))
            continue
        arrays = cast("list[Array]", columns)
        out = allocate((length, *column.shape[1:]), storage_of(first.dtypes[name]))
        rows.values[name] = np.concatenate(arrays, out=out, casting="unsafe")
        if any(name in part.nulls for part in parts):
            pairs = zip(parts, arrays, strict=True)
            masks = [
                p.nulls[name] if name in p.nulls else np.zeros(a.shape, bool) for p, a in pairs
            ]
            rows.nulls[name] = np.concatenate(masks)
    return rows


def mixed(parts: Sequence[Rows], order: Array, count: int) -> tuple[Rows, Rows]:
    """Return the parts' rows in that order: the first `count`, and the rest. Objects are moved."""
    dtypes = parts[0].dtypes
    halves = Rows({}, {}, dtypes, count), Rows({}, {}, dtypes, len(order) - count)
    # A column at a time, so that it is still in the cache when it is gathered.
    for name in parts[0].values:
        column = joined([part.only(name) for part in parts])
        for half, positions in zip(halves, (order[:count], order[count:]), strict=True):
            rows = column.take(positions, moves=True)
            half.values |= rows.values
            half.nulls |= rows.nulls
    return halves


def reordered(parts: Sequence[Rows], order: Array) -> Rows:
    """Return all of the parts' rows in that order. Objects are moved."""
    first, places = parts[0], None
    rows = Rows({}, {}, first.dtypes, len(order))
    with_nulls = {name for part in parts for name in part.nulls}
    # A column at a time, so that it is still in the cache when it is gathered.
    for name, column in first.values.items():
        if isinstance(column, Ragged) or name in with_nulls or column[:1].nbytes < _WIDE_BYTES:
            own = joined([part.only(name) for part in parts]).take(order, moves=True)
            rows.values |= own.values
            rows.nulls |= own.nulls
            continue
        # Wide rows go straight to their places, without being joined first.
        places, start = inverse(order) if places is None else places, 0
        out = allocate((len(order), *column.shape[1:]), storage_of(first.dtypes[name]))
        for part in parts:
            _put(out, places[start : start + len(part)], cast("Array", part.values[name]))
            start += len(part)
        rows.values[name] = out
    return rows


def _put(out: Array, places: Array, values: Array) -> None:
    if values.dtype == out.dtype and values.flags.c_contiguous and not out.dtype.hasobject:
        row = np.dtype((np.void, out.strides[0]))  # As one item, a row moves much faster.
        out, values = out.reshape(-1).view(row), values.reshape(-1).view(row)
    out[places] = values


@dataclass(slots=True)
class Ragged:
    """A list or sparse column. Row `i` is the entries from `offsets[i]` up to `offsets[i + 1]`.

    Attributes:
        entries: The column "values", which is ragged too for lists of lists. For a sparse column,
            the indices along each further axis follow it.
    """

    offsets: Array
    entries: Rows

    def __getitem__(self, rows: slice) -> Ragged:
        offsets = self.offsets[rows.start : rows.stop + 1]
        first = int(offsets[0])
        return Ragged(offsets - first, self.entries.view(first, int(offsets[-1])))

    def flat(self) -> tuple[Array, Array | None, list[Array]]:
        """Return the innermost values, their nulls, and the offsets of each level."""
        inner = self.entries.values["values"]
        if isinstance(inner, Ragged):
            values, nulls, offsets = inner.flat()
            return values, nulls, [self.offsets, *offsets]
        return inner, self.entries.nulls.get("values"), [self.offsets]

    def take(self, where: Positions) -> Ragged:
        """Return the rows at these positions, in new memory."""
        if isinstance(where, range) and where.step == 1:
            shared = self[where.start : where.stop]
            return Ragged(shared.offsets, shared.entries.copy())
        rows = np.asarray(where, np.intp)
        starts = self.offsets[rows]
        lengths = self.offsets[rows + 1] - starts
        return Ragged(of_lengths(lengths), self.entries.take(spans(starts, lengths)))

    def sizes(self, *, text: bool) -> Array:
        """Return the bytes in each row."""
        each = self.entries.sizes(text=text)
        ends = self.offsets * each if isinstance(each, int) else of_lengths(each)[self.offsets]
        return np.diff(ends) + self.offsets.itemsize


def masked(values: Array, nulls: Array) -> Array:
    """Return the values as a batch holds them: masked, if any is null."""
    return np.ma.MaskedArray(values, nulls) if nulls.any() else values
