"""Plans a flat dict or tuple once for its values' classes, so that the next is a warm call."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from operator import is_not
from typing import Any

from bridgecore._containers.structures import structure_of
from bridgecore._errors import BridgeError, located
from bridgecore._graph.failures import diagnose
from bridgecore._planning.containers import leaf_facts
from bridgecore._planning.moves import Converter
from bridgecore._planning.router import Router, remember

_MOST_CHILDREN = 256
"""A larger container is walked each time: its plan would save little, and take much memory."""


def planned(
    router: Router, child: Callable[[Any], Router], value: Any, walk: Converter
) -> Converter:
    """Return the conversion of such containers.

    `child(key)` gives a child's router. `walk` serves the containers with nesting or a tie.
    """
    request = router.request
    if request.gatherers or request.keep or len(value) > _MOST_CHILDREN:
        return walk
    keys = value if type(value) is dict else range(len(value))
    if request.dtypes:  # The plan then depends on the keys too. The walk reports a missing one.
        plans = router.cache.setdefault(_Plan, (id, {}))[1]
        key: Hashable = (type(value), *keys, *map(type, map(value.__getitem__, keys)))
        if key not in plans and not all(name in keys for name, _ in request.dtypes):
            return walk
    elif type(value) is dict:
        plans, key = router.cache.setdefault(dict, (_classes, {}))[1], _classes(value)
    else:
        plans, key = _tuple_plans(router), (_Plan, *map(type, value))
        # Whether a tuple that holds lists is a container depends on what is in them.
        if key not in plans and _flat(child, value, walk) is None:
            return walk
    return plans.get(key) or remember(plans, key, _flat(child, value, walk) or walk)


class _Plan:
    """Marks keys and entries of the route cache that no value's own class or signature gives."""


def _classes(value: dict[Any, Any]) -> tuple[type, ...] | None:
    return tuple(map(type, value.values())) if len(value) <= _MOST_CHILDREN else None


def _tuple_plans(router: Router) -> dict[Hashable, Converter]:
    """Return the routes for tuples, under a signature that also finds those of containers."""
    of_numbers, routes = router.entry(tuple)

    def signature(value: tuple[Any, ...]) -> Hashable:
        key = (_Plan, *map(type, value)) if len(value) <= _MOST_CHILDREN else None
        return key if key in routes else of_numbers(value)

    if getattr(of_numbers, "__code__", None) is not signature.__code__:
        router.cache[tuple] = signature, routes
    return routes


def _flat(child_router: Callable[[Any], Router], model: Any, walk: Converter) -> Converter | None:
    identities, entries, is_dict, is_new = [], [], type(model) is dict, False
    for index, key in enumerate(model if is_dict else range(len(model))):
        cls: type = type(model[key])
        router = child_router(key)
        graph, is_new = router.request.graph, bool(router.request.copy)
        identity, is_certain = leaf_facts(graph, cls)
        has_parts = any(kind.parts for kind in graph.candidates(cls))
        if structure_of(graph, cls) or has_parts or (identity and not is_certain):
            return None
        if identity:
            identities.append((index, identity))
            entries.append((index, *router.entry(cls), router.run))
    if not entries:
        return None

    def convert(value: Any) -> Any:
        children = list(value.values() if is_dict else value)
        try:
            distinct = len({identity(children[index]) for index, identity in identities})
        except Exception:
            distinct = 0  # The walk reports this, with its path.
        if distinct < len(identities):
            return walk(value)
        results = children.copy()
        try:
            for index, signature, routes, run in entries:
                child = children[index]
                results[index] = routes.get(signature(child), run)(child)
        except Exception as error:
            found = error if isinstance(error, BridgeError) else diagnose(error, child)
            place = f"At [{list(value)[index] if is_dict else index!r:.200}]"
            raise located(found, place) from error.__cause__ if found is error else error
        if not (is_new or any(map(is_not, results, children))):
            return value
        return dict(zip(value, results, strict=True)) if is_dict else tuple(results)

    return convert
