"""The dense copy. In one pass it casts, checks, fills nulls and lays values out row-major."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bridgecore import LossError
from bridgecore.plugin import NUMERIC, Cast, Choice, Preview, Traits, holds
from bridgecore_numpy.hints import own_kernel
from bridgecore_numpy.hub.casting import (
    Copy,
    Writer,
    first_loss,
    in_one_call,
    is_vectorised,
    within,
    writer,
)
from bridgecore_numpy.hub.dtypes import NumpyDType, dtype_of, is_extension, name_of
from bridgecore_numpy.hub.limits import check_size
from bridgecore_numpy.hub.memory import (
    MALLOC_ALIGNMENT,
    Array,
    address_of,
    allocate,
    without_repeats,
)
from bridgecore_numpy.hub.tiling import Tile, in_parallel, tiles
from bridgecore_numpy.hub.whole_numbers import for_values

__all__ = [
    "Job",
    "at",
    "check_exact",
    "copy",
    "fill_value",
    "job_for",
    "job_of",
    "preview",
    "write",
]

# Below this many elements, choosing a way to copy takes longer than the copy.
_TINY = 1 << 12
# Up to this many elements, a copy stays in the cache in whatever order it is made.
_SMALL = 1 << 14
_TILE_BYTES = 1 << 20
# Below this, one call over contiguous memory ends before new threads would pay off.
_ONE_CALL_BYTES = 12 << 20
# NumPy's loop over a last axis this short costs more than a pass for each of its entries.
_FEW_CHANNELS = 4
# Strides that are multiples of this put a column's elements in the same few cache sets.
_CLASHING_STRIDE = 256


class Job(NamedTuple):
    """How values of one dtype are written.

    Contiguous arrays of fewer than `one_call` elements are written without tiles or threads.
    `shortcut` is a framework's own kernel for a whole array. It may decline any array.
    """

    dtype: NumpyDType
    write: Writer
    choice: Choice
    can_lose: bool
    one_call: int
    shortcut: Writer | None = None

    def for_values(self, array: Array, nulls: Array | None = None) -> Job:
        """Return the job for this array, which is exact if its floats stand for integers."""
        choice = for_values(self.choice, [(array, nulls)])
        if choice is self.choice:
            return self
        return job_of(array.dtype, choice, exact=True)

    def whole_writer(self, array: Array) -> Writer | None:
        """Return the writer, unless tiles and threads would save time on this array."""
        is_one_call = array.size < self.one_call and array.flags.c_contiguous
        return self.write if is_one_call or array.size <= _SMALL else None

    def surely_fits(self, block: Array) -> bool:
        """Return whether the block's range alone shows that every value survives."""
        limits = NUMERIC[self.choice.dtype]
        if block.dtype.kind == "c" or is_extension(block.dtype):
            return False
        in_range_suffices = self.choice.rounds or (block.dtype.kind != "f" and not limits.is_float)
        if not in_range_suffices or within(block, limits.low, limits.high):
            return in_range_suffices
        if not (limits.has_inf and block.dtype.char in "fd"):
            return False
        with np.errstate(all="ignore"):  # NaN and infinity survive too.
            return not np.count_nonzero((abs(block) > limits.high) != np.isinf(block))


def copy(
    array: Array, cast: Cast, nulls: Array | None = None, *, keep_nulls: bool = False
) -> Array:
    """Return a fresh row-major copy that follows the cast's rules, or raise `LossError`.

    Where `nulls` is true the source may hold anything. Those entries follow the null rule, or with
    `keep_nulls` hold a placeholder.
    """
    job = job_for(array.dtype, cast)
    if job.choice.spares_integers:
        job = job.for_values(array, nulls)
    array = array if type(array) is np.ndarray else np.asarray(array)
    out = allocate(array.shape, job.dtype, cast.alignment)
    fill = None if nulls is None or keep_nulls else _fill_for(nulls, job, cast.fill)
    # Mostly the values under the nulls survive too, and need not be replaced first.
    if (nulls is not None and fill is None) or not _write_at_once(out, array, job):
        write(out, array, job, nulls, fill)
    elif nulls is not None:
        out.reshape(-1)[nulls.reshape(-1).nonzero()] = fill
    return out


