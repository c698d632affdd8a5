"""Takes any value that has rows apart, into offsets and values that `convert` takes.

Those values may still be a Python list or an Arrow array, which their own route then converts.
"""

from __future__ import annotations

import math
import struct
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from bridgecore import LossError, NoRouteError, convert
from bridgecore.extend import (
    HOST,
    Graph,
    Kind,
    first_scalar,
    is_nest,
    is_scalar,
    structure_of,
    type_name,
)
from bridgecore.plugin import c_contiguous, resolve
from bridgecore_documents.batches import concat, stack
from bridgecore_documents.batches.views import described
from bridgecore_numpy.hub import Array, allocate
from bridgecore_numpy.hub.limits import check_size
from bridgecore_ragged import LAYOUT, dense
from bridgecore_ragged.offsets import lengths_in, of_equal_rows, of_lengths
from bridgecore_ragged.tensor import RaggedTensor

_MOST_LEVELS = 32
_BYTES_PER_ITEM = 16  # A pointer in the flat list, and then the number.
_JOINED = "its rows are joined"
_INT64 = np.dtype(np.int64)
_PACKED_AT_ONCE = 1 << 13


class AsRows:
    """A value that the call's options take for ragged rows, whatever its type."""

    def __init__(self, source: object) -> None:
        self.source = source


class Reading(NamedTuple):
    """The rows, and why reading them has copied their values, if it has.

    `typed` counts the levels that are ragged by the source's type. Any further ones are the
    uneven axes of arrays, which only padding takes, and `widths` has their longest lengths.
    `is_own` says that the copy is certain: a library that packs rows may return a view instead.
    """

    rows: RaggedTensor
    copied: str | None = None
    typed: int | None = None
    widths: Sequence[int] = ()
    is_own: bool = False


def read(graph: Graph, value: Any, *, pads: bool = False, kind: Kind | None = None) -> Reading:
    """Return the value's rows. A caller that knows its kind passes that."""
    value = value.source if isinstance(value, AsRows) else value
    if isinstance(value, RaggedTensor):
        return Reading(value)
    if is_nest(type(value)):
        return _of_lists(graph, value, pads)
    kind = kind or graph.kind_of(value)
    if kind.layout == LAYOUT:
        form: Any = kind.hints
        found = resolve(form.read)(value)
        return _of_lists(graph, found, pads) if isinstance(found, list) else Reading(*found)
    if kind.family.by_column:
        return _of_column(graph, kind, value, pads)
    if kind.role == "source" or not (kind.family.is_dense and dense.can_reshape(value)):
        value = convert(value, HOST, readonly=True, layout="dense")
    if value.dtype == "O" and len(value.shape) == 1:
        return _of_lists(graph, _objects(value), pads)
    return of_dense(graph, value)


def of_dense(graph: Graph, value: Any) -> Reading:
    """Return a dense tensor as rows of one length."""
    if len(value.shape) < 2:
        raise LossError(
            f"A tensor of shape {tuple(value.shape)} has no rows to keep ragged or to pad. "
            "Pass a batch of rows, or a list of them."
        )
    count, length, *rest = value.shape
    is_strided = c_contiguous in graph.kind_of(value).describe(value).unmet
    values = dense.reshape(value, (count * length, *rest))
    is_view = not is_strided or (type(value) is np.ndarray and np.may_share_memory(value, values))
    rows = RaggedTensor.unchecked(values, of_equal_rows(count, length))
    return Reading(rows, None if is_view else _JOINED)


def _of_column(graph: Graph, kind: Kind, value: Any, pads: bool) -> Reading:
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype) and dtype.hasobject:
        return _of_lists(graph, _objects(value), pads)
    from bridgecore_ragged import arrow

    if kind.framework != "arrow":
        value = convert(value, "arrow.array.chunked", readonly=True)
    found = arrow.read(value)
    if isinstance(found, list):
        return _of_lists(graph, found, pads)
    return Reading(*found) if found else of_dense(graph, convert(value, HOST, readonly=True))


def _objects(column: Any) -> list[Any]:
    """Return the items of a vector of objects, with None for each of its library's nulls."""
    items: list[Any] = column.tolist()
    for index in np.flatnonzero(column.isna()) if hasattr(column, "isna") else ():
        items[index] = None
    return items


