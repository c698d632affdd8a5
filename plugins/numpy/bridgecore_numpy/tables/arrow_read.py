"""Arrow arrays as columns. pandas and Polars keep data in them too, so this lives in the hub.

Buffers are read directly: `to_numpy` turns integers with nulls into floats, and drops the nulls
of chunked dictionaries.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from bridgecore import DeviceError, LossError
from bridgecore_numpy.hub import Array
from bridgecore_numpy.tables.column import Chunk, Column, stored
from bridgecore_numpy.tables.objects import among_nulls, objects_of, ragged

_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BINARIES = (pa.binary(), pa.large_binary(), pa.binary_view())
_LISTS = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
_FOR_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_OBJECTS = "it becomes Python objects"


def from_arrow(name: object, data: Any) -> Column:
    """Return the column for an Array or ChunkedArray."""
    if isinstance(data, pa.Array):
        data = pa.chunked_array([data])
    if not data.is_cpu:
        raise DeviceError(f"Column {name!r} is not in host memory. Copy it there with pyarrow.")
    column = _describe(name, data)
    column.arrow = data
    return column


@lru_cache(maxsize=256)
def fixed_dtype(kind: Any) -> str | None:
    """Return the name of the NumPy dtype for a type of numbers or times."""
    if types.is_boolean(kind):
        return "bool"
    if types.is_integer(kind) or types.is_floating(kind):
        prefix = "float" if types.is_floating(kind) else str(kind).rstrip("0123456789")
        return f"{prefix}{kind.bit_width}"
    if types.is_timestamp(kind):
        return f"datetime64[{kind.unit}]"
    if types.is_duration(kind):
        return f"timedelta64[{kind.unit}]"
    return "datetime64[D]" if types.is_date(kind) else None


def _describe(name: object, data: Any) -> Column:
    kind, nullable = data.type, data.null_count > 0
    if dtype := fixed_dtype(kind):
        obstacle = None
        if data.num_chunks != 1:
            obstacle = f"it is in {data.num_chunks} chunks"
        elif dtype in ("bool", "datetime64[D]"):
            obstacle = "Arrow packs booleans and dates more tightly"

        def read() -> Iterator[Chunk]:
            return (Chunk(_values(chunk, dtype), _nulls(chunk)) for chunk in data.chunks)

        zone = getattr(kind, "tz", None) if dtype[0] == "d" else None
        return Column(name, dtype, len(data), read, (), obstacle, nullable=nullable, zone=zone)
    if types.is_dictionary(kind):
        return _category(name, data)
    if types.is_run_end_encoded(kind):
        column = _describe(name, _expanded(data))
        return column.derive(column.read, "its runs are expanded")
    if types.is_null(kind):
        nothing = np.broadcast_to(np.nan, len(data))
        return stored(name, "float64", nothing, nothing != nothing, obstacle="it has no values")
    if getattr(kind, "extension_name", None) == "arrow.bool8":
        column = _describe(name, _storage(data).cast(pa.bool_()))
        return column.derive(column.read, "any byte but 0 stands for True")
    if isinstance(getattr(kind, "storage_type", None), _LISTS) and hasattr(kind, "shape"):
        order = getattr(kind, "permutation", None) or range(len(kind.shape))
        return _reshaped(_describe(name, _storage(data)), tuple(kind.shape), list(order))
    column = _objects(name, data)
    return _lists(column, data) if isinstance(kind, _LISTS) and not types.is_map(kind) else column


def _storage(data: Any) -> Any:
    return pa.chunked_array([chunk.storage for chunk in data.chunks], data.type.storage_type)


def without_views(kind: Any) -> Any:
    """Return the type with plain text for views, whose rows Arrow cannot select or compare."""
    return retyped(kind, lambda leaf: _FOR_VIEWS.get(leaf.id, leaf))


def _expanded(data: Any) -> Any:
    """Return run-end encoded data row by row. Arrow's own call lacks views and dictionaries."""
    kind, chunks = without_views(data.type.value_type), []
    for chunk in data.chunks:
        ends = chunk.run_ends.to_numpy().astype(np.int64) - chunk.offset
        lengths = np.diff(ends.clip(0, len(chunk)), prepend=0)
        chunks.append(chunk.values.cast(kind).take(np.repeat(np.arange(len(ends)), lengths)))
    return pa.chunked_array(chunks, kind)


