"""Finds the arrays in objects that are no containers. It runs none of their classes' code."""

from __future__ import annotations

import array
import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from types import MappingProxyType, ModuleType
from typing import Any

from bridgecore._containers.attributes import attributes_of, is_plain
from bridgecore._containers.numbers import is_nest, is_scalar
from bridgecore._containers.structures import structure_of
from bridgecore._errors import NoRouteError, type_name
from bridgecore._graph.graph import NO_ARRAYS, Graph

Classes = tuple[type, ...]

MOST_OBJECTS = 250_000
_PROTOCOLS = ("__array__", "__array_interface__", "__cuda_array_interface__", "__dlpack__")
_BUFFERS = (array.array, bytearray, memoryview)
_VIEWS: Classes = (MappingProxyType, type({}.values()), type({}.items()))
_COLLECTIONS = (dict, list, tuple, set, frozenset, deque, *_VIEWS)
_ARRAY, _HOLDER = "array", "holder"


class Finished:
    """Wraps a child that a `Structure` has dealt with itself, so that no walk looks inside."""

    def __init__(self, value: Any) -> None:
        self.value = value


_NO_DATA = (type, ModuleType, partial, Finished)


def is_kept(cls: type, keep: Classes) -> bool:
    """Return whether `keep=` names the class or a base. `object` is only for unknown classes."""
    return bool(keep) and any(issubclass(cls, kept) for kept in keep if kept is not object)


def arrays_in(
    graph: Graph,
    root: object,
    keep: Classes = (),
    skip: Iterable[int] = (),
    limit: float = MOST_OBJECTS,
) -> Iterator[Any]:
    """Yield the arrays that a value is or holds, but for those behind the ids in `skip`."""
    seen, level = set(skip), [root]
    while level:
        holders = []
        sorts = {cls: sort for cls in set(map(type, level)) if (sort := _sort_of(graph, cls, keep))}
        for value in level if sorts else ():
            if type(value) in sorts and id(value) not in seen:
                seen.add(id(value))
                if sorts[type(value)] is _ARRAY:
                    yield value
                else:
                    holders.append(value)
        if len(seen) > limit:
            raise refusal(
                type(root), f"holds over {limit:,} objects, too many to search for arrays"
            )
        level = gc.get_referents(*holders)


def holds_arrays(graph: Graph, value: object, keep: Classes = ()) -> bool:
    """Return whether `arrays_in` finds any."""
    return any(_is_data(graph, found) for found in arrays_in(graph, value, keep))


def refuse_hidden(
    graph: Graph,
    value: object,
    keep: Classes,
    changes: Callable[[Any], bool] = lambda _: True,
    part: object = None,
) -> None:
    """Raise if the value, or that part of it, holds an array for which `changes` is true."""
    for found in arrays_in(graph, value if part is None else part, keep):
        if _is_data(graph, found) and changes(found):
            raise refusal(
                type(value), f"holds a {type_name(type(found))} that would be left behind"
            )


def loose_attributes(
    graph: Graph, value: object, rebuilt: Callable[[], object], keep: Classes, skip: Iterable[int]
) -> dict[str, Any]:
    """Return the attributes with an array that rebuilding a container passes on as it is.

    `skip` has the ids of the new container's children, and of the containers around it.
    """
    if not (old := attributes_of(value)):
        return old
    skip = {id(value), *skip}
    names = [n for n, item in old.items() if id(item) not in skip and type(item) not in NO_ARRAYS]
    if not names:
        return {}
    new = attributes_of(built := rebuilt())
    skip.add(id(built))

    def arrays(item: object) -> set[int]:
        found = () if id(item) in skip else arrays_in(graph, item, keep, skip)
        return {id(each) for each in found if _is_data(graph, each)}

    return {n: old[n] for n in names if (left := arrays(new.get(n))) and left & arrays(old[n])}


def _is_data(graph: Graph, found: Any) -> bool:
    """Bytes pass through containers, and an array of objects may be a grid of devices."""
    if hasattr(type(found), "flat") and getattr(found.dtype, "kind", None) == "O" and found.size:
        cls: type = type(found.flat[0])
        return is_scalar(cls) or is_nest(cls) or _sort_of(graph, cls, ()) is _ARRAY
    return type(found) is not bytearray


@lru_cache(maxsize=1024)
def _sort_of(graph: Graph, cls: type, keep: Classes) -> str | None:
    """Return how to treat the class's values, or None if they hold no data."""
    names = {name for base in cls.__mro__ for name in vars(base)}
    kinds = [kind for kind in graph.candidates(cls) if object not in kind.types]
    # Functions, compiled ones too, are told by `__get__`.
    if is_kept(cls, keep) or issubclass(cls, _NO_DATA) or "__get__" in names:
        return None
    if any(kind.leaf for kind in kinds) or issubclass(cls, _BUFFERS):
        return _ARRAY
    if issubclass(cls, _COLLECTIONS):
        return _HOLDER
    if kinds:
        return None
    if structure_of(graph, cls):
        return _HOLDER
    if not names.isdisjoint(_PROTOCOLS):
        return _ARRAY
    has_attributes = "__dict__" in names or "__slots__" in names
    return _HOLDER if has_attributes and object not in keep else None


def refusal(cls: type, cause: str) -> NoRouteError:
    """Return the error for a class that cannot be converted, with its two fixes."""
    fix = f"Call bridgecore.container({cls.__name__}) to convert it by its attributes"
    return NoRouteError(
        f"A {type_name(cls)} {cause}. {fix if is_plain(cls) else 'Put its arrays in a list'}, "
        f"or pass keep=({cls.__name__},) to leave it as it is."
        + " For its weights or state, pass its state_dict()."
        * hasattr(cls, "state_dict")
    )
