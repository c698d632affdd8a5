"""Stacks or concatenates tensors in one copy, promoting mixed dtypes only where that is exact."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import Any

from bridgecore import ArgumentError, BridgeError, GradientError, LossError, NoRouteError, convert
from bridgecore.extend import (
    HOST,
    Graph,
    Kind,
    Request,
    Router,
    borrower,
    dense_size,
    diagnose,
    located,
    router_for,
    size_check,
)
from bridgecore.plugin import Cast, resolve
from bridgecore_documents.batches import kernel
from bridgecore_documents.batches.views import (
    How,
    check_exact,
    check_shapes,
    dense_kind,
    is_always_dense,
    is_text,
    noun,
    target_name,
)
from bridgecore_numpy.hub.promotion import MIXED, promoted
from bridgecore_trace import is_recording, record_copy

_MANY_ELEMENTS = 1 << 24


def join(how: How, values: Sequence[Any], request: Request) -> Any:
    """Return the values as one tensor of the requested kind, or else of the first one's."""
    graph = request.graph
    try:
        if kinds := _other_kinds(how, values, graph):
            return _by_family(how, values, request, kinds)
        if request.by_name:
            raise ArgumentError("dtype= goes by name only in a container. Pass one dtype.")
        source = dense_kind(graph, values[0])
        goal = goal_of(source, request)
        if _is_mixed_text(graph, values, source, goal):
            return _as_text(how, values, request, goal)
        if how in graph.batches.get(goal.name, ()) and (
            source.framework == goal.framework or _any_is(goal, values, graph)
        ):
            result = _natively(how, values, request, goal)
            if result is not NotImplemented:
                return result
        return _by_hub(how, values, request, source, goal)
    except (BridgeError, RecursionError):
        raise
    except Exception as error:
        if not _other_kinds(how, values, graph):
            check_shapes(how, values)
        raise diagnose(error, values[0]) from error


def _other_kinds(how: How, values: Sequence[Any], graph: Graph) -> list[Kind] | None:
    """Return the kinds that occur, if they are of one family other than dense. Refuse a mix."""
    classes = set(map(type, values))
    if all(is_always_dense(graph, cls) for cls in classes):
        return None
    candidates = graph.candidates(classes.pop())
    if not classes and len(candidates) == 1 and candidates[0].when is None:
        return [candidates[0]]
    kinds = _each(how, values, graph.kind_of)
    for index, kind in enumerate(kinds):
        if kind.family is not kinds[0].family:
            raise NoRouteError(
                f"In {noun(how)} {index}: it is {kind.family.name}, and {noun(how)} 0 is "
                f"{kinds[0].family.name}. Convert all to one layout= first."
            )
    return None if kinds[0].family.is_dense else kinds


def _by_family(how: How, values: Sequence[Any], request: Request, kinds: list[Kind]) -> Any:
    """Join with their kind's own call, or else with the function that the family declares."""
    graph, first, fresh = request.graph, kinds[0], NotImplemented
    goals = request.kinds or tuple(chain(*request.goals(first)))
    if (own := graph.batches.get(first.name, {}).get(how)) and len(set(kinds)) == 1:
        fresh = resolve(own)(values)
    if fresh is NotImplemented:
        stays = goals[0].framework == first.framework and not first.family.unwrap
        fresh = _at_hub(how, values, request, first, stays=stays)
        if stays and request.device is None and not first.lives_on_host:
            request = replace(request, device=first.describe(values[0]).device.replace("*", "0"))
    if not first.family.by_column:
        _note(how, first, graph.kind_of(fresh), fresh)
    if how == "concat" and first.family.is_structured:  # The first item's layout still fits.
        goals = request.goals(first)[0]
    # A joined table may share its parts' memory, which any other result does not.
    readonly = not first.family.by_column
    return _onward(request, goals, readonly).run(fresh)


@lru_cache(maxsize=256)
def _onward(request: Request, kinds: tuple[Kind, ...], readonly: bool) -> Router:
    return router_for(replace(request, kinds=kinds, readonly=readonly))


def _at_hub(how: How, values: Sequence[Any], request: Request, first: Kind, *, stays: bool) -> Any:
    graph, family = request.graph, first.family
    if not family.join:
        dense_kind(graph, values[0])
    engine: Any = (
        stays and first.framework in graph.engines and resolve(graph.engines[first.framework])
    )
    if engine and any(
        graph.framework_of(v) == first.framework and engine.tracks(v) for v in values
    ):
        raise GradientError(
            f"{how} of {family.name} tensors would drop their gradient. Detach them, or join them "
            f"with {first.framework}'s own call."
        )
    hubs = tuple(graph.kinds[name] for name in family.hubs.values())
    viewing = Request(graph, hubs, readonly=True, borrow=not family.by_column)
    if request.dtype and len({graph.kind_of(v).describe(v).dtype for v in values}) > 1:
        viewing = replace(viewing, dtype=request.dtype, floats_only=request.floats_only)
    return resolve(family.join or "")(how, _each(how, values, router_for(viewing).run))


def goal_of(source: Kind, request: Request) -> Kind:
    """Return the result's kind. A variant with no batch operations gives its framework's tensor."""
    graph = request.graph
    if request.kinds is None and source.role == "variant" and source.name not in graph.batches:
        request = replace(request, kinds=graph.named(source.framework))
    goals = request.goals(source)[0]
    if not goals[0].family.is_dense:
        raise NoRouteError(
            f"A batch is a dense tensor, not {goals[0].name}. Convert it afterwards."
        )
    return source if source in goals else goals[0]


