"""Writes one block in another dtype, and finds the values that do not survive."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from bridgecore.plugin import NUMERIC, holds
from bridgecore_numpy.hub.dtypes import NumpyDType, bits_of, is_extension, name_of
from bridgecore_numpy.hub.float_errors import quietly, raising_overflow
from bridgecore_numpy.hub.memory import Array

__all__ = ["Writer", "first_loss", "within", "writer"]

Writer = Callable[[Array, Array], bool]
"""`write(out, block)` fills `out`, and returns whether every value survived."""

Copy = Callable[[Array], Array]

_FEW = 1 << 14


@cache
def writer(source: NumpyDType, target: NumpyDType, rounds: bool) -> Writer:
    """Return the fastest writer that still notices every loss."""
    old, new = name_of(source), name_of(target)
    if old == new:
        return _clean_bools if old == "bool" else _copy_bits if is_extension(source) else _assign
    if is_extension(source) and (is_extension(target) or not holds(new, old)):
        return _by_way_of(np.dtype(np.float32), target, rounds)
    if old == "bool" and is_extension(target):
        return _by_way_of(np.dtype(np.uint8), target, rounds)
    if holds(new, old):
        return _assign if source.kind in "biu" else _widen
    if NUMERIC[old].category == "complex":
        return _by_parts(source, target, rounds)
    if not NUMERIC[new].is_float:
        return partial(_to_integers, NUMERIC[new].low, NUMERIC[new].high)
    if not rounds:
        return _to_exact_floats
    if source.kind in "iu" and NUMERIC[new].high > 2**64 and not is_extension(target):
        return _assign
    return _round_extension if is_extension(target) else _round


def in_one_call(
    source: NumpyDType, target: NumpyDType, rounds: bool, limit: int, general: Copy
) -> Copy | None:
    """Return `general`, but one `astype` for fewer than `limit` values. None if they differ."""
    write, astype = writer(source, target, rounds), np.ndarray.astype
    limits = NUMERIC[name_of(target)]
    low, high = limits.low, limits.high

    def plain(array: Array) -> Array:
        return astype(array, target, "C", "unsafe", False) if array.size < limit else general(array)

    def ranged(array: Array) -> Array:
        if array.size < limit and within(array, low, high):
            return quietly().run(astype, array, target, "C", "unsafe", False)  # type: ignore[no-any-return]
        return general(array)

    def flagged(array: Array) -> Array:
        if array.size < limit:
            try:
                return raising_overflow().run(astype, array, target, "C", "unsafe", False)  # type: ignore[no-any-return]
            except FloatingPointError:
                pass
        return general(array)

    if write is _assign:
        return plain
    # NumPy's own rule "same_value" misses losses in arrays of the other byte order.
    if (source.kind in "iu" and target.kind in "iu") or write is _round_extension:
        return ranged
    return flagged if write in (_widen, _round) else None


@cache
def is_vectorised(source: NumpyDType, target: NumpyDType, rounds: bool) -> bool:
    """Return whether the writer runs at about the speed of memory, with no temporary array."""
    if name_of(source) == name_of(target):
        return True
    if any(is_extension(dtype) or dtype.char == "e" for dtype in (source, target)):
        return False
    is_integers = source.kind in "iu" and target.kind in "iu"
    return rounds or is_integers or holds(name_of(target), name_of(source))


def first_loss(write: Writer, block: Array, target: NumpyDType) -> tuple[int, ...]:
    """Return the index of the first value that a failing writer loses, by bisection."""
    flat = block.ravel()
    low, high = 0, flat.size
    while high - low > 1:
        middle = (low + high) // 2
        if write(np.empty(middle - low, target), flat[low:middle]):
            low = middle
        else:
            high = middle
    return tuple(map(int, np.unravel_index(low, block.shape)))


def _assign(out: Array, block: Array) -> bool:
    out[...] = block
    return True


def _copy_bits(out: Array, block: Array) -> bool:
    bits = bits_of(out.dtype)
    return _assign(out.view(bits), block.view(bits))


def _clean_bools(out: Array, block: Array) -> bool:
    np.not_equal(block.view(np.uint8), 0, out=out)
    return True


def _widen(out: Array, block: Array) -> bool:
    quietly().run(out.__setitem__, ..., block)  # A signalling NaN sets the invalid flag.
    return True


def _by_way_of(middle: NumpyDType, target: NumpyDType, rounds: bool) -> Writer:
    write = writer(middle, target, rounds)

    def through(out: Array, block: Array) -> bool:
        wide = np.empty(block.shape, middle)
        return _widen(wide, block) and write(out, wide)

    return through


def _by_parts(source: NumpyDType, target: NumpyDType, rounds: bool) -> Writer:
    part = np.empty(0, source).real.dtype
    if target.kind != "c":
        write = writer(part, target, rounds)
        return lambda out, block: not block.imag.any() and write(out, block.real)
    if rounds:
        return _round
    write = writer(part, np.empty(0, target).real.dtype, rounds)
    return lambda out, block: write(out.real, block.real) and write(out.imag, block.imag)


def _round(out: Array, block: Array) -> bool:
    try:
        raising_overflow().run(out.__setitem__, ..., block)
    except FloatingPointError:
        return False
    return True


def _round_extension(out: Array, block: Array) -> bool:
    """These dtypes set no flag: they overflow to infinity, to NaN or to their largest value."""
    limits = NUMERIC[name_of(out.dtype)]
    _widen(out, block)
    if within(block, limits.low, limits.high):
        return True
    half_step = 2.0 ** (math.frexp(limits.high)[1] - limits.digits - 1)
    with np.errstate(all="ignore"):
        old, new = block.astype(np.promote_types(block.dtype, np.float64)), out.astype(np.float32)
        # Without a NaN, nothing in the result shows that a tie was rounded up, and out of range.
        below = np.less_equal if limits.has_nan else np.less
        near = np.isfinite(new) & below(abs(old), limits.high + half_step)
        if limits.low > 0:
            near &= old > 0
        return bool((near | _equal(old, new)).all())


def _to_integers(low: float, high: float, out: Array, block: Array) -> bool:
    if not within(block, low, high):
        return False
    if block.dtype.kind == "f" and (np.trunc(block) != block).any():
        return False
    return _assign(out, block.astype(np.int8) if is_extension(out.dtype) else block)


def _to_exact_floats(out: Array, block: Array) -> bool:
    _widen(out, block)
    real = out.astype(np.float32) if is_extension(out.dtype) else out.real
    if block.dtype.kind == "f":
        with np.errstate(all="ignore"):
            return bool(_equal(block, real).all())
    limits = NUMERIC[name_of(out.dtype)]
    exact = 2**limits.digits
    if within(block, max(-exact, limits.low), min(exact, limits.high)):
        return True
    # Comparing integers with floats would round both alike, so come back and compare there.
    back = np.empty(block.shape, block.dtype)
    return writer(real.dtype, back.dtype, False)(back, real) and bool((back == block).all())


def _equal(first: Array, second: Array) -> Any:
    return (first == second) | (np.isnan(first) & np.isnan(second))


def largest_unsigned(integers: Array) -> int:
    """Return the largest of some integers read as unsigned, where a negative one is huge."""
    bits = integers.view(_unsigned(integers.dtype))
    return bits.item(bits.argmax()) if bits.size <= _FEW else int(bits.max())


@cache
def _unsigned(dtype: NumpyDType) -> NumpyDType:
    return np.dtype(dtype.str.replace("i", "u"))


def within(block: Array, low: float, high: float) -> bool:
    """Return whether all values are in the range, compared exactly. NaN is not."""
    if not block.size:
        return True
    if block.size <= _FEW and not is_extension(block.dtype):  # These calls start much sooner.
        return bool(low <= block.item(block.argmin()) and block.item(block.argmax()) <= high)
    if block.dtype.kind in "iu" and low <= 0:
        # One pass suffices where no value is negative.
        top = largest_unsigned(block)
        if block.dtype.kind == "u" or top < 1 << (8 * block.itemsize - 1):
            return top <= high
    return bool(low <= quietly().run(block.min).item() and quietly().run(block.max).item() <= high)
