"""Follows routes. `convert`, `explain` and `trace` differ only in how they make each move."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeVar

from bridgecore._convert import OBSERVERS
from bridgecore._dtypes import NUMERIC, holds
from bridgecore._errors import LossError
from bridgecore._graph.graph import Graph
from bridgecore._graph.model import Action, Kind
from bridgecore._graph.references import resolve
from bridgecore._graph.requirements import no_nulls
from bridgecore._planning.moves import Converter, branch_test, chain, compile_move, same, sealing
from bridgecore._planning.planner import Branch, Question, Route, plan
from bridgecore._planning.request import Request
from bridgecore._planning.search import Move
from bridgecore._planning.sharing import Origin

Entry = tuple[Callable[[Any], Hashable], dict[Hashable, Converter]]
RouteCache = dict[type, Entry]

_CACHE_LIMIT = 1024
_K = TypeVar("_K")
_V = TypeVar("_V")


def remember(cache: dict[_K, _V], key: _K, value: _V) -> _V:
    """Store the value in a plain dict, which is the fastest to read, and keep that bounded."""
    if len(cache) >= _CACHE_LIMIT:
        cache.clear()
    cache[key] = value
    return value


class Unwrapped(NamedTuple):
    """The dense values inside a value, the request for them, and what makes the result of theirs.

    `target` names the result's kind, and is empty if that is the kind of the converted values.
    `copies` has the reason and the bytes of each copy that unwrapping and wrapping make.
    """

    values: object
    request: Request
    wrap: Converter
    target: str
    copies: Sequence[tuple[str, int | None]] = ()


class Interpreter:
    """Plans a value's route and follows it, through its branches and its later parts."""

    def __init__(self, request: Request, earlier: Origin | None = None) -> None:
        self.request = request
        self.earlier = earlier

    def run(self, value: object) -> Any:
        """Convert the value."""
        return self.compile(self.question(value))(value)

    def question(self, value: object) -> Question:
        """Return what to ask the planner about the value."""
        request, graph = self.request, self.request.graph
        kind = graph.kind_of(value)
        if request.kinds is None:
            graph.check_can_keep(kind, value)
        traits = kind.describe(value)
        stays = request.kinds is None or request.kinds[0].framework == kind.framework
        works = not stays or request.dtype not in (None, traits.dtype)
        # A value that its plugin does not provide for crosses by DLPack, as without the plugin.
        is_left_out = works and not self.earlier and graph.leaves_out(kind, traits)
        if is_left_out and graph.exported_traits(value):
            request = replace(request, kinds=request.goals(kind)[0]) if stays else request
            kind = graph.kind_of(value, graph.candidates(object))
            traits = kind.describe(value)
        if request.fill and kind.nulls:
            traits = traits.meeting({no_nulls: not resolve(kind.nulls)(value)})
        return Question(request, kind, traits, self.earlier)

    def compile(self, question: Question) -> Converter:
        """Return the function that converts every value for which this is the question."""
        for kind in (question.kind, *(question.request.kinds or ())[:1]):
            if declared := kind.unwrap or kind.family.unwrap:
                unwrap = partial(resolve(declared), question.request)
                return lambda value: self.through(question.kind.name, unwrap(value))
        route = plan(question)
        if isinstance(route, Branch):
            return self._branching(question, route)
        moves = [self.move(route, index) for index in range(route.certain)]
        return chain([*moves, *self.rest(route)])

    def move(self, route: Route, index: int) -> Converter:
        """Return the function that makes one move."""
        move = route.moves[index]
        is_cast = move.edge.action is Action.NATIVE_CAST
        return compile_move(route, index, native_cast_check(route, move) if is_cast else same)

    def rest(self, route: Route) -> list[Converter]:
        """Return what follows the moves that are certain."""
        if route.resume is None:
            return sealing(route)
        return [self.resumed(route.question.request, route.resume).run]

    def through(self, source: str, inner: Unwrapped) -> Any:
        """Convert the dense values inside a value, and return the result that is made of them."""
        return inner.wrap(self.resumed(inner.request, None).run(inner.values))

    def resumed(self, request: Request, earlier: Origin | None) -> Interpreter:
        """Return the interpreter for an intermediate result."""
        return router_for(request, earlier)

    def _branching(self, question: Question, branch: Branch) -> Converter:
        test = branch_test(branch)
        outcomes: dict[bool, Converter] = {}

        def run(value: object) -> Any:
            outcome = bool(test(value))
            if outcome not in outcomes:
                outcomes[outcome] = self.compile(question.answered(branch.need, outcome))
            return outcomes[outcome](value)

        return run


