"""Copies a torch module's Python objects, and finds state that it keeps in plain attributes."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from types import MethodType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

Leaves = dict[tuple[Any, ...], Any]

IN_DRY_RUN = ContextVar("IN_DRY_RUN", default=False)
"""Whether a function is being run only for the shapes of its results."""

_ABSENT = object()
_OBJECT_DEPTH = 3  # Further on lie loggers' registries and the like.


def own_tensor(x: Tensor) -> Tensor:
    return x.detach().clone()


def copy_of(
    value: Any, copies: dict[int, Any], tensor: Callable[[Tensor], Tensor] | None = None
) -> Any:
    """Return a copy of the modules in a value and of what holds them. Other objects are shared.

    `copies` gives the replacements by id. `tensor` copies the tensors that are not among them.
    """
    cls = type(value)
    copy: Any
    if id(value) in copies:
        return copies[id(value)]
    if cls in (dict, OrderedDict):
        copy = copies[id(value)] = cls()
        for key, item in value.items():
            copy[key] = copy_of(item, copies, tensor)
    elif cls in (list, tuple, set):
        copy = copies[id(value)] = cls([copy_of(item, copies, tensor) for item in value])
    elif isinstance(value, nn.Module):
        copy = copies[id(value)] = object.__new__(cls)
        vars(copy).update(copy_of(vars(value), copies, tensor))
    elif cls is MethodType:
        copy = MethodType(value.__func__, copy_of(value.__self__, copies, tensor))
    elif cls is partial:
        function, *args = (copy_of(item, copies, tensor) for item in (value.func, *value.args))
        copy = partial(function, *args, **copy_of(value.keywords, copies, tensor))
    elif tensor and isinstance(value, Tensor):
        copy = copies[id(value)] = tensor(value)
    else:
        return value
    return copy


def stand_ins(value: Any, copies: dict[int, Any], depth: int = _OBJECT_DEPTH) -> None:
    """Add copies of the plain objects in a value to `copies`, for a run that must leave no mark."""
    found = {id(x): x for x in _leaves(value, (), set()).values() if _is_plain(x)}
    objects = [x for key, x in found.items() if key not in copies]
    copies |= {id(x): x.__class__.__new__(x.__class__) for x in objects}
    for x in objects if depth > 1 else ():
        stand_ins(vars(x), copies, depth - 1)
    for x in objects:
        vars(copies[id(x)]).update(copy_of(vars(x), copies))


def _is_plain(x: object) -> bool:
    cls: Any = type(x)
    is_special = any("__del__" in vars(c) or vars(c).get("__slots__") for c in cls.__mro__)
    is_simple = cls.__new__ in (object.__new__, SimpleNamespace.__new__)
    # An object without attributes may be a marker, which is known by its identity.
    return is_simple and bool(getattr(x, "__dict__", None)) and not is_special


def differences(first: object, second: object) -> list[tuple[Any, ...]]:
    """Return the paths at which two modules or results hold other numbers, text or tensors."""
    ours, theirs = _leaves(first, (), set()), _leaves(second, (), set())
    paths = ours | theirs
    return [path for path in paths if not _same(ours.get(path, _ABSENT), theirs.get(path, _ABSENT))]


def recorded_tensors(module: nn.Module) -> Leaves:
    """Return the dense tensors among a module's attributes that autograd has recorded."""
    tensors = ((path, x) for path, x in _leaves(module, (), set()).items() if isinstance(x, Tensor))
    return {path: x for path, x in tensors if x.grad_fn and x.layout is torch.strided}


def name_of(path: tuple[Any, ...]) -> str:
    return ".".join(str(key) for key in path if key != "_modules")


def _leaves(value: Any, path: tuple[Any, ...], seen: set[int]) -> Leaves:
    if isinstance(value, nn.Module):
        if id(value) in seen:
            return {}
        seen.add(id(value))
        value = {name: item for name, item in vars(value).items() if name != "training"}
    if not isinstance(value, (Mapping, list, tuple)):
        return {path: value}
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    found: Leaves = {}
    for key, item in items:
        found |= _leaves(item, (*path, key), seen)
    return found


def _same(x: Any, y: Any) -> bool:
    if x is y or type(x) is not type(y):
        return x is y
    if isinstance(x, Tensor):
        if (x.shape, x.dtype) != (y.shape, y.dtype):
            return False
        return torch.allclose(x.to_dense(), y.to_dense(), 1e-4, 1e-6, equal_nan=True)
    return not isinstance(x, (int, float, str, set)) or x == y or (x != x and y != y)
