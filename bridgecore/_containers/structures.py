"""The containers that need no plugin. Each keeps its type and its attributes."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from types import FunctionType
from typing import Any, NamedTuple

from bridgecore._containers.attributes import (
    Items,
    attributes_of,
    copy_attributes,
    follow_items,
    settle_attributes,
)
from bridgecore._convert import convert
from bridgecore._errors import BridgeError
from bridgecore._graph.discovery import current_graph
from bridgecore._graph.graph import NO_ARRAYS, Graph
from bridgecore._graph.references import resolve

Split = Callable[[Any], tuple[Sequence[Any], list[Any]]]
Join = Callable[[Any, Sequence[Any], list[Any]], Any]
Merge = Callable[[str, Sequence[Any], Sequence[Any], list[Any]], Any]


class Structure(NamedTuple):
    """How to work on one class of container.

    Attributes:
        split: Returns a container's keys, and its children in the same order.
        join: `join(container, keys, children)` returns a new one like it.
        step: Formats a key as part of a path.
        merge: `merge(how, containers, keys, children)` returns the result of "stack" or "concat"
            for the joined children. Default: `join` with the first container.
        parts: Serves "stack" and "concat" in place of `split`.
        box: Marks a box around one array, whose key is `...`. `box(model, array)` returns a box
            like the model, for `like=`.
        has_attributes: Whether `join` passes on attributes besides the children.
    """

    split: Split
    join: Join
    step: str = "[{!r}]"
    merge: Merge | None = None
    parts: Split | None = None
    box: Callable[[Any, Any], Any] | None = None
    has_attributes: bool = False


def structure_of(graph: Graph, cls: type) -> Structure | None:
    """Return a class's structure, or None if it is no container."""
    found = _known_structure(graph, cls)
    if found is not _UNKNOWN:
        return found
    # A class can be registered with a framework at any time, so these answers are not kept.
    finders = (find for module, find in graph.pytrees if module in sys.modules)
    return next(filter(None, (resolve(find)(cls) for find in finders)), None)


def unboxed(graph: Graph, value: object) -> Any:
    """Return what a box holds, and any other value as it is."""
    structure = structure_of(graph, type(value))
    return structure.split(value)[1][0] if structure and structure.box else value


def framework_behind(value: object) -> str | None:
    """Return the framework of a value, or of the array in a box."""
    graph = current_graph()
    return graph.framework_of(unboxed(graph, value))


_UNKNOWN: Any = object()


def _find_structure(graph: Graph, cls: type) -> Structure | None:
    if declared := graph.container(cls):
        items, rebuild = resolve(declared.items), resolve(declared.rebuild)
        return Structure(
            lambda value: _split_mapping(items(value)),
            lambda value, keys, children: rebuild(value, dict(zip(keys, children, strict=True))),
        )
    kinds = [kind for kind in graph.candidates(cls) if object not in kind.types]
    if cls in NO_ARRAYS or any(kind.leaf for kind in kinds):
        return None
    if cls is dict:
        return Structure(lambda value: (list(value), list(value.values())), _join_dict)
    if cls in (list, tuple):
        return Structure(_split_sequence, lambda _value, _keys, children: cls(children))
    for find in (find for registry in graph.registries for find in registry.finders):
        if found := resolve(find)(cls):
            return found  # type: ignore[no-any-return]
    if issubclass(cls, Mapping):
        return _with_attributes(_split_mapping, _join_mapping)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _with_attributes(lambda value: (value._fields, list(value)), _join_tuple, ".{}")
    if issubclass(cls, tuple):
        return _with_attributes(_split_sequence, _join_tuple)
    if issubclass(cls, (list, deque)):
        return _with_attributes(_split_sequence, _join_list)
    if _has_fields(cls) and not hasattr(cls, "__array__"):
        return _with_attributes(_split_fields, _join_fields, ".{}")
    return None if kinds else _UNKNOWN


_known_structure: Callable[[Graph, type], Structure | None] = lru_cache(1024)(_find_structure)


def _has_fields(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) or hasattr(cls, "__attrs_attrs__")


def _with_attributes(split: Split, join: Join, step: str = "[{!r}]") -> Structure:
    def merge(_how: str, values: Sequence[Any], keys: Sequence[Any], children: list[Any]) -> Any:
        first = values[0]
        built = join(first, keys, children)
        if attributes_of(built):
            old, new = _items(*split(first)), _items(keys, children)
            settle_attributes(built, values, old, new, partial(_try_constructor, type(first)))
        return built

    return Structure(split, join, step, merge, has_attributes=True)


def _items(keys: Sequence[Any], children: Sequence[Any]) -> Items:
    return dict(zip(keys, children, strict=True))


def _try_constructor(cls: Any, items: Items) -> Any:
    """Return what a constructor in Python makes of copies of the items: it may write to them."""
    if any(isinstance(method, FunctionType) for method in (cls.__init__, cls.__new__)):
        with suppress(BridgeError):
            return _construct(cls, convert(items, copy=True, keep=object))
    return None


