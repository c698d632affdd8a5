"""The positions of the rows that an epoch reads."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from bridgecore_numpy.hub import Array, allocate

_LARGEST_SWAPPED = _TILE = 1 << 16
_ROUNDS = 5
_LARGEST_UNSHARED = 1 << 12
_LARGEST_UNTIED = 1 << 17  # Up to here, the bits that are cut from a row's time decide nothing.
_GOLDEN = 0.6180339887498949  # Its multiples spread most evenly around a circle.


def permutation(count: int, *key: int | None) -> Array:
    """Return the numbers below `count`, in an order that depends on the key alone."""
    random = _generator(key)
    return random.permutation(count) if count <= _LARGEST_SWAPPED else _scrambled(count, random)


def permutations(*key: int | None) -> Callable[[int], Array]:
    """Return a function that gives the numbers below a count in another order at each call.

    While a large count stays the same, one permutation is rotated by a random amount. Each
    result is as random as that one, and costs nothing.
    """
    turns, twice = itertools.count(1), np.empty(0, np.intp)

    def following(count: int) -> Array:
        nonlocal twice
        turn = next(turns)
        if count <= _LARGEST_SWAPPED:
            return permutation(count, *key, turn)
        if len(twice) != 2 * count:
            twice = np.tile(permutation(count, *key, turn), 2)
        start = _generator((*key, turn, None)).integers(count)
        return twice[start : start + count]

    return following


def interleavings(*key: int | None) -> Callable[[tuple[int, ...], int], Array]:
    """Return a function that gives the order of a window, from its tracks' sizes and its number.

    Each track is shuffled and spread evenly, so that no stretch of the order misses one. Large
    windows of one shape share an order, which is rotated.
    """

    @lru_cache(maxsize=1)
    def twice(sizes: tuple[int, ...], window: int | None) -> Array:
        random, total = _generator((*key, window)), sum(sizes)
        if total == max(sizes) <= _LARGEST_UNTIED:  # Sorting the times below would give the same.
            return np.tile(inverse(random.permutation(total)), 2)
        times = np.concatenate([(random.permutation(n) + random.random(n)) / n for n in sizes if n])
        # A row's number fills the low bits, so there are no ties, and any sort gives one result.
        bits = total.bit_length()
        order = np.sort((times * 2.0 ** (62 - bits)).astype(np.int64) << bits | np.arange(total))
        return np.tile(order & (1 << bits) - 1, 2)

    def order_of(sizes: tuple[int, ...], window: int) -> Array:
        total = sum(sizes)
        if total <= _LARGEST_UNSHARED:
            return twice(sizes, window)[:total]
        start = int(window * _GOLDEN % 1 * total)
        return twice(sizes, None)[start : start + total]

    return order_of


def inverse(order: Array) -> Array:
    """Return the permutation that undoes this one."""
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return back


@cache
def checksum() -> int:
    """Return a checksum of the random numbers that orders are made of, which NumPy may change."""
    random = _generator(())
    drawn = [random.permutation(64), random.integers(2**20, size=4), random.random(4)]
    return zlib.crc32(np.concatenate(drawn).astype("<f8").tobytes())


def _generator(key: tuple[int | None, ...]) -> np.random.Generator:
    # Seeding ignores trailing zeros and splits long integers, so a list would let keys collide.
    text = repr(key).encode()[::-1]
    # These are the words of the text as one big-endian integer, which NumPy is slow to split.
    words = np.frombuffer(text + bytes(-len(text) % 4), "<u4")
    return np.random.Generator(np.random.PCG64(words))


def _scrambled(count: int, random: np.random.Generator) -> Array:
    """Encipher all numbers of that many bits with random keys, and keep those below `count`.

    Each round is a bijection, so no number is lost. Swapping would miss the cache for every number.
    """
    bits = (count - 1).bit_length()
    word = np.uint32 if bits < 32 else np.uint64
    keys = random.integers(2**bits, size=(_ROUNDS, 2), dtype=word)
    mask, half, odd = word(2**bits - 1), word(bits // 2), word(1)
    out, done = allocate((count,), np.dtype(np.intp)), 0
    for start in range(0, 2**bits, _TILE):
        numbers: Array = np.arange(start, start + _TILE, dtype=word)
        for factor, offset in keys:
            numbers *= factor | odd
            numbers += offset
            numbers &= mask
            numbers ^= numbers >> half
        kept = numbers.compress(numbers < count)
        out[done : done + len(kept)] = kept
        done += len(kept)
    return out


def deal(positions: range | Array, batch_size: int, count: int) -> Array:
    """Return the positions in every `count`-th batch, starting with the first."""
    size = min(batch_size, len(positions) or 1)
    own = np.add.outer(np.arange(0, len(positions), count * size), np.arange(size)).ravel()
    own = own[own < len(positions)]
    return own + positions.start if isinstance(positions, range) else positions[own]


def as_array(positions: range | Array) -> Array:
    """Return the positions as an array. NumPy would read a range one number at a time."""
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


def ascending(positions: range | Array) -> tuple[list[int], range | Array]:
    """Return the positions sorted, as storage reads them best, and the way back to their order."""
    if isinstance(positions, range):
        return list(positions), range(len(positions))
    ordered, back = np.unique(positions, return_inverse=True)
    return ordered.tolist(), back
