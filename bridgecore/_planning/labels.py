"""Gives a result the labels of `like=`, and makes a call with it a warm one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

from bridgecore._containers.structures import structure_of
from bridgecore._graph.graph import Graph
from bridgecore._graph.references import resolve
from bridgecore._planning.moves import Converter
from bridgecore._planning.request import Request, parse
from bridgecore._planning.router import Router, remember, router_for

LikeRoute = Callable[[Any, Any], Any]


def labeller(request: Request, like: object) -> Callable[[Any, Any, Any], Any] | None:
    """Return `label(source, whole, result)`, or None if the target has no labels.

    `whole` is what was converted: the source, or the one value that a container stood for.
    """
    if like is None or not request.kinds or request.kinds[0].label is None:
        return None
    give = resolve(request.kinds[0].label)

    def label(source: Any, whole: Any, result: Any) -> Any:
        kind = request.graph.kind_of(whole)
        is_named = (kind.role != "source" and kind.is_named) or kind.family.is_named
        if _takes_source(give):
            named = resolve(is_named)(kind, whole) if is_named else kind.label is not None
            return give(result, like, source, named)
        if not (is_named or kind.label):
            give(result, like)
        return result

    return label


def like_routes(graph: Graph, cls: type, model: type, dtype: object) -> LikeRoute | None:
    """Return `run(like, value)` for values of two classes, unless one is a container."""
    if structure_of(graph, cls) or structure_of(graph, model):
        return None
    model_signature = router_for(Request(graph, None)).entry(model)[0]
    by_model: dict[Hashable, tuple[Router, Converter, dict[Hashable, LikeRoute]]] = {}

    def run(like: object, value: object) -> Any:
        if (entry := by_model.get(key := model_signature(like))) is None:
            router = router_for(parse(graph, None, {"like": like, "dtype": dtype}))
            entry = remember(by_model, key, (router, router.entry(cls)[0], {}))
        router, signature, routes = entry
        if (route := routes.get(key := signature(value))) is None:
            route = remember(routes, key, _like_route(router, value, like))
        return route(value, like)

    return run


def _like_route(router: Router, value: object, like: object) -> LikeRoute:
    """Return the route for all values and models with the signatures of these two."""
    request, graph, route = router.request, router.request.graph, router.route(value)
    if (model := graph.kind_of(like)).role == "source" and model.is_named:

        def checked(value: object, like: object) -> Any:
            graph.check_can_keep(model, like)  # A signature does not show a unit.
            return route(value)

        return checked
    if labeller(request, like) is None:
        return lambda value, _like: route(value)
    shortcut = router.shortcut(graph.kind_of(value))

    def run(value: object, like: object) -> Any:
        if shortcut and (result := shortcut(value, like)) is not None:
            return result
        return labeller(request, like)(value, value, route(value))  # type: ignore[misc]

    return run


@lru_cache(maxsize=64)
def _takes_source(give: Callable[..., Any]) -> bool:
    return len(inspect.signature(give).parameters) >= 4