def _write_at_once(out: Array, array: Array, job: Job) -> bool:
    if array.size < _TINY:
        return job.write(out, array)
    if job.shortcut and job.shortcut(out, array):
        return True
    return job.whole_writer(array) is not None and job.write(out, array)


def prepare(traits: Traits, cast: Cast, general: Copy) -> Copy:
    """Return the `copy` of one route, which has nothing left to choose for a small array."""
    if traits.dtype not in NUMERIC:
        return general
    job = job_for(source := dtype_of(traits.dtype), cast)
    dtype, alignment, rounds = job.dtype, cast.alignment, job.choice.rounds
    if job.choice.spares_integers:
        return general
    limit = _SMALL if is_vectorised(source, dtype, rounds) else _TINY
    run = in_one_call(source, dtype, rounds, limit, general)
    if run and alignment <= MALLOC_ALIGNMENT:
        return run
    write, itemsize = job.write, dtype.itemsize

    def written(array: Array) -> Array:
        if (size := array.size) < limit and array.dtype is source and type(array) is np.ndarray:
            block = np.empty(size * itemsize + alignment, np.uint8)
            out = np.ndarray(array.shape, dtype, block, -address_of(block) % alignment)
            if write(out, array):
                return out
        return general(array)

    return written


def preview(
    array: Array, cast: Cast, nulls: Array | None = None, *, keep_nulls: bool = False
) -> Preview:
    """Raise what `copy` would, using no more memory than a tile."""
    job = job_for(array.dtype, cast).for_values(array, nulls)
    nbytes = check_size(array.size * job.dtype.itemsize)
    if nulls is not None and not keep_nulls:
        _fill_for(nulls, job, cast.fill)
    if job.can_lose:
        array = np.asarray(array) if nulls is not None else without_repeats(array)
        write(None, array, job, nulls, None)
    return Preview(job.choice.dtype, nbytes, job.choice.reason)


@lru_cache(maxsize=1024)
def job_for(source: NumpyDType, cast: Cast) -> Job:
    """Return the job that the cast's rules give for a dtype."""
    choice = cast.choose(name_of(source))
    if choice.dtype not in NUMERIC:
        raise LossError(f"Values of dtype {choice.dtype} are not numbers. Encode them first.")
    job, find = job_of(source, choice, exact=False), own_kernel(cast, "dense")
    return job._replace(shortcut=find(source, choice)) if find else job


def at(index: Iterable[Any]) -> str:
    """Return a position as messages give it, with a leading space; nothing for a scalar."""
    position = [int(entry) for entry in index]
    return f" at index {position}" if position else ""


def fill_value(fill: object, choice: Choice) -> Array | None:
    """Return what stands for a null in the chosen dtype, or None if nothing can."""
    limits = NUMERIC[choice.dtype]
    if fill is None and not limits.has_nan:
        return None
    # A float such as 0.1 is meant as the nearest one; an integer is meant exactly.
    rounds_integers = choice.rounds and not choice.spares_integers
    rounds = limits.is_float and (rounds_integers or not isinstance(fill, int))
    if isinstance(fill, int) and 2**63 <= abs(fill) <= NUMERIC["float64"].high:
        fill = float(fill) if rounds or float(fill) == fill else fill  # NumPy's ints end there.
    value, out = np.array([math.nan if fill is None else fill]), np.empty(1, dtype_of(choice.dtype))
    fits = name_of(value.dtype) in NUMERIC and writer(value.dtype, out.dtype, rounds)(out, value)
    return out.reshape(()) if fits else None


@lru_cache(maxsize=256)
def _cached_fill(fill: object, _spelled: str, choice: Choice) -> Array | None:
    """`_spelled` is the fill's repr, as the cache takes 0.0 for -0.0 and for 0."""
    return fill_value(fill, choice)


def _fill_for(nulls: Array, job: Job, fill: object) -> Array:
    name = job.choice.dtype
    if (value := _cached_fill(fill, repr(fill), job.choice)) is not None:
        return value
    if fill is not None:
        raise LossError(f"fill={fill!r} does not fit {name}. Pass another fill= or dtype=.")
    first = np.unravel_index(np.argmax(nulls), nulls.shape)
    raise LossError(
        f"There is a null{at(first)}, and {name} cannot hold one. "
        "Pass fill=, or a float dtype= to get NaN."
    )


