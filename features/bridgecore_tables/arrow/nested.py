"""Walks over nested Arrow types and arrays.

A slice still holds all of its parent's buffers, and many of Arrow's own calls work on all of them.
The work here follows the rows of the slice.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, MutableMapping
from functools import lru_cache, wraps
from operator import attrgetter
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyarrow import types

from bridgecore_numpy.hub import Array

T = TypeVar("T")

LIST_VIEWS = (pa.ListViewType, pa.LargeListViewType)
"""The classes of the list types whose rows have an offset and a size each."""
LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, *LIST_VIEWS)
_FOR_VIEWS = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
_WIDER_TEXT = pa.string().id, pa.large_string().id
# A view of text holds this many bytes itself, and points to longer text.
_INLINE = 12
_TYPE, _OFFSET = attrgetter("type"), attrgetter("offset")
_POINTING = (
    pa.DictionaryType,
    pa.UnionType,
    pa.RunEndEncodedType,
    pa.BaseExtensionType,
    *LIST_VIEWS,
)
# Visiting a chunk in Python costs about as much as copying a small one.
_FEW_CHUNKS, _SMALL_CHUNK, _JOINED_BYTES = 3, 1 << 16, 4 << 20


def by_type(decide: Callable[..., T]) -> Callable[..., T]:
    """Cache a function of an Arrow type. An extension type that has no hash is not cached."""
    cached = lru_cache(maxsize=1024)(decide)

    @wraps(decide)
    def answer(*arguments: Any) -> T:
        try:
            return cached(*arguments)
        except TypeError:
            return decide(*arguments)

    return answer


def parts(datatype: Any) -> Iterator[Any]:
    """Yield a type and every type inside it."""
    yield datatype
    if isinstance(datatype, pa.BaseExtensionType):
        yield from parts(datatype.storage_type)
    elif types.is_dictionary(datatype):
        yield from parts(datatype.value_type)
    else:
        for index in range(datatype.num_fields):
            yield from parts(datatype.field(index).type)


def is_nested(datatype: Any) -> bool:
    """Return whether the type's values, however they are encoded, hold other values."""
    return any(
        isinstance(part, (*LISTS, pa.StructType, pa.MapType, pa.UnionType))
        for part in parts(datatype)
    )


def retyped(datatype: Any, change: Callable[[Any], Any]) -> Any:
    """Return the type with `change` applied to the plain types in its lists, maps and structs."""
    if types.is_dictionary(datatype):
        return pa.dictionary(
            datatype.index_type, retyped(datatype.value_type, change), datatype.ordered
        )
    if isinstance(datatype, (*LISTS, pa.StructType, pa.MapType)) and not isinstance(
        datatype, LIST_VIEWS
    ):
        inner = [
            retyped(datatype.field(index).type, change) for index in range(datatype.num_fields)
        ]
        return _around(datatype, inner)
    return change(datatype)


def _around(datatype: Any, inner: list[Any]) -> Any:
    """Return the same sort of nested type around other types."""
    fields = [datatype.field(index).with_type(each) for index, each in enumerate(inner)]
    if all(field.type == datatype.field(index).type for index, field in enumerate(fields)):
        return datatype
    if types.is_struct(datatype):
        return pa.struct(fields)
    if types.is_union(datatype):
        return pa.union(fields, datatype.mode, datatype.type_codes)
    if types.is_map(datatype):
        return pa.map_(*inner[0], datatype.keys_sorted)
    if isinstance(datatype, LIST_VIEWS):
        return (pa.list_view if types.is_list_view(datatype) else pa.large_list_view)(fields[0])
    if types.is_large_list(datatype):
        return pa.large_list(fields[0])
    return pa.list_(fields[0], getattr(datatype, "list_size", -1))


def without_views(datatype: Any) -> Any:
    """Return the type with plain text for views, whose rows Arrow cannot select or compare."""
    return (
        datatype
        if _is_joinable(datatype)
        else retyped(datatype, lambda leaf: _FOR_VIEWS.get(leaf.id, leaf))
    )


def bitmap(nulls: Array) -> Any:
    """Return the validity buffer for a mask of nulls."""
    if not np.count_nonzero(nulls):
        return None
    bits = np.packbits(nulls, bitorder="little")
    return pa.py_buffer(np.invert(bits, bits))


