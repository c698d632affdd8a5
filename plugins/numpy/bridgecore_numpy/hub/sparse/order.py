"""Sorts entries, and sums duplicates without overflow."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bridgecore import CooTensor, LossError
from bridgecore.plugin import NUMERIC
from bridgecore_numpy.hub.dtypes import name_of
from bridgecore_numpy.hub.kernel import at
from bridgecore_numpy.hub.memory import Array
from bridgecore_numpy.hub.sparse.checks import Sparse, major_axis


def coords_of(tensor: Sparse) -> list[Array]:
    """Return each entry's index along each axis."""
    if isinstance(tensor, CooTensor):
        return list(tensor.coords)
    pointers = tensor.indptr.astype(np.intp, copy=False)
    lines = np.repeat(np.arange(len(pointers) - 1), np.diff(pointers))
    return [tensor.indices, lines] if major_axis(tensor.layout) else [lines, tensor.indices]


def sorted_and_summed(tensor: Sparse, layout: str) -> tuple[list[Array], Array]:
    """Return distinct entries in the layout's order. Sums come in a wider dtype."""
    flip = slice(None, None, -1 if major_axis(layout) else 1)
    keys = coords_of(tensor)[flip]
    order = _order(keys, tensor.shape[flip])
    keys, values = [key.take(order) for key in keys], tensor.data.take(order)
    first = np.zeros(tensor.nnz, bool)
    first[:1] = True
    for key in keys:
        first[1:] |= key[1:] != key[:-1]
    if first.all():
        return keys[flip], values
    starts = np.flatnonzero(first)
    coords = [key[starts] for key in keys][flip]
    return coords, _sum_runs(values, starts, coords)


def _order(keys: Sequence[Array], lengths: Sequence[int]) -> Array:
    """Return the stable order. One plain sort is many times faster than any indirect one."""
    count = len(keys[0])
    bits = count.bit_length()
    if math.prod(lengths) >= 2**63:
        return np.lexsort(keys[::-1])
    flat = keys[0].astype(np.int64)
    for key, length in zip(keys[1:], lengths[1:], strict=True):
        flat *= length
        flat += key.astype(np.int64, copy=False)
    if math.prod(lengths) << bits >= 2**63:
        return np.argsort(flat, kind="stable")
    flat <<= bits
    flat |= np.arange(count)
    flat.sort()
    flat &= (1 << bits) - 1
    return flat


def _sum_runs(values: Array, starts: Array, coords: Sequence[Array]) -> Array:
    name = name_of(values.dtype)
    category = NUMERIC[name].category
    if category == "bool":
        return np.logical_or.reduceat(values.view(np.uint8) != 0, starts)
    if category == "int":
        return _sum_integers(values.astype("u8" if name == "uint64" else "i8"), starts, coords)
    wide = values.astype(np.promote_types(values.dtype if values.itemsize > 2 else "f4", "f8"))
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(wide, starts)
    lost = np.logical_and.reduceat(np.isfinite(wide), starts) & ~np.isfinite(sums)
    if lost.any():
        raise _overflow(coords, int(lost.argmax()), wide.dtype.name)
    return sums


def _sum_integers(values: Array, starts: Array, coords: Sequence[Array]) -> Array:
    sums = np.add.reduceat(values, starts)
    # A sum that wrapped is off by 2**64, which even a rough sum shows.
    wrapped = abs(np.add.reduceat(values.astype(np.float64), starts) - sums) > 2.0**63
    if wrapped.any():
        raise _overflow(coords, int(wrapped.argmax()), values.dtype.name)
    return sums


def _overflow(coords: Sequence[Array], entry: int, name: str) -> LossError:
    return LossError(
        f"The duplicate entries{at(axis[entry] for axis in coords)} add up to more than {name} "
        "holds. Scale the values, or make them floats, first."
    )
