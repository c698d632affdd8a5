"""The calls into TensorFlow for `tf.SparseTensor`."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from bridgecore import CooTensor
from bridgecore.plugin import Traits
from bridgecore_numpy import hub
from bridgecore_numpy.hub.sparse import coords_block
from bridgecore_tensorflow import _ops


def traits(x: Any) -> Traits:
    symbolic = [part for part in _parts(x) if tf.is_symbolic_tensor(part)]
    return _ops.traits(x.values)._replace(opaque=_ops.traits((symbolic or [x.values])[0]).opaque)


def _parts(x: Any) -> tuple[Any, Any, Any]:
    return x.indices, x.values, x.dense_shape


def read(x: Any) -> CooTensor:
    shape = np.asarray(x.dense_shape).tolist()
    return CooTensor(shape, _ops.extension_to_host(x.values), list(np.asarray(x.indices).T), False)


def wrap(tensor: CooTensor) -> Any:
    block = coords_block(tensor, "columns")
    assert block is not None  # The edge requires it.
    shape = hub.allocate((len(tensor.shape),), np.dtype(np.int64))
    shape[:] = tensor.shape
    return tf.SparseTensor(*map(_ops.from_host, (block, tensor.data, shape)))


def needs_tf(x: Any) -> bool:
    """Return whether the hub cannot see it. TensorFlow's cast would sum a repeated True to 2."""
    own = traits(x)
    return own.opaque is not None or own.device != "cpu"


def values(x: Any) -> Any:
    return x.values


def move(x: Any, device: str) -> Any:
    return tf.SparseTensor(*(_ops.move(part, device) for part in _parts(x)))


def cast(x: Any, dtype: str) -> Any:
    indices = _ops.move(x.indices, _ops.traits(x.indices).device)
    return tf.SparseTensor(indices, _ops.cast(x.values, dtype), x.dense_shape)
