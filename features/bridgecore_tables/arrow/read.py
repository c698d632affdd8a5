"""Arrow arrays as columns. pandas and Polars keep data in them too, so every plugin uses this.

Buffers are read directly: `to_numpy` turns integers with nulls into floats, and drops the nulls
of chunked dictionaries.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from bridgecore import DeviceError, LossError
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.limits import check_size
from bridgecore_tables.adjust import FILLED, stand_in
from bridgecore_tables.arrow.decimals import nearest_floats
from bridgecore_tables.arrow.fill import filled_leaves, has_null_leaves
from bridgecore_tables.arrow.flat import fixed_dtype, nulls_of, values_of
from bridgecore_tables.arrow.nested import (
    LISTS,
    by_type,
    each_chunk,
    first_failing,
    identity,
    is_nested,
    joined,
    list_sizes,
    nbytes,
    parts,
    rebuilt,
    spelled_out,
    without_views,
)
from bridgecore_tables.column import Chunk, Column, stored
from bridgecore_tables.nested import misfit
from bridgecore_tables.objects import OBJECTS, RAGGED_FIX, among_nulls, objects_of, ragged
from bridgecore_tables.vocabularies import vocabulary

_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BINARIES = (pa.binary(), pa.large_binary(), pa.binary_view())
_OBJECTS = "it becomes Python objects"
_FIRST_ROWS, _MANY_ROWS = 64, 4096


class ArrowColumn(Column):
    """A column that works on its `arrow` data where the general way would make Python objects."""

    __slots__ = ()

    def stored_bytes(self) -> int:
        """Return the size of the rows in Arrow's buffers."""
        return self.nbytes if self.arrow is None or self.dtype in NUMERIC else nbytes(self.arrow)

    def has_nulls(self) -> bool:
        """Return whether any entry is null, by Arrow's own count where that tells."""
        counted = self.arrow is not None and self.arrow.null_count and all(self.shape)
        return bool(counted) or super().has_nulls()

    def first_row(self, *, null: bool) -> int | None:
        """Return the first row that is null, or the first that is not."""
        if self.arrow is None or self.dtype in NUMERIC or self.vocabulary is not None:
            return super().first_row(null=null)
        found = self.arrow.is_null().to_numpy() == null
        return int(found.argmax()) if found.any() else None

    def as_floats(self, *, exact: bool) -> Column | None:
        """Return decimals as the nearest float64s, if one division gives them all."""
        if self.arrow is None or not (self.length and types.is_decimal(self.arrow.type)):
            return None
        check_size(self.nbytes)
        chunks = []
        for chunk in filter(len, joined(self.arrow)):
            nulls = nulls_of(chunk)
            if (floats := nearest_floats(chunk, nulls, exact=exact)) is None:
                return None
            chunks.append(Chunk(floats, nulls))
        return self.derive(lambda: chunks, OBJECTS, dtype="float64")

    def filled_inside(self, fill: Any) -> Column | None:
        """Return lists, maps and structs with their null leaves replaced."""
        if self.arrow is None or not is_nested(self.arrow.type):
            return None
        if not any(map(has_null_leaves, self.arrow.chunks)):
            return self

        def check(rows: Any) -> None:
            if any(map(has_null_leaves, rows.chunks)):
                raise ValueError

        data = filled_leaves(self.arrow, lambda datatype: _fill_as(datatype, fill))
        # A null that the fill does not fit is an error, unless a null row hides it.
        if (row := first_failing(data, check)) is not None:
            raise misfit(self, row, fill)
        return from_arrow(self.name, data).replaced(obstacle=FILLED, fresh=True)

    def check_objects(self) -> None:
        """Raise for a value that Python's own types cannot hold."""
        if self.arrow is None or self.dtype != "object":
            return
        inner = list(parts(self.arrow.type))
        if name := repeated_field(inner):
            raise LossError(
                f"{self.title} has a struct with two fields named {name}, from row 0, and a dict "
                "holds one of them. Rename one, or leave the column out."
            )
        if not any(map(types.is_temporal, inner)):
            return

        def attempt(rows: Any) -> None:
            for chunk in rows.chunks:
                rebuilt(chunk, _in_microseconds).to_pylist()

        if (row := first_failing(self.arrow, attempt)) is not None:
            raise LossError(
                f"{self.title} has a time in row {row} that is too fine or too far for a Python "
                "object. Cast the times to integers, or leave the column out."
            )


def _fill_as(datatype: Any, fill: Any) -> Any:
    """Return an array of that type that holds the fill, or None if the fill does not fit."""
    if types.is_null(datatype):
        return pa.array([fill])
    like = from_arrow(None, pa.nulls(1, datatype))
    if like.dtype == "object" or (value := stand_in(like, fill)) is None:
        return None
    is_object = like.storage().kind == "O"
    return pa.array([value] if is_object else np.array([value], like.dtype)).cast(datatype)


def from_arrow(name: object, data: Any) -> Column:
    """Return the column for an Array or ChunkedArray."""
    if isinstance(data, pa.Array):
        data = pa.chunked_array([data])
    if not data.is_cpu:
        raise DeviceError(f"Column {name!r} is not in host memory. Copy it there with pyarrow.")
    column = _describe(name, data)
    column = column if type(column) is ArrowColumn else ArrowColumn.like(column)
    column.arrow = data
    return column


