"""Columns of Python objects: text, numbers and embeddings are told apart by every row's type."""

from __future__ import annotations

import datetime
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter, countOf
from typing import Any

import numpy as np

from bridgecore import BridgeError, LossError, convert, framework_of
from bridgecore.plugin import NUMERIC, Cast
from bridgecore_numpy import annotated
from bridgecore_numpy.hub import Array, allocate, dtype_of, name_of
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.hub.tiling import in_parallel
from bridgecore_numpy.lists import (
    classes_of,
    common_class,
    is_uniform,
    joined,
    packed,
    packed_whole,
    packed_with_nulls,
)
from bridgecore_numpy.objects import MAX_DEPTH, is_number, parse
from bridgecore_numpy.results import adopter
from bridgecore_tables.column import Chunk, Column, from_array, stored

OBJECTS = "it holds Python objects"
"""The obstacle of a column that was read from Python objects."""
ROWS_APART = "its rows are separate objects"
_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__")
_LISTS = (list, tuple, range)
_NONE, _NONES = type(None), np.array(None)
_NEVER_NULL = {str, bytes, int, bool, list, tuple, dict, np.ndarray, datetime.date}
_ELEMENTS_PER_CHUNK = 1 << 18
_BYTES_PER_JOIN = 1 << 19
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_DTYPE, _SHAPE, _RANK = map(attrgetter, ("dtype", "shape", "ndim"))


def objects_of(items: Sequence[Any]) -> Array:
    """Return a vector of the items themselves, however much they look like rows."""
    return np.fromiter(items, object, len(items))


def from_list(name: object, items: Sequence[Any], known: type | None = None) -> Column:
    """Return the column for a list. `known` is its items' class, if it meets `uniform`."""
    cls, has_none = (known, False) if known else common_class(items)
    if cls is str:

        def read() -> Iterator[Chunk]:
            values = objects_of(items)
            yield Chunk(values, np.equal(values, _NONES) if has_none else None)

        return Column(
            name, "string", len(items), read, (), OBJECTS, nullable=has_none, native=items
        )
    if cls and not has_none and (values := packed(items, cls)) is not None:
        return from_array(name, values, obstacle=OBJECTS)
    if cls and (found := packed_with_nulls(items, cls)):
        return from_array(name, *found, obstacle=OBJECTS)
    return from_objects(name, objects_of(items))


def from_objects(
    name: object,
    values: Array,
    nulls: Array | None = None,
    *,
    find_nulls: Callable[[Array], Array] | None = None,
) -> Column:
    """Return the column for an object array. None is a null, beside those in `nulls`.

    `find_nulls` marks a library's own nulls, such as NaN. It is called only if there may be some.
    """
    items = values.ravel().tolist() if nulls is None else values[~nulls].tolist()
    types = classes_of(items)
    if _NONE in types or (find_nulls and not types <= _NEVER_NULL):
        if find_nulls:
            nones = find_nulls(values)
        else:
            nones = np.array([item is None for item in values.flat]).reshape(values.shape)
        if nones.any():
            nulls = nones if nulls is None else nulls | nones
            items = values[~nulls].tolist()
            types = classes_of(items) if find_nulls else types - {_NONE}
    column = stored(name, "object", values, nulls, obstacle=OBJECTS)
    for dtype, cls in (("string", str), ("bytes", bytes)):
        if types and all(issubclass(found, cls) for found in types):
            column.dtype = dtype
            return column
    if all(map(is_number, types)):
        return _numbers(column, values, nulls, types)
    if values.ndim == 1 and all(map(is_row, types)):
        return _embeddings(column, items, types, nulls)
    if types == {datetime.date}:
        counts = np.fromiter(map(datetime.date.toordinal, items), np.int64, len(items))
        counts -= _EPOCH
        return _times(name, counts.view("M8[D]"), values.shape, nulls)
    if types in ({np.datetime64}, {np.timedelta64}) and len({i.dtype for i in items}) == 1:
        return _times(name, np.array(items, items[0].dtype), values.shape, nulls)
    odd = next((i for i, item in enumerate(items) if not is_number(type(item))), 0)
    column.flaw = (
        f"holds a {type(items[odd]).__name__} in row {_row(odd, nulls, values.shape)}, which is "
        "not a number. Encode the column as numbers, or leave it out."
    )
    return column


def _times(name: object, present: Array, shape: tuple[int, ...], nulls: Array | None) -> Column:
    if nulls is None:
        return from_array(name, present.reshape(shape), obstacle=OBJECTS)
    times = np.full(shape, "NaT", present.dtype)
    times[~nulls] = present
    return from_array(name, times, obstacle=OBJECTS)


