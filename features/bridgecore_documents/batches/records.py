"""Joins the usual items, which are tensors and plain records of them, at a low fixed cost.

Any other child goes to the walk. So do all items after an error, since only the walk has its path.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import countOf
from typing import Any

from bridgecore.extend import Graph, remember
from bridgecore.plugin import is_numbers
from bridgecore_documents.batches.classes import facts_of
from bridgecore_documents.batches.plans import Joiner, Plan, joiner_for
from bridgecore_documents.batches.samples import NUMBERS, SampleJoin, of_numbers
from bridgecore_documents.batches.trees import TreeJoin
from bridgecore_documents.batches.views import PLAIN

Seen = dict[int, Any]
"""The first item's containers that have been met, by id. The item itself is the first."""

# The walk takes over from here, as it refuses runaway nesting.
_MOST_CONTAINERS = 32
_PYTHON_NUMBERS = (int, float, bool)


class RecordJoin(dict[type, Plan]):
    """For one call's arguments, the first try at joining items of each class.

    A try returns `NotImplemented` to leave the items to the general way.
    """

    def __init__(self, joiner: Joiner, arguments: dict[str, Any], *, collates: bool) -> None:
        self._joiner, self._arguments, self._collates = joiner, arguments, collates
        self._graph, self._leaves = joiner.request.graph, joiner.in_container

    def __missing__(self, cls: type) -> Plan:
        joiner, facts = self._joiner, facts_of(self._graph, cls)
        plan: Plan = joiner.by_plan
        if joiner.request.by_name or not joiner.gives_tensors:
            return remember(self, cls, plan)
        if own_join := facts.own_join:
            plan = lambda items: own_join(joiner.how, items, dict(self._arguments))  # noqa: E731
        elif cls in _PYTHON_NUMBERS and not self._collates:
            plan = joiner.of_numbers
        elif cls is dict or facts.builder:
            plan = self._join_items
        return remember(self, cls, plan)

    def _join_items(self, items: Sequence[Any]) -> Any:
        first = items[0]
        if type(first) is list and first and type(first[0]) in _PYTHON_NUMBERS:
            return NotImplemented if self._collates else self._joiner.of_numbers(items)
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
        keys, columns = transpose(records)
        children = []
        for column in columns:
            result = by_plan(column)
            children.append(self._join_other(column, seen) if result is NotImplemented else result)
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
def plain_join(graph: Graph, name: str, to: object, dtype: object, device: object) -> RecordJoin:
    """Return the first tries for a call of that name. A mapping as `device=` raises TypeError."""
    if isinstance(device, Mapping):
        raise TypeError("The device goes by name.")
    arguments = {"to": to, "like": None, "dtype": dtype, "device": device}
    joiner = joiner_for(graph, "concat" if name == "concat" else "stack", arguments)
    return RecordJoin(joiner, arguments, collates=name == "collate")