def _any_is(goal: Kind, values: Sequence[Any], graph: Graph) -> bool:
    return any(goal in graph.candidates(cls) for cls in set(map(type, values)))


def _is_mixed_text(graph: Graph, values: Sequence[Any], source: Kind, goal: Kind) -> bool:
    """Return whether the values are text that the goal's own call cannot join as it is."""
    first = next((value for value in values if not _is_empty(value)), values[0])
    if not is_text(graph, first):
        return False
    sorts = {(type(value), getattr(value, "dtype", None) == "O") for value in values}
    is_native = len(sorts) == 1 and source is goal
    return not is_native and all(_is_empty(value) or is_text(graph, value) for value in values)


def _is_empty(value: object) -> bool:
    return isinstance(value, (list, tuple)) and not value


def _as_text(how: How, values: Sequence[Any], request: Request, goal: Kind) -> Any:
    """Join text in the hub, whose numeric kernel cannot."""
    graph = request.graph
    if how == "concat":
        values = [value for value in values if not _is_empty(value)]
    arrays = _each(how, values, lambda value: convert(value, HOST, readonly=True))
    check_shapes(how, arrays)
    fresh = resolve(graph.batches[graph.kind_of(arrays[0]).name][how])(arrays)
    dtype = None if request.floats_only else request.dtype
    return convert(fresh, target_name(goal), dtype=dtype, device=request.device)


def _natively(how: How, values: Sequence[Any], request: Request, goal: Kind) -> Any:
    """Join with the framework's own call, which keeps gradients, tracers and devices."""
    graph = request.graph
    if len(set(map(type, values))) > 1 or graph.kind_of(values[0]) is not goal:
        values = _each(how, values, lambda value: convert(value, target_name(goal)))
    names = _dtype_names(values, goal)
    if len(names) > 1:
        asked = next(filter(None, map(Cast(request, goal, goal).requested_for, names)), None)
        dtype = asked or promoted(names, goal.current_dtypes())

        def cast(value: object) -> Any:
            if asked is None:
                check_exact(graph, value, dtype, MIXED)
            return convert(value, dtype=dtype)

        values = _each(how, values, cast)
    check_room(graph, goal, values)
    result = resolve(graph.batches[goal.name][how])(values)
    if result is not NotImplemented:
        _note(how, goal, goal, result)
    if result is NotImplemented or not (request.dtype or request.device):
        return result
    wanted = Cast(request, goal, goal).requested_for(goal.describe(result).dtype)
    return convert(result, dtype=wanted, device=request.device)


def check_room(graph: Graph, goal: Kind, values: Sequence[Any]) -> None:
    """Refuse a join that cannot fit in memory. Sizes are added up only if the first is large."""
    if len(values) * (dense_size(values[0], "uint8") or 0) > _MANY_ELEMENTS:
        traits = goal.describe(values[0])
        if not traits.opaque and (check := size_check(graph, goal, traits.device)):
            check(sum(dense_size(value, traits.dtype) or 0 for value in values))


def _by_hub(how: How, values: Sequence[Any], request: Request, source: Kind, goal: Kind) -> Any:
    graph = request.graph
    host, borrow = graph.host(), borrower(graph)
    samples = {type(value): value for value in values}
    has_lists = any(issubclass(cls, (list, tuple)) for cls in samples)
    if any(is_text(graph, value) for value in (values if has_lists else samples.values())):
        raise LossError("Only some of the items are text. Give them one dtype.")
    views = _each(how, values, borrow)
    check_shapes(how, views)
    common = promoted(_dtype_names(views, host), host.current_dtypes())
    cast, options = hub_route(request, source, goal, values[0])
    fresh = kernel.join(how, views, common, cast, MIXED)
    _note(how, source, goal, fresh)
    return convert(fresh, target_name(goal), dtype=fresh.dtype, **options)


def hub_route(request: Request, source: Kind, goal: Kind, first: Any) -> tuple[Cast, Any]:
    """Return the rules for a join in the hub, and the options that share its result to the goal."""
    device = request.device
    cast = Cast(request, source, goal.narrowed(request.find_device(goal)) if device else goal)
    if device is None and source.framework == goal.framework:
        device = source.describe(first).device.replace("*", "0")
    return cast, {"readonly": True, "device": device, "layout": "dense"}


def _note(how: How, source: Kind, goal: Kind, result: object) -> None:
    """Tell the traces of the join's own copy, which is on no route."""
    if is_recording():
        record_copy(source.name, result, f"{how} copies", target=goal.name)


def _dtype_names(values: Sequence[Any], kind: Kind) -> set[str | None]:
    if len(set(map(attrgetter("dtype"), values))) == 1:
        return {kind.describe(values[0]).dtype}
    return {kind.describe(value).dtype for value in values}


def _each(how: How, values: Sequence[Any], function: Callable[[Any], Any]) -> list[Any]:
    done: list[Any] = []
    try:
        for value in values:
            done.append(function(value))
    except BridgeError as error:
        raise located(error, f"In {noun(how)} {len(done)}") from error.__cause__
    return done
