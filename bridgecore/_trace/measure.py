"""Finds out what a finished move did. It never raises, and never reads a source a second time."""

from __future__ import annotations

import sys
from contextlib import suppress
from operator import attrgetter, itemgetter
from typing import Any

from bridgecore._errors import CopyRequiredError
from bridgecore._graph.graph import Graph
from bridgecore._graph.model import SPARSE, Action
from bridgecore._graph.references import resolve
from bridgecore._planning.dry_run import dry_run, preview_build
from bridgecore._planning.planner import Route
from bridgecore._planning.request import Request
from bridgecore._planning.search import Move
from bridgecore._planning.sizes import dense_size
from bridgecore._planning.tables import Finished
from bridgecore._types import Step

_POINTER = 8


def measured(route: Route, index: int, source: object, box: list[Any]) -> Step:
    """Return the step for a move that may copy. Only `box` holds its result."""
    move, request = route.moves[index], route.question.request
    copies, reason, nbytes = move.edge.action.copies, route.reasons[index], None
    with suppress(Exception):
        if move.edge.action is Action.BUILD:
            _, nbytes, reason = preview_build(route, move, source)
            copies = reason is not None
        elif move.edge.action is Action.LOAD:
            reason = "its own library produced the data, and does not tell how"
            copies = _load_copied(move, request, source, box)
            if copies is not None:
                reason = "the object makes a new array when it is read" if copies else None
        if copies and nbytes is None:
            nbytes = size_of(request.graph, box[0])
    return Step(move.edge.source, move.edge.target, copies, reason, nbytes if copies else 0)


def prepared(request: Request, column: Any, ready: Any) -> Step | None:
    """Return the step by which an Example's column was made ready, if that copied it."""
    ready = ready.value if isinstance(ready, Finished) else ready
    with suppress(Exception):
        if ready is not column and _owner(ready) is not _owner(column):
            if (kind := request.graph.leaf_kind(ready)) and kind.family == "column":
                return None  # It is only described so far, and its route records the copy.
            reason = "text, categories, nulls or Python objects are rewritten"
            target = request.graph.framework_of(ready) or type(ready).__name__
            return Step("example", target, True, reason, size_of(request.graph, ready))
    return None


def size_of(graph: Graph, value: Any) -> int | None:
    """Return the bytes of a tensor's buffers. Python objects count as their pointers."""
    if isinstance(value, list):
        return len(value) * _POINTER
    with suppress(Exception):
        kind = graph.kind_of(value)
        if kind.family in SPARSE:
            snapshot = Request(graph, graph.named(f"tensor.{kind.family}"), copy=True)
            return dry_run(value, snapshot).bytes_copied
        size = dense_size(value, kind.describe(value).dtype)
        return int(value.nbytes) if size is None else size
    return None


def _load_copied(move: Move, request: Request, source: object, box: list[Any]) -> bool | None:
    if (alone := _holds_alone(box)) is not None:
        return alone
    if request.copy is False:
        return False
    # These are in memory, and asking them is free. Others may read a file, or be used up.
    if move.edge.strict and (move.before.kind.role != "source" or hasattr(source, "__dlpack__")):
        try:
            resolve(move.edge.strict)(source)
        except CopyRequiredError:
            return True
        return False
    return None


def _holds_alone(box: list[Any]) -> bool | None:
    """Return whether the boxed host array's memory is new, which it is if nothing else holds it."""
    holder: Any = box
    inner: Any = itemgetter(0)
    while sys.getrefcount(inner(holder)) <= 2:  # The holder's reference, and the argument.
        holder = inner(holder)
        if isinstance(holder, (bytes, bytearray)):
            return True
        if not isinstance(holder, memoryview) and not _is_host_array(holder):
            return None
        inner = attrgetter("obj" if isinstance(holder, memoryview) else "base")
        if inner(holder) is None:
            return True
    return False if holder is not box or _is_host_array(box[0]) else None


def _is_host_array(value: object) -> bool:
    return hasattr(type(value), "__array_interface__") and hasattr(type(value), "base")


def _owner(value: Any) -> object:
    while _is_host_array(value) and value.base is not None:
        value = value.base
    return value
