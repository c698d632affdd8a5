"""TensorDicts and tensorclasses as containers. They hold only torch's tensors, and count rows."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import chain
from typing import Any

from bridgecore import LossError
from bridgecore.plugin import Finished, Structure


def structure_of(cls: type) -> Structure | None:
    """Return how to take the class apart, if it is tensordict's. Any class may be asked."""
    library = sys.modules.get("tensordict")
    if library is None or not library.is_tensor_collection(cls):
        return None
    step = "[{!r}]" if issubclass(cls, library.TensorDictBase) else ".{}"
    return Structure(_split, _join, step, _merge, _parts)


def _library() -> Any:
    return sys.modules["tensordict"]


def _entries(value: Any) -> dict[str, Any]:
    """Return the entries as they are stored: what is no tensor has a wrapper."""
    members = value.tensordicts if isinstance(value, _library().LazyStackedTensorDict) else ()
    if len({frozenset(member.keys()) for member in members}) > 1:
        raise LossError("The members of this lazy stack differ in keys. Pass its .tensordicts.")
    # A tensorclass's field that is None is not among its keys.
    entries = dict.fromkeys(getattr(type(value), "__dataclass_fields__", ()))
    return entries | dict(value.items())


def _is_wrapper(entry: object) -> bool:
    return isinstance(entry, (_library().NonTensorData, _library().NonTensorStack))


def _unwrapped(entry: Any) -> Any:
    if not _is_wrapper(entry):
        return entry
    return entry.data if isinstance(entry, _library().NonTensorData) else entry.tolist()


def _split(value: Any) -> tuple[Sequence[Any], list[Any]]:
    entries = _entries(value)
    return list(entries), list(map(_unwrapped, entries.values()))


def _parts(value: Any) -> tuple[Sequence[Any], list[Any]]:
    """An entry that is no tensor is given as nested lists of the batch's shape."""
    entries = _entries(value)
    return list(entries), [Finished(e.tolist()) if _is_wrapper(e) else e for e in entries.values()]


def _join(value: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    items, size, wrapped = dict(zip(keys, children, strict=True)), value.batch_size, {}
    for key, entry in _entries(value).items():
        if isinstance(entry, _library().NonTensorData):
            wrapped[key] = _library().NonTensorData(items[key], batch_size=entry.batch_size)
        elif _is_wrapper(entry):
            wrapped[key] = _wrapped(items[key], entry.batch_size)
    return _build([value], items, wrapped, size, value.names)


def _merge(how: str, values: Sequence[Any], keys: Sequence[Any], children: list[Any]) -> Any:
    first, stacks = values[0], how == "stack"
    if len({(len(v.batch_size), v.batch_size[not stacks :]) for v in values}) > 1:
        raise LossError("The items' batch sizes do not match. Give them one batch_size.")
    size = list(first.batch_size)
    names = first.names if all(value.names == first.names for value in values) else None
    if stacks:
        size, names = [len(values), *size], names and [None, *names]
    elif size:
        size[0] = sum(value.batch_size[0] for value in values)
    items, wrapped = dict(zip(keys, children, strict=True)), {}
    for key, child in items.items():
        if isinstance(child, list):
            rows: list[Any] = [getattr(part, "value", None) for part in child]
            items[key] = rows = [*chain(*rows)] if size and not stacks else rows
            wrapped[key] = _wrapped(rows, size)
    return _build(values, items, wrapped, size, names)


def _wrapped(rows: Any, size: Sequence[int]) -> Any:
    if not size or not size[0]:
        return _library().NonTensorData(rows, batch_size=size)
    return _library().NonTensorStack(*(_wrapped(row, size[1:]) for row in rows))


def _build(
    models: Sequence[Any], items: dict[str, Any], wrapped: dict[str, Any], size: Any, names: Any
) -> Any:
    """Return a value like the models, or a dict: a TensorDict would turn arrays into torch's."""
    import torch

    library, first = _library(), models[0]
    tensors = [item for key, item in items.items() if key not in wrapped and item is not None]
    if not all(
        (isinstance(item, torch.Tensor) or library.is_tensor_collection(item))
        and list(item.shape[: len(size)]) == list(size)
        for item in tensors
    ):
        return items
    # With a device, it would move the tensors there.
    devices = {item.device for item in tensors} or {first.device}
    device = devices.pop() if first.device is not None and len(devices) == 1 else None
    entries = {key: item for key, item in (items | wrapped).items() if item is not None}
    built = library.TensorDict(entries, batch_size=size, device=device)
    if any(names or ()):
        built.names = names
    if not isinstance(first, library.TensorDictBase):
        built = type(first).from_tensordict(built)
    return built.lock_() if all(model.is_locked for model in models) else built