class Router(Interpreter):
    """Compiles each route once, and finds it again by the value's class and signature."""

    def __init__(self, request: Request, earlier: Origin | None = None) -> None:
        super().__init__(request, earlier)
        self.cache: RouteCache = {}

    def run(self, value: object) -> Any:
        """Convert the value."""
        signature, routes = self.cache.get(type(value)) or self.entry(type(value))
        route = routes.get(key := signature(value)) or remember(routes, key, self.route(value))
        return route(value)

    def cached_route(self, value: object) -> Converter:
        """Return the value's `route`, which is compiled only once."""
        signature, routes = self.entry(type(value))
        return routes.get(key := signature(value)) or remember(routes, key, self.route(value))

    def route(self, value: object) -> Converter:
        """Return the function that converts the values with this one's class and signature."""
        question = self.question(value)
        if question.kind is self.request.graph.kind_of(value):
            route, shortcut = self.compile(question), self.shortcut(question.kind)
            if shortcut is None:
                return route
            return lambda value: route(value) if (r := shortcut(value, None)) is None else r
        # The class's signature does not cover the traits of the kind that stands in for its own.
        compiled = lru_cache(maxsize=64)(self.compile)
        return lambda value: compiled(self.question(value))(value)

    def shortcut(self, source: Kind) -> Callable[[Any, Any], Any] | None:
        """Return the plugin's faster way from that kind, if it has one for this request."""
        request, graph = self.request, self.request.graph
        declared = (graph.shortcuts.get((source.name, goal.name)) for goal in request.kinds or ())
        function = next(filter(None, declared), None)
        if function is None or self.earlier or request.device not in (None, "cpu"):
            return None
        is_plain = request == Request(graph, request.kinds, device=request.device)
        return resolve(function) if is_plain else None

    def entry(self, cls: type) -> Entry:
        """Return the class's signature function, and its routes by signature."""
        return self.cache.get(cls) or remember(self.cache, cls, (self._signature(cls), {}))

    def _signature(self, cls: type) -> Callable[[Any], Hashable]:
        graph = self.request.graph
        kinds = graph.candidates(cls)
        of_value = _value_signature(graph, kinds)
        goals = self.request.kinds or kinds
        settings = {
            resolve(kind.dtypes)
            for kind in goals
            if not (kind.dtypes is None or isinstance(kind.dtypes, frozenset))
        }
        currents = {kind.framework: self.request.current_device(kind) for kind in goals}
        for setting in filter(None, [*settings, *currents.values()]):
            of_value = _with_setting(of_value, setting)
        if self.request.fill:
            for scan in {resolve(kind.nulls) for kind in kinds if kind.nulls}:
                of_value = _with_scan(of_value, scan)
        return of_value


@lru_cache(maxsize=_CACHE_LIMIT)
def router_for(request: Request, earlier: Origin | None = None) -> Router:
    """Return the router that equal requests share."""
    return Router(request, earlier)


def follower(request: Request, path: Callable[[], str] = str) -> Converter:
    """Return the function that serves the request, in sight of a trace if one is recording."""
    return next((observer(request, path) for observer in OBSERVERS), router_for(request).run)


@lru_cache(maxsize=16)
def borrower(graph: Graph) -> Converter:
    """Return the function that gives a host array, for reading during the call."""
    return router_for(Request(graph, (graph.host(),), readonly=True, borrow=True)).run


def _value_signature(graph: Graph, kinds: Sequence[Kind]) -> Callable[[Any], Hashable]:
    declared = {kind.signature for kind in kinds}
    if len(declared) == 1 and (shared := declared.pop()):
        return resolve(shared)

    def signature(value: object) -> Hashable:
        kind = graph.kind_of(value, kinds)
        return kind, kind.describe(value)

    if len(kinds) == 1 and kinds[0].when is None:
        return resolve(kinds[0].traits or type)
    return signature


def _with_setting(signature: Converter, setting: Callable[[], Hashable]) -> Converter:
    return lambda value: (signature(value), setting())


def _with_scan(signature: Converter, scan: Converter) -> Converter:
    return lambda value: (signature(value), scan(value))


def native_cast_check(route: Route, move: Move) -> Converter:
    """Return the function that refuses values which a framework's own cast would spoil."""
    source, target = move.before.dtype, move.after.dtype
    assert source is not None  # The search takes a native cast only between known dtypes.
    assert target is not None
    values = resolve(move.edge.peek or same)  # Reading a sparse value checks its indices.
    if holds(target, source):
        return same if route.question.traits.opaque else values
    if route.question.traits.opaque:
        old, new = NUMERIC[source], NUMERIC[target]
        if new.category == "complex" or (new.is_float and old.category != "complex"):
            return same
        raise LossError(
            f"This value's data cannot be read, so nothing can check that its {source} values "
            f"fit {target}. Cast it with its framework's own call."
        )
    graph = route.question.request.graph
    host = graph.host()
    view = borrower(graph)
    kernel = next(edge for edge in graph.edges[host.name] if edge.target == host.name)
    assert kernel.preview is not None
    preview = resolve(kernel.preview)
    # The framework's check computes in wider dtypes, which such a device may lack.
    if move.edge.fits is None or move.before.kind.lacking(move.before.device):
        return lambda value: preview(view(values(value)), route.cast)
    fits, choice = resolve(move.edge.fits), route.cast.choose(source)
    return lambda value: fits(value, source, choice) or preview(view(value), route.cast)
