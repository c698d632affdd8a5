"""The cold path of `convert`, taken when the route cache misses."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from bridgecore._containers.hidden import is_kept
from bridgecore._containers.walk import Visit
from bridgecore._convert import OBSERVERS, ROUTES
from bridgecore._dtypes import NUMERIC
from bridgecore._graph.discovery import current_graph
from bridgecore._graph.graph import Graph
from bridgecore._graph.model import Handler
from bridgecore._graph.references import resolve
from bridgecore._planning.containers import Conversion, is_walked
from bridgecore._planning.flat import planned
from bridgecore._planning.labels import labeller, offer_like
from bridgecore._planning.levels import by_levels, is_large
from bridgecore._planning.request import Request, parse
from bridgecore._planning.router import Router, follower, remember, router_for

_PLAIN_FILLS = (type(None), int, float, str)
_routers: dict[Hashable, Router] = {}


def convert_cold(value: object, to: object, options: dict[str, Any]) -> Any:
    """Convert the value, and leave its route where the next such call finds it."""
    graph = current_graph()
    if handler := handler_of(graph, value, to, options):
        return resolve(handler.convert)(value, to, options)
    whole = whole_of(graph, value, to, options)
    # like= would be kept alive by the cache, and an array as fill= could change under it.
    is_cached = options.get("like") is None and type(options.get("fill")) in _PLAIN_FILLS
    if whole is BY_LEAF:
        by_leaf: Visit = partial(_by_leaf, graph, to, options)
        is_planned = is_cached and type(value) in (dict, tuple) and not OBSERVERS
        if is_planned and not isinstance(options.get("device"), Mapping):
            router = call_router(graph, to, options)
            by_leaf = planned(router, partial(_child_router, graph, to, options), value, by_leaf)
            if not router.request.by_name:
                _offer(router, to, options)
        return by_leaf(value)
    router = call_router(graph, to, options)
    if is_cached:
        _offer(router, to, options)
    elif options.keys() == {"like"} and whole is value:
        offer_like(graph, type(value), type(options["like"]))
    run = follower(router.request) if OBSERVERS else router.run
    label = labeller(router.request, options.get("like"))
    return label(value, whole, run(whole)) if label else run(whole)


def _by_leaf(graph: Graph, to: object, options: dict[str, Any], value: object) -> Any:
    if is_large(value) and not (
        OBSERVERS or any(isinstance(item, Mapping) for item in options.values())
    ):
        router = leaf_router(graph, to, options, True)
        request = router.request
        is_alike = not (request.gatherers or request.keep or labeller(request, options.get("like")))
        if is_alike and (result := by_levels(router, value)) is not None:
            return result
    return Conversion(graph, partial(leaf_router, graph, to), options).run(value)


def _child_router(graph: Graph, to: object, options: dict[str, Any], key: Hashable) -> Router:
    if not isinstance(named := options.get("dtype"), Mapping):
        return leaf_router(graph, to, options, True)
    return leaf_router(graph, to, options | {"dtype": named.get(key)}, False)


def _offer(router: Router, to: object, options: dict[str, Any]) -> None:
    """Let `convert` find the router's routes by the call's arguments."""
    with suppress(TypeError):
        remember(ROUTES, (to, *_strictly(options)) if options else to, router.cache)
    if router.request.graph is not current_graph():
        ROUTES.clear()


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
    dtype = router.request.dtype
    if floats_only and dtype is not None and NUMERIC[dtype].is_float:
        return router_for(replace(router.request, floats_only=True))
    return router


def call_router(graph: Graph, to: object, options: dict[str, Any]) -> Router:
    """Return the call's router, parsing its arguments only the first time."""
    keyed = dict(options)
    if (like := options.get("like")) is not None:
        keyed["like"] = type(like), _plain_router(graph).entry(type(like))[0](like)
    if (fill := options.get("fill")) is not None:
        keyed["fill"] = type(fill), fill, repr(fill)
    if type(named := options.get("dtype")) is dict and {*map(type, named.values())} == {str}:
        keyed["dtype"] = dict, *named.items()
    try:
        if router := _routers.get((graph, to, *keyed.items())):
            return router
    except TypeError:  # Something is unhashable.
        return router_for(parse(graph, to, options))
    return remember(_routers, (graph, to, *_strictly(keyed)), router_for(parse(graph, to, options)))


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


def _strictly(options: dict[str, Any]) -> list[tuple[str, object]]:
    """Return the items for a cache key. An invalid option must never compare equal to them."""
    return [
        (name, _OwnType(item) if name == "fill" or _poses(name, item) else item)
        for name, item in options.items()
    ]


def _poses(name: str, item: object) -> bool:
    if name == "dtype" and not isinstance(item, (str, tuple)):
        # One library's dtype may equal another's, or warn when the two are compared.
        return type(item).__eq__ is not object.__eq__
    return not isinstance(item, bool) and item == hash(item)


@lru_cache(maxsize=1)
def _plain_router(graph: Graph) -> Router:
    return router_for(Request(graph, None))