def _bits(buffer: Any, chunk: Any) -> Array:
    skip = chunk.offset % 8
    packed = np.frombuffer(buffer, np.uint8, (skip + len(chunk) + 7) // 8, chunk.offset // 8)
    return np.unpackbits(packed, bitorder="little")[skip : skip + len(chunk)].view(bool)


def _nulls(chunk: Any) -> Array | None:
    if not chunk.null_count:
        return None
    bitmap = chunk.buffers()[0]
    return np.ones(len(chunk), bool) if bitmap is None else ~_bits(bitmap, chunk)


def _values(chunk: Any, dtype: str) -> Array:
    if not len(chunk):
        return np.empty(0, dtype)
    if dtype == "bool":
        return _bits(chunk.buffers()[1], chunk)
    raw = dtype
    if dtype == "datetime64[D]":
        raw = "int32" if types.is_date32(chunk.type) else "datetime64[ms]"
    size = chunk.type.bit_width // 8
    values = np.frombuffer(chunk.buffers()[1], raw, len(chunk), chunk.offset * size)
    values.flags.writeable = False
    return values if raw == dtype else values.astype(dtype)


def _objects(name: object, data: Any) -> Column:
    kind = data.type
    dtype = "string" if kind in _STRINGS else "number" if types.is_decimal(kind) else "object"
    if kind in _BINARIES or types.is_fixed_size_binary(kind):
        dtype = "bytes"

    def read() -> Iterator[Chunk]:
        for chunk in data.chunks:
            quick = kind in _STRINGS[:2]
            values = chunk.to_numpy(False, True) if quick else objects_of(chunk.to_pylist())
            yield Chunk(values, chunk.is_null().to_numpy(False) if chunk.null_count else None)

    flaw = f"holds {kind} values, from row 0. Encode the column as numbers, or leave it out."
    nullable = data.null_count > 0
    return Column(name, dtype, len(data), read, (), _OBJECTS, nullable=nullable, flaw=flaw)


def leaf_types(kind: Any) -> Iterator[Any]:
    """Yield the plain types that a type is made of."""
    if isinstance(kind, pa.BaseExtensionType):
        yield from leaf_types(kind.storage_type)
    elif types.is_dictionary(kind):
        yield from leaf_types(kind.value_type)
    elif not kind.num_fields:
        yield kind
    else:
        for index in range(kind.num_fields):
            yield from leaf_types(kind.field(index).type)


def retyped(kind: Any, change: Callable[[Any], Any]) -> Any:
    """Return the type with `change` applied to the plain types in its lists, maps and structs."""
    if types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, retyped(kind.value_type, change), kind.ordered)
    if types.is_map(kind):
        key, item = (
            f.with_type(retyped(f.type, change)) for f in (kind.key_field, kind.item_field)
        )
        return pa.map_(key, item, kind.keys_sorted)
    fields = [f.with_type(retyped(f.type, change)) for f in map(kind.field, range(kind.num_fields))]
    if types.is_struct(kind):
        return pa.struct(fields)
    if types.is_large_list(kind):
        return pa.large_list(fields[0])
    if types.is_list(kind) or types.is_fixed_size_list(kind):
        return pa.list_(fields[0], getattr(kind, "list_size", -1))
    return change(kind)


def recast(data: Any, kind: Any) -> Any:
    """Cast a ChunkedArray. Arrow alone would also cast the nested values outside a slice."""
    if data.type == kind:
        return data
    if types.is_run_end_encoded(data.type):
        data = _expanded(data)
    chunks = map(pa.concat_arrays, zip(data.chunks)) if data.type.num_fields else data.chunks
    return pa.chunked_array([chunk.cast(kind) for chunk in chunks], kind)


def first_failing(data: Any, attempt: Callable[[Any], object]) -> int | None:
    """Return the first row that makes `attempt` raise, by bisection."""

    def fails(low: int, high: int) -> bool:
        try:
            attempt(data[low:high])
        except (pa.ArrowInvalid, OverflowError, ValueError):
            return True
        return False

    low, high = 0, len(data)
    if not fails(low, high):
        return None
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if fails(low, middle) else (middle, high)
    return low


def check_objects(column: Column) -> None:
    """Raise for a time that Python's own types cannot hold."""
    kind = column.arrow.type
    if not any(map(types.is_temporal, leaf_types(kind))):
        return
    # pyarrow drops the nanoseconds of a time of day in silence.
    coarse = retyped(kind, lambda leaf: pa.time64("us") if types.is_time64(leaf) else leaf)
    if (
        row := first_failing(column.arrow, lambda rows: recast(rows, coarse).to_pylist())
    ) is not None:
        raise LossError(
            f"{column.title} has a time in row {row} that is too fine or too far for a Python "
            "object. Cast the times to integers, or leave the column out."
        )


