"""What the elements of a `tf.data` dataset hold: one structure, with fixed dtypes and shapes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bridgecore import (
    Attribute,
    CooTensor,
    Example,
    LossError,
    NoRouteError,
    Pad,
    RaggedTensor,
    Schema,
    convert,
)
from bridgecore.plugin import NUMERIC, is_numbers
from bridgecore_numpy import hub

_TEXT = (str, bytes)


def element(batch: Any) -> Any:
    """Return a converted batch as dicts and tuples of tensors, which is all that tf.data holds."""
    if isinstance(batch, (tf.Tensor, tf.SparseTensor, tf.RaggedTensor)):
        return batch
    if isinstance(batch, Mapping):
        for name, item in dict(batch).items():
            if isinstance(item, np.ndarray):
                raise LossError(
                    f"Column {name!r} holds {item.dtype} values, and tf.data holds only tensors. "
                    "Leave it out with features=. For times, name their unit in dtypes=."
                )
        return {name: element(item) for name, item in dict(batch).items()}
    if dataclasses.is_dataclass(batch):
        return {f.name: element(getattr(batch, f.name)) for f in dataclasses.fields(batch)}
    if isinstance(batch, tuple) and hasattr(batch, "_fields"):
        return type(batch)(*map(element, batch))
    items = batch if isinstance(batch, (list, tuple)) else [batch]
    if items and all(isinstance(item, _TEXT) for item in items):
        return convert(np.array(batch, object), "tensorflow")
    if items is batch and not (isinstance(batch, list) and is_numbers(batch)):
        return tuple(map(element, batch))
    if not isinstance(batch, (list, int, float, complex, np.generic)):
        raise NoRouteError(
            f"A batch holds a {type(batch).__name__}, and tf.data holds only tensors. "
            "Leave it out, or map the batches to dicts of arrays."
        )
    return convert(batch, "tensorflow")


def from_schema(
    schema: Schema, ragged: Collection[str], tensors: Callable[[Example], Any]
) -> dict[str, Any]:
    """Return the specs of a reader's batches. A row of zeros shows what `tensors` makes of them."""
    zeros = {name: _zeros(attribute) for name, attribute in schema.items()}
    for name in ragged:
        levels = schema[name].shape.count(None)
        zeros[name] = zeros[name][(0,) * levels]
        for _ in range(levels):
            zeros[name] = RaggedTensor(zeros[name], [0, 1])
    row = tensors(Example(zeros, [each for each in schema.values() if each.counted]))
    return {name: _spec(column, [None, *schema[name].shape]) for name, column in row.items()}


def _zeros(attribute: Attribute) -> Any:
    shape = (1, *(1 if length is None else length for length in attribute.shape))
    if attribute.dtype in ("string", "bytes"):
        return np.full(shape, "", object)
    name = "float64" if attribute.dtype == "object" else attribute.dtype  # Such as decimals.
    dtype = hub.dtype_of(name) if name in NUMERIC else np.dtype(name)
    if attribute.sparse:
        return CooTensor(shape, np.empty(0, dtype), [[]] * len(shape))
    return hub.allocate(shape, dtype, new=np.zeros)


def from_sample(sample: Sequence[Any], schema: Schema, pad: Any = None) -> Any:
    """Return the specs of some batches. The first axis is open, and so is any that varies.

    `schema` is that of the reader behind them. Its padded axes vary even if these batches agree,
    and so do those of `pad=`.
    """
    if not sample:
        raise NoRouteError(
            "The stream is empty, so nothing says what its batches hold. "
            "Pass one with a batch, or a DataReader."
        )
    batches = [dict(_leaves(batch)) for batch in sample]
    varying = [
        (f"[{name!r}]", axis)
        for name, attribute in schema.items()
        for axis, length in enumerate(attribute.shape, start=1)
        if length is None
    ]
    for name, each in pad.items() if isinstance(pad, Mapping) else [(None, pad)]:
        axis, length = (each.axis, each.length) if isinstance(each, Pad) else (1, None)
        if each is not None:
            paths = [""] if name is None else [f"[{name!r}]", f"['{name}_mask']"]
            varying += [
                (path, a) for path in paths for a in {1, axis} if a != axis or length is None
            ]

    def spec(path: str, node: Any) -> Any:
        if isinstance(node, dict):
            return {key: spec(f"{path}[{key!r}]", item) for key, item in node.items()}
        if isinstance(node, tuple):
            items = [spec(f"{path}[{index}]", item) for index, item in enumerate(node)]
            return getattr(node, "_make", tuple)(items)
        shapes = [batch.get(path, node).shape for batch in batches]
        axes = zip(*(shape for shape in shapes if shape.rank == node.shape.rank), strict=True)
        opened = {0, *(axis for column, axis in varying if path.endswith(column))}
        opened |= {axis + node.shape.rank for axis in opened if axis < 0}
        lengths = [None if i in opened or len(set(a)) > 1 else a[0] for i, a in enumerate(axes)]
        return _spec(node, lengths)

    return spec("", sample[0])


def checker(spec: Any) -> Callable[[Any], Any]:
    """Return the function that lets through only batches of this spec, and names what differs."""
    expected = dict(_leaves(spec))

    def check(batch: Any) -> Any:
        found = dict(_leaves(batch))
        for path in sorted(expected.keys() ^ found.keys()):
            change = "has a new" if path in found else "lacks the"
            raise LossError(f"A batch {change} column {path}. Give all batches the same columns.")
        for path, tensor in found.items():
            want = expected[path]
            if not (
                tensor.dtype == want.dtype
                and isinstance(tensor, want.value_type)
                and want.shape.is_compatible_with(tensor.shape)
            ):
                raise LossError(
                    f"{f'Column {path}' if path else 'A batch'} is {_describe(tensor)}, and the "
                    f"dataset holds {_describe(want)}. Give all batches one dtype and shape, or "
                    "pass a DataReader whose schema has None for an axis that varies."
                )
        return batch

    return check


def _leaves(node: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(node, (dict, tuple)):
        for key, item in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(item, f"{path}[{key!r}]")
    else:
        yield path, node


def _spec(tensor: Any, shape: Sequence[int | None]) -> Any:
    if isinstance(tensor, tf.RaggedTensor):
        levels = tensor.ragged_rank
        shape = [shape[0], *tensor.shape[1 : 1 + levels], *shape[1 + levels :]]
        return tf.RaggedTensorSpec(shape, tensor.dtype, levels, tensor.row_splits.dtype)
    cls = tf.SparseTensorSpec if isinstance(tensor, tf.SparseTensor) else tf.TensorSpec
    return cls(shape, tensor.dtype)


def _describe(value: Any) -> str:
    sparse = "sparse " * isinstance(value, (tf.SparseTensor, tf.SparseTensorSpec))
    ragged = "ragged " * isinstance(value, (tf.RaggedTensor, tf.RaggedTensorSpec))
    return f"{sparse}{ragged}{value.dtype.name} of shape {value.shape}"
