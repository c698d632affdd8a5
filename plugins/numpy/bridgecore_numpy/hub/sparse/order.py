"""Sorts entries, and sums duplicates without overflow."""

from __future__ import annotations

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
    keys, order = _sort(coords_of(tensor)[flip], tensor.shape[flip])
    values = tensor.data.take(order)
    first = np.zeros(tensor.nnz, bool)
    first[:1] = True
    for key in keys:
        first[1:] |= key[1:] != key[:-1]
    if first.all():
        return keys[flip], values
    starts = np.flatnonzero(first)
    coords = [key[starts] for key in keys][flip]
    return coords, _sum_runs(values, starts, coords)


def _sort(keys: Sequence[Array], lengths: Sequence[int]) -> tuple[list[Array], Array]:
    """Return the keys in order, and that stable order.

    Where they fit one integer with their position, a plain sort does it, many times faster than
    an indirect one, and the keys need no gathering.
    """
    count = len(keys[0])
    widths = [length.bit_length() for length in (*lengths, count)]
    if sum(widths) > 63:
        order = (
            np.lexsort(keys[::-1])
            if sum(widths[:-1]) > 63
            else np.argsort(_pack(keys, widths), kind="stable")
        )
        return [key.take(order) for key in keys], order
    packed = _pack([*keys, np.arange(count)], widths)
    packed.sort()
    fields = []
    for width in widths[:0:-1]:
        fields.append(packed & ((1 << width) - 1))
        packed >>= width
    return [packed, *fields[:0:-1]], fields[0]


def _pack(fields: Sequence[Array], widths: Sequence[int]) -> Array:
    packed = fields[0].astype(np.int64)
    for field, width in zip(fields[1:], widths[1:], strict=False):
        packed <<= width
        np.bitwise_or(packed, field, out=packed, dtype=np.int64, casting="unsafe")
    return packed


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
