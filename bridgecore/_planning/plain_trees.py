"""Converts a tree of plain containers by copying them, and then filling in the converted leaves.

The walk makes several Python calls for each leaf and container. It still serves whatever needs
more than this, such as a tie, an unknown class or an error.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Collection, Hashable, Mapping
from operator import countOf, is_
from typing import Any, NamedTuple

from bridgecore._containers.attributes import attributes_of
from bridgecore._containers.hidden import holds_arrays
from bridgecore._containers.numbers import MAX_DEPTH
from bridgecore._containers.structures import Structure, structure_of
from bridgecore._graph.graph import NO_ARRAYS
from bridgecore._graph.references import resolve
from bridgecore._planning.containers import leaf_facts, parts_of
from bridgecore._planning.moves import Converter
from bridgecore._planning.router import Router

_PASSES, _BARE = "passes", "bare"
_FEW_LEAVES, _MOST_CLASSES = 6, 256


class _NotPlainError(Exception):
    """The tree needs the walk."""


class _Leaf(NamedTuple):
    """What is known of a class of arrays."""

    identity: Converter
    signature: Converter
    routes: dict[Hashable, Converter]
    survey: Converter | None


class _Found(NamedTuple):
    """What a tree holds.

    Attributes:
        places: The container and key of each leaf's result.
        unfinished: The containers that cannot be filled in place, inner ones first, with theirs.
        seen: The ids of the containers.
    """

    leaves: list[Any]
    places: list[tuple[Any, Any]]
    unfinished: list[tuple[Any, Any, Any]]
    seen: set[int]


class PlainTrees:
    """Converts leaves by `router`, or those of a flat dict by their keys in `named`."""

    def __init__(self, router: Router, named: Mapping[Hashable, Router]) -> None:
        self._router, self._named, self._graph = router, named, router.request.graph
        self._sorts: dict[type, Any] = {}

    def convert(self, walk: Converter, root: Any) -> Any:
        """Return the converted container, from `walk` if it needs that."""
        sorts, named, is_dict = self._sorts, self._named, type(root) is dict
        # The walk reports an error, with its path.
        try:
            if not ((is_dict or type(root) is tuple) and (len(root) <= _FEW_LEAVES or named)):
                return self._nested(root)
            leaves = root.values() if is_dict else root
            for leaf in leaves:
                if type(sorts.get(type(leaf)) or self._learn(leaf)) is not _Leaf:
                    return self._nested(root)
            if named and not named.keys() <= root.keys():
                raise _NotPlainError
            # A batch is most often this: a few arrays side by side, which take one pass.
            results, keys = root.copy() if is_dict else [*root], set()
            is_same = not self._router.request.copy
            for place, leaf in root.items() if is_dict else enumerate(root):
                sort = sorts[type(leaf)]
                keys.add(key := None if named else sort.signature(leaf))
                run = (not named and sort.routes.get(key)) or named.get(place, self._router).run
                results[place] = result = run(leaf)
                is_same = is_same and result is leaf
            if len(keys) < len(root):
                self._check_untied(leaves)
            return root if is_same else results if is_dict else tuple(results)
        except Exception:
            pass
        return walk(root)

    def _nested(self, root: Any) -> Any:
        if self._named:
            raise _NotPlainError
        found, whole = _Found([], [], [], set()), [None]
        self._draft(root, whole, 0, found, 1)
        results = self._converted(found.leaves)
        if not self._router.request.copy and all(map(is_, found.leaves, results)):
            return root
        for (parent, key), result in zip(found.places, results, strict=True):
            parent[key] = result
        for node, parent, key in found.unfinished:
            parent[key] = self._finished(node, parent[key])
        return whole[0]

    def _draft(self, node: Any, parent: Any, place: Any, found: _Found, depth: int) -> None:
        """Put a dict or a list of the node's children in the parent, and note its leaves."""
        leaves, places, unfinished, seen = found
        if depth >= MAX_DEPTH or ((key := id(node)) in seen and node != ()):  # There is one ().
            raise _NotPlainError
        seen.add(key)
        sorts, cls, last = self._sorts, type(node), None
        built: Any
        if cls is dict:
            built, children = node.copy(), node.items()
        else:
            is_bare = (sorts.get(cls) or self._learn(node)) is _BARE
            others = not is_bare and attributes_of(node)
            if others and holds_arrays(self._graph, others):
                raise _NotPlainError
            if cls is OrderedDict:
                built, children = dict(node.items()), node.items()
            else:
                built = list(node)
                children = () if NO_ARRAYS.issuperset(map(type, built)) else enumerate(node)
        parent[place] = built
        for key, child in children:
            if type(child) is not last:  # Neighbours are mostly alike.
                if type(sort := sorts.get(type(child)) or self._learn(child)) is not _Leaf:
                    if sort is not _PASSES:
                        self._draft(child, built, key, found, depth + 1)
                    continue
                last = type(child)
            leaves.append(child)
            places.append((built, key))
        if cls is not dict and cls is not list:
            unfinished.append((node, parent, place))

    def _finished(self, node: Any, built: Any) -> Any:
        if (cls := type(node)) is tuple:
            return tuple(built)
        keys, items = (built, built.values()) if cls is OrderedDict else (node._fields, built)
        return self._sorts[cls].join(node, list(keys), list(items))

    def _converted(self, leaves: list[Any]) -> list[Any]:
        router, sorts = self._router, self._sorts
        if len(leaves) > _FEW_LEAVES and (survey := sorts[cls := type(leaves[0])].survey):
            keys = countOf(map(type, leaves), cls) == len(leaves) and survey(leaves)
            if keys and keys.count(keys[0]) == len(keys):
                return list(map(router.cached_route(leaves[0]), leaves))
            if keys:
                samples = dict(zip(keys, leaves, strict=True))
                by_key = {key: router.cached_route(leaf) for key, leaf in samples.items()}
                return [by_key[key](leaf) for key, leaf in zip(keys, leaves, strict=True)]
        self._check_untied(leaves)
        return list(map(router.run, leaves))

    def _check_untied(self, leaves: Collection[Any]) -> None:
        if len({self._sorts[type(leaf)].identity(leaf) for leaf in leaves}) < len(leaves):
            raise _NotPlainError

    def _learn(self, value: object) -> _Leaf | Structure | str:
        """Return how the value's class is treated, and remember that."""
        router, graph = self._router, self._graph
        cls: type = type(value)
        if len(self._sorts) > _MOST_CLASSES:
            self._sorts.clear()  # A call that is under way then takes the walk.
        if parts_of(graph, cls) or graph.container(cls):
            raise _NotPlainError
        kinds, structure = graph.candidates(cls), structure_of(graph, cls)
        identity, is_certain = leaf_facts(graph, cls)
        is_record = issubclass(cls, tuple) and hasattr(cls, "_fields")
        sort: _Leaf | Structure | str
        if cls in (dict, list, tuple):
            sort = _BARE
        elif structure and structure.has_attributes and (is_record or cls is OrderedDict):
            sort = structure
        elif not (structure or identity):
            sort = _PASSES
        # After an error the walk reads each leaf again, which a mere source may not survive.
        elif identity and is_certain and not structure and any(k.role != "source" for k in kinds):
            survey = next((resolve(kind.survey) for kind in kinds if kind.survey), None)
            sort = _Leaf(identity, *router.entry(cls), None if router.request.fill else survey)
        else:
            raise _NotPlainError
        self._sorts[cls] = sort
        return sort
