"""The calls into JAX for BCOO and BCSR. In both, an index past the end marks padding."""

from __future__ import annotations

from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCOO, BCSR

from bridgecore import CooTensor, CsrTensor, convert
from bridgecore.plugin import Traits
from bridgecore_jax import PACKED, _ops
from bridgecore_numpy.hub import Array
from bridgecore_numpy.hub.sparse import Sparse, coords_block, expand_blocks


def traits(x: Any) -> Traits:
    opaque = [traits for traits in map(_ops.traits, jax.tree.leaves(x)) if traits.opaque]
    own = _ops.traits(x.data)
    return opaque[0]._replace(dtype=own.dtype) if opaque else own


def index_dtypes() -> tuple[str, ...]:
    return ("int32", "int64") if "int64" in _ops.dtypes() else ("int32",)


def _host(buffer: Any) -> Array:
    return np.asarray(buffer) if buffer.dtype.name in PACKED else _ops.to_host(buffer)


def has_single_entries(x: Any) -> bool:
    if x.n_batch or x.n_dense:
        return False
    if isinstance(x, BCOO):
        return not _padding(_host(x.indices), x.shape).any()
    return int(_host(x.indptr)[-1]) >= x.nse and not (_host(x.indices) >= x.shape[1]).any()


def _padding(indices: Array, shape: tuple[int, ...]) -> Array:
    padded = np.zeros(indices.shape[:-1], bool)
    for axis in range(indices.shape[-1]):
        padded |= indices[..., axis] >= shape[axis]
    return padded


def read(x: Any) -> Sparse:
    if isinstance(x, BCSR):
        if has_single_entries(x):
            return CsrTensor(x.shape, _host(x.data), _host(x.indices), _host(x.indptr), copy=False)
        x = x.to_bcoo()
    indices, data = _host(x.indices), _host(x.data)
    batch = x.shape[: x.n_batch]
    padded = _padding(indices, x.shape[x.n_batch :])
    if not batch and not padded.any():
        return expand_blocks(x.shape, list(indices.T), data)
    # A batch axis of length one stands for every batch.
    kept, indices, data = (
        np.broadcast_to(array, (*batch, *array.shape[x.n_batch :]))
        for array in (~padded, indices, data)
    )
    return expand_blocks(x.shape, [*np.nonzero(kept)[:-1], *indices[kept].T], data[kept])


def wrap(tensor: Sparse) -> Any:
    flags = {"shape": tensor.shape, "indices_sorted": True, "unique_indices": True}
    data = _ops.from_host(tensor.data)
    if isinstance(tensor, CooTensor):
        block = coords_block(tensor, "columns")
        assert block is not None  # The edge requires it.
        return BCOO((data, _ops.from_host(block)), **flags)  # type: ignore[arg-type]
    return BCSR((data, *map(_ops.from_host, (tensor.indices, tensor.indptr))), **flags)  # type: ignore[arg-type]


def wrap_copy(tensor: Sparse) -> Any:
    """Wrap a copy that the hub lays out for JAX, by way of a dtype that JAX does not pack."""
    wide = convert(tensor, "jax", layout=tensor.layout, dtype="float32", copy=True)
    (data, *indices), structure = jax.tree.flatten(wide)
    return jax.tree.unflatten(structure, [_ops.cast(data, tensor.dtype.name), *indices])


def needs_jax(x: Any) -> bool:
    """Return whether only JAX's own cast will do: it is traced, or not in the hub's memory."""
    return traits(x).device != "cpu"


def _summed(x: Any) -> Any:
    """Return it without duplicates, in a dtype in which their sums do not wrap."""
    if x.unique_indices:
        return x
    wide = (
        x.data.dtype
        if x.data.dtype.itemsize >= 4
        else "int32"
        if x.data.dtype.kind in "biu"
        else "float32"
    )
    (data, *indices), structure = jax.tree.flatten(x)
    widened = jax.tree.unflatten(structure, [data.astype(wide), *indices])
    return widened.sum_duplicates(nse=x.nse, remove_zeros=False)


def values(x: Any) -> Any:
    return _summed(x).data


def move(x: Any, device: str) -> Any:
    return jax.tree.map(lambda buffer: _ops.move(buffer, device), x)


def cast(x: Any, dtype: str) -> Any:
    (data, *indices), structure = jax.tree.flatten(_summed(x))
    return jax.tree.unflatten(
        structure, [_ops.cast(data, dtype), *(part.copy() for part in indices)]
    )
