"""Walks the route that `convert` would take, with views and scans in place of copies."""

from __future__ import annotations

import math
from typing import Any

from bridgecore._devices import is_host
from bridgecore._dtypes import NUMERIC
from bridgecore._graph.model import Action, Preview
from bridgecore._graph.references import resolve
from bridgecore._planning.planner import Fork, Question, Route, plan
from bridgecore._planning.request import Request
from bridgecore._planning.sharing import sharing_for
from bridgecore._planning.stage import fork_test, look, native_cast_check, stage_for
from bridgecore._types import Plan, Step


def dry_run(value: object, request: Request) -> Plan:
    """Return the plan, or raise what the conversion would raise."""
    question = stage_for(request).question(value)
    source = question.kind.name
    steps: list[Step] = []
    while True:
        route = _decide(question, value)
        shared = 0
        while shared < route.certain and route.moves[shared].edge.action is Action.SHARE:
            shared += 1
        finished = shared == len(route.moves) and route.resume is None
        for move in route.moves[:shared]:
            steps.append(Step(move.edge.source, move.edge.target))
            value = value if finished else look(move)(value)
        if route.resume is None or shared < route.certain:
            return Plan(source, (*steps, *_forecast(route, shared, value)))
        question = stage_for(request, route.resume).question(value)
        if question.kind.is_tabular and steps:  # Only the value tells a table from a column.
            steps[-1] = Step(steps[-1].source, question.kind.name)


def _decide(question: Question, value: object) -> Route:
    while isinstance(route := plan(question), Fork):
        question = question.answered(route.need, bool(fork_test(route)(value)))
    return route


def _forecast(route: Route, start: int, value: Any) -> list[Step]:
    """Return the steps from the first copy or load on. Only that one can see the value."""
    steps = []
    count, loaded = _element_count(value), False
    for index in range(start, len(route.moves)):
        move = route.moves[index]
        before, edge, after = move
        copies, reason, dtype = edge.action.copies, route.reasons[index], after.dtype
        nbytes = None
        if count is not None and dtype in NUMERIC and after.kind.family == "dense":
            nbytes = count * NUMERIC[dtype].itemsize
        if index == start and edge.preview is not None and edge.action is Action.BUILD:
            sharing = sharing_for(route.question.request, before.origin, after.kind)
            _, nbytes, reason = resolve(edge.preview)(value, route.cast, sharing)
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
        if edge.action is Action.LOAD:
            loaded, reason = True, "the object decides whether to share, copy or read its data"
        elif loaded and copies and not route.owes_copy:
            copies = None
        steps.append(
            Step(edge.source, edge.target, copies, reason, 0 if copies is False else nbytes)
        )
    return steps


def _element_count(value: Any) -> int | None:
    try:
        return int(math.prod(value.shape))
    except (AttributeError, TypeError, ValueError, RuntimeError):
        return None  # No shape, or one with unknown dimensions.
