"""The containers that need no plugin. Each keeps its type and its attributes."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from bridgecore._containers.numbers import is_numbers
from bridgecore._graph.graph import Graph
from bridgecore._graph.references import resolve


class Shape(NamedTuple):
    """How to work on one class of container.

    Attributes:
        split: Returns a container's keys, and its children in the same order.
        join: `join(container, keys, children)` returns a new one like it.
        step: Formats a key as part of a path.
    """

    split: Callable[[Any], tuple[Sequence[Any], list[Any]]]
    join: Callable[[Any, Sequence[Any], list[Any]], Any]
    step: str = "[{!r}]"


def is_container(graph: Graph, value: object) -> bool:
    """Return whether a whole argument is converted leaf by leaf."""
    has_shape = shape_of(graph, type(value)) is not None
    return has_shape and not (isinstance(value, (list, tuple)) and is_numbers(value))


def _find_shape(graph: Graph, cls: type) -> Shape | None:
    if declared := graph.container(cls):
        items, rebuild = resolve(declared.items), resolve(declared.rebuild)
        return Shape(
            lambda value: _split_mapping(items(value)),
            lambda value, keys, children: rebuild(value, dict(zip(keys, children, strict=True))),
        )
    if any(kind.leaf and object not in kind.types for kind in graph.candidates(cls)):
        return None
    if issubclass(cls, Mapping):
        return Shape(_split_mapping, _join_dict if cls is dict else _join_mapping)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return Shape(lambda value: (value._fields, list(value)), _join_tuple, ".{}")
    if issubclass(cls, tuple):
        return Shape(_split_sequence, _join_tuple)
    if issubclass(cls, (list, deque)):
        return Shape(_split_sequence, _join_list)
    if dataclasses.is_dataclass(cls) and not hasattr(cls, "__array__"):
        return Shape(_split_fields, _join_fields, ".{}")
    return None


shape_of: Callable[[Graph, type], Shape | None] = lru_cache(maxsize=1024)(_find_shape)
"""Return a class's shape, or None if it is no container."""


def _split_mapping(value: Mapping[Any, Any]) -> tuple[Sequence[Any], list[Any]]:
    return list(value), list(value.values())


def _join_dict(_value: object, keys: Sequence[Any], children: list[Any]) -> Any:
    return dict(zip(keys, children, strict=True))


def _join_mapping(value: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    items = _join_dict(value, keys, children)
    for build in (_copy_and_assign, lambda value, items: type(value)(items)):
        with suppress(Exception):
            built = build(value, items)
            if len(built) == len(items) and all(built[key] is items[key] for key in items):
                return built
    return items  # Such as a view of a file, which cannot hold other values.


def _copy_and_assign(value: Any, items: dict[Any, Any]) -> Any:
    if not isinstance(value, dict) and not hasattr(value, "__copy__"):
        raise TypeError("A default copy would share its storage with the original.")
    built = copy.copy(value)
    if built is value:
        raise TypeError("It is immutable.")
    for key, child in items.items():
        built[key] = child
    return built


def _split_sequence(value: Any) -> tuple[Sequence[Any], list[Any]]:
    return range(len(value)), list(value)


def _join_tuple(value: Any, _keys: Sequence[Any], children: list[Any]) -> Any:
    cls = type(value)
    built = cls._make(children) if hasattr(cls, "_make") else cls(children)
    if hasattr(value, "__dict__"):
        vars(built).update(vars(value))
    return built


def _join_list(value: Any, _keys: Sequence[Any], children: list[Any]) -> Any:
    if type(value) is list:
        return children
    built = copy.copy(value)
    built.clear()
    built.extend(children)
    return built


def _split_fields(value: Any) -> tuple[Sequence[Any], list[Any]]:
    names = [field.name for field in dataclasses.fields(value) if hasattr(value, field.name)]
    return names, [getattr(value, name) for name in names]


def _join_fields(value: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    built = copy.copy(value)
    for name, child in zip(keys, children, strict=True):
        object.__setattr__(built, name, child)  # It may be frozen.
    return built
