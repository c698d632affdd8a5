"""Converts a tree of plain containers level by level, with one route for all leaves of a sort.

The walk makes several Python calls for each leaf and container. This makes a few passes over each
level instead. Whatever needs more, such as a tie, an unknown class or an error, goes to the walk.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, compress, islice, repeat
from operator import countOf, is_, is_not
from typing import Any

from bridgecore._containers.attributes import attributes_of
from bridgecore._containers.hidden import holds_arrays
from bridgecore._containers.numbers import MAX_DEPTH
from bridgecore._containers.structures import Structure, structure_of
from bridgecore._graph.graph import NO_ARRAYS, Graph
from bridgecore._graph.references import resolve
from bridgecore._planning.containers import leaf_facts, parts_of
from bridgecore._planning.router import Router

Groups = dict[type, list[Any]]
Level = tuple[list[Any], Groups]
"""The values at one depth, and the same values by class."""

_PASSES, _LEAF = "passes", "leaf"
_BARE = (dict, list, tuple)
_FEW_ITEMS, _SMALL_TREE = 8, 24


def is_large(root: Any) -> bool:
    """Return whether the tree has enough items to repay the fixed cost of `by_levels`."""
    values = [root]
    for value in values:
        is_column = type(value) is list and value and type(value[0]) in NO_ARRAYS  # As of text.
        if issubclass(type(value), _BARE) and not is_column:
            if len(values) + len(value) > _SMALL_TREE:
                return True
            values += value.values() if isinstance(value, dict) else value
    return False


def by_levels(router: Router, root: object) -> Any:
    """Return the converted container, or None to leave it to the walk."""
    graph = router.request.graph
    leaves: Groups = {}
    if (levels := _levels(graph, root, leaves)) is None:
        return None
    try:
        keys = {cls: _route_keys(router, cls, values) for cls, values in leaves.items()}
        if None in keys.values():
            return None
        results = {cls: _converted(router, leaves[cls], own or ()) for cls, own in keys.items()}
    except Exception:
        return None  # The walk reports this, with its path.
    if not (router.request.copy or any(any(map(is_not, leaves[c], results[c])) for c in leaves)):
        return root
    below: list[Any] = []
    for values, groups in reversed(levels):
        children = iter(below)
        for cls, group in groups.items():
            if (sort := _sort_of(graph, cls)) is _LEAF:
                groups[cls] = results[cls][-len(group) :]
                del results[cls][-len(group) :]
            elif isinstance(sort, Structure):
                groups[cls] = _rebuilt(cls, sort, group, children)
        if len(groups) == 1:
            (below,) = groups.values()
        else:
            streams = {cls: iter(group) for cls, group in groups.items()}
            below = list(map(next, map(streams.__getitem__, map(type, values))))
    return below[0]


def _levels(graph: Graph, root: object, leaves: Groups) -> list[Level] | None:
    """Return the tree's levels and add its leaves, or return None if it is not plain."""
    levels: list[Level] = []
    values, seen, count = [root], set[int](), 0
    while values and len(levels) < MAX_DEPTH:
        levels.append((values, groups := _by_class(values)))
        values = []
        for cls, group in groups.items():
            if (sort := _sort_of(graph, cls)) is None:
                return None
            if sort is _LEAF:
                leaves.setdefault(cls, []).extend(group)
            elif sort is not _PASSES:
                filled = list(filter(None, group))  # All empty tuples are one object.
                seen.update(map(id, filled))
                if len(seen) < (count := count + len(filled)):
                    return None
                if cls not in _BARE and any(map(_has_loose_arrays, repeat(graph), group)):
                    return None
                is_mapping = cls is dict or cls is OrderedDict
                values += chain.from_iterable(map(cls.values, filled) if is_mapping else filled)  # type: ignore[attr-defined]
    return None if values else levels


def _has_loose_arrays(graph: Graph, container: object) -> bool:
    attributes = attributes_of(container)
    return bool(attributes) and holds_arrays(graph, attributes)


def _by_class(values: list[Any]) -> Groups:
    if countOf(map(type, values), first := type(values[0])) == len(values):
        return {first: values}
    types = list(map(type, values))
    return {c: list(compress(values, map(is_, types, repeat(c)))) for c in dict.fromkeys(types)}


@lru_cache(maxsize=1024)
def _sort_of(graph: Graph, cls: type) -> Structure | str | None:
    """Return a plain container's structure, or what else the class is. None needs the walk."""
    if cls in NO_ARRAYS:
        return _PASSES
    if parts_of(graph, cls) or graph.container(cls):
        return None
    if structure := structure_of(graph, cls):
        is_record = issubclass(cls, tuple) and hasattr(cls, "_fields")
        is_plain = cls in (*_BARE, OrderedDict) or (is_record and structure.has_attributes)
        return structure if is_plain else None
    identity, is_certain = leaf_facts(graph, cls)
    if identity is None:
        return _PASSES
    # What is read again by the walk must be in memory, and survive being read.
    is_array = any(kind.role == "target" and kind.family.is_dense for kind in graph.candidates(cls))
    return _LEAF if is_certain and is_array else None


def _route_keys(router: Router, cls: type, values: list[Any]) -> Sequence[Hashable] | None:
    """Return a key for each leaf that decides its route, or None if two leaves are tied."""
    graph = router.request.graph
    survey = next((kind.survey for kind in graph.candidates(cls) if kind.survey), None)
    if survey and len(values) > _FEW_ITEMS and not router.request.fill:
        keys: Sequence[Hashable] | None = resolve(survey)(values)
        if keys is not None:
            return keys
    if len(set(map(leaf_facts(graph, cls)[0] or id, values))) < len(values):
        return None
    return list(map(router.entry(cls)[0], values))


def _converted(router: Router, values: list[Any], keys: Sequence[Hashable]) -> list[Any]:
    if keys.count(keys[0]) == len(keys):
        return list(map(router.cached_route(values[0]), values))
    samples = dict(zip(keys, values, strict=True))
    routes: dict[Hashable, Callable[[Any], Any]] = {
        key: router.cached_route(value) for key, value in samples.items()
    }
    return [routes[key](value) for key, value in zip(keys, values, strict=True)]


def _rebuilt(cls: type, structure: Structure, group: list[Any], children: Iterator[Any]) -> Any:
    """Return new containers, each with as many of the children as it had."""
    if cls is dict:
        copies = list(map(dict.copy, group))
        for built in copies:
            if len(built) > _FEW_ITEMS:
                built.update(zip(built, children, strict=False))
            else:
                for key in built:
                    built[key] = next(children)
        return copies
    if cls in _BARE:
        return [cls(islice(children, len(value))) for value in group]
    return [
        structure.join(value, structure.split(value)[0], list(islice(children, len(value))))
        for value in group
    ]
