"""torch's casts and copies, which the hub borrows.

NumPy casts 16-bit floats one value at a time. For other dtypes torch is faster by its threads,
which are already running, where the hub would have to start its own.
"""

from __future__ import annotations

import math
import multiprocessing
import os
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from bridgecore.plugin import NUMERIC, Choice, holds
from bridgecore_numpy import hub
from bridgecore_numpy.hub import Array, casting
from bridgecore_numpy.hub.casting import Writer
from bridgecore_torch._casts import stays_finite
from bridgecore_torch._ops import from_host

_INFINITY_BITS = {"float16": 0x7C00, "bfloat16": 0x7F80}
_DTYPES = {*_INFINITY_BITS, "uint8", "int8", "float32", "float64"}
_PLAIN = {"uint8", "int8", "int16", "int32", "int64", "float32", "float64", "uint16", "uint32"}
_RUN, _ONE_THREAD = 1 << 18, 1 << 15
_WORTH_THREADS = 2 << 20  # Bytes.
_CACHE_LINE, _LAST_CACHE = 64, 16 << 20
_MAIN_PROCESS = None if multiprocessing.parent_process() else os.getpid()


def writer(source: hub.NumpyDType, choice: Choice) -> Writer | None:
    old, new = hub.name_of(source), choice.dtype
    if source.isnative and {old, new} <= _PLAIN:
        write = _plain_writer(old, choice)
        return write and partial(_on_threads, write)
    if old == new or _INFINITY_BITS.keys().isdisjoint((old, new)):
        return None
    if not (source.isnative and {old, new} <= _DTYPES):
        return None
    if holds(new, old):
        return _write
    if not (choice.rounds and new in _INFINITY_BITS):
        return None
    own = casting.writer(source, hub.dtype_of(new), True)
    return partial(_round_doubles if old == "float64" else _round, own)


def _plain_writer(old: str, choice: Choice) -> Writer | None:
    source, target = NUMERIC[old], NUMERIC[choice.dtype]
    if holds(choice.dtype, old):
        return _write
    if target.is_float and choice.rounds:
        return _round_to_single if source.is_float else _write
    if source.is_float or target.is_float:
        return None
    return partial(_narrow, target.low, target.high)


def _on_threads(write: Writer, out: Array, array: Array) -> bool:
    # The hub's tiles are faster where each value is read from another cache line.
    is_worth = max(out.nbytes, array.nbytes) >= _WORTH_THREADS and array.strides[-1] < _CACHE_LINE
    return is_worth and torch.get_num_threads() > 1 and write(out, array)


def _narrow(low: float, high: float, out: Array, array: Array) -> bool:
    """Past the cache's size the hub is faster, as its tiles read each value from memory once."""
    return array.nbytes <= _LAST_CACHE and casting.within(array, low, high) and _write(out, array)


def _round_to_single(out: Array, array: Array) -> bool:
    if not (pair := _copied(out, array)):
        return False
    flat = pair[0].view(-1)
    return math.isfinite(flat.sum().item()) or not any(
        np.isinf(run.numpy()).any() for run in flat.split(_RUN)
    )


def _round(own: Writer, out: Array, array: Array) -> bool:
    if not (pair := _copied(out, array)):
        return False
    is_plain = array.flags.c_contiguous and array.dtype == np.float32
    if (is_plain and array.size > _ONE_THREAD and stays_finite(*pair)) or _is_finite(out):
        return True
    if not is_plain:
        return False
    runs = _runs(out, array)
    return all(_redo(own, part, run, _nonfinite(part) & ~np.isinf(run)) for part, run in runs)


def _round_doubles(own: Writer, out: Array, array: Array) -> bool:
    """Round by way of float32, which differs from rounding once only where it lands on a tie."""
    if not array.flags.c_contiguous:
        return False
    for part, run in _runs(out, array):
        with np.errstate(all="ignore"):
            single = run.astype(np.float32)
            # A tie between two 16-bit floats ends in at least 12 zero bits.
            doubtful = (single.view(np.uint32) & 0xFFF == 0) & (single != run)
        if not _write(part, single):
            return False
        if not _is_finite(part):
            doubtful |= _nonfinite(part) & ~np.isinf(run)
        if not _redo(own, part, run, doubtful):
            return False
    return True


def _redo(own: Writer, out: Array, array: Array, where: Array) -> bool:
    """Have the hub cast some values again, so that it decides ties, NaNs and overflow."""
    places = where.nonzero()[0]
    redone = np.empty(len(places), out.dtype)
    survive = own(redone, array[places])
    out[places] = redone
    return survive


def _runs(out: Array, array: Array) -> Iterator[tuple[Array, Array]]:
    for start in range(0, out.size, _RUN):
        yield out.ravel()[start : start + _RUN], array.ravel()[start : start + _RUN]


def _write(out: Array, array: Array) -> bool:
    return _copied(out, array) is not None


def _copied(out: Array, array: Array) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Have torch copy the values, and return its views of both arrays. None if it cannot."""
    # OpenMP hangs in a forked child whose parent has used it.
    if not array.flags.aligned or (os.getpid() != _MAIN_PROCESS and torch.get_num_threads() > 1):
        return None
    try:
        target = from_host(out)
        # Under a transform or a fake mode, a write to the tensor would not reach the array.
        if type(target) is not torch.Tensor or target.data_ptr() != hub.address_of(out):
            return None
        target.copy_(source := from_host(array))
    except (RuntimeError, ValueError):  # torch takes no negative stride.
        return None
    return target, source


def _is_finite(halves: Array) -> bool:
    """Return whether the largest value of each sign is below infinity, by their bits."""
    infinity, bits = _INFINITY_BITS[hub.name_of(halves.dtype)], halves.ravel().view(np.uint16)
    top: int = bits.item(bits.argmax())
    signed = bits.view(np.int16)
    return top < infinity or (top < 0x8000 + infinity and signed.item(signed.argmax()) < infinity)


def _nonfinite(halves: Array) -> Array:
    return halves.view(np.uint16) & 0x7FFF >= _INFINITY_BITS[hub.name_of(halves.dtype)]
