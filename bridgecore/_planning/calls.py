"""The cold path of `convert`, taken when the route cache misses."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from bridgecore._containers.hidden import is_kept
from bridgecore._containers.numbers import is_nest, is_scalar
from bridgecore._convert import LIKE, OBSERVERS, ROUTES
from bridgecore._dtypes import NUMERIC
from bridgecore._graph.discovery import current_graph
from bridgecore._graph.graph import Graph
from bridgecore._graph.model import Handler
from bridgecore._graph.references import resolve
from bridgecore._planning.containers import Conversion, is_walked
from bridgecore._planning.labels import labeller, like_routes
from bridgecore._planning.moves import Converter
from bridgecore._planning.plain_trees import PlainTrees
from bridgecore._planning.request import Request, parse
from bridgecore._planning.router import Router, follower, remember, router_for

_PLAIN_FILLS = (type(None), int, float, str)
_routers: dict[Hashable, Router] = {}


def convert_cold(value: object, to: object, options: dict[str, Any]) -> Any:
    """Convert the value, and leave its route where the next such call finds it."""
    graph = current_graph()
    if handler := handler_of(graph, value, to, options):
        return resolve(handler.convert)(value, to, options)
    whole, like = whole_of(graph, value, to, options), options.get("like")
    if whole is BY_LEAF and (OBSERVERS or _needs_walk(options)):
        return _by_leaf(graph, to, options, None)(value)
    router = call_router(graph, to, options)
    # like= would be kept alive by the cache, and an array as fill= could change under it.
    if like is None and type(options.get("fill")) in _PLAIN_FILLS:
        if whole is not value and not (router.request.keep or _needs_walk(options)):
            _add_container(router, type(value), to, options)
        keyed = {name: _strict(name, item) for name, item in options.items()}
        dtype = keyed.pop("dtype", None)
        _offer(graph, (to, dtype, tuple(keyed.items())) if options else to, router.cache)
    elif whole is value and options.keys() <= {"like", "dtype"} and like is not None:
        dtype, classes = options.get("dtype"), (type(value), type(like))
        if not isinstance(dtype, Mapping) and (both := like_routes(graph, *classes, dtype)):
            _offer(graph, (LIKE, *classes, _strict("dtype", dtype)), both)
    if whole is BY_LEAF:
        return _by_leaf(graph, to, options, router)(value)
    run = follower(router.request) if OBSERVERS else router.run
    label = labeller(router.request, like)
    return label(value, whole, run(whole)) if label else run(whole)


def _needs_walk(options: dict[str, Any]) -> bool:
    """Return whether an option goes by name, other than to give some names a dtype."""
    named = [(name, item) for name, item in options.items() if isinstance(item, Mapping)]
    return any(name != "dtype" or any(v is None for v in item.values()) for name, item in named)


def _offer(graph: Graph, key: object, routes: object) -> None:
    """Let `convert` find the routes by the call's arguments."""
    with suppress(TypeError):
        remember(ROUTES, key, routes)
    if graph is not current_graph():
        ROUTES.clear()


def _by_leaf(graph: Graph, to: object, options: dict[str, Any], router: Router | None) -> Converter:
    """Return what converts the call's containers. Without a router, that is always the walk."""

    def walk(value: object) -> Any:
        return Conversion(graph, partial(leaf_router, graph, to), options).run(value)

    if router is None or router.request.gatherers or router.request.keep:
        return walk
    has_labels = labeller(router.request, options.get("like"))
    return walk if has_labels else partial(_plain_trees(router).convert, walk)


@lru_cache(maxsize=256)
def _plain_trees(router: Router) -> PlainTrees:
    request = replace(router.request, dtypes=())
    named = {key: router_for(replace(request, dtype=name)) for key, name in router.request.dtypes}
    return PlainTrees(_sparing_integers(router_for(request)), named)


