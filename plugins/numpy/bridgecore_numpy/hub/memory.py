"""Addresses, aligned allocation, and views of memory that something else owns."""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bridgecore_numpy.hub.dtypes import NumpyDType, bits_of, is_extension
from bridgecore_numpy.hub.limits import check_size, too_large

__all__ = ["Array", "Pool", "address_of", "alias", "allocate", "view_memory", "without_repeats"]

Array = NDArray[Any]
"""A NumPy array of any dtype."""

MALLOC_ALIGNMENT, _POOL_ALIGNMENT = 16, 64
_HUGE_PAGE, _MADV_HUGEPAGE = 2 << 20, 14
_BYTE = np.dtype(np.uint8)
_word_at = ctypes.c_size_t.from_address
_DATA_FIELD = object.__basicsize__


def _data_field(array: Array) -> int:
    """Read the first field after the object header, as every compiled extension does."""
    return _word_at(id(array) + _DATA_FIELD).value


def _public_address(array: Array) -> int:
    return np.asarray(array).ctypes.data


def _fastest_address() -> Callable[[Array], int]:
    """The public way takes ten times as long, so it serves only if the other fails a trial."""
    trial = np.empty(2)[1:]
    is_right = sys.implementation.name == "cpython" and _data_field(trial) == _public_address(trial)
    return _data_field if is_right else _public_address


address_of = _fastest_address()
"""Returns the address of an array's first element."""


def allocate(
    shape: tuple[int, ...],
    dtype: NumpyDType,
    alignment: int = 64,
    new: Any = np.empty,
    pooled: bool = True,
) -> Array:
    """Return a row-major array whose address is a multiple of `alignment`.

    It is uninitialised, unless `new` is `np.zeros`. With `pooled`, a large array may reuse the
    memory of a freed one.
    """
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes >= _LARGE.least:
        is_plain = new is np.empty and alignment <= _POOL_ALIGNMENT and not dtype.hasobject
        if pooled and is_plain and nbytes <= _LARGE.most:
            return _LARGE.allocate(shape, dtype)
        check_size(nbytes)
    try:
        if alignment <= MALLOC_ALIGNMENT:
            return new(shape, dtype)  # type: ignore[no-any-return]
        block = new(nbytes + alignment, _BYTE)
    except MemoryError as error:
        raise too_large(nbytes) from error
    return np.ndarray(shape, dtype, block, -address_of(block) % alignment)


class Pool:
    """Gives out memory again once no array refers to it, which saves its page faults.

    Args:
        least: The size in bytes below which an array gets ordinary memory.
        most: How many bytes are kept while no array uses them.
    """

    def __init__(self, least: int, most: int) -> None:
        self.least, self.most = least, most
        # No lock: a block can come back inside `allocate`, and a deque's calls are atomic.
        self._idle: deque[Array] = deque()

    def allocate(self, shape: tuple[int, ...], dtype: NumpyDType) -> Array:
        """Return an uninitialised row-major array, at a multiple of 64 bytes."""
        nbytes = math.prod(shape) * dtype.itemsize
        if not self.least <= nbytes <= self.most:
            if nbytes > self.most:
                self._idle.clear()  # They would only add to the peak.
            return allocate(shape, dtype)
        block = self._take(nbytes)
        # The lease's base is no array, so every view holds the lease itself.
        lease = view_memory(address_of(block), (nbytes,), _BYTE, block)
        weakref.finalize(lease, self._keep, block).atexit = False
        return np.ndarray(shape, dtype, lease)

    def _take(self, nbytes: int) -> Array:
        with suppress(IndexError):
            for _ in range(len(self._idle)):
                if nbytes <= len(block := self._idle.pop()) <= nbytes + nbytes // 8:
                    return block
                self._idle.appendleft(block)
        return allocate((nbytes,), _BYTE, pooled=False)

    def _keep(self, block: Array) -> None:
        self._idle.append(block)
        with suppress(IndexError):
            while sum(map(len, self._idle.copy())) > self.most:
                self._idle.popleft()


# malloc itself reuses smaller blocks.
_LARGE = Pool(least=24 << 20, most=96 << 20)


def prefer_huge_pages(address: int, nbytes: int) -> None:
    """Ask Linux for few page faults in new memory, as NumPy does for its own large arrays."""
    if sys.platform == "linux":
        start = address + -address % _HUGE_PAGE
        length = (address + nbytes - start) // _HUGE_PAGE * _HUGE_PAGE
        _libc().madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), _MADV_HUGEPAGE)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


class _Memory:
    __slots__ = ("__array_interface__", "owner")

    __array_interface__: dict[str, object]
    owner: object


def view_memory(
    address: int,
    shape: Sequence[int],
    dtype: NumpyDType,
    owner: object,
    strides: Sequence[int] | None = None,
    *,
    writable: bool = True,
) -> Array:
    """Return an array over memory at an address, which keeps `owner` alive. Strides are bytes."""
    if 0 in shape:  # The address may be null.
        empty = np.empty(shape, dtype)
        empty.flags.writeable = writable
        return empty
    typestr, extension = _described(dtype)
    memory = _Memory()
    memory.owner = owner
    memory.__array_interface__ = {
        "version": 3,
        "data": (address, not writable),
        "shape": tuple(shape),
        "strides": None if strides is None else tuple(strides),
        "typestr": typestr,
    }
    array = np.asarray(memory)
    return array.view(dtype) if extension else array


class _Window(ctypes.c_char * (sys.maxsize // 2)):  # type: ignore[misc]
    """A buffer from some address on, in which an array of any size can lie."""

    __slots__ = ("owner",)


def borrow_memory(address: int, shape: Sequence[int], dtype: NumpyDType, owner: object) -> Array:
    """Return a row-major `view_memory` in a third of the time. It is only for use in a call.

    The array's base spans more than the memory, so users must never get it.
    """
    window = _Window.from_address(address)
    window.owner = owner
    return np.ndarray(shape, dtype, window)


@lru_cache(maxsize=256)
def _described(dtype: NumpyDType) -> tuple[str, bool]:
    """Return the array interface's text for the dtype, and whether that names only its bits."""
    return (bits_of(dtype) if is_extension(dtype) else dtype).str, is_extension(dtype)


def alias(array: Array, *, writable: bool = True) -> Array:
    """Return the same memory as importers want it, leaving `array` and its flags alone.

    The alias is flagged writable, and axes of length one, whose strides NumPy leaves arbitrary,
    get harmless ones.
    """
    strides = None
    if not array.flags.c_contiguous:
        steps = zip(array.shape, array.strides, strict=True)
        strides = [step if length > 1 else array.itemsize for length, step in steps]
    return view_memory(
        address_of(array), array.shape, array.dtype, array, strides, writable=writable
    )


def without_repeats(array: Array) -> Array:
    """Return a plain view in which each broadcast axis has length one, for scanning."""
    plain = np.asarray(array)
    if plain.flags.c_contiguous:
        return plain
    return plain[(*(slice(None if step else 1) for step in plain.strides), ...)]
