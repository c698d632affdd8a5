"""Walks the route that `convert` would take, with views and scans in place of copies."""

from __future__ import annotations

from functools import partial
from typing import Any

from bridgecore._devices import is_host
from bridgecore._graph.model import Action, Preview
from bridgecore._graph.references import resolve
from bridgecore._plan import Plan, Step
from bridgecore._planning.moves import Converter, dense_size, look, size_check
from bridgecore._planning.planner import Route
from bridgecore._planning.request import Request
from bridgecore._planning.router import Interpreter, Unwrapped, native_cast_check
from bridgecore._planning.search import Move
from bridgecore._planning.sharing import Origin, sharing_for

_NOT_MADE = object()


def dry_run(value: object, request: Request) -> Plan:
    """Return the plan, or raise what the conversion would raise."""
    steps: list[Step] = []
    interpreter = _DryRun(request, None, steps)
    question = interpreter.question(value)
    interpreter.compile(question)(value)
    return Plan(question.kind.name, tuple(steps))


class _DryRun(Interpreter):
    """Takes views up to the first copy, and forecasts the steps from there on."""

    def __init__(self, request: Request, earlier: Origin | None, steps: list[Step]) -> None:
        super().__init__(request, earlier)
        self._steps = steps

    def run(self, value: object) -> None:
        if value is not _NOT_MADE:
            question = self.question(value)
            if question.kind.family.by_column:  # Only the value tells a table from a column.
                self._steps[-1] = Step(self._steps[-1].source, question.kind.name)
            self.compile(question)(value)

    def move(self, route: Route, index: int) -> Converter:
        return partial(self._look, route, index)

    def rest(self, route: Route) -> list[Converter]:
        return [] if route.resume is None else super().rest(route)

    def through(self, source: str, inner: Unwrapped) -> None:
        self._steps += dry_run(inner.values, inner.request).steps
        self._steps += closing_steps(source, inner, self._steps)

    def resumed(self, request: Request, earlier: Origin | None) -> Interpreter:
        return _DryRun(request, earlier, self._steps)

    def _look(self, route: Route, index: int, value: object) -> object:
        if value is _NOT_MADE:
            return value
        move = route.moves[index]
        if move.edge.action is not Action.SHARE:
            self._steps += _forecast(route, index, value)
            return _NOT_MADE
        self._steps.append(Step(move.edge.source, move.edge.target))
        only_shares = all(other.edge.action is Action.SHARE for other in route.moves)
        return value if only_shares and route.resume is None else look(move)(value)


def closing_steps(source: str, inner: Unwrapped, before: list[Step]) -> list[Step]:
    """Return the steps from a wrapped value's dense values to the result."""
    source = before[-1].target if before else source
    target = inner.target or (source if before else inner.request.graph.kind_of(inner.values).name)
    copies = [Step(source, inner.target, True, reason, size) for reason, size in inner.copies]
    return copies or [Step(source, target)] * (source != target)


def _forecast(route: Route, start: int, value: Any) -> list[Step]:
    """Return the steps from the first copy or load on. Only that one can see the value."""
    steps = []
    loaded = False
    for index in range(start, len(route.moves)):
        move = route.moves[index]
        before, edge, after = move
        copies, reason = edge.action.copies, route.reasons[index]
        family, is_at_hub = after.kind.family, index == start and before.kind.hub
        nbytes = dense_size(value, after.dtype) if family.is_dense else None
        if index == start and edge.action is Action.BUILD:
            _, nbytes, reason = preview_build(route, move, value)
            copies = reason is not None
        elif index == start and edge.preview is not None:
            preview: Preview = resolve(edge.preview)(value, route.cast)
            nbytes = preview.nbytes
            if preview.reason and before.dtype is None and not route.cast.requested:
                reason = f"{reason}; {preview.reason}"
        elif index == start and edge.action is Action.NATIVE_CAST:
            check = native_cast_check(route, move)
            if is_host(before.device):  # Elsewhere the check would have to copy.
                check(value)
        elif is_at_hub and family.size and before.kind.layout == after.kind.layout:
            nbytes = resolve(family.size)(value)
        has_room = size_check(route.question.request.graph, after.kind, after.device)
        if has_room and copies and nbytes and not route.question.traits.opaque:
            has_room(nbytes)
        if edge.action is Action.LOAD:
            loaded, reason = True, "the object decides whether to share, copy or read its data"
        elif loaded and copies and not route.owes_copy:
            copies = None
        size = nbytes if copies else None if copies is None else 0
        steps.append(Step(edge.source, edge.target, copies, reason, size))
    return steps


def preview_build(route: Route, move: Move, table: object) -> Preview:
    """Return what the last step to a table copies. Its reason is None if that is nothing."""
    assert move.edge.preview is not None
    sharing = sharing_for(route.question.request, move.before.origin, move.after.kind)
    return resolve(move.edge.preview)(table, route.cast, sharing)  # type: ignore[no-any-return]