def _add_container(router: Router, cls: type, to: object, options: dict[str, Any]) -> None:
    """Give the router a route for a class of containers, if it is plain or has a `plan`."""
    request, is_sequence = router.request, cls in (list, tuple)
    declared = request.graph.container(cls)
    plan = declared.plan if declared and not (request.by_name or request.gatherers) else None
    if not (is_sequence or plan or cls in (dict, OrderedDict)):
        return
    of_numbers, routes = router.entry(cls) if is_sequence else router.cache.get(cls, (type, {}))
    if cls in routes:
        return
    # The caller may change a mapping later.
    options = {n: dict(item) if isinstance(item, Mapping) else item for n, item in options.items()}
    by_leaf = _by_leaf(request.graph, to, options, router)
    if plan:
        by_leaf = resolve(plan)(_sparing_integers(router), by_leaf)

    def whole_or_by_leaf(value: object) -> Any:
        return by_leaf(value) if (whole := request.as_one(value)) is None else router.run(whole)

    def signature(items: Any) -> Hashable:
        is_container = items and (_is_child(type(items[0])) or _is_child(type(items[-1])))
        return cls if is_container else of_numbers(items)

    routes[cls] = whole_or_by_leaf if request.gatherers else by_leaf
    router.cache[cls] = signature if is_sequence else type, routes


# One such item makes a list a container, and no array of numbers.
_is_child: Callable[[type], bool] = lru_cache(1024)(lambda c: not (is_scalar(c) or is_nest(c)))


def handler_of(graph: Graph, value: object, to: object, options: dict[str, Any]) -> Handler | None:
    """Return the plugin's handler that serves the call, if there is one."""
    like = options.get("like")
    target = to if like is None else type(like) if to is None else None
    return graph.handler(type(value), options, target if isinstance(target, type) else None)


BY_LEAF = object()


def whole_of(graph: Graph, value: object, to: object, options: dict[str, Any]) -> object:
    """Return the one value to convert, or `BY_LEAF` for a container."""
    if options.get("keep") is not None:
        keep = call_router(graph, None, {"keep": options["keep"]}).request.keep
        if is_kept(type(value), keep):
            return BY_LEAF
    if not is_walked(graph, value):
        return value
    like = options.get("like")
    request = call_router(graph, to, {} if like is None else {"like": like}).request
    whole = request.as_one(value) if request.gatherers else None
    return BY_LEAF if whole is None else whole


def leaf_router(graph: Graph, to: object, options: dict[str, Any], floats_only: bool) -> Router:
    """Return the router for a container's leaves, where a float dtype may spare the others."""
    router = call_router(graph, to, options)
    return _sparing_integers(router) if floats_only else router


@lru_cache(maxsize=256)
def _sparing_integers(router: Router) -> Router:
    dtype = router.request.dtype
    is_float = dtype is not None and NUMERIC[dtype].is_float
    return router_for(replace(router.request, floats_only=True)) if is_float else router


def call_router(graph: Graph, to: object, options: dict[str, Any]) -> Router:
    """Return the call's router, parsing its arguments only the first time."""
    keyed = dict(options)
    if (like := options.get("like")) is not None:
        keyed["like"] = type(like), _plain_router(graph).entry(type(like))[0](like)
    if (fill := options.get("fill")) is not None:
        keyed["fill"] = type(fill), fill, repr(fill)
    if type(named := options.get("dtype")) is dict:
        keyed["dtype"] = dict, *named.items()
    try:
        if router := _routers.get((graph, to, *keyed.items())):
            return router
    except TypeError:  # Something is unhashable.
        return router_for(parse(graph, to, options))
    key = graph, to, *((n, _strict(n, named if n == "dtype" else v)) for n, v in keyed.items())
    return remember(_routers, key, router_for(parse(graph, to, options)))


class _OwnType:
    """Wraps an option in a cache key if it equals a plain value, as enums and some dtypes do."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> bool:
        other = other.value if isinstance(other, _OwnType) else other
        if other is self.value or type(other) is not type(self.value):
            return other is self.value
        return other == self.value and (bool(other) or repr(other) == repr(self.value))  # -0.0


def _strict(name: str, item: object) -> object:
    """Return an option for a cache key. An invalid option must never compare equal to it."""
    if name == "dtype" and type(item) is dict:
        return dict, *((key, _strict(name, each)) for key, each in item.items())
    if name == "dtype" and not isinstance(item, (str, tuple)):
        # One library's dtype may equal another's, or warn when the two are compared.
        poses = type(item).__eq__ is not object.__eq__
    else:
        poses = isinstance(item, Hashable) and not isinstance(item, bool) and item == hash(item)
    return _OwnType(item) if poses or name == "fill" else item


@lru_cache(maxsize=1)
def _plain_router(graph: Graph) -> Router:
    return router_for(Request(graph, None))
