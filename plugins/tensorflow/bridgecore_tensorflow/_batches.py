"""The calls into TensorFlow for batches. The rarest dtypes have no kernels, and use the hub."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bridgecore_tensorflow import BY_COPY


def _has_kernels(x: Any) -> bool:
    return x.dtype.name not in BY_COPY


def stack(tensors: Sequence[Any]) -> Any:
    if not _has_kernels(tensors[0]):
        return NotImplemented
    return tf.raw_ops.Pack(values=list(tensors))


def concat(tensors: Sequence[Any]) -> Any:
    plain = _has_kernels(tensors[0]) and all(x.shape.rank for x in tensors)
    return tf.concat(list(tensors), 0) if plain else NotImplemented


def row(x: Any, index: int) -> Any:
    return tf.gather(x, index) if _has_kernels(x) else NotImplemented


def rows(x: Any) -> Any:
    return tf.unstack(x) if _has_kernels(x) else NotImplemented


def take(x: Any, where: slice | list[int]) -> Any:
    if not _has_kernels(x):
        return NotImplemented
    return x[where] if isinstance(where, slice) else tf.gather(x, tf.constant(where, tf.int64))


def put(x: Any, index: int, value: Any) -> Any:
    if not _has_kernels(x):
        return NotImplemented
    return tf.concat([x[:index], value[None], x[index + 1 :]], 0)
