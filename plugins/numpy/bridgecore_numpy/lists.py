"""Reads nested Python lists in native loops, with no Python code for each leaf.

NumPy's inference would round `[2**53 + 1, 0.5]` and turn `[1, "a"]` into text, so one pass checks
the items' classes. Where all have one class, a second pass packs them.
"""

from __future__ import annotations

import array
import math
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from operator import countOf
from typing import Any

import numpy as np

from bridgecore.plugin import NUMERIC, Traits, is_numbers
from bridgecore_numpy import uniform
from bridgecore_numpy.hub.dtypes import NumpyDType, name_of
from bridgecore_numpy.hub.memory import Array, allocate

__all__ = [
    "classes_of",
    "common_class",
    "in_runs",
    "is_uniform",
    "joined",
    "last_level",
    "packed",
    "packed_rows",
    "packed_whole",
    "packed_with_nulls",
]

_NESTS = frozenset({list, tuple})
_NONE = type(None)
_PYTHON_NUMBERS: dict[type, NumpyDType] = {
    float: np.dtype(np.float64),
    int: np.dtype(np.int64),
    bool: np.dtype(np.bool_),
}
_COMMON = frozenset({*_PYTHON_NUMBERS, str, np.float32, np.float64, np.int32, np.int64})
# What a None is packed as. Real values are rarely these, and are told apart afterwards.
_STAND_INS: dict[type, Any] = {float: math.nan, int: 2**63 - 1, bool: 2}
_RUN, _CACHED = 1 << 20, 1 << 13
# With fewer items than this, the calls that start soonest end soonest.
_FEW = 128
_SAMPLES = 16
_HAS_WIDE_LONG = array.array("L").itemsize == 8
_MAX_RANK = 32
# A list can repeat one row billions of times. The general path checks larger sizes first.
_MAX_LEAVES = 1 << 26


def classes_of(items: Sequence[Any]) -> set[type]:
    """Return the items' exact classes."""
    if len(items) < _FEW:
        return {*map(type, items)}
    if len(items) > _RUN:
        return set().union(*(classes_of(items[run]) for run in _runs(items)))
    found = list(map(type, items))
    # Counting one object is several times faster than hashing each.
    is_one = found[0] is found[-1] and {*found[:_FEW]} == {found[0]}
    return {found[0]} if is_one and found.count(found[0]) == len(found) else set(found)