def write(
    out: Array | None,
    source: Array,
    job: Job,
    nulls: Array | None = None,
    fill: Array | None = None,
    locate: Callable[[Sequence[int]], str] = at,
) -> None:
    """Write the source tile by tile. Without `out`, only check it.

    `locate` describes the position of a value that does not survive.
    """
    if not source.size:
        return
    width = max(source.itemsize, job.dtype.itemsize)
    at_once = nulls is None and job.whole_writer(source)
    if at_once and (job.surely_fits(source) if out is None else at_once(out, source)):
        return
    cuts = tiles(source, _TILE_BYTES // width)
    placeholder = np.ones((), source.dtype)

    def work(run: Sequence[Tile]) -> None:
        scratch = _scratch_for(source[cuts[0]])
        for tile in run:
            block = source[tile]
            if out is None and job.surely_fits(block):
                continue
            target = np.empty(block.shape, job.dtype) if out is None else out[tile]
            if scratch is not None:
                staged = scratch[tuple(map(slice, block.shape))]
                staged[...] = block
                block = staged
            if nulls is not None and (job.can_lose or fill is None):
                block = np.where(nulls[tile], placeholder, block)
            if not _write_block(target, block, job.write):
                raise _loss(block, tile, job, locate)
            if nulls is not None and fill is not None:
                np.copyto(target, fill, where=nulls[tile])

    in_parallel(work, cuts, source.size * width)


def _write_block(out: Array, block: Array, write: Writer) -> bool:
    channels = block.shape[-1] if block.ndim > 1 and block.size > _SMALL else 0
    if 1 < channels <= _FEW_CHANNELS and block.strides[-2] != block.strides[-1] * channels:
        return all(write(out[..., channel], block[..., channel]) for channel in range(channels))
    return write(out, block)


def _scratch_for(block: Array) -> Array | None:
    """Return a buffer in the source's order, if reading across that order would thrash the cache.

    Its rows are padded by a cache line, so that no column falls into a single cache set.
    """
    if block.size <= _SMALL or block.shape[-1] <= _FEW_CHANNELS:
        return None
    order = sorted(range(block.ndim), key=lambda axis: -abs(block.strides[axis]))
    if block.strides[-1] % _CLASHING_STRIDE or order[-1] == block.ndim - 1:
        return None
    shape = [block.shape[axis] for axis in order]
    split = order.index(block.ndim - 1) + 1
    row = math.prod(shape[split:])
    padded = np.empty((math.prod(shape[:split]), row + 64 // block.itemsize), block.dtype)
    return padded[:, :row].reshape(shape).transpose(np.argsort(order))


def _loss(block: Array, tile: Tile, job: Job, locate: Callable[[Sequence[int]], str]) -> LossError:
    inner = first_loss(job.write, block, job.dtype)
    index = [cut.start + offset for cut, offset in zip(tile[:-1], inner, strict=True)]
    return LossError(
        f"The {name_of(block.dtype)} value {block[inner]!s}{locate(index)} does not survive as "
        f"{job.choice.dtype}. {job.choice.fix}"
    )


def job_of(source: NumpyDType, choice: Choice, *, exact: bool) -> Job:
    """Return the work of writing values in the chosen dtype. With `exact`, none is rounded."""
    target = dtype_of(choice.dtype)
    rounds, can_lose = choice.rounds and not exact, not holds(choice.dtype, name_of(source))
    # NumPy's 16-bit casts are scalar loops, and some checks need temporary arrays.
    nbytes = _ONE_CALL_BYTES if is_vectorised(source, target, rounds) else _TILE_BYTES
    one_call = nbytes // max(source.itemsize, target.itemsize)
    return Job(target, writer(source, target, rounds), choice, can_lose, one_call)


def check_exact(array: Array, dtype: str, fix: str) -> None:
    """Raise `LossError` unless every value is exact in the dtype."""
    write(None, np.asarray(array), job_of(array.dtype, Choice(dtype, fix=fix), exact=True))