def is_row(cls: type) -> bool:
    """Return whether the class's values are lists or arrays."""
    if issubclass(cls, (np.generic, numbers.Number)):
        return False
    return issubclass(cls, _LISTS) or any(hasattr(cls, name) for name in _PROTOCOLS)


def _row(position: int, nulls: Array | None, shape: tuple[int, ...]) -> int:
    """Return the row of the item at that position among those that are not null."""
    flat = position if nulls is None else np.flatnonzero(~nulls)[position]
    return int(np.unravel_index(flat, shape)[0])


def _numbers(column: Column, values: Array, nulls: Array | None, types: set[type]) -> Column:
    column.dtype = "number"
    # Decimals stay decimals, even where a float happens to hold them all.
    if not all(issubclass(cls, (int, float, complex, np.generic)) for cls in types):
        return column
    try:
        parsed, gaps = parse(Chunk(values, nulls).with_nones(), None)
    except LossError:
        return column
    return from_array(column.name, parsed, gaps, obstacle=OBJECTS)


def _embeddings(column: Column, rows: list[Any], types: set[type], nulls: Array | None) -> Column:
    """Return rows of one shape as a column of that shape. Others stay objects, with the flaw."""
    gaps = None
    try:
        if all(issubclass(cls, _LISTS) for cls in types) and _holds_numbers(rows[0]):
            if odd := _first_odd(list(map(len, rows)), column, nulls):
                return odd
            block, gaps = parse(rows, None)
            return _spread(column, block, gaps, nulls)
        if (nested := _arrays_of_arrays(column, rows, nulls)) is not None:
            return nested
        if types != {np.ndarray}:
            rows = [row_array(row) for row in rows]
        flat = set(map(attrgetter("ndim"), rows)) == {1}
        if odd := _first_odd(list(map(len if flat else _SHAPE, rows)), column, nulls):
            return odd
        dtypes = set(map(_DTYPE, rows))
        if len(dtypes) > 1 or name_of(rows[0].dtype) not in NUMERIC or not rows[0].ndim:
            block, gaps = parse([row.tolist() for row in rows], None)
            return _spread(column, block, gaps, nulls)
        if types != {np.ndarray} and any(map(np.ma.is_masked, rows)):
            joined = np.ma.stack(rows)
            return _spread(column, joined.data, np.ma.getmaskarray(joined), nulls)
    except (BridgeError, RecursionError) as error:
        column.flaw = f"holds lists that are no tensor, from row {_row(0, nulls, (column.length,))}"
        column.flaw += f". {error}"
        return column
    if nulls is not None:
        return _spread(column, np.stack(rows), None, nulls)
    return _from_arrays(column, rows)


def _arrays_of_arrays(column: Column, rows: list[Any], nulls: Array | None) -> Column | None:
    """Read rows that are lists or object arrays of arrays, as pyarrow gives nested lists."""
    if not all(map(_is_nest, rows)) or len(set(map(len, rows))) > 1:
        return None
    first, count = rows[0], len(rows)
    for _ in range(MAX_DEPTH):
        if not (_is_nest(first) and len(first)):
            break
        count *= len(first)
        check_size(count * 8)
        first = first[0]
    else:
        raise LossError(f"They nest more than {MAX_DEPTH} deep, or in a cycle.")
    inner = from_objects(None, objects_of(joined(rows)))
    if inner.dtype not in NUMERIC or not inner.shape:
        return None
    (block, gaps), shape = inner.whole(), (len(rows), len(rows[0]), *inner.shape)
    found = _spread(
        column, block.reshape(shape), None if gaps is None else gaps.reshape(shape), nulls
    )
    if inner.null_lists is not None and found.null_lists is not None:
        deeper = [mask.reshape(*shape[:2], *mask.shape[1:]) for mask in inner.null_lists()]
        masks = [*found.null_lists(), *(among_nulls(m, None, nulls).values for m in deeper)]
        found.null_lists = lambda: masks
    return found


def _is_nest(row: object) -> bool:
    if type(row) is np.ndarray:
        return row.ndim == 1 and row.dtype == object
    return isinstance(row, (list, tuple))


def _holds_numbers(row: Any) -> bool:
    for _ in range(MAX_DEPTH):
        if not (isinstance(row, _LISTS) and row):
            break
        row = row[0]
    return not is_row(type(row)) or isinstance(row, _LISTS)


