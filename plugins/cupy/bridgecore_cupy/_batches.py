"""The calls into CuPy for batches. Each runs on the GPU of its first array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cupy


def stack(arrays: Sequence[Any]) -> Any:
    with arrays[0].device:
        return cupy.stack(list(arrays))


def concat(arrays: Sequence[Any]) -> Any:
    with arrays[0].device:
        return cupy.concatenate(list(arrays))


def take(x: Any, where: slice | list[int]) -> Any:
    with x.device:
        return x[where if isinstance(where, slice) else cupy.array(where, int)]


def put(x: Any, index: int, value: Any) -> Any:
    with x.device:
        x[index] = value
    return x
