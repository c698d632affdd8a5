"""The calls into torch for batches."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import attrgetter, countOf
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bridgecore_numpy.hub import prefer_huge_pages
from bridgecore_numpy.hub.limits import check_size

_INTEGERS = {torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
# index_select is faster than indexing, but lacks some of the other dtypes.
_SELECTABLE = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
_SELECTABLE |= {torch.bool, torch.uint8, torch.int32, torch.int64}
# From this size on, torch gets new pages for each result, whose faults take longer than the copy.
_FRESH_PAGES = 32 << 20
_dtype, _numel = attrgetter("dtype"), Tensor.numel


def concat(tensors: Sequence[Tensor]) -> Any:
    first, sizes = tensors[0], [*map(_numel, tensors)]
    if _drops_some(tensors, sizes):
        return NotImplemented
    if type(first) is Tensor and first.is_cpu:
        check_size(sum(sizes) * first.element_size())
    return torch.cat(list(tensors))


def _drops_some(tensors: Sequence[Tensor], sizes: list[int]) -> bool:
    """torch.cat would drop an empty vector beside tensors of another rank."""
    return not all(sizes) and len({x.ndim for x in tensors}) > 1


def plan(how: str, first: Tensor) -> Callable[[Any], Any] | None:
    if not (type(first) is Tensor and first.is_cpu and first.is_contiguous()):
        return None
    dtype, width, stacks = first.dtype, first.element_size(), how == "stack"
    native: Any = torch.stack if stacks else torch.cat
    # Whatever torch promotes to an integer dtype is exact in it, so the result's dtype tells.
    may_round = dtype not in _INTEGERS

    def join(tensors: Any) -> Any:
        if stacks:
            nbytes = tensors[0].nbytes * len(tensors)
        elif all(sizes := [*map(_numel, tensors)]) or not _drops_some(tensors, sizes):
            nbytes = sum(sizes) * width
        else:
            raise ValueError("The ranks differ.")
        is_large = nbytes >= _FRESH_PAGES
        if (may_round or is_large) and countOf(map(_dtype, tensors), dtype) != len(tensors):
            raise TypeError("The dtypes differ.")
        result = _in_huge_pages(native, tensors, nbytes) if is_large else native(tensors)
        if not (may_round or result.dtype is dtype):
            raise TypeError("The dtypes differ.")
        return result

    return join


def _in_huge_pages(native: Any, tensors: Sequence[Tensor], nbytes: int) -> Any:
    check_size(nbytes)
    if any(x.requires_grad for x in tensors):
        return native(tensors)
    first = tensors[0]
    row = first.shape if native is torch.stack else first.shape[1:]
    out = first.new_empty((nbytes // first.element_size() // math.prod(row), *row))
    prefer_huge_pages(out.data_ptr(), nbytes)
    return native(tensors, out=out)


def rows(x: Tensor) -> list[Tensor]:
    return list(x.unbind())


def take(x: Tensor, where: slice | list[int]) -> Tensor:
    if isinstance(where, slice):
        return x[where]
    # torch.tensor reads a list several times slower than NumPy does.
    index = torch.from_numpy(np.fromiter(where, np.int64, len(where)))
    index = index if x.is_cpu else index.to(x.device)
    return x.index_select(0, index) if x.dtype in _SELECTABLE else x[index]


def put(x: Tensor, index: int, value: Tensor) -> Tensor:
    # In place, a gradient would tie every earlier view to its graph; and inference tensors refuse.
    if value.requires_grad or (x.is_inference() and not torch.is_inference_mode_enabled()):
        x = x.clone()
    x[index] = value
    return x


def trim(x: Tensor) -> Tensor:
    """A pickle of a view would hold its whole storage."""
    return x.clone() if x.untyped_storage().nbytes() > x.nbytes else x
