"""The calls into torch for batches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def concat(tensors: Sequence[Tensor]) -> Any:
    # torch.cat would drop an empty vector beside tensors of another rank.
    return torch.cat(list(tensors)) if len({x.ndim for x in tensors}) == 1 else NotImplemented


def rows(x: Tensor) -> list[Tensor]:
    return list(x.unbind())


def take(x: Tensor, where: slice | list[int]) -> Tensor:
    if isinstance(where, slice):
        return x[where]
    return x[torch.tensor(where, dtype=torch.int64, device=x.device)]


def put(x: Tensor, index: int, value: Tensor) -> Tensor:
    # In place, a gradient would tie every earlier view to its graph; and inference tensors refuse.
    if value.requires_grad or (x.is_inference() and not torch.is_inference_mode_enabled()):
        x = x.clone()
    x[index] = value
    return x


def trim(x: Tensor) -> Tensor:
    """A pickle of a view would hold its whole storage."""
    return x.clone() if x.untyped_storage().nbytes() > x.nbytes else x
