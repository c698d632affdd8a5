"""The cast of an ordinary host tensor within torch, with all choices made once for its route."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from bridgecore.plugin import NUMERIC, Cast, Traits, c_contiguous, holds
from bridgecore_numpy.hub import prefer_huge_pages
from bridgecore_numpy.hub.casting import within
from bridgecore_numpy.hub.limits import check_size
from bridgecore_torch import stored
from bridgecore_torch._ops import peek
from bridgecore_torch._storage import keeper_of

Converter = Callable[[Tensor], Tensor]

# These start sooner than `to`, which has many signatures to tell apart.
_METHODS: dict[str, Converter] = {
    "float16": Tensor.half,
    "bfloat16": Tensor.bfloat16,
    "float32": Tensor.float,
    "float64": Tensor.double,
    "int32": Tensor.int,
    "int64": Tensor.long,
}
_ROUNDED = {("float32", "float16"), ("float32", "bfloat16"), ("float64", "float32")}
# From here on, a check is faster on the narrower result than on the source.
_MANY_BYTES = 1 << 17
# From here on, malloc never reuses a block.
_FRESH_PAGES = 32 << 20
_HALF_SQUARE, _SINGLE_SQUARE = ((NUMERIC[name].high / 2) ** 2 for name in ("float16", "bfloat16"))


def prepare(traits: Traits, cast: Cast, general: Converter) -> Converter:
    old, is_plain = traits.dtype, traits.device == "cpu" and not (traits.opaque or traits.protected)
    if not (is_plain and old in NUMERIC and stored in traits.met):
        return general
    choice = cast.choose(old)
    new = choice.dtype
    if new not in _METHODS or (survives := _check_for(old, new, choice.rounds)) is False:
        return general
    method, dtype = _METHODS[new], getattr(torch, new)
    if c_contiguous not in traits.met:
        method = partial(Tensor.to, dtype=dtype, memory_format=torch.contiguous_format)
    growth = NUMERIC[new].itemsize / NUMERIC[old].itemsize

    def run(x: Tensor) -> Tensor:
        _reader = keeper_of(x.untyped_storage()).reader()
        is_large = (nbytes := x.nbytes * growth) >= _FRESH_PAGES
        result = _large_cast(x, dtype, int(nbytes)) if is_large else method(x)
        return result if survives is True or survives(result, x) else general(x)

    return run


def _check_for(old: str, new: str, rounds: bool) -> Callable[[Tensor, Tensor], bool] | bool:
    """Return a quick `check(result, source)`, True if none is needed, or False if there is none."""
    limits, is_integer = NUMERIC[new], NUMERIC[old].category == "int"
    if holds(new, old) or (is_integer and rounds and new in ("float32", "float64")):
        return True
    if is_integer and not limits.is_float:
        return lambda _, source: within(peek(source), limits.low, limits.high)
    return stays_finite if rounds and (old, new) in _ROUNDED else False


def _large_cast(x: Tensor, dtype: torch.dtype, nbytes: int) -> Tensor:
    """Return the cast values. In small pages, the faults would take most of the time."""
    check_size(nbytes)
    result = torch.empty_like(x, dtype=dtype, memory_format=torch.contiguous_format)
    if type(result) is Tensor:
        with suppress(RuntimeError):  # Under a transform, it has no memory of its own.
            prefer_huge_pages(result.data_ptr(), nbytes)
    return result.copy_(x)


def stays_finite(result: Tensor, source: Tensor) -> bool:
    """Return True only if no value was rounded to infinity, or is NaN.

    torch's threads each read what they have just written, which is still in their core's cache.
    """
    is_half = result.dtype is torch.float16  # Its sum would itself overflow too often.
    if not is_half and result.nbytes >= _MANY_BYTES:
        return math.isfinite(result.sum().item())
    if source.is_contiguous():
        # No value exceeds the norm, which takes less time to find than the range.
        flat = source if source.ndim == 1 else source.view(-1)
        if flat.dot(flat).item() <= (_HALF_SQUARE if is_half else _SINGLE_SQUARE):
            return True
    return all(math.isfinite(end.item()) for end in result.aminmax())
