"""Joins containers of one structure, leaf by leaf."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from bridgecore._batches.join import How, join
from bridgecore._containers.numbers import MAX_DEPTH, is_numbers
from bridgecore._containers.shapes import Shape, shape_of
from bridgecore._dtypes import NUMERIC
from bridgecore._errors import BridgeError, LossError, NoRouteError, located, type_name
from bridgecore._graph.discovery import current_graph
from bridgecore._graph.references import resolve
from bridgecore._planning.request import Request, parse
from bridgecore._types.example import Example


def join_all(how: How, items: Iterable[Any], to: object, options: dict[str, Any]) -> Any:
    """Return the items as one tensor, or as one container of them."""
    request, values = parse(current_graph(), to, options), list(items)
    if request.by_name:
        raise NoRouteError(f"{how} takes one dtype=. Convert its result to choose dtypes by name.")
    if not values:
        raise LossError(f"There is nothing to {how}, so no shape or dtype. Pass at least one item.")
    if is_numbers(values[0]) or not _shape(request, values[0]):
        return join(how, values, request)
    floats_only = request.dtype is not None and NUMERIC[request.dtype].is_float
    return _join_node(
        how, values, replace(request, floats_only=floats_only), {"to": to, **options}, ()
    )


def _shape(request: Request, value: object) -> Shape | None:
    return shape_of(request.graph, dict if isinstance(value, Example) else type(value))


def _join_node(
    how: How,
    values: Sequence[Any],
    request: Request,
    arguments: dict[str, Any],
    path: tuple[str, ...],
) -> Any:
    graph, first = request.graph, values[0]
    shape = _shape(request, first)
    try:
        if len(path) > MAX_DEPTH:
            raise NoRouteError(
                f"Containers nest more than {MAX_DEPTH} deep, or in a cycle. Flatten them."
            )
        declared = graph.container(type(first))
        if declared and declared.join:
            return resolve(declared.join)(how, values, arguments)
        if shape is None or (type(first) in (list, tuple) and not _has_arrays(values, request)):
            return _join_leaf(how, values, request)
        keys = shape.split(first)[0]
        children = [
            _children(value, index, first, keys, request) for index, value in enumerate(values)
        ]
    except BridgeError as error:
        if not path:
            raise
        raise located(error, f"At {''.join(path)[:200]}") from error.__cause__
    joined = [
        _join_node(how, column, request, arguments, (*path, shape.step.format(key)))
        for key, column in zip(keys, zip(*children, strict=True), strict=True)
    ]
    if isinstance(first, Example) and how == "concat":
        if any(example.padding for example in values[:-1]):
            raise LossError("Only the last batch may have padding. Cut it from the others.")
        schema = filter(None, map(first.declared, keys))
        return Example(dict(zip(keys, joined, strict=True)), schema, values[-1].padding)
    return shape.join(first, keys, joined)


def _has_arrays(values: Sequence[Any], request: Request) -> bool:
    seen, pending = {}, list(values)
    while pending:
        value = pending.pop()
        if id(value) not in seen and not is_numbers(value):
            seen[id(value)] = value
            if shape := _shape(request, value):
                pending += shape.split(value)[1]
            elif request.graph.leaf_kind(value):
                return True
    return False


def _join_leaf(how: How, values: Sequence[Any], request: Request) -> Any:
    samples = {type(value): value for value in values}.values()
    if all(value is None for value in samples):
        return None
    if not any(map(request.graph.leaf_kind, samples)):
        lists = {isinstance(value, (list, tuple)) for value in samples}
        if how == "concat" and len(lists) > 1:
            raise LossError("It is a list in only some batches. Give all items one structure.")
        return [*chain(*values)] if how == "concat" and True in lists else list(values)
    return join(how, values, request)


def _children(
    value: Any, index: int, first: Any, keys: Sequence[Any], request: Request
) -> list[Any]:
    shape = _shape(request, value)
    if type(value) is not type(first) or shape is None:
        raise NoRouteError(
            f"Item {index} is a {type_name(type(value))}, and item 0 a {type_name(type(first))}. "
            "Give all items one structure."
        )
    children = dict(zip(*shape.split(value), strict=True))
    if odd := children.keys() ^ set(keys):
        raise LossError(
            f"Items 0 and {index} differ in {odd.pop()!r}. Give all items one structure."
        )
    if isinstance(value, Example) and index:
        _check_meaning(first, value, index)
    return [children[key] for key in keys]


def _check_meaning(first: Example, other: Example, index: int) -> None:
    for name in first:
        meanings = {(a.categories, a.zone) for a in (first.schema[name], other.schema[name])}
        if len(meanings) > 1:
            raise LossError(
                f"Column {name!r} has other categories or another zone in item {index}. "
                "Declare the same for all."
            )
