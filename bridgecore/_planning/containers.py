"""Converts a container leaf by leaf.

A leaf that appears twice is converted once, unless that would let a write reach two places that it
could not reach in the source. A container that appears twice follows its leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from itertools import chain
from operator import is_
from typing import Any

from bridgecore._containers.attributes import store_attribute
from bridgecore._containers.hidden import holds_arrays, is_kept, loose_attributes, refuse_hidden
from bridgecore._containers.numbers import is_numbers
from bridgecore._containers.structures import Structure, structure_of
from bridgecore._containers.walk import Visit, Visited, Visits, Walk
from bridgecore._convert import OBSERVERS
from bridgecore._errors import BridgeError, NoRouteError, type_name
from bridgecore._graph.graph import NO_ARRAYS, Graph
from bridgecore._graph.model import Action
from bridgecore._graph.references import resolve
from bridgecore._known import HOST
from bridgecore._planning.labels import labeller
from bridgecore._planning.moves import same
from bridgecore._planning.router import Router, follower

Choices = tuple[tuple[str, Hashable], ...]
"""For each option that was given by name, the closest name above a leaf."""

Parts = Callable[..., Structure]

_BY_NAME = ("dtype", "fill", "device")
_UNTIED = "Leaves that cannot be written get a copy for each place. Pass readonly=True to tie them."


class Conversion:
    """Converts one container. `router_for(options, floats_only)` gives the leaves' router."""

    builds = True
    """Whether the results are values. Those of `explain` are plans."""

    def __init__(
        self,
        graph: Graph,
        router_for: Callable[[dict[str, Any], bool], Router],
        options: dict[str, Any],
    ) -> None:
        self.graph = graph
        self._router_for = router_for
        self._named = {n: o for n, o in options.items() if n in _BY_NAME and isinstance(o, Mapping)}
        self._options = {name: item for name, item in options.items() if name not in self._named}
        self._unused = {(option, key) for option, names in self._named.items() for key in names}
        self._routers: dict[Choices, Router] = {}
        self._visits: dict[Choices, Visits] = {}
        self._leaves: dict[Router, dict[Hashable, Any]] = {}
        self._containers: dict[tuple[Choices, int], tuple[Any, Visited]] = {}
        self._changed = bool(options.get("copy"))
        self._always_ties = bool(options.get("readonly")) or options.get("copy") is False
        self._tied: set[tuple[Choices, int]] = set()

    def run(self, value: object, visit: Visit | None = None) -> Any:
        """Return the converted container, or `value` itself if no leaf needs converting.

        `visit(value)` may lead the `walk` instead, and then makes the result.
        """
        self.keep = self._router(()).request.keep  # Bad arguments raise even without a leaf.
        self.walk = Walk(self.graph, value)
        try:
            result = (visit or self._visits_for(())[type(value)])(value)
        except BridgeError as error:
            raise self.walk.located(error) from error.__cause__
        finally:
            self._visits.clear()  # They form a cycle, which would keep every array alive.
        for option, key in sorted(self._unused, key=repr):
            raise NoRouteError(
                f"{option}= names {key!r}, which is no key or field in this "
                f"{type_name(type(value))}. Correct or remove it."
            )
        return result if self._changed or visit else value

    def visit_container(self, structure: Structure, choices: Choices, value: object) -> Any:
        """Return a container of the converted children."""
        if (place := (choices, id(value))) in self._containers:
            return self._again(structure, choices, value)
        visited = self._descend(structure, choices, value)
        self._note_changes(type(value), visited)
        result = self._rebuilt(structure, choices, value, visited)
        # Keys are ids and addresses, so nothing that was seen may be freed during the walk.
        self._containers[place] = result, visited
        return result

    def leaf_visit(self, cls: type, router: Router) -> Visit:
        """Return what converts the values of a class that is no container."""
        graph = self.graph
        identity, is_certain = leaf_facts(graph, cls)
        if identity is None:
            return same
        convert = self._converter(cls, router, identity, self._leaves.setdefault(router, {}))
        if "like" in self._options and (label := self._labeller(router, self._options["like"])):
            convert = partial(_labelled, label, convert)
        if is_certain:
            return convert
        changes = partial(_changes, router, {})

        def visit(value: object) -> Any:
            if graph.leaf_kind(value):
                return convert(value)
            refuse_hidden(graph, value, router.request.keep, changes)
            return value

        return visit

    def structure(self, choices: Choices, cls: type) -> Structure | None:
        """Return how the class's values are taken apart, if they are."""
        if (parts := parts_of(self.graph, cls)) is None:
            return structure_of(self.graph, cls)
        request = self._router(choices).request
        fill, fills = request.fill and request.fill.value, self._named.get("fill", {})
        dtypes = tuple(self._named.get("dtype", {}).items())
        named = replace(request, dtypes=dtypes) if dtypes else request
        return parts(named, lambda name: fills.get(name, fill), self.walk.path)

    def below(self, choices: Choices) -> Choices:
        """Return the choices for the child that the walk is at."""
        key = self.walk.keys()[-1]
        matches = [(option, key) for option, names in self._named.items() if key in names]
        self._unused.difference_update(matches)
        return tuple(dict([*choices, *matches]).items())

    def convert_leaf(self, choices: Choices, value: object, **own: Any) -> Any:
        """Convert one array or list of numbers. `own` are options that the call does not give."""
        router = self._router_with(choices, own) if own else self._router(choices)
        cls: type = type(value)
        identity = leaf_facts(self.graph, cls)[0]
        results = self._leaves.setdefault(router, {}) if identity else {}
        result = self._converter(cls, router, identity or id, results)(value)
        self._changed |= result is not value
        label = self._labeller(router, own.get("like", self._options.get("like")))
        return label(value, value, result) if label else result

    def _note_changes(self, cls: type, visited: Visited) -> None:
        _, children, results = visited
        # For a value with parts, only the result shows whether anything changed.
        is_known = self._changed or results is children or all(map(is_, children, results))
        if not (is_known or parts_of(self.graph, cls)):
            self._changed = any(
                new is not old and not structure_of(self.graph, type(old))
                for old, new in zip(children, results, strict=True)
            )

    def _rebuilt(self, structure: Structure, choices: Choices, value: Any, visited: Visited) -> Any:
        """Return the new container. Arrays in its other attributes are converted too."""
        result = self.join(value, structure, visited)
        if loose := self.loose(value, structure, visited, result):
            others = Structure(lambda _: (list(loose), list(loose.values())), structure.join, ".{}")
            names, _, results = visited = self._descend(others, choices, value)
            self._note_changes(type(value), visited)
            for name, item in zip(names, results, strict=True) if self.builds else ():
                store_attribute(result, name, item)
        return result

    def loose(
        self, value: object, structure: Structure, visited: Visited, result: Any
    ) -> dict[str, Any]:
        """Return the attributes with arrays that the result of `join` still has from the value."""
        if not structure.has_attributes:
            return {}
        keys, children, results = visited
        rebuilt = (
            (lambda: result) if self.builds else partial(structure.join, value, keys, children)
        )
        skip = chain(map(id, results if self.builds else children), self.walk.open_ids())
        return loose_attributes(self.graph, value, rebuilt, self.keep, skip)

    def _router(self, choices: Choices) -> Router:
        if choices not in self._routers:
            self._routers[choices] = self._router_with(choices)
        return self._routers[choices]

    def _router_with(self, choices: Choices, own: dict[str, Any] | None = None) -> Router:
        named = {option: self._named[option][key] for option, key in choices}
        options = self._options | named
        if own:
            options = own | {name: item for name, item in options.items() if item is not None}
        return self._router_for(options, "dtype" not in named)

    def _visits_for(self, choices: Choices) -> Visits:
        if choices not in self._visits:
            self._visits[choices] = Visits(partial(self._choose, choices))
        return self._visits[choices]

    def _choose(self, choices: Choices, cls: type) -> Visit:
        if self.keep and is_kept(cls, self.keep):
            return same
        router, parts = self._router(choices), parts_of(self.graph, cls)
        structure = self.structure(choices, cls) if parts else structure_of(self.graph, cls)
        request = router.request
        if structure is None:
            return self.leaf_visit(cls, router)
        by_leaf = partial(self.visit_container, structure, choices)
        if not (parts or request.gatherers):
            return by_leaf

        def visit(value: object) -> Any:
            if (whole := request.as_one(value)) is not None:
                result = self._converter(type(whole), router, id, {})(whole)
                if label := self._labeller(router, self._options.get("like")):
                    result = label(value, whole, result)
            elif parts:
                result = by_leaf(value)
            else:
                return by_leaf(value)
            self._changed |= result is not value
            return result

        return visit

    def _descend(self, structure: Structure, choices: Choices, value: object) -> Visited:
        if not self._named:
            if type(value) is list and NO_ARRAYS.issuperset(map(type, value)):
                return range(len(value)), value, value
            return self.walk.descend(value, structure, self._visits[choices])

        def by_name(child: object) -> Any:
            below, dtypes = self.below(choices), self._named.get("dtype", {})
            is_named_list = type(child) is list and dtypes.get(self.walk.keys()[-1]) is not None
            if is_named_list and is_numbers(child):
                return self.convert_leaf(below, child)
            return self._visits_for(below)[type(child)](child)

        return self.walk.descend(value, structure, by_name)

    def _again(self, structure: Structure, choices: Choices, value: object) -> Any:
        """Return a repeated container's first result if all its leaves stay tied, or a new one."""
        result, (keys, children, first) = self._containers[place := (choices, id(value))]
        if self._always_ties or place in self._tied:
            return result
        as_before = structure._replace(split=lambda _: (keys, children))
        visited = self._descend(as_before, choices, value)
        if all(map(is_, visited[2], first)):
            self._tied.add(place)
            return result
        self.walk.check_repeats(_UNTIED)
        return self._rebuilt(structure, choices, value, visited)

    def join(self, value: object, structure: Structure, visited: Visited) -> Any:
        """Return a container like the value, of the results of its children."""
        return structure.join(value, visited[0], visited[2])

    def _ties(self, value: object, result: Any) -> bool:
        """Return whether a repeated leaf may have the result that it had before."""
        return self._always_ties or can_write(self.graph, value) or not self._can_write(result)

    def _can_write(self, result: Any) -> bool:
        return can_write(self.graph, result)

    def _labeller(self, router: Router, like: object) -> Callable[[Any, Any, Any], Any] | None:
        return labeller(router.request, like) if self.builds else None

    def _converter(
        self, cls: type, router: Router, identity: Visit, results: dict[Hashable, Any]
    ) -> Visit:
        signature, routes = router.entry(cls)
        run: Visit = router.run
        if OBSERVERS:
            routes, run = {}, follower(router.request, self.walk.path)

        def convert(value: object) -> Any:
            key = identity(value)
            if key in results and self._ties(value, results[key]):
                return results[key]
            result = routes.get(signature(value), run)(value)
            if result is not value:
                results[key] = result
            return result

        return convert


