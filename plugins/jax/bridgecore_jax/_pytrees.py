"""The classes that are registered with JAX as pytrees, and Flax's variables among them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import count
from typing import Any

from jax import tree_util

from bridgecore import framework_of
from bridgecore.plugin import Structure, pytree


def structure_of(cls: type) -> Structure | None:
    """Return how to take the class apart, if it is a pytree."""
    if not _is_node(cls):
        return None
    is_variable = issubclass(cls, getattr(sys.modules.get("flax.nnx"), "Variable", ()))
    return _VARIABLE if is_variable else _NODE


def _is_node(cls: type) -> bool:
    if hasattr(tree_util, "is_tree_node"):
        return bool(tree_util.is_tree_node(cls))
    # Releases without that call have only a non-public table.
    return cls in getattr(sys.modules.get("jax._src.tree_util"), "_registry", ())


def _flatten(value: object) -> tuple[Sequence[Any], list[Any], Any]:
    """Return the keys and children of one level, and its definition."""
    asked = count()  # JAX asks first about the value itself.
    pairs, definition = tree_util.tree_flatten_with_path(value, lambda _: next(asked) > 0)
    return [key for (key,), _ in pairs], [child for _, child in pairs], definition


def _boxed(variable: object, array: object) -> Any:
    return _flatten(variable)[2].unflatten([array])


def _rebuilt(variable: object, _keys: Sequence[Any], children: list[Any]) -> Any:
    """Keep the box in its array's framework, and in JAX, where Flax computes."""
    (old,), (new,) = _flatten(variable)[1], children
    stays = framework_of(new) in (None, "jax", framework_of(old))
    return _boxed(variable, new) if stays else new


_NODE = pytree(_flatten, lambda definition, children: definition.unflatten(children))
_VARIABLE = Structure(lambda box: ([...], _flatten(box)[1]), _rebuilt, "[...]", box=_boxed)