def rebuilt(array: Any, change: Callable[[Any], Any], relist: Callable[[Any], Any] = _TYPE) -> Any:
    """Return the array with `change` applied to each plain, dictionary or run-end array in it.

    The lists, structs and unions around those are new. `relist` may return another type of
    variable lists for one of them.
    """
    datatype = array.type
    if isinstance(datatype, pa.BaseExtensionType):
        inner = rebuilt(array.storage, change, relist)
        same = inner.type == datatype.storage_type
        return pa.ExtensionArray.from_storage(datatype, inner) if same else inner
    if not types.is_nested(datatype) or types.is_run_end_encoded(datatype):
        return change(array)
    datatype = relist(array)
    own, children = _own_buffers(array, datatype)
    children = [rebuilt(child, change, relist) for child in children]
    has_nulls = array.null_count and not types.is_union(datatype)
    buffers = [bitmap(array.is_null().to_numpy(False)) if has_nulls else None]
    buffers += map(pa.py_buffer, own)
    datatype = _around(datatype, [child.type for child in children])
    return pa.Array.from_buffers(datatype, len(array), buffers, children=children)


def _own_buffers(array: Any, datatype: Any) -> tuple[list[Array], list[Any]]:
    """Return new offsets or type codes, and the parts of the children that they point to."""
    if types.is_struct(datatype):
        return [], [array.field(index) for index in range(datatype.num_fields)]
    if types.is_union(datatype):
        return _union_buffers(array)
    if types.is_fixed_size_list(datatype):
        return [], [
            array.values.slice(array.offset * datatype.list_size, len(array) * datatype.list_size)
        ]
    width = "i8" if types.is_large_list(datatype) or types.is_large_list_view(datatype) else "i4"
    if isinstance(array.type, LIST_VIEWS):
        sizes = array.value_lengths().fill_null(0).to_numpy().astype(width)
        ends = np.concatenate([[0], np.cumsum(sizes)]).astype(width)
        return [ends[:-1], sizes] if isinstance(datatype, LIST_VIEWS) else [ends], [array.flatten()]
    ends = _ends(array)
    return [(ends - ends[0]).astype(width)], [array.values[int(ends[0]) : int(ends[-1])]]


def _union_buffers(array: Any) -> tuple[list[Array], list[Any]]:
    datatype, codes = array.type, buffer_of(array, 1, "i1", len(array)).copy()
    children = [array.field(index) for index in range(datatype.num_fields)]
    if datatype.mode == "sparse":
        return [codes], children
    places = buffer_of(array, 2, "i4", len(array)).copy()
    for index, code in enumerate(datatype.type_codes):
        own = places[codes == code]
        low, high = (int(own.min()), int(own.max()) + 1) if len(own) else (0, 0)
        places[codes == code] -= low
        children[index] = children[index][low:high]
    return [codes, places], children


def buffer_of(array: Any, index: int, dtype: str, count: int) -> Array:
    """Return a read-only view of one of the array's buffers, from the array's first row on."""
    if not count:
        return np.empty(0, dtype)
    item = np.dtype(dtype)
    values = np.frombuffer(array.buffers()[index], item, count, array.offset * item.itemsize)
    values.setflags(write=False)
    return values


def _ends(lists: Any) -> Array:
    """Return the offsets of variable lists that are not views."""
    dtype = "i8" if types.is_large_list(lists.type) else "i4"
    return buffer_of(lists, 1, dtype, len(lists) + 1) if len(lists) else np.zeros(1, dtype)


def list_sizes(data: Any) -> Array:
    """Return the length of each list in a ChunkedArray, and -1 for a null."""
    sizes = []
    for chunk in joined(data):
        if chunk.null_count or not isinstance(chunk, (pa.ListArray, pa.LargeListArray)):
            sizes.append(chunk.value_lengths().fill_null(-1).to_numpy())
        else:
            ends = _ends(chunk)
            sizes.append(ends[1:] - ends[:-1])
    return sizes[0] if len(sizes) == 1 else np.concatenate([np.empty(0, np.int64), *sizes])


