"""Python objects as Arrow arrays, where they come back unchanged."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from itertools import accumulate, chain
from operator import attrgetter, countOf
from typing import Any

import numpy as np
import pyarrow as pa

from bridgecore import LossError
from bridgecore.plugin import STANDARD
from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.lists import (
    classes_of,
    common_class,
    in_runs,
    packed,
    packed_rows,
)
from bridgecore_numpy.objects import MAX_DEPTH
from bridgecore_tables.arrow.flat import of_numbers, over_values
from bridgecore_tables.column import Chunk, Column

REFUSALS = (pa.ArrowException, OverflowError, TypeError, ValueError)
_NESTS: tuple[type, ...] = (list, tuple, set, dict, type({}.values()))
_OF_NUMPY = (np.ndarray, np.generic)
_OBJECT = np.dtype(object)
_PLAIN = {type(None), bool, int, float, str}
_PYTHON_TYPES = {
    date: pa.date32(),
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
}


def from_python(items: Sequence[Any], known: type | None = None) -> Any:
    """Return `to_arrow` of a list of plain values or of ragged lists, and None for any other.

    `known` is the class of its text or Python's numbers other than None, or of all its items.
    """
    cls, has_none = (known, False) if known else common_class(items)
    if cls is list and not has_none:
        is_ragged = countOf(map(len, items), len(items[0])) < len(items)
        return _lists_of_numbers(items) if is_ragged else None
    if cls is None or (datatype := _PYTHON_TYPES.get(cls)) is None:
        return None
    if not has_none and (values := packed(items, cls)) is not None:
        return over_values(values, None, datatype)
    try:
        return pa.array(items, datatype)
    except REFUSALS:
        return None


def inferred(column: Column, values: Array, nulls: Array | None) -> Any:
    """Let Arrow infer a type, and check the result, as Arrow may truncate or drop a zone."""
    items = Chunk(values, nulls).with_nones().tolist()
    if column.arrow_type is not None and (array := _in_type(items, column.arrow_type)) is not None:
        return array
    if (array := _lists_of_numbers(items)) is not None:
        return array
    present = [(row, item) for row, item in enumerate(items) if item is not None]
    classes = classes_of(items) - {type(None)}
    is_one_type = len(classes) == 1 and not hasattr(classes.pop(), "tzinfo")
    for row, item in () if is_one_type else present:
        if _type_label(item) != _type_label(present[0][1]):
            mix = f"a {_type_label(item)} after a {_type_label(present[0][1])}"
            raise refusal(column, row, mix)
    leaves = _leaves(items)
    if leaves is None:
        row = next(row for row, item in present if _leaves([item]) is None)
        raise refusal(column, row, f"a cycle, or nesting more than {MAX_DEPTH} deep,")
    of_numpy = {leaf for leaf in leaves if isinstance(leaf, np.dtype)}
    times = {dtype for dtype in of_numpy if dtype.kind == "M"}
    if times and len(of_numpy) > 1:  # Arrow's inference crashes on this mix.
        row = next(row for row, item in present if not times.isdisjoint(_leaves([item]) or ()))
        raise refusal(column, row, "a datetime64 among other NumPy dtypes")
    try:
        array = pa.array(items)
    except REFUSALS as error:
        if (maps := _as_maps(items)) is not None:
            return maps
        raise refusal(column, present[0][0], f"values ({error})") from error
    # Arrow keeps or refuses Python's own numbers and text, and arrays of one dtype of numbers.
    if leaves <= _PLAIN or (len(leaves) == 1 and any(each.kind in "biuf" for each in of_numpy)):
        return array
    try:
        back = array.to_pylist()
    except REFUSALS as error:
        raise refusal(column, present[0][0], f"values ({error})") from error
    for row, item in present:
        if not _same(item, back[row]):
            raise refusal(column, row, f"the value {reprlib.repr(item)}")
    return array


def _lists_of_numbers(rows: Sequence[Any]) -> Any:
    """Return lists of ints, lists of floats or vectors of one dtype as Arrow would, or None."""
    classes, values = classes_of(rows), None
    is_vectors = classes == {np.ndarray} and _are_vectors(rows)
    if not (is_vectors or classes == {list}):
        return None
    ends = np.fromiter(accumulate(map(len, rows), initial=0), np.int64, len(rows) + 1)
    # The rows may be one long row many times over.
    if check_size((count := int(ends[-1])) * 8) >= 8 * 2**31:
        return None
    if is_vectors:
        values = np.concatenate(rows)
    else:
        classes = set().union(*map(classes_of, in_runs(rows, count)))
        values = packed_rows(rows, classes.pop(), count) if classes in ({int}, {float}) else None
    if values is None:
        return None
    return pa.ListArray.from_arrays(
        of_numbers(ends.astype(np.int32), None), of_numbers(values, None)
    )


def _are_vectors(rows: Sequence[Array]) -> bool:
    (dtype, rank), *others = set(map(attrgetter("dtype", "ndim"), rows))
    is_plain = dtype.kind in "iuf" and dtype.name in STANDARD and dtype.isnative
    return bool(is_plain and rank == 1 and not others)


def _in_type(items: list[Any], datatype: Any) -> Any:
    """Return the items in the type that they were read from, or None if they no longer fit it."""
    try:
        array = pa.array(items, datatype)
        array.validate(full=True)  # Under a null row, Arrow may write a code with no category.
        back = array.to_pylist()
    except REFUSALS:
        return None
    with suppress(ValueError):  # An array among the items has no truth value.
        if back == items:
            return array
    return array if all(map(_same, items, back)) else None


def _as_maps(items: list[Any]) -> Any:
    """Return lists of pairs, as pyarrow gives maps to pandas, or None for anything else."""
    if not all(item is None or isinstance(item, list) for item in items):
        return None
    pairs = [pair for item in items for pair in item or ()]
    if not all(type(pair) is tuple and len(pair) == 2 for pair in pairs):
        return None
    try:
        datatype = pa.map_(*(pa.array(side).type for side in zip(*pairs, strict=True)))
    except REFUSALS:
        return None
    return _in_type(items, datatype)


def _same(item: Any, back: Any) -> bool:
    """Return whether a value came back from Arrow. A key that a row lacks comes back as None."""
    if item is None or back is None:
        return item is back
    if isinstance(item, dict):
        return isinstance(back, dict) and all(_same(v, back.get(k)) for k, v in item.items())
    if isinstance(back, (list, tuple)):
        return len(item) == len(back) and all(map(_same, item, back))
    if item is np.ma.masked or str(getattr(item, "tzinfo", 0)) != str(getattr(back, "tzinfo", 0)):
        return False
    if isinstance(item, np.number):  # NumPy would round both sides alike.
        item = item if isinstance(item, np.timedelta64) else item.item()
    return bool(item == back or (item != item and back != back))


def _leaves(level: list[Any]) -> set[Any] | None:
    """Return the types and NumPy dtypes at the bottom of the items, or None if that is too deep.

    Arrow's inference recurses without a limit, and overflows the stack.
    """
    found: set[Any] = set()
    for _ in range(MAX_DEPTH):
        classes = classes_of(level)
        found |= {cls for cls in classes if cls is not np.ndarray and not issubclass(cls, _NESTS)}
        if any(issubclass(cls, _OF_NUMPY) for cls in classes):
            found |= {item.dtype for item in level if isinstance(item, _OF_NUMPY)} - {_OBJECT}
        if not any(issubclass(cls, (*_NESTS, np.ndarray)) for cls in classes):
            return found
        level = level if classes <= {list, dict} else list(filter(_is_nest, level))
        nests = dict(zip(map(id, level), level, strict=True)).values()
        if any(issubclass(cls, dict) for cls in classes):  # Arrow makes text of a key of bytes.
            found |= {type(key) for nest in nests if isinstance(nest, dict) for key in nest}
        if not nests:
            return found
        level = list(chain.from_iterable(map(_children, nests)))
    return None


def _is_nest(item: object) -> bool:
    return isinstance(item, _NESTS) or (isinstance(item, np.ndarray) and item.dtype.hasobject)


def _children(nest: Any) -> Any:
    return nest.values() if isinstance(nest, dict) else getattr(nest, "flat", nest)


def _type_label(item: object) -> str:
    if isinstance(item, (list, tuple, np.ndarray)):
        return "list"
    name = "datetime" if hasattr(item, "astimezone") else type(item).__name__
    zone = getattr(item, "tzinfo", None)
    return name if zone is None else f"{name} in {zone}"


def refusal(column: Column, row: int, what: str) -> LossError:
    """Return the error for a value that Arrow cannot hold."""
    return LossError(
        f"{column.title} has {what} in row {row}, which an Arrow column cannot hold. "
        "Give the column one plain type, or leave it out."
    )