def _category(name: object, data: Any) -> Column:
    """Give all chunks one vocabulary, free of nulls and repeats."""
    kind = data.type
    value_type = without_views(kind.value_type)
    owns = [chunk.dictionary.cast(value_type) for chunk in data.chunks]
    # Arrow cannot compare these, and no other library has them so.
    if types.is_nested(value_type) or isinstance(value_type, pa.BaseExtensionType):
        rows = [own.take(chunk.indices) for own, chunk in zip(owns, data.chunks, strict=True)]
        column = _describe(name, pa.chunked_array(rows, value_type))
        return column.derive(column.read, "its categories are looked up")
    merged = pa.chunked_array(owns, value_type).combine_chunks().dictionary_encode()
    starts = np.cumsum([0, *map(len, owns)])
    recode = merged.indices.fill_null(-1).to_numpy()
    unchanged = data.num_chunks == 1 and len(merged.dictionary) == len(recode)

    def read() -> Iterator[Chunk]:
        for chunk, start in zip(data.chunks, starts, strict=False):
            indices = chunk.indices
            codes, nulls = _values(indices, str(indices.type)), _nulls(indices)
            if unchanged and nulls is None:
                yield Chunk(codes)
                continue
            codes = codes.astype(np.intp)
            if nulls is not None:
                codes[nulls] = -1 - start
            codes = np.append(recode, np.int32(-1))[codes + start]
            yield Chunk(codes, codes < 0)

    return Column(
        name,
        "category",
        len(data),
        read,
        obstacle="its codes are rewritten",
        nullable=bool(data.null_count or merged.null_count),
        vocabulary=from_arrow(None, merged.dictionary),
        ordered=kind.ordered,
    )


def _list_sizes(data: Any) -> Array:
    """Return each row's length, and -1 for a null."""
    lengths = [chunk.value_lengths().fill_null(-1).to_numpy() for chunk in data.chunks]
    return np.concatenate([np.empty(0, np.int64), *lengths])


def _flattened(data: Any) -> Any:
    # flatten() honours a slice and leaves out null rows, which `values` does not.
    return pa.chunked_array([chunk.flatten() for chunk in data.chunks], data.type.value_type)


def list_items(name: object, data: Any) -> tuple[Array, Column] | None:
    """Return the rows' lengths and the column of all their items, if the rows are lists."""
    if not isinstance(data.type, _LISTS) or types.is_map(data.type):
        return None
    return _list_sizes(data).clip(0), from_arrow(name, _flattened(data))


def _lists(column: Column, data: Any) -> Column:
    """Return lists of numbers of one length as a column of that shape. Others stay objects."""
    kind = data.type
    size = getattr(kind, "list_size", None)
    if size is None:
        sizes = _list_sizes(data)
        present = np.flatnonzero(sizes >= 0)
        if len(sizes) and not len(present):
            column.flaw = "has only nulls from row 0, so its rows have no length. Leave it out."
            return column
        size = int(sizes[present[0]]) if len(present) else 0
        if len(odd := present[sizes[present] != size]):
            column.flaw = ragged(int(odd[0]), int(sizes[odd[0]]), size)
            return column
    inner = _describe(None, _flattened(data))
    if inner.storage().kind not in "biuf" or inner.vocabulary:
        if inner.flaw and inner.flaw.startswith("is ragged"):
            column.flaw = "is ragged within its rows, from row 0. Pad the inner lists."
        return column
    shape = (size, *inner.shape)

    def read() -> Iterator[Chunk]:
        for chunk in data.chunks:
            values, gaps = from_arrow(None, chunk.flatten()).whole()
            rows = (len(chunk) - chunk.null_count, *shape)
            values, gaps = values.reshape(rows), None if gaps is None else gaps.reshape(rows)
            yield among_nulls(values, gaps, _nulls(chunk))

    obstacle = "it has null rows" if data.null_count else inner.obstacle
    nullable = column.nullable or inner.nullable
    return Column(column.name, inner.dtype, len(data), read, shape, obstacle, nullable=nullable)


def _reshaped(column: Column, shape: tuple[int, ...], order: list[int]) -> Column:
    """Read flat lists as tensors that are stored in `shape`, and whose axis i is `order[i]`."""
    flat, axes = column.read, [0, *(axis + 1 for axis in order)]

    def rows(array: Array) -> Array:
        return array.reshape(len(array), *shape).transpose(axes)

    def read() -> Iterator[Chunk]:
        for values, nulls in flat():
            yield Chunk(rows(values), None if nulls is None else rows(nulls))

    if len(column.shape) == 1:  # Nested lists have their shape already.
        column.read, column.shape = read, tuple(shape[axis] for axis in order)
    return column