def joined(data: Any) -> Iterable[Any]:
    """Return the chunks of a ChunkedArray. Small ones are joined, a few MiB at a time."""
    count = data.num_chunks
    if count == 1:
        return [data.chunk(0)]
    if count < _FEW_CHUNKS or not _is_joinable(data.type):
        return data.chunks  # type: ignore[no-any-return]
    total = _size_of_rows(data)
    if total > count * _SMALL_CHUNK:
        return data.chunks  # type: ignore[no-any-return]
    step = max(1, len(data) * _JOINED_BYTES // max(1, total))
    starts = range(0, len(data), step)
    runs = [data] if len(starts) < 2 else (data.slice(start, step) for start in starts)
    return (chunk for run in runs for chunk in _combined(run).chunks)


def _size_of_rows(data: Any) -> int:
    datatype = data.type
    return len(data) * datatype.bit_width // 8 if types.is_primitive(datatype) else nbytes(data)


def _combined(data: Any) -> Any:
    """Join the chunks in native code. A ChunkedArray's own call makes an object for each."""
    datatype = data.type
    if (types.is_integer(datatype) or types.is_floating(datatype)) and not data.null_count:
        buffers = [None, pa.py_buffer(data.to_numpy())]  # It is twice as fast.
        return pa.chunked_array([pa.Array.from_buffers(datatype, len(data), buffers)])
    return pa.Table.from_arrays([data], [""]).combine_chunks().column(0)


@by_type
def _is_joinable(datatype: Any) -> bool:
    """Return whether joining chunks of the type copies their rows, and nothing else."""
    return not any(part.id in _FOR_VIEWS or isinstance(part, _POINTING) for part in parts(datatype))


def _runs(array: Any) -> tuple[Array, Any]:
    """Return the ends and the values of the runs in a slice."""
    first, count = array.find_physical_offset(), array.find_physical_length()
    ends = array.run_ends.slice(first, count).to_numpy().astype(np.int64) - array.offset
    return ends.clip(0, len(array)), array.values.slice(first, count)


def _taken(values: Any, positions: Any) -> Any:
    return values.cast(without_views(values.type)).take(positions)


def spelled_out(array: Any) -> Any:
    """Return a dictionary's or a run-end array's value for each row, and any other as it is."""
    if types.is_dictionary(array.type):
        # Under a null row, pyarrow writes the code 0 even if the dictionary is empty.
        codes = array.indices if len(array.dictionary) else pa.nulls(len(array), pa.int8())
        return _taken(array.dictionary, codes)
    if not types.is_run_end_encoded(array.type):
        return array
    ends, values = _runs(array)  # `run_end_decode` refuses views and dictionaries.
    return _taken(values, np.repeat(np.arange(len(ends)), np.diff(ends, prepend=0)))


def each_chunk(data: Any, change: Callable[[Any], Any]) -> Any:
    """Return a ChunkedArray with each chunk changed. Its type changes even if it has none."""
    return pa.chunked_array([change(chunk) for chunk in data.chunks or [pa.nulls(0, data.type)]])


def recast(data: Any, datatype: Any) -> Any:
    """Cast a ChunkedArray. Arrow alone would also cast the nested values outside a slice."""
    if data.type == datatype:
        return data
    if data.type.id in _FOR_VIEWS:
        return data.cast(datatype)
    if (data.type.id, datatype.id) == _WIDER_TEXT and not any(map(_OFFSET, own := data.chunks)):
        return _widened(own[0]) if len(own) == 1 and len(data) else data.cast(datatype)
    chunks = map(spelled_out, data.chunks) if types.is_run_end_encoded(data.type) else joined(data)
    trimmed = (pa.concat_arrays([c]) if c.offset or c.type.num_fields else c for c in chunks)
    return pa.chunked_array([chunk.cast(datatype) for chunk in trimmed], datatype)


def _widened(text: Any) -> Any:
    """Return a whole array of text with 64-bit offsets, in half the time of a call to `cast`."""
    valid, ends, characters = text.buffers()
    ends = pa.py_buffer(np.frombuffer(ends, "i4", len(text) + 1).astype("i8"))
    wide = pa.Array.from_buffers(pa.large_string(), len(text), [valid, ends, characters])
    return pa.chunked_array([wide])


def identity(array: Any) -> Hashable:
    """Return a key that arrays of one type share only if they are the same rows of one memory."""
    if array.type.num_fields or isinstance(array, (pa.DictionaryArray, pa.ExtensionArray)):
        # buffers() says nothing of a child's offset, or of a dictionary.
        inner = tuple(map(identity, _children(array)))
    else:
        inner = ()
    return array.offset, len(array), inner, *(b.address for b in array.buffers() if b is not None)


def _children(array: Any) -> list[Any]:
    if isinstance(array, (pa.StructArray, pa.UnionArray)):
        return [array.field(index) for index in range(array.type.num_fields)]
    if isinstance(array, pa.ExtensionArray):
        return [array.storage]
    if isinstance(array, pa.RunEndEncodedArray):
        return [array.run_ends, array.values]
    return [array.dictionary if isinstance(array, pa.DictionaryArray) else array.values]


def copied(data: Any) -> Any:
    """Return the rows of a ChunkedArray in memory of their own."""
    datatype = data.type
    if not data.num_chunks:
        return data
    if _is_joinable(datatype):
        if data.num_chunks == 1:
            return pa.chunked_array([pa.concat_arrays([data.chunk(0)])])
        if not datatype.num_fields:  # Joining lists could overflow their offsets.
            return _combined(data)
    dictionaries: dict[Hashable, Any] = {}

    def leaf(array: Any) -> Any:
        own = array.type
        if types.is_dictionary(own):
            if (key := (str(own), identity(array.dictionary))) not in dictionaries:
                dictionaries[key] = rebuilt(array.dictionary, leaf)
            codes = leaf(array.indices)
            return pa.DictionaryArray.from_arrays(
                codes, dictionaries[key], ordered=own.ordered, safe=False
            )
        if types.is_run_end_encoded(own):
            ends, values = _runs(array)
            children = [pa.array(ends, own.run_end_type), rebuilt(values, leaf)]
            return pa.Array.from_buffers(own, len(array), [None], children=children)
        return _copied_views(array) if own.id in _FOR_VIEWS else pa.concat_arrays([array])

    # `concat_arrays` copies a slice, but shares the text, dictionary or children of these types.
    points = any(
        part.id in _FOR_VIEWS or types.is_dictionary(part) or types.is_union(part)
        for part in parts(datatype)
    )
    chunks = [rebuilt(c, leaf) if points else pa.concat_arrays([c]) for c in data.chunks]
    return pa.chunked_array(chunks, datatype)


def _copied_views(array: Any) -> Any:
    """Copy the text that the views point to, or their whole buffers if those are no larger."""
    lengths = buffer_of(array, 1, "V16", len(array)).view("i4")[::4]
    needed = int(lengths[lengths > _INLINE].sum(dtype="i8")) + 16 * len(array)
    if array.get_total_buffer_size() <= needed + needed // 4:
        return array.copy_to(pa.default_cpu_memory_manager())
    return cast_back(pa.concat_arrays([array]).cast(_FOR_VIEWS[array.type.id]), array.type)


def cast_back(array: Any, datatype: Any) -> Any:
    """Cast an array to a type that may be one of views."""
    result = array.cast(datatype)
    # For short text, pyarrow 18 leaves a buffer out, and crashes when it exports the result.
    if datatype.id in _FOR_VIEWS and any(buffer is None for buffer in result.buffers()[2:]):
        return pa.array(array.to_pylist(), datatype)
    return result


def nbytes(data: Any) -> int:
    """Return the size of a ChunkedArray's rows. Memory that its chunks share counts once."""
    total = int(data.get_total_buffer_size())
    if any(map(types.is_union, parts(data.type))):
        return total  # pyarrow crashes on `nbytes` of an empty union.
    try:
        return min(total, int(data.nbytes))
    except TypeError:  # pyarrow 21 and older cannot measure a slice of views, such as Polars' text.
        return total


def validate(array: Any, seen: MutableMapping[Hashable, Any]) -> None:
    """Raise `ArrowInvalid` as a full validation does, but check memory that is in `seen` once."""
    array.validate()
    datatype = array.type
    if types.is_struct(datatype):
        for field in _children(array):
            validate(field, seen)
        return
    if types.is_dictionary(datatype):
        child = array.dictionary
        pa.DictionaryArray.from_arrays(array.indices, pa.nulls(len(child)))
    elif types.is_list(datatype) or types.is_large_list(datatype):
        child = array.values
        outer = (pa.list_ if types.is_list(datatype) else pa.large_list)(pa.null())
        items = [pa.nulls(len(child))]
        pa.Array.from_buffers(
            outer, len(array), array.buffers()[:2], offset=array.offset, children=items
        ).validate(full=True)
    else:
        array.validate(full=True)
        return
    if (key := (str(child.type), identity(child))) not in seen:
        validate(child, seen)
    seen[key] = child  # Keeping it alive stops another array from taking its address.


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