def can_write(graph: Graph, value: object) -> bool:
    """Return whether an array can be written in place."""
    kind = graph.kind_of(value)
    if kind.traits is None and kind.name != HOST:
        for edge in graph.edges.get(kind.name, ()):
            if edge.action is Action.SHARE and edge.target == HOST and not edge.requires:
                return kind.writable and can_write(
                    graph, resolve(edge.peek or edge.function)(value)
                )
    # Only a kind that can be sealed enforces protection. A parameter's owner still writes it.
    return kind.writable and not (kind.seal and kind.describe(value).protected)


def is_walked(graph: Graph, value: object) -> bool:
    """Return whether a whole argument has children. A list of numbers is one array instead."""
    cls: type = type(value)
    if parts_of(graph, cls):
        return True
    if structure_of(graph, cls):
        return not (isinstance(value, (list, tuple)) and is_numbers(value))
    identity, is_certain = leaf_facts(graph, cls)
    is_unknown = identity and not (is_certain or graph.leaf_kind(value))
    return bool(is_unknown) and holds_arrays(graph, value)


@lru_cache(maxsize=1024)
def parts_of(graph: Graph, cls: type) -> Parts | None:
    """Return the `parts` of the class's kind, if it has that."""
    return next((resolve(kind.parts) for kind in graph.candidates(cls) if kind.parts), None)


def _changes(router: Router, known: dict[Any, bool], array: object) -> bool:
    """Return whether converting the array would do anything, or fail."""
    from bridgecore._planning.dry_run import dry_run  # Few programs need it.

    try:
        key = type(array), router.entry(type(array))[0](array)
        if key not in known:
            known[key] = bool(dry_run(array, router.request).steps)
    except BridgeError:
        return True
    return known[key]


@lru_cache(maxsize=1024)
def leaf_facts(graph: Graph, cls: type) -> tuple[Visit | None, bool]:
    """Return the class's identity function, None if it is no leaf; and whether it always is one."""
    kinds = graph.candidates(cls)
    if cls in NO_ARRAYS or (kinds and not any(kind.leaf for kind in kinds)):
        return None, False
    identity = resolve(next((kind.identity for kind in kinds if kind.identity), id))
    return identity, any(kind.when is None for kind in kinds)


def _labelled(label: Callable[[Any, Any, Any], Any], convert: Visit, value: object) -> Any:
    return label(value, value, convert(value))