def _construct(cls: Any, items: Items) -> Any:
    """Return what the class's own constructor makes of the items, or None if it takes others."""
    is_record = _has_fields(cls) or hasattr(cls, "_fields")
    if not is_record:
        with suppress(Exception):
            return cls(dict(items) if issubclass(cls, Mapping) else list(items.values()))
    with suppress(Exception):
        return cls(**items)
    return None


def _split_mapping(value: Mapping[Any, Any]) -> tuple[Sequence[Any], list[Any]]:
    keys = list(value.keys())  # Some mappings iterate over their rows.
    if isinstance(value, dict):
        return keys, list(value.values())
    children = [value[key] for key in keys]
    # Some store plain dicts, and wrap them in their own class when read. The plain ones count.
    for store in attributes_of(value).values() if type(value) in map(type, children) else ():
        if type(store) is dict and list(store) == keys:
            pairs = zip(store.values(), children, strict=True)
            return keys, [raw if type(raw) is dict else child for raw, child in pairs]
    return keys, children


def _read(value: Mapping[Any, Any]) -> Items:
    return _items(*_split_mapping(value))


def _join_dict(_value: object, keys: Sequence[Any], children: list[Any]) -> Any:
    return dict(zip(keys, children, strict=True))


def _join_mapping(value: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    items = _items(keys, children)
    if type(value) is OrderedDict:  # The class of every state dict, which needs no check.
        ordered = OrderedDict(items)
        if vars(value):
            copy_attributes(value, ordered)
            follow_items(value, ordered, value, items)
        return ordered
    for build in (_copy_and_assign, _clone, lambda value, items: _construct(type(value), items)):
        with suppress(Exception):
            built = build(value, items)
            if built is not None and _holds(built, items):
                return built
    return items  # Such as a view of a file, which cannot hold other values.


def _holds(built: Any, items: Items) -> bool:
    """Return whether the mapping has just these items. It may wrap a nested mapping anew."""
    held = _read(built)
    return held.keys() == items.keys() and all(
        held[key] is item
        or (isinstance(item, Mapping) and type(held[key]) is type(item) and _holds(held[key], item))  # type: ignore[arg-type]
        for key, item in items.items()
    )


def _copy_and_assign(value: Any, items: Items) -> Any:
    """Build by the class's own `__copy__`. A default copy could share the original's storage."""
    method = getattr(type(value), "__copy__", None)
    if method in (None, defaultdict.__copy__) or (built := copy.copy(value)) is value:
        return None
    follow_items(value, built, _read(value), items)
    for key, child in items.items():
        if built[key] is not child:
            built[key] = child
    return built


def _clone(value: Any, items: Items) -> Any:
    """Build without the class's own code, which may refuse, or write to what the original holds."""
    cls, attributes = type(value), attributes_of(value)
    if isinstance(value, dict):
        base: Any = OrderedDict if isinstance(value, OrderedDict) else dict
        built = base.__new__(cls)
        for key, held in base.items(value):
            base.__setitem__(built, key, items.get(key, held))
    elif not hasattr(cls, "__del__") and any(
        isinstance(store, dict) and store.keys() == items.keys()
        for store in (attributes, *attributes.values())
    ):
        built = object.__new__(cls)
    else:
        return None
    copy_attributes(value, built)
    if attributes:
        follow_items(value, built, _read(value), items)
    return built


def _split_sequence(value: Any) -> tuple[Sequence[Any], list[Any]]:
    return range(len(value)), list(value)


def _join_tuple(value: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    try:
        built = tuple.__new__(type(value), children)
    except TypeError:  # It is written in C, as the results of torch.max are.
        built = type(value)(children)
    if attributes_of(value):
        copy_attributes(value, built)
        follow_items(value, built, _items(keys, value), _items(keys, children))
    return built


def _join_list(value: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    base: Any = list if isinstance(value, list) else deque
    built = base.__new__(type(value))
    base.__init__(built, children, *[] if base is list else [value.maxlen])
    if attributes_of(value):
        copy_attributes(value, built)
        follow_items(value, built, _items(keys, value), _items(keys, children))
    return built


def _split_fields(value: Any) -> tuple[Sequence[Any], list[Any]]:
    is_dataclass = dataclasses.is_dataclass(type(value))
    fields = dataclasses.fields(value) if is_dataclass else value.__attrs_attrs__
    names = [field.name for field in fields if hasattr(value, field.name)]
    return names, [getattr(value, name) for name in names]


def _join_fields(value: Any, keys: Sequence[Any], children: list[Any]) -> Any:
    built = copy.copy(value)
    if attributes_of(built).keys() - keys:
        follow_items(value, built, _items(*_split_fields(value)), _items(keys, children))
    for name, child in zip(keys, children, strict=True):
        object.__setattr__(built, name, child)  # It may be frozen.
    return built