def _of_lists(graph: Graph, items: Sequence[Any], pads: bool) -> Reading:
    """Each level of lists is a ragged level, and so is the first axis of the arrays in them."""
    levels: list[tuple[Array, Array | None]] = []
    values: Any = None
    copied: str | None = _JOINED
    inner: list[tuple[Array, int]] = []
    while values is None:
        if len(levels) == 1:
            _check_nesting(items)
        types, nulls = set(map(type, items)), None
        if type(None) in types:
            types.remove(type(None))
            nulls = np.fromiter((item is None for item in items), bool, len(items))
            items = [item for item in items if item is not None]
        if all(is_nest(cls) or cls is range for cls in types):
            lengths = np.fromiter(map(len, items), np.int64, len(items))
            if (values := _integers(items, of_lengths(lengths))) is not None:
                copied = "it holds Python objects"
            elif isinstance(values := _leaves(graph, items := _chained(items)), list):
                copied = None
        else:
            values, lengths, inner = _of_arrays(graph, items, pads)
        if nulls is not None:
            present, lengths = lengths, np.zeros(len(nulls), np.int64)
            lengths[~nulls] = present
        levels.append((of_lengths(lengths), nulls))
    for offsets, nulls in reversed([*levels, *((of_lengths(each), None) for each, _ in inner)]):
        values = RaggedTensor.unchecked(values, offsets, None, nulls)
    return Reading(values, copied, len(levels), [width for _, width in inner], is_own=True)