def holds_objects(datatype: Any) -> bool:
    """Return whether no tensor holds values of the type, or the items of its lists."""
    while hasattr(datatype, "value_type") and not pa.types.is_map(datatype):
        datatype = datatype.value_type
    is_foreign = pa.types.is_nested(datatype) or pa.types.is_temporal(datatype)
    return bool(is_foreign or isinstance(datatype, pa.BaseExtensionType))


def _describe(name: object, data: Any) -> Column:
    datatype, nullable = data.type, data.null_count > 0
    if dtype := fixed_dtype(datatype):
        obstacle = None
        if data.num_chunks != 1:
            obstacle = f"it is in {data.num_chunks} chunks"
        elif dtype in ("bool", "datetime64[D]"):
            obstacle = "Arrow packs booleans and dates more tightly"

        def read() -> Iterator[Chunk]:
            return (Chunk(values_of(chunk, dtype), nulls_of(chunk)) for chunk in joined(data))

        zone = getattr(datatype, "tz", None) if dtype[0] == "d" else None
        return _column(name, dtype, data, read, obstacle, nullable=nullable, zone=zone)
    if types.is_dictionary(datatype):
        return _category(name, data)
    if types.is_run_end_encoded(datatype):
        column = _describe(name, each_chunk(data, spelled_out))
        return column.derive(column.read, "its runs are expanded")
    if types.is_null(datatype):
        nothing = np.broadcast_to(np.nan, len(data))
        return stored(name, "float64", nothing, nothing != nothing, obstacle="it has no values")
    if getattr(datatype, "extension_name", None) == "arrow.bool8":
        column = _describe(name, _storage(data).cast(pa.bool_()))
        return column.derive(column.read, "any byte but 0 stands for True")
    if isinstance(getattr(datatype, "storage_type", None), LISTS) and hasattr(datatype, "shape"):
        order = getattr(datatype, "permutation", None) or range(len(datatype.shape))
        return _reshaped(_describe(name, _storage(data)), tuple(datatype.shape), list(order))
    return (
        _lists(name, data)
        if isinstance(datatype, LISTS) and not types.is_map(datatype)
        else _objects(name, data)
    )


def _column(
    name: object, dtype: str, data: Any, read: Any, obstacle: str | None, **facts: Any
) -> Column:
    return ArrowColumn(name, dtype, len(data), read, obstacle=obstacle, arrow=data, **facts)


def _storage(data: Any) -> Any:
    return pa.chunked_array([chunk.storage for chunk in data.chunks], data.type.storage_type)


@by_type
def _object_dtype(datatype: Any) -> str:
    if datatype in _BINARIES or types.is_fixed_size_binary(datatype):
        return "bytes"
    return (
        "string" if datatype in _STRINGS else "number" if types.is_decimal(datatype) else "object"
    )


def _objects(name: object, data: Any) -> Column:
    datatype = data.type
    dtype = _object_dtype(datatype)

    def read() -> Iterator[Chunk]:
        for chunk in joined(data):
            if dtype == "string":
                values = chunk.cast(without_views(datatype)) if datatype == _STRINGS[2] else chunk
                yield Chunk(values.to_numpy(False, True), nulls_of(chunk))
            else:
                nulls = chunk.is_null().to_numpy(False) if chunk.null_count else None
                yield Chunk(objects_of(chunk.to_pylist()), nulls)

    flaw = f"holds {datatype} values, from row 0. Encode the column as numbers, or leave it out."
    return _column(name, dtype, data, read, _OBJECTS, nullable=data.null_count > 0, flaw=flaw)


def _in_microseconds(array: Any) -> Any:
    """Raise for a time of day with nanoseconds, which `to_pylist` drops in silence."""
    if (plain := spelled_out(array)) is not array:
        return rebuilt(plain, _in_microseconds)
    return array.cast(pa.time64("us")) if types.is_time64(array.type) else array


def repeated_field(datatypes: list[Any]) -> str | None:
    """Return the repr of a name that one of the types, a struct, has twice."""
    for datatype in filter(types.is_struct, datatypes):
        for field in datatype:
            if len(datatype.get_all_field_indices(field.name)) > 1:
                return repr(field.name)
    return None


