"""Turns each move of a route into a plain function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from bridgecore._devices import is_host
from bridgecore._dtypes import NUMERIC
from bridgecore._graph.graph import Graph
from bridgecore._graph.model import Action, Kind, Traits
from bridgecore._graph.references import resolve
from bridgecore._graph.requirements import ON_STRIDES, tidy_strides
from bridgecore._planning.planner import Branch, Route
from bridgecore._planning.search import Move
from bridgecore._planning.sharing import sharing_for

Converter = Callable[[Any], Any]


def same(value: object) -> object:
    """Return the value."""
    return value


def branch_test(branch: Branch) -> Converter:
    """Return the function that decides a branch for a value, without side effects."""
    lead = [look(move) for move in branch.lead]
    if branch.need.test is not None:
        return chain([*lead, resolve(branch.need.test)])
    assert branch.kind.address is not None  # Checked at registration.
    address, boundary = resolve(branch.kind.address), branch.need.boundary
    return chain([*lead, lambda value: not address(value) % boundary])


def look(move: Move) -> Converter:
    """Return a sharing move's function in the form that has no side effect on the source."""
    return _tidied(move, resolve(move.edge.peek or move.edge.function))


def _tidied(move: Move, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the edge's function, preceded by the kind's `tidy` where strides need that."""
    before = move.before
    if not before.kind.tidy or before.meets(tidy_strides):
        return function
    if ON_STRIDES.isdisjoint(before.needs(move.edge)):
        return function
    tidy = resolve(before.kind.tidy)
    return lambda value, *arguments: function(tidy(value), *arguments)


def compile_move(route: Route, index: int, check: Converter = same) -> Converter:
    """Return the function that makes the move. `check` sees the value before a native cast."""
    move, request, cast = route.moves[index], route.question.request, route.cast
    edge, after = move.edge, move.after
    function = _tidied(move, resolve(edge.function))
    match edge.action:
        case Action.SHARE:
            later = route.moves[index : route.certain]
            copy_follows = any(other.edge.action.copies for other in later)
            owed = route.owes_copy and not after.origin.copied
            return look(move) if request.borrow or owed or copy_follows else function
        case Action.LOAD if request.copy is False and edge.strict:
            return resolve(edge.strict)
        case Action.CAST:
            return _prepared(lambda value: function(value, cast), route, index)
        case Action.BUILD:
            sharing = sharing_for(request, move.before.origin, after.kind)
            return lambda value: function(value, cast, sharing)
        case Action.NATIVE_MOVE:
            return _sized(lambda value: function(value, after.device), route, move)
        case Action.NATIVE_CAST:

            def checked_cast(value: object) -> Any:
                check(value)
                return function(value, after.dtype)

            return _prepared(_sized(checked_cast, route, move), route, index)
    return function


def _prepared(general: Converter, route: Route, index: int) -> Converter:
    before, edge, _ = route.moves[index]
    if edge.prepare is None:
        return general
    traits = Traits(before.dtype, before.device) if index else route.question.traits
    return resolve(edge.prepare)(traits, route.cast, general)  # type: ignore[no-any-return]


def _sized(copy: Converter, route: Route, move: Move) -> Converter:
    """Return a framework's own copy, which first checks that the result can fit in memory."""
    check = size_check(route.question.request.graph, move.after.kind, move.after.device)
    if check is None or route.question.traits.opaque:
        return copy

    def run(value: Any) -> Any:
        check(dense_size(value, move.after.dtype) or 0)
        return copy(value)

    return run


def dense_size(value: Any, dtype: str | None) -> int | None:
    """Return the bytes of a dense array of the value's shape and that dtype, if they are known."""
    if dtype not in NUMERIC:
        return None
    try:
        return int(math.prod(value.shape)) * NUMERIC[dtype].itemsize
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return None  # No shape, or one with unknown dimensions.


def size_check(graph: Graph, kind: Kind, device: str) -> Callable[[int], object] | None:
    """Return the function that refuses too many bytes, if the result is dense host memory.

    A device's own allocator refuses what it cannot give.
    """
    if graph.host_calls and kind.family.is_dense and is_host(device):
        return resolve(graph.host_calls.check_size)
    return None


def sealing(route: Route) -> list[Converter]:
    """Return the step that marks a shared result with its source's traits, if it needs one."""
    if not route.moves and route.question.earlier is None:
        return []
    end = route.moves[-1].after if route.moves else None
    kind = end.kind if end else route.question.kind
    origin = end.origin if end else route.question.earlier
    assert origin is not None
    protected, constant = origin.protected, not origin.volatile
    if kind.seal is None or origin.copied or not (protected or constant):
        return []
    seal = resolve(kind.seal)
    return [lambda value: seal(value, protected, constant)]


def chain(steps: Sequence[Converter]) -> Converter:
    """Return the steps as one function."""
    match steps:
        case []:
            return same
        case [only]:
            return only
        case [first, second]:
            return lambda value: second(first(value))
        case [first, second, third]:
            return lambda value: third(second(first(value)))
    first, second, rest = steps[0], steps[1], chain(steps[2:])
    return lambda value: rest(second(first(value)))