def _integers(rows: Sequence[Any], offsets: Array) -> Array | None:
    """Return the items of rows that start with an int and hold only integers, or else None.

    `struct` refuses every item that is no integer or leaves int64, so token ids need no pass to
    find their classes. Short runs stay in the CPU's cache.
    """
    total = int(offsets[-1])
    check_size(total * _BYTES_PER_ITEM)
    if not total or type(next(filter(None, rows))[0]) is not int:
        return None
    out, step = allocate((total,), _INT64), max(1, _PACKED_AT_ONCE * len(rows) // total)
    try:
        for start in range(0, len(rows), step):
            items = _chained(rows[start : start + step])
            data, first = struct.Struct(f"{len(items)}q").pack(*items), offsets[start]
            out[first : first + len(items)] = np.frombuffer(data, _INT64)
    except (struct.error, TypeError):
        return None
    return out


def _leaves(graph: Graph, items: list[Any]) -> Any:
    """Return the items of the last level as values, or None if they are rows themselves."""
    first = next(filter(_is_given, items), None)
    if isinstance(first, (list, tuple, range)) or _is_array(graph, first):
        return None
    if first is None or is_scalar(type(first)) or isinstance(first, (str, bytes, np.generic)):
        return items
    if graph.leaf_kind(first):
        return stack(items)
    raise NoRouteError(
        f"The rows hold a {type_name(type(first))}. Pass rows of numbers, text, lists or arrays."
    )


def _is_array(graph: Graph, item: Any) -> bool:
    """Return whether an item is an array or a column that has at least one axis."""
    return bool(graph.leaf_kind(item) and getattr(item, "shape", hasattr(item, "__len__")))


def _check_nesting(rows: Sequence[Any]) -> None:
    """Refuse cycles, and lists that repeat themselves into billions, before flattening any."""
    lists, places = {id(row): row for row in rows}, Counter(map(id, rows))
    for _ in range(_MOST_LEVELS):
        below: dict[int, Any] = {}
        counts: Counter[int] = Counter()
        for key, row in lists.items():
            if is_nest(type(row)) and is_nest(type(next(filter(_is_given, row), None))):
                for item in row:
                    below[id(item)] = item
                    counts[id(item)] += places[key]
        if not below:
            return
        check_size(counts.total() * _BYTES_PER_ITEM)
        lists, places = below, counts
    raise LossError(f"The lists nest more than {_MOST_LEVELS} deep, or in a cycle. Flatten them.")


def _is_given(item: object) -> bool:
    return item is not None


def _chained(rows: Sequence[Any]) -> list[Any]:
    items: list[Any] = []
    for row in rows:  # This is faster than itertools.chain.
        items += row
    return items


def _of_arrays(
    graph: Graph, rows: Sequence[Any], pads: bool
) -> tuple[Any, Array, list[tuple[Array, int]]]:
    """Return the joined values, the rows' lengths, and each uneven axis' lengths and longest."""
    if not all(_is_tensor(graph, cls) for cls in set(map(type, rows))):
        rows = _as_arrays(graph, rows)
    shapes = list(map(attrgetter("shape"), rows))
    if len(ranks := set(map(len, shapes))) > 1 or 0 in ranks:
        odd = next(i for i, shape in enumerate(shapes) if not 0 < len(shape) == len(shapes[0]))
        raise LossError(
            f"Row {odd} has shape {tuple(shapes[odd])}, and row 0 has {tuple(shapes[0])}. "
            "Pass rows of one rank, with at least one axis."
        )
    if described(graph, rows[0])[0].layout == LAYOUT:
        parts = [RaggedTensor.of(row, readonly=True) for row in rows]
        return concat(parts), np.array(list(map(len, parts)), np.int64), []
    sizes = np.fromiter(chain.from_iterable(shapes), np.int64).reshape(len(rows), -1)
    uneven: Any = () if 1 in ranks else (sizes[:, 1:] != sizes[0, 1:]).any(axis=0).nonzero()[0]
    if not len(uneven):
        return concat(rows), sizes[:, 0], []
    if not pads:
        odd = int((sizes[:, 1:] != sizes[0, 1:]).any(axis=1).argmax())
        raise LossError(
            f"Row {odd} has shape {tuple(shapes[odd])}, and row 0 has {tuple(shapes[0])}. Only "
            "the first axis of arrays can be ragged. Pass pad= to pad the others."
        )
    depth = int(uneven[-1]) + 2
    rest = tuple(shapes[0])[depth:]
    flat = [dense.reshape(row, (math.prod(tuple(row.shape)[:depth]), *rest)) for row in rows]
    inner = [
        (np.repeat(sizes[:, axis], sizes[:, :axis].prod(axis=1)), int(sizes[:, axis].max()))
        for axis in range(1, depth)
    ]
    return concat(flat), sizes[:, 0], inner


@lru_cache(maxsize=256)
def _is_tensor(graph: Graph, cls: type) -> bool:
    """Return whether the class's values have a shape, and can be joined as they are."""
    kinds = graph.candidates(cls) if hasattr(cls, "shape") and hasattr(cls, "__getitem__") else ()
    return any(k.role != "source" and (k.family.is_dense or k.layout == LAYOUT) for k in kinds)


def _as_arrays(graph: Graph, rows: Sequence[Any]) -> list[Any]:
    """Return each row as a tensor. An empty list has no dtype, so it takes that of another row."""
    arrays: list[Any] = []
    for index, row in enumerate(rows):
        if isinstance(row, (list, tuple, range)):
            arrays.append(convert(row, HOST) if row else None)
        elif graph.leaf_kind(row):
            cls: type = type(row)
            is_tensor = _is_tensor(graph, cls)
            arrays.append(row if is_tensor else convert(row, HOST, readonly=True))
        else:
            raise NoRouteError(
                f"Row {index} is a {type_name(type(row))}, which has no items to keep ragged or to "
                "pad. Pass a list or an array for each row."
            )
    model = next(filter(_is_given, arrays))
    empty = model[:0] if len(model.shape) else np.empty(0)
    return [empty if array is None else array for array in arrays]


def has_rows(graph: Graph, value: Any) -> bool:
    """Return whether a field is ragged, or is a list or a column of lists or of arrays."""
    if isinstance(value, list):
        row = next(filter(_is_given, value), None)
        if isinstance(row, (list, tuple, range)):
            inner = first_scalar(row)
            return isinstance(inner, (list, tuple)) or not structure_of(graph, type(inner))
        return _is_array(graph, row)
    kind = graph.leaf_kind(value)
    if kind is None or kind.layout == LAYOUT:
        return kind is not None
    if isinstance(dtype := getattr(value, "dtype", None), np.dtype):
        return dtype.hasobject and len(value.shape) == 1 and has_rows(graph, _objects(value))
    if kind.layout != "column" or "arrow" not in graph.frameworks:
        return False
    from bridgecore_ragged import arrow

    return arrow.is_variable(convert(value, "arrow", readonly=True).type)


def equal_lengths(rows: RaggedTensor) -> tuple[int, ...]:
    """Return the length of the rows at each level, or raise if they differ."""
    shape = [len(rows)]
    for depth, level in enumerate(rows.levels()):
        lengths = lengths_in(level.host_offsets())
        if (odd := lengths != lengths[:1]).any():
            row = int(odd.argmax())
            raise LossError(
                f"The rows are ragged{f' along axis {depth + 1}' * bool(depth)}: row {row} has "
                f"length {lengths[row]}, and the first has {lengths[0]}. "
                "Pass pad=, or layout='ragged'."
            )
        shape.append(int(lengths[0]) if len(lengths) else 0)
    return tuple(shape)
