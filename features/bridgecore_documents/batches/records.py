"""Joins the usual items, which are tensors and plain records of them, at a low fixed cost.

Any other child goes to the walk. So do all items after an error, since only the walk has its path.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import countOf
from typing import Any

from bridgecore.extend import Graph
from bridgecore.plugin import is_numbers
from bridgecore_documents.batches.classes import facts_of
from bridgecore_documents.batches.plans import Joiner, joiner_for
from bridgecore_documents.batches.samples import NUMBERS, SampleJoin, of_numbers
from bridgecore_documents.batches.trees import TreeJoin
from bridgecore_documents.batches.views import PLAIN

Seen = dict[int, Any]
"""The first item's containers that have been met, by id. The item itself is the first."""

# The walk takes over from here, as it refuses runaway nesting.
_MOST_CONTAINERS = 32
_PYTHON_NUMBERS = (int, float, bool)


class RecordJoin:
    """Joins lists of items for one call's arguments."""

    def __init__(self, joiner: Joiner, arguments: dict[str, Any], *, collates: bool) -> None:
        self._joiner, self._arguments, self._collates = joiner, arguments, collates
        self._graph, self._leaves = joiner.request.graph, joiner.in_container

    def run(self, items: Sequence[Any]) -> Any:
        """Return the joined items, or `NotImplemented` to leave them to the general way."""
        first = items[0]
        if type(first) is not dict:
            if (result := self._joiner.by_plan(items)) is not NotImplemented:
                return result
            if own_join := facts_of(self._graph, type(first)).own_join:
                return own_join(self._joiner.how, items, dict(self._arguments))
            is_row = type(first) is list and first and type(first[0]) in _PYTHON_NUMBERS
            if (is_row or type(first) in _PYTHON_NUMBERS) and not self._collates:
                return self._joiner.of_numbers(items)
        try:
            return self._join(items, {id(first): first})
        except Exception:
            return NotImplemented

    def _join(self, records: Sequence[Any], seen: Seen) -> Any:
        """Return the joined records, or `NotImplemented` if they are no plain ones."""
        cls, by_plan = type(first := records[0]), self._leaves.by_plan
        if cls is dict:  # The most usual class repays being written out.
            size, joined = len(first), {}
            for record in records:
                if type(record) is not dict or len(record) != size:
                    raise TypeError("The structures differ.")
            for key in first:
                result = by_plan(column := [record[key] for record in records])
                joined[key] = self._join_other(column, seen) if result is NotImplemented else result
            return joined
        _, _, transpose, builder, _, is_nest = facts_of(self._graph, cls)
        if not (transpose and builder and (build := builder(first))):
            return NotImplemented
        if is_nest and not self._holds_children(first):
            return NotImplemented
        if countOf(map(type, records), cls) != len(records):
            raise TypeError("The structures differ.")
        keys, children = transpose(records)
        for at, column in enumerate(children):
            result = by_plan(column)
            children[at] = self._join_other(column, seen) if result is NotImplemented else result
        return build(keys, children)

    def _holds_children(self, value: Sequence[Any]) -> bool:
        """Return whether a list or tuple is sure to be joined by position, and is not one row."""
        if self._collates:
            return type(value) is tuple or not is_numbers(value)
        inner: type = type(value[0]) if value else object
        return (inner is dict and type(value) is tuple) or facts_of(self._graph, inner).is_array

    def _join_other(self, column: Sequence[Any], seen: Seen) -> Any:
        cls, root = type(first := column[0]), next(iter(seen.values()))
        if countOf(map(type, column), cls) == len(column):
            if self._collates and (cls in NUMBERS or (cls is list and _is_row(first))):
                return of_numbers(self._leaves, root, column)
            if cls in PLAIN:
                return None if first is None else list(column)
            if cls is list and not self._collates and (rows := self._of_plain_lists(column)):
                return rows
        if id(first) not in seen and len(seen) < _MOST_CONTAINERS:
            seen[id(first)] = first
            if (result := self._join(column, seen)) is not NotImplemented:
                return result
            del seen[id(first)]
        walk = SampleJoin if self._collates else TreeJoin
        return walk(self._joiner, root, self._arguments, None, seen).join(column)

    def _of_plain_lists(self, lists: Sequence[Any]) -> list[Any] | None:
        """Join lists of text or of numbers, which stay lists in a container."""
        values = [*chain.from_iterable(lists)]
        if not PLAIN.issuperset(map(type, values)):
            return None
        return values if self._joiner.how == "concat" else list(lists)


def _is_row(value: list[Any]) -> bool:
    return bool(value) and NUMBERS.issuperset(map(type, value))


@lru_cache(maxsize=256, typed=True)
def plain_join(
    graph: Graph, name: str, to: object, dtype: object, device: object
) -> Callable[[Sequence[Any]], Any]:
    """Return the first try for a call of that name. It may return `NotImplemented`."""
    if isinstance(device, Mapping):
        return lambda _items: NotImplemented
    arguments = {"to": to, "like": None, "dtype": dtype, "device": device}
    joiner = joiner_for(graph, "concat" if name == "concat" else "stack", arguments)
    if joiner.request.by_name or not joiner.gives_tensors:
        return joiner.by_plan
    return RecordJoin(joiner, arguments, collates=name == "collate").run