def common_class(items: Sequence[Any]) -> tuple[type | None, bool]:
    """Return the class of the items other than None, if they have one, and whether any is None.

    A long list that starts with ints or with text counts as such even with a subclass further on.
    """
    if len(items) >= 2 * _FEW and (check := _CHECKS.get(first := type(items[0]))):
        samples = [*items[: _FEW // 2], *items[:: len(items) // _SAMPLES]]
        if countOf(map(type, samples), first) == len(samples):
            with suppress(Exception):  # An item of another class may raise anything.
                if check(items):
                    return first, False
    found = classes_of(items)
    if has_none := _NONE in found:
        found.remove(_NONE)
    return found.pop() if len(found) == 1 else None, has_none


def _are_ints(items: Sequence[Any]) -> bool:
    """Add them up, in half the time of a look at each class. Any other number changes the sum's."""
    with np.errstate(all="ignore"):
        return type(sum(items)) is int


def _are_text(items: Sequence[Any]) -> bool:
    """Try them as prefixes, which must be text. Beyond the end, not even "" matches."""
    return not "".startswith(tuple(items), 1)


_CHECKS = {int: _are_ints, str: _are_text}


def _runs(items: Sequence[Any]) -> list[slice]:
    """Cut a long list, so that its temporary copies stay small."""
    return [slice(start, start + _RUN) for start in range(0, len(items), _RUN)]


def joined(rows: Sequence[Sequence[Any]]) -> Sequence[Any]:
    """Return the items of all rows in one sequence, which must not be changed."""
    if len(rows) == 1 and type(rows[0]) in _NESTS:
        return rows[0]
    items: list[Any] = []
    for row in rows:
        items.extend(row)
    return items


def in_runs(rows: Sequence[Sequence[Any]], count: int) -> Iterable[Sequence[Any]]:
    """Return the `count` items of the rows, joined into runs that fit the cache."""
    step = max(1, _CACHED * len(rows) // max(1, count))
    return (joined(rows[start : start + step]) for start in range(0, len(rows), step))


def packed_rows(rows: Sequence[Sequence[Any]], cls: type, count: int) -> Array | None:
    """Return what `packed` does for the `count` items of all rows."""
    if len(rows) == 1 or count <= _CACHED or cls is str:
        return packed(joined(rows), cls)
    out, end = allocate((count,), np.dtype(_PYTHON_NUMBERS.get(cls, cls))), 0
    for run in in_runs(rows, count):
        if (values := packed(run, cls)) is None:
            return None
        out[end : end + len(run)] = values
        end += len(run)
    return out


def packed(leaves: Sequence[Any], cls: type) -> Array | None:
    """Return leaves that all have that class as a flat array of the caller's own.

    The result is None if the class has no dtype, or if its dtype cannot hold some leaf, or None.
    """
    if (dtype := _PYTHON_NUMBERS.get(cls)) is None:
        return np.fromiter(leaves, cls, len(leaves)) if _is_numpy_number(cls) else None
    try:
        if cls is int and len(leaves) < _FEW // 2:
            return np.fromiter(leaves, dtype, len(leaves))
        if len(leaves) > _CACHED and None in leaves[:_FEW]:
            return None
        if len(leaves) <= _RUN:
            return _packed_run(leaves, dtype)
        out = allocate((len(leaves),), dtype)
        for run in _runs(leaves):
            out[run] = _packed_run(leaves[run], dtype)
    except (struct.error, OverflowError, TypeError):
        return None
    return out


def _packed_run(leaves: Sequence[Any], dtype: NumpyDType) -> Array:
    if (code := dtype.char) == "?":
        return np.frombuffer(bytearray(leaves), dtype)
    if code != "d" and _HAS_WIDE_LONG and type(leaves) is list:
        with suppress(OverflowError):  # It is the fastest, and takes no negative number.
            (unsigned := array.array("L")).fromlist(leaves)
            values = np.frombuffer(unsigned, dtype)
            if values[values.argmin()] >= 0:
                return values
    out: Any = np.empty(len(leaves), dtype)
    if len(leaves) < _FEW:
        _packer(len(leaves), code)(out, 0, *leaves)
    else:  # Leading arguments would copy the leaves twice.
        partial(_packer(len(leaves), code), out, 0)(*leaves)
    return out  # type: ignore[no-any-return]


@lru_cache(maxsize=256)
def _packer(count: int, code: str) -> Callable[..., None]:
    return struct.Struct(f"{count}{code}").pack_into


def packed_with_nulls(leaves: Sequence[Any], cls: type) -> tuple[Array, Array] | None:
    """Return leaves that are None or of that class as a flat array, and where the Nones are.

    The result is None unless the class is bool, float, or int with every value in int64's range.
    """
    if (stand_in := _STAND_INS.get(cls)) is None:
        return None
    if cls is float:
        values = np.fromiter(leaves, np.float64, len(leaves))  # None becomes NaN.
        nulls = values != values
    else:
        present = [stand_in if leaf is None else leaf for leaf in leaves]
        found = np.frombuffer(bytearray(present), "u1") if cls is bool else packed(present, cls)
        if found is None:
            return None
        values, nulls = found.view(_PYTHON_NUMBERS[cls]), found == stand_in
    places = nulls.nonzero()[0]
    suspects = [] if cls is bool else [leaves[place] for place in places.tolist()]
    if suspects.count(None) < len(suspects):
        nulls[places] = [leaf is None for leaf in suspects]
        places = nulls.nonzero()[0]
    values[places] = 1
    return values, nulls


def packed_whole(value: Any) -> Array | None:
    """Return what `packed` does for a `uniform` value, in its shape."""
    if (cls := type(value[0])) not in _NESTS:
        return packed(value, cls)
    shape, rows, cls = last_level(value)
    values = packed_rows(rows, cls, len(rows) * shape[-1])
    return None if values is None else values.reshape(shape)


def last_level(value: Any) -> tuple[tuple[int, ...], Sequence[Sequence[Any]], type]:
    """Return the shape, the innermost lists and their items' class, for a `uniform` value."""
    shape: tuple[int, ...] = (len(value),)
    rows: Sequence[Any] = [value]
    first = value[0]
    while type(first) in _NESTS:
        shape, rows, first = (*shape, len(first)), joined(rows), first[0]
    if first is None:
        first = next(leaf for row in rows for leaf in row if leaf is not None)
    return shape, rows, type(first)


def traits(value: object) -> Traits:
    return Traits().meeting({uniform: True}) if is_uniform(value) else Traits()


def signature(value: Any) -> object:
    cls = type(value[0]) if type(value) in _NESTS and 0 < len(value) < _FEW else None
    is_plain = cls in _COMMON and countOf(map(type, value), cls) == len(value)
    return uniform if is_plain or is_uniform(value) else is_numbers(value)


def is_uniform(value: Any) -> bool:
    """Return whether the value meets `uniform`."""
    if type(value) not in _NESTS or not value:
        return False
    shape, first = _outline(value)
    if not (first is None or _is_plain(type(first))) or (count := math.prod(shape)) > _MAX_LEAVES:
        return False
    rows: Sequence[Any] = [value]
    for length in shape[1:]:
        rows = joined(rows)
        if not classes_of(rows) <= _NESTS or countOf(map(len, rows), length) < len(rows):
            return False
    is_long = count > _CACHED and len(rows) > 1
    if is_long and all(common_class(run) == (type(first), False) for run in in_runs(rows, count)):
        return True
    cls, has_none = common_class(joined(rows))
    return cls in _PYTHON_NUMBERS if has_none else cls is not None


def _outline(item: Any) -> tuple[tuple[int, ...], object]:
    """Return the shape that the first item of each level suggests, and the first leaf."""
    shape: tuple[int, ...] = ()
    while type(item) in _NESTS and item and len(shape) < _MAX_RANK:
        shape, item = (*shape, len(item)), item[0]
    return shape, item


def _is_plain(cls: type) -> bool:
    return cls in _PYTHON_NUMBERS or cls is str or _is_numpy_number(cls)


@lru_cache(maxsize=256)
def _is_numpy_number(cls: type) -> bool:
    is_own = issubclass(cls, (np.number, np.bool_)) and np.dtype(cls).type is cls
    return is_own and name_of(np.dtype(cls)) in NUMERIC
