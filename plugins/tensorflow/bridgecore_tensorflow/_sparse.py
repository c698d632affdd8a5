"""The calls into TensorFlow for `tf.SparseTensor`."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf

from bridgecore import CooTensor, LossError
from bridgecore.plugin import Traits
from bridgecore_numpy import hub
from bridgecore_numpy.hub.sparse import Sparse, coords_block, expand_blocks
from bridgecore_tensorflow import _ops


def traits(x: Any) -> Traits:
    symbolic = [part for part in _parts(x) if tf.is_symbolic_tensor(part)]
    return _ops.traits(x.values)._replace(opaque=_ops.traits((symbolic or [x.values])[0]).opaque)


def _parts(x: Any) -> tuple[Any, Any, Any]:
    return x.indices, x.values, x.dense_shape


def read(x: Any) -> CooTensor:
    shape = np.asarray(x.dense_shape).tolist()
    return CooTensor(shape, _ops.extension_to_host(x.values), list(np.asarray(x.indices).T), False)


def slices_traits(x: Any) -> Traits:
    if x.dense_shape is None:
        return Traits(opaque="These IndexedSlices have no shape. Make them with dense_shape=.")
    parts = [_ops.traits(tf.convert_to_tensor(part)) for part in (x.values, x.indices)]
    # `read_slices` fetches them from any device.
    return Traits(parts[0].dtype, opaque=parts[0].opaque or parts[1].opaque)


def read_slices(x: Any) -> Sparse:
    """Return the rows as entries. Those of a repeated index add up, as in a gradient."""
    values = _ops.extension_to_host(tf.convert_to_tensor(x.values))
    shape = tuple(np.asarray(x.dense_shape).tolist())
    indices = np.asarray(x.indices)
    if indices.ndim != 1 or values.shape != (len(indices), *shape[1:]):
        raise LossError(
            f"IndexedSlices of shape {shape} have values of shape {values.shape} for indices of "
            f"shape {indices.shape}. Give them one whole row for each index."
        )
    return expand_blocks(shape, [indices], values)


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
