"""Joins tensors of one class and dtype by a plan that is made once, and others by `join`.

A plan checks its values in bulk. If it declines or fails, `join` does the work or words the error.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from math import prod
from numbers import Number
from operator import attrgetter, countOf, itemgetter
from typing import Any

from bridgecore import convert
from bridgecore.extend import (
    Graph,
    Kind,
    Request,
    borrower,
    first_scalar,
    leaf_router,
    parse,
    remember,
    router_for,
)
from bridgecore.plugin import NUMERIC, Cast, c_contiguous, resolve
from bridgecore_documents.batches import kernel
from bridgecore_documents.batches.join import check_room, goal_of, hub_route, join
from bridgecore_documents.batches.views import (
    How,
    dense_kind,
    is_always_dense,
    target_name,
)
from bridgecore_numpy import lists, uniform
from bridgecore_numpy.results import adopter
from bridgecore_trace import is_recording

Plan = Callable[[Sequence[Any]], Any]
"""Returns the joined values, or `NotImplemented`."""

# Up to this many elements, a second copy is cheaper than a host view of each item.
_FEW_ELEMENTS = 1 << 18
# The hub reuses the memory of a large result, which pays for the views unless the items are small.
_LARGE_RESULT, _SMALL_ITEM = 1 << 23, 1 << 12
_dtype, _arguments = attrgetter("dtype"), itemgetter("to", "like", "dtype", "device")


class Joiner:
    """Stacks or concatenates for one request.

    Attributes:
        gives_tensors: Whether the target has dense tensors.
    """

    def __init__(self, how: How, request: Request) -> None:
        self.how, self.request = how, request
        self.gives_tensors = not request.kinds or any(k.family.is_dense for k in request.kinds)
        self._classes: dict[type, tuple[Any, dict[Hashable, Plan]]] = {}
        self._number_routes: dict[tuple[type, Any], tuple[str, Cast, Any]] = {}

    @cached_property
    def in_container(self) -> Joiner:
        """The joiner for a container's leaves, where a float `dtype=` applies only to floats."""
        if self.request.by_name:  # The walk applies each name.
            return _shared(self.how, replace(self.request, dtypes=()))
        if self.request.dtype is None or not NUMERIC[self.request.dtype].is_float:
            return self
        return Joiner(self.how, replace(self.request, floats_only=True))

    def with_dtype(self, dtype: str) -> Joiner:
        """Return the joiner for a field that `dtype=` names."""
        return _shared(self.how, replace(self.request, dtype=dtype, floats_only=False))

    def join(self, values: Sequence[Any]) -> Any:
        """Return the values as one tensor."""
        result = self.by_plan(values)
        return join(self.how, values, self.request) if result is NotImplemented else result

    def by_plan(self, values: Sequence[Any]) -> Any:
        """Return the values as one tensor, or `NotImplemented` if no plan serves them."""
        cls = type(first := values[0])
        signature, plans = self._classes.get(cls) or self._entry(cls)
        if not signature or countOf(map(type, values), cls) != len(values) or is_recording():
            return NotImplemented
        try:
            key = signature(first)
            return (plans.get(key) or remember(plans, key, self._plan(first)))(values)
        except Exception:
            return NotImplemented

    def of_numbers(self, values: Sequence[Any]) -> Any:
        """Join numbers of one class, or lists of them, at once. Else return `NotImplemented`."""
        request, graph, first = self.request, self.request.graph, values[0]
        if not isinstance(first_scalar(first), Number) or request.by_name or is_recording():
            return NotImplemented
        try:
            if self.how == "concat":
                if countOf(map(type, values), list) != len(values) or not all(values):
                    return NotImplemented
                values = lists.joined(values)
            if lists.signature(values) is not uniform:
                return NotImplemented
            shape, rows, cls = lists.last_level(values)
            if (flat := lists.packed_rows(rows, cls, prod(shape))) is None:
                return NotImplemented
            key = type(first), router_for(request).entry(type(first))[0](first)
            if key not in self._number_routes:
                goal = goal_of(source := graph.kind_of(first), request)
                route = target_name(goal), *hub_route(request, source, goal, first)
                remember(self._number_routes, key, route)
            to, cast, options = self._number_routes[key]
            fresh = adopter(flat.dtype, cast)(flat.reshape(shape))
            return convert(fresh, to, dtype=fresh.dtype, **options)
        except Exception:
            return NotImplemented

    def _entry(self, cls: type) -> tuple[Any, dict[Hashable, Plan]]:
        graph = self.request.graph
        has_batches = any(kind.name in graph.batches for kind in graph.candidates(cls))
        signature = router_for(self.request).entry(cls)[0] if has_batches else None
        if signature and signature is resolve(graph.host().signature or id):
            signature = _dtype  # The hub's plans take arrays in any memory.
        return remember(self._classes, cls, (signature, {}))

    def _plan(self, first: Any) -> Plan:
        request, graph = self.request, self.request.graph
        source = graph.kind_of(first)
        traits = source.describe(first)
        is_plain = source.role == "target" and source.family.is_dense and traits.dtype in NUMERIC
        if not (is_plain and self.gives_tensors) or request.by_name:
            return _decline
        goal = goal_of(source, request)
        if source.framework == goal.framework and source is not goal:
            return _decline
        by_hub = _decline if traits.opaque else self._by_hub(source, goal, first)
        # Such a tensor's own call gives plain host memory, which another framework can take.
        is_plain = traits.device == "cpu" and c_contiguous not in traits.unmet
        if self.how not in graph.batches.get(source.name, ()) or not (source is goal or is_plain):
            return by_hub
        return self._natively(source, goal, first, by_hub)

    def _natively(self, source: Kind, goal: Kind, first: Any, by_hub: Plan) -> Plan:
        """Join with the source's own call, and convert the result once."""
        request, graph, traits = self.request, self.request.graph, source.describe(first)
        declared = graph.batches[source.name].get("plan")
        own = declared and not traits.opaque and resolve(declared)(self.how, first)
        native: Plan = own or self._checked(source)
        cast, dtype, finish = Cast(request, source, goal), traits.dtype or "", None
        options = {"dtype": cast.requested_for(dtype), "device": request.device}
        if source is not goal or any(options.values()):
            copy = {} if source.writable or source is goal else {"copy": True}
            finish = router_for(parse(graph, target_name(goal), options | copy)).run
        elif own:
            return native
        shares = source.writable and goal is graph.host() and cast.choose(dtype).dtype == dtype
        most, least = (_LARGE_RESULT, _SMALL_ITEM) if shares else (_FEW_ELEMENTS, 0)

        def natively(values: Sequence[Any]) -> Any:
            each = 0 if source is goal else prod(values[0].shape)
            is_large = each > least and len(values) * each > most
            if is_large or (result := native(values)) is NotImplemented:
                return by_hub(values)
            return result if finish is None else finish(result)

        return natively

    def _checked(self, source: Kind) -> Plan:
        """Return the source's own call, behind the checks that it lacks."""
        graph = self.request.graph
        native = resolve(graph.batches[source.name][self.how])

        def checked(values: Sequence[Any]) -> Any:
            if countOf(map(_dtype, values), values[0].dtype) != len(values):
                raise TypeError("The dtypes differ.")
            check_room(graph, source, values)
            return native(values)

        return checked

    def _by_hub(self, source: Kind, goal: Kind, first: Any) -> Plan:
        graph = self.request.graph
        host, borrow = graph.host(), borrower(graph)
        dtype = source.describe(first).dtype or ""
        cast, options = hub_route(self.request, source, goal, first)
        join_arrays = kernel.planned(self.how, dtype, cast)
        if source is goal is host:
            return join_arrays
        options["dtype"] = cast.choose(dtype).dtype
        finish = router_for(parse(graph, target_name(goal), options)).run
        if source is host:
            return lambda values: finish(join_arrays(values))

        cls: Any = type(first)
        signature = router_for(self.request).entry(cls)[0]

        def by_hub(values: Sequence[Any]) -> Any:
            if not is_always_dense(graph, cls):
                for value in dict(zip(map(signature, values), values, strict=True)).values():
                    dense_kind(graph, value)
            return finish(join_arrays([*map(borrow, values)]))

        return by_hub


def _decline(_values: Sequence[Any]) -> Any:
    return NotImplemented


def joiner_for(graph: Graph, how: How, arguments: dict[str, Any], keep: object = None) -> Joiner:
    """Return the joiner for a call's `to`, `like`, `dtype` and `device`."""
    to, like, dtype, device = _arguments(arguments)
    if like is None and keep is None:  # The cache would keep like= alive.
        try:
            return _parsed(graph, how, to, dtype, device)
        except TypeError:  # An argument is unhashable, or wrong.
            pass
    options = {"like": like, "dtype": dtype, "device": device, "keep": keep}
    return _shared(how, leaf_router(graph, to, options, False).request)


@lru_cache(maxsize=16)
def stacker(graph: Graph) -> Plan:
    """Return the plan that stacks tensors as they are."""
    return _parsed(graph, "stack", None, None, None).by_plan


@lru_cache(maxsize=256, typed=True)
def _parsed(graph: Graph, how: How, to: object, dtype: object, device: object) -> Joiner:
    return _shared(how, parse(graph, to, {"dtype": dtype, "device": device}))


_shared = lru_cache(maxsize=256)(Joiner)