def _category(name: object, data: Any) -> Column:
    """Give all chunks one vocabulary, free of nulls and repeats."""
    datatype = data.type
    value_type = without_views(datatype.value_type)
    # Arrow cannot compare these, and no other library has them so.
    is_encoded = types.is_dictionary(value_type) or isinstance(value_type, pa.BaseExtensionType)
    if is_encoded or types.is_nested(value_type):
        column = _describe(name, each_chunk(data, spelled_out))
        return column.derive(column.read, "its categories are looked up")
    owns, starts = _dictionaries(data)

    def merge() -> tuple[Column, Any]:
        merged = pa.chunked_array(owns, datatype.value_type)
        merged = merged if value_type == datatype.value_type else merged.cast(value_type)
        merged = (
            merged.chunk(0) if merged.num_chunks == 1 else merged.combine_chunks()
        ).dictionary_encode()
        codes = np.full(len(merged) + 1, -1, np.int32)
        codes[:-1] = (
            merged.indices.fill_null(-1) if merged.null_count else merged.indices
        ).to_numpy()
        return from_arrow(None, merged.dictionary), (codes, merged.null_count)

    key = (datatype.value_type, *map(identity, owns))
    words, (recode, null_words) = vocabulary(key, owns, merge)
    unchanged = len(owns) == 1 and words.length == len(owns[0])

    def read() -> Iterator[Chunk]:
        for chunk, start in zip(data.chunks, starts, strict=True):
            indices = chunk.indices
            codes, nulls = values_of(indices, fixed_dtype(indices.type) or ""), nulls_of(indices)
            if unchanged and nulls is None:
                yield Chunk(codes)
                continue
            codes = codes.astype(np.intp)
            if nulls is not None:
                codes[nulls] = -1 - start
            codes = recode[codes + start]
            yield Chunk(codes, codes < 0)

    facts = {"nullable": bool(data.null_count or null_words), "ordered": datatype.ordered}
    return _column(
        name, "category", data, read, "its codes are rewritten", vocabulary=words, **facts
    )


def _dictionaries(data: Any) -> tuple[list[Any], list[int]]:
    """Return the distinct dictionaries, and where each chunk's starts once they are joined."""
    owns, starts, count = [], [], 0
    known: dict[Hashable, int] = {}
    for chunk in data.chunks:
        if (key := identity(own := chunk.dictionary)) not in known:
            known[key] = count
            owns.append(own)
            count += len(own)
        starts.append(known[key])
    return owns, starts


def _items(lists: Any) -> Any:
    """Return the items of an array of lists. `values` alone would ignore a slice and null rows."""
    if type(lists) is not pa.FixedSizeListArray or lists.null_count:
        return lists.flatten()
    size = lists.type.list_size
    return lists.values.slice(lists.offset * size, len(lists) * size)  # It is a tenth of the time.


def _flattened(data: Any) -> Any:
    datatype, flat = data.type.value_type, map(_items, joined(data))
    # In pyarrow 18, an empty dictionary comes out with other indices.
    return pa.chunked_array([each for each in flat if len(each) or each.type == datatype], datatype)


def list_items(name: object, data: Any) -> tuple[Array, Column] | None:
    """Return the rows' lengths and the column of all their items, if the rows are lists."""
    if not isinstance(data.type, LISTS) or types.is_map(data.type):
        return None
    return list_sizes(data).clip(0), from_arrow(name, _flattened(data))


def _one_size(data: Any) -> int | str:
    """Return the length that all lists have, or else the flaw of their column."""
    # The first rows mostly show that a column is ragged.
    for rows in (data.slice(0, _FIRST_ROWS), data) if len(data) > _MANY_ROWS else (data,):
        sizes = list_sizes(rows)
        size = int(sizes[(sizes >= 0).argmax()]) if len(sizes) else 0
        odd = (sizes != size) & (sizes >= 0) if rows.null_count else sizes != size
        if len(odd) and odd[row := int(odd.argmax())]:
            return ragged(row, int(sizes[row]), size)
    no_rows = "has only nulls from row 0, so its rows have no length. Leave it out."
    return no_rows if size < 0 else size


def _lists(name: object, data: Any) -> Column:
    """Return lists of numbers of one length as a column of that shape. Others stay objects."""
    size = data.type.list_size if types.is_fixed_size_list(data.type) else _one_size(data)
    if isinstance(size, str):
        return _objects(name, data).replaced(flaw=size)
    inner = _describe(None, _flattened(data))
    if inner.dtype not in NUMERIC:
        column = _objects(name, data)
        if inner.flaw and inner.flaw.startswith("is ragged"):
            column.flaw = f"is ragged within its rows, from row 0. {RAGGED_FIX}"
        return column
    shape = (size, *inner.shape)

    def read() -> Iterator[Chunk]:
        for chunk in joined(data):
            items = inner if data.num_chunks == 1 else from_arrow(None, _items(chunk))
            values, gaps = items.whole()
            rows = (len(chunk) - chunk.null_count, *shape)
            values, gaps = values.reshape(rows), None if gaps is None else gaps.reshape(rows)
            yield among_nulls(values, gaps, nulls_of(chunk))

    def null_lists() -> list[Array]:
        own = data.is_null().to_numpy()
        rows = (len(data) - data.null_count, size)
        deeper = inner.null_lists() if inner.null_lists else []
        spread = (among_nulls(m.reshape(*rows, *m.shape[1:]), None, own) for m in deeper)
        return [own, *(each.values for each in spread)]

    obstacle = "it has null rows" if data.null_count else inner.obstacle
    if data.num_chunks > 1 and not obstacle:
        obstacle = f"it is in {data.num_chunks} chunks"
    facts = {"shape": shape, "nullable": bool(data.null_count or inner.nullable)}
    return _column(name, inner.dtype, data, read, obstacle, null_lists=null_lists, **facts)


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