def row_array(row: object) -> Any:
    """Return a list or any framework's array as a NumPy array."""
    if isinstance(row, np.ndarray):
        return annotated.unwrap(row) if annotated.is_annotated(row) else row
    if isinstance(row, _LISTS):
        return Chunk(*parse(objects_of([_tolist(r) for r in row]), None)).masked()
    return (
        convert(row, "numpy", readonly=True)
        if framework_of(row)
        else convert(row, np.ma.MaskedArray)
    )


def _tolist(item: object) -> object:
    return row_array(item).tolist() if is_row(type(item)) else item


def _first_odd(sizes: list[Any], column: Column, nulls: Array | None) -> Column | None:
    if sizes.count(sizes[0]) == len(sizes):
        return None
    odd = next(i for i, size in enumerate(sizes) if size != sizes[0])
    column.flaw = ragged(_row(odd, nulls, (column.length,)), sizes[odd], sizes[0])
    return column


RAGGED_FIX = "Pass pad=, or layout='ragged'."


def ragged(row: int, size: object, first: object) -> str:
    """Return the flaw of a column whose rows differ in size."""
    word = "shape" if isinstance(size, tuple) else "length"
    return f"is ragged: row {row} has {word} {size}, and the first has {first}. {RAGGED_FIX}"


def among_nulls(values: Array, gaps: Array | None, nulls: Array | None) -> Chunk:
    """Put the rows that are present, and their own gaps, back among the null ones."""
    if nulls is None:
        return Chunk(values, gaps)
    full = np.zeros((len(nulls), *values.shape[1:]), values.dtype)
    mask = np.ones(full.shape, bool)
    full[~nulls], mask[~nulls] = values, False if gaps is None else gaps
    return Chunk(full, mask)


def _spread(column: Column, block: Array, gaps: Array | None, nulls: Array | None) -> Column:
    found = from_array(column.name, *among_nulls(block, gaps, nulls), obstacle=ROWS_APART)
    found.null_lists = lambda: [np.zeros(column.length, bool) if nulls is None else nulls]
    return found


def _from_arrays(column: Column, rows: list[Array]) -> Column:
    shape, dtype = rows[0].shape, name_of(rows[0].dtype)
    step = max(1, _ELEMENTS_PER_CHUNK // max(1, math.prod(shape)))

    def read() -> Iterator[Chunk]:
        for start in range(0, len(rows), step):
            run = rows[start : start + step]
            yield Chunk(np.concatenate(run, dtype=dtype_of(dtype)).reshape(len(run), *shape))

    return column.derive(read, ROWS_APART, dtype=dtype, shape=shape)


def join_rows(values: Array, cast: Cast) -> Array | None:
    """Return arrays or lists of one dtype and shape as one tensor, and None for anything else.

    `bytes.join` costs much less for each row than `concatenate`. Each run of rows
    is checked and joined while it is in the cache, and another thread stores the one before.
    """
    first = values[0] if len(values) else None
    if type(first) is list:
        block = packed_whole(rows) if is_uniform(rows := values.tolist()) else None
        return None if block is None else adopter(block.dtype, cast)(block)
    if type(first) is not np.ndarray or not first.ndim or first.dtype.kind not in "iufc":
        return None
    dtype, shape, name = first.dtype, first.shape, name_of(first.dtype)
    if cast.choose(name).dtype != name or not dtype.isnative or not first.size:
        return None
    step = max(1, _BYTES_PER_JOIN // first.nbytes)
    if len(values) > step and not _are_like(first, values[:: len(values) // 16 + 1].tolist()):
        return None  # A ragged column with a long first row could ask for far too much memory.
    out = allocate((len(values), *shape), dtype, cast.alignment)

    def work(starts: Sequence[int]) -> None:
        for start in starts:
            rows = values[start : start + step].tolist()
            if not _are_like(first, rows):
                raise ValueError
            target = out[start : start + step]
            try:
                target[...] = np.ndarray(target.shape, dtype, b"".join(rows))
            except TypeError:  # A row is not contiguous.
                np.concatenate(rows, out=target.reshape(-1, *shape[1:]))

    try:
        in_parallel(work, range(0, len(values), step), out.nbytes)
    except ValueError:
        return None
    return out


def _are_like(first: Array, rows: list[Any]) -> bool:
    # Making each row's shape takes longer than reading two numbers.
    sizes = [(_RANK, 1), (len, len(first))] if first.ndim == 1 else [(_SHAPE, first.shape)]
    facts: list[tuple[Any, Any]] = [(type, np.ndarray), (_DTYPE, first.dtype), *sizes]
    return all(countOf(map(read, rows), fact) == len(rows) for read, fact in facts)
