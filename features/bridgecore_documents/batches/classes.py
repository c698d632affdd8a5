"""What joining needs to know about the class of its items."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict, UserDict
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from operator import attrgetter, countOf, itemgetter
from typing import Any, NamedTuple

from bridgecore.extend import Graph, Structure, attributes_of, is_nest, structure_of
from bridgecore.plugin import resolve
from bridgecore_tables.example import Example

Transposed = tuple[Sequence[Any], list[Any]]
"""The items' keys, and for each key the children of all items."""

Build = Callable[[Sequence[Any], list[Any]], Any]
"""Makes a container of keys and children."""

# What `copy.copy` would call.
_COPYING = ("__new__", "__copy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__")


class Facts(NamedTuple):
    """A class's structure, and the shorter ways that it allows.

    Attributes:
        transpose: Takes all items apart in a few calls, and raises if their keys differ.
        builder: Returns what makes a container like the value, unless that holds more than its
            children.
    """

    structure: Structure | None
    own_join: Callable[..., Any] | None
    transpose: Callable[[Sequence[Any]], Transposed] | None
    builder: Callable[[Any], Build | None] | None
    is_array: bool
    is_nest: bool


def _find_facts(graph: Graph, cls: type) -> Facts:
    structure = structure_of(graph, dict if issubclass(cls, Example) else cls)
    declared, kinds = graph.container(cls), graph.candidates(cls)
    transpose: Any = None
    builder: Any = None
    if structure and not (declared or structure.parts):
        is_user_dict = issubclass(cls, UserDict) and not hasattr(cls, "__missing__")
        if cls in (dict, OrderedDict) or is_user_dict:
            transpose = _transpose_dicts
            builder = _ordered_builder if cls is OrderedDict else None
        elif cls in (list, tuple) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
            transpose = _transpose_sequences
            build = partial(_build_sequence, cls)
            builder = None if cls.__dictoffset__ else lambda _value: build
        elif dataclasses.is_dataclass(cls) and structure.step == ".{}":
            names = [field.name for field in dataclasses.fields(cls)]
            readers = list(map(attrgetter, names))
            transpose = lambda values: (names, [[*map(read, values)] for read in readers])  # noqa: E731
            if all(getattr(cls, name, None) is getattr(object, name, None) for name in _COPYING):
                builder = partial(_fields_builder, {*names})
    is_array = all(kind.leaf for kind in kinds) and any(kind.when is None for kind in kinds)
    own_join = resolve(declared.join) if declared and declared.join else None
    return Facts(structure, own_join, transpose, builder, is_array and not structure, is_nest(cls))


facts_of: Callable[[Graph, type], Facts] = lru_cache(maxsize=1024)(_find_facts)


def _transpose_dicts(values: Sequence[Any]) -> Transposed:
    if countOf(map(len, values), len(keys := [*values[0]])) != len(values):
        raise KeyError
    return keys, [[*map(itemgetter(key), values)] for key in keys]


def _transpose_sequences(values: Sequence[Any]) -> Transposed:
    columns = [*zip(*values, strict=True)]
    return getattr(values[0], "_fields", None) or range(len(columns)), columns


def _build_sequence(cls: Any, _keys: object, children: list[Any]) -> Any:
    return children if cls is list else tuple.__new__(cls, children)


def _ordered_builder(value: Any) -> Build | None:
    if vars(value):
        return None
    return lambda keys, children: OrderedDict(zip(keys, children, strict=True))


def _fields_builder(names: set[str], value: object) -> Build | None:
    def build(keys: Sequence[str], children: list[Any]) -> Any:
        built = object.__new__(type(value))
        for name, child in zip(keys, children, strict=True):
            object.__setattr__(built, name, child)  # It may be frozen.
        return built

    return build if attributes_of(value).keys() == names else None
